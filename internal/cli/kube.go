package cli

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc" // for kubeconfigs that kubectl accepts
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/kubeclient"
)

var errNoCluster = errors.New("no cluster to connect to: give --kubeconfig, set KUBECONFIG, or run davit in a pod")

// restConfig is behind every client. With a lease, the client writes only while that is held.
func restConfig(k flags.Kube, lease *kubeclient.Lease) (*rest.Config, error) {
	server, inCluster, err := parseServer(k.Server)
	if err != nil {
		return nil, badInput(fmt.Errorf("--kubernetes: %w", err))
	}
	config := &rest.Config{}
	if inCluster || k.Kubeconfig != "" {
		rules := clientcmd.NewDefaultClientConfigLoadingRules()
		rules.ExplicitPath, rules.MigrationRules = k.Kubeconfig, nil
		loaded, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.Context}).ClientConfig()
		switch {
		case err == nil:
			config = loaded
		case !clientcmd.IsEmptyConfig(err):
			return nil, badInput(fmt.Errorf("kubeconfig: %w", err))
		case k.Kubeconfig != "":
			return nil, badInput(fmt.Errorf("--kubeconfig %s names no cluster; is its current-context set?", k.Kubeconfig))
		}
	}
	if server != "" {
		config.Host = server
	}
	if config.Host == "" {
		return nil, badInput(errNoCluster)
	}
	if k.As != "" {
		config.Impersonate = rest.ImpersonationConfig{UserName: k.As}
	}
	config.ContentType, config.AcceptContentTypes = k.ContentType, k.ContentType+","+runtime.ContentTypeJSON
	config.QPS, config.Burst, config.UserAgent = float32(k.QPS), k.Burst, "davit/"+currentVersion()
	config.Wrap(kubeclient.Usual.Wrap)
	config.Wrap(lease.Wrap)
	config.Wrap(kubeclient.Trim)
	return config, nil
}

// parseServer reads --kubernetes. Of the options that Cluster Autoscaler takes in its query, only
// inClusterConfig has no better place in a kubeconfig.
func parseServer(text string) (server string, inCluster bool, err error) {
	u, err := url.Parse(text)
	if err != nil {
		return "", false, errors.Unwrap(err)
	}
	query := u.Query()
	inCluster = query.Get("inClusterConfig") != "false"
	query.Del("inClusterConfig")
	for option := range query {
		return "", false, fmt.Errorf("the option %q is not supported; put it in a kubeconfig", option)
	}
	u.RawQuery = ""
	return u.String(), inCluster, nil
}

// kubeClient is the client for reading the cluster and acting on it.
func (p *program) kubeClient(s *flags.Settings) (kubernetes.Interface, error) {
	config, err := restConfig(s.Kube, p.lease)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// watchClient has a connection of its own, whose pacing holds up no other request.
func (p *program) watchClient(s *flags.Settings, pacer *kubeclient.Pacer) (kubernetes.Interface, error) {
	config, err := restConfig(s.Kube, p.lease)
	if err != nil {
		return nil, err
	}
	config.Dial = pacer.Dial
	return kubernetes.NewForConfig(config)
}

// sideClient has a request budget of its own, so that neither it nor the controller waits for the other.
func (p *program) sideClient(s *flags.Settings, qps float32, timeout time.Duration) (kubernetes.Interface, error) {
	config, err := restConfig(s.Kube, p.lease)
	if err != nil {
		return nil, err
	}
	config.QPS, config.Burst, config.Timeout = qps, int(2*qps), timeout
	return kubernetes.NewForConfig(config)
}

// awaitAPIServer returns once the API server is up, or with an error that waiting will not cure.
func awaitAPIServer(ctx context.Context, client kubernetes.Interface, patience time.Duration, log *slog.Logger) error {
	// A server that has just started refuses what it will soon allow, so it gets a while to become
	// ready. One that stays unready may still work.
	const pause, unreadyTries = 500 * time.Millisecond, 60
	deadline := time.Now().Add(patience)
	for tries, unready := 0, 0; ; tries++ {
		var code int
		call, cancel := context.WithTimeout(ctx, 10*time.Second)
		err := client.Discovery().RESTClient().Get().AbsPath("/readyz").MaxRetries(0).Do(call).StatusCode(&code).Error()
		cancel()
		_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case code == http.StatusUnauthorized, untrusted, err != nil && time.Now().After(deadline):
			return fmt.Errorf("connecting to the API server: %w", err)
		case (code >= http.StatusInternalServerError || code == http.StatusForbidden) && unready < unreadyTries:
			unready++
		case code != 0:
			return nil
		}
		if tries%60 == 0 {
			log.Warn("waiting for the API server", "err", fmt.Sprintf("%.200s", err))
		}
		select {
		case <-ctx.Done():
		case <-time.After(pause):
		}
	}
}
