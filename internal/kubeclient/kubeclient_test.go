package kubeclient_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/davit/davit/internal/kubeclient"
)

func TestSilenceEndsAtTheDeadline(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(reply http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/half" {
			reply.(http.Flusher).Flush()
		}
		<-r.Context().Done()
	}))
	defer server.Close()
	const short = 50 * time.Millisecond
	for name, c := range map[string]struct {
		method, path string
		deadlines    kubeclient.Deadlines
	}{
		"a read":          {http.MethodGet, "/", kubeclient.Deadlines{Read: short, Write: time.Hour}},
		"a write":         {http.MethodPost, "/", kubeclient.Deadlines{Read: time.Hour, Write: short}},
		"half an answer":  {http.MethodGet, "/half", kubeclient.Deadlines{Read: short}},
		"a watch overdue": {http.MethodGet, "/half?watch=true&timeoutSeconds=1", kubeclient.Deadlines{Read: short}},
	} {
		response, err := c.deadlines.Wrap(http.DefaultTransport).RoundTrip(request(t, c.method, server.URL+c.path))
		if err == nil {
			_, err = io.ReadAll(response.Body)
			response.Body.Close()
		}
		if !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("%s ended with %v", name, err)
		}
	}
}

func request(t *testing.T, method, url string) *http.Request {
	r, err := http.NewRequestWithContext(t.Context(), method, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// slowServer answers with a status, after a while.
type slowServer struct {
	status int
	takes  time.Duration
}

func (s *slowServer) RoundTrip(r *http.Request) (*http.Response, error) {
	time.Sleep(s.takes)
	return &http.Response{StatusCode: s.status, Body: io.NopCloser(strings.NewReader(""))}, r.Context().Err()
}

func send(t *testing.T, through http.RoundTripper, method, path string) error {
	response, err := through.RoundTrip(request(t, method, "http://127.0.0.1:1"+path))
	if err != nil {
		return err
	}
	return response.Body.Close()
}

func TestWatchMayLastAsLongAsItAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		through := kubeclient.Usual.Wrap(&slowServer{http.StatusOK, 10 * time.Minute})
		if err := send(t, through, http.MethodGet, "/?watch=true&timeoutSeconds=600"); err != nil {
			t.Error(err)
		}
	})
}

func TestWritesNeedARecentRenewal(t *testing.T) {
	const leases = "/apis/coordination.k8s.io/v1/namespaces/ns/leases"
	synctest.Test(t, func(t *testing.T) {
		var server slowServer
		through := kubeclient.NewLease("ns", "mine", 10*time.Second).Wrap(&server)
		for _, step := range []struct {
			what, method, path string
			slowServer
			leads bool
		}{
			{"reading the lease", http.MethodGet, leases + "/mine", slowServer{http.StatusOK, 0}, false},
			{"making it", http.MethodPost, leases, slowServer{http.StatusCreated, 0}, true},
			{"renewing another", http.MethodPut, leases + "/other", slowServer{http.StatusOK, 9 * time.Second}, true},
			{"losing it", http.MethodPut, leases + "/mine", slowServer{http.StatusConflict, 2 * time.Second}, false},
			{"a renewal whose answer is late", http.MethodPut, leases + "/mine", slowServer{http.StatusOK, 11 * time.Second}, false},
			{"a renewal", http.MethodPut, leases + "/mine", slowServer{http.StatusOK, 0}, true},
		} {
			server = step.slowServer
			if err := send(t, through, step.method, step.path); err != nil {
				t.Fatalf("%s: %v", step.what, err)
			}
			server.takes = 0
			if err := send(t, through, http.MethodPut, "/api/v1/nodes/a"); errors.Is(err, kubeclient.ErrNotLeading) == step.leads {
				t.Errorf("after %s, a write gave %v", step.what, err)
			}
		}
	})
}
