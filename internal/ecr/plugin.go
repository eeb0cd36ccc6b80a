// Package ecr is the kubelet's credential provider for Amazon ECR.
package ecr

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/davit/davit/internal/interrupt"
)

const (
	apiGroup = "credentialprovider.kubelet.k8s.io/"
	// A request holds an image's name, a token and a few annotations.
	maxRequest = 1 << 20
)

// request and response are the same in every version of the kubelet's API. They are spelt out
// here, to keep Kubernetes' libraries out of a program that goes on every node.
type request struct {
	APIVersion                string            `json:"apiVersion"`
	Kind                      string            `json:"kind"`
	Image                     string            `json:"image"`
	ServiceAccountToken       string            `json:"serviceAccountToken"`
	ServiceAccountAnnotations map[string]string `json:"serviceAccountAnnotations"`
}

type response struct {
	APIVersion    string           `json:"apiVersion"`
	Kind          string           `json:"kind"`
	CacheKeyType  string           `json:"cacheKeyType"`
	CacheDuration string           `json:"cacheDuration,omitempty"`
	Auth          map[string]login `json:"auth"`
}

type login struct {
	Username string `json:"username"`
	Password string `json:"password"`
}

// Serve answers one request. An error is one line, and holds no secret.
func Serve(ctx context.Context, in io.Reader, out io.Writer) error {
	req, err := interrupt.Run(ctx, func() (request, error) { return readRequest(in) })
	if err == nil {
		err = answer(ctx, req, out)
	}
	if err == nil {
		return nil
	}
	text := err.Error()
	if req.ServiceAccountToken != "" {
		text = strings.ReplaceAll(text, req.ServiceAccountToken, "[token]")
	}
	return errors.New(strings.Join(strings.Fields(text), " "))
}

func readRequest(in io.Reader) (req request, err error) {
	data, err := io.ReadAll(io.LimitReader(in, maxRequest))
	if err != nil {
		return req, fmt.Errorf("reading the request: %w", err)
	}
	if err := json.Unmarshal(data, &req); err != nil {
		return req, fmt.Errorf("standard input is not a CredentialProviderRequest in JSON: %w", err)
	}
	switch {
	case !slices.Contains([]string{apiGroup + "v1", apiGroup + "v1beta1", apiGroup + "v1alpha1"}, req.APIVersion):
		return req, fmt.Errorf("apiVersion %.100q is not %sv1", req.APIVersion, apiGroup)
	case req.Kind != "CredentialProviderRequest":
		return req, fmt.Errorf("kind %.100q is not CredentialProviderRequest", req.Kind)
	case req.Image == "":
		return req, errors.New("the request has no image")
	}
	return req, nil
}

func answer(ctx context.Context, req request, out io.Writer) error {
	r, err := registryOf(req.Image)
	if err != nil {
		return err
	}
	t, err := fetchToken(ctx, r, req)
	if err != nil {
		return fmt.Errorf("getting a token for %s: %w", r.host, err)
	}
	decoded, err := base64.StdEncoding.DecodeString(t.encoded)
	username, password, ok := strings.Cut(string(decoded), ":")
	if err != nil || !ok {
		return fmt.Errorf("the token for %s is not user:password in base64", r.host)
	}
	return json.NewEncoder(out).Encode(response{
		APIVersion: req.APIVersion, Kind: "CredentialProviderResponse", CacheKeyType: "Registry",
		CacheDuration: cacheDuration(t.expires, time.Now()),
		Auth:          map[string]login{r.host: {username, password}},
	})
}

// cacheDuration is half the token's life. If that seems over, the node's clock is wrong, and ""
// leaves it to the kubelet's defaultCacheDuration.
func cacheDuration(expires *time.Time, now time.Time) string {
	switch {
	case expires == nil:
		return "0s"
	case !expires.After(now):
		return ""
	}
	return (expires.Sub(now) / 2).Truncate(time.Second).String()
}
