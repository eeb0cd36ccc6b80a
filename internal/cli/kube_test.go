package cli

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/davit/davit/internal/flags"
)

func TestAwaitAPIServer(t *testing.T) {
	const hangUp = 0
	for name, c := range map[string]struct {
		answers []int
		want    string
	}{
		"waits while it is away or not ready":  {answers: []int{hangUp, http.StatusInternalServerError, http.StatusOK}},
		"waits while its roles are not loaded": {answers: []int{http.StatusForbidden, http.StatusOK}},
		"bad credentials end the wait":         {answers: []int{http.StatusUnauthorized}, want: "credentials"},
	} {
		t.Run(name, func(t *testing.T) {
			var calls atomic.Int32
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				code := c.answers[min(int(calls.Add(1)), len(c.answers))-1]
				if code == hangUp {
					panic(http.ErrAbortHandler)
				}
				w.WriteHeader(code)
			}))
			defer server.Close()
			s, err := flags.Parse([]string{"--kubernetes=" + server.URL + "?inClusterConfig=false"})
			if err != nil {
				t.Fatal(err)
			}
			client, err := new(program).kubeClient(s)
			if err != nil {
				t.Fatal(err)
			}
			err = awaitAPIServer(t.Context(), client, time.Minute, slog.New(slog.DiscardHandler))
			if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) || int(calls.Load()) != len(c.answers) {
				t.Errorf("got %v after %d calls", err, calls.Load())
			}
		})
	}
}

func TestClientFlagsReachTheClient(t *testing.T) {
	s, err := flags.Parse([]string{nowhere, "--kube-client-qps=3", "--kube-client-burst=4",
		"--kube-api-content-type=application/json"})
	if err != nil {
		t.Fatal(err)
	}
	config, err := restConfig(s.Kube, nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := []string{config.Host, config.ContentType}; !slices.Equal(got, []string{"https://127.0.0.1:1", "application/json"}) || config.QPS != 3 || config.Burst != 4 {
		t.Errorf("got %+v", config)
	}
}
