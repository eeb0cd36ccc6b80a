package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
)

// authorize returns a client with the application default credentials, or with the tokens that
// they obtain from token-url.
func authorize(ctx context.Context, file configFile) (*http.Client, error) {
	// Token requests do not carry the context of the call that needs them, so they need a limit of their own.
	ctx = context.WithValue(ctx, oauth2.HTTPClient, &http.Client{Timeout: callTimeout})
	credentials, err := google.FindDefaultCredentials(ctx, compute.CloudPlatformScope)
	if err != nil {
		return nil, fmt.Errorf("finding credentials for Google Cloud: %w", err)
	}
	tokens := credentials.TokenSource
	if file.TokenURL != "" {
		tokens = oauth2.ReuseTokenSource(nil, tokenService{ctx, oauth2.NewClient(ctx, tokens), file.TokenURL, file.TokenBody})
	}
	return &http.Client{Transport: &oauth2.Transport{Source: tokens}}, nil
}

// tokenService exchanges the machine's own identity for the cluster's.
type tokenService struct {
	ctx       context.Context
	client    *http.Client
	url, body string
}

func (s tokenService) Token() (*oauth2.Token, error) {
	token, err := s.exchange()
	if err != nil {
		// The cause is flattened, so that it cannot pass for Compute Engine's answer to the call.
		return nil, errors.New("token-url: " + err.Error())
	}
	return token, nil
}

func (s tokenService) exchange() (*oauth2.Token, error) {
	ctx, cancel := context.WithTimeout(s.ctx, callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.url, strings.NewReader(s.body))
	if err != nil {
		return nil, err
	}
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if err := googleapi.CheckResponse(response); err != nil {
		return nil, err
	}
	var answer struct {
		Token  string    `json:"accessToken"`
		Expiry time.Time `json:"expireTime"`
	}
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil {
		return nil, err
	}
	if answer.Token == "" || answer.Expiry.IsZero() {
		return nil, errors.New("the answer lacks accessToken or expireTime")
	}
	return &oauth2.Token{AccessToken: answer.Token, Expiry: answer.Expiry}, nil
}
