package e2e

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

func TestSlowClientsShutNeitherMetricsNorProbes(t *testing.T) {
	w := newWorld(t, group("a", 0))
	d := w.start("--dashboard", "--debugging-snapshot-enabled")
	d.says("msg=watching")
	// These are more connections than davit keeps.
	for _, request := range []string{"", "GET /livez HT", "GET /metrics HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n",
		"GET /snapshotz HTTP/1.1\r\nHost: a\r\n\r\n", strings.Repeat("GET / HTTP/1.1\r\nHost: a\r\n\r\n", 20)} {
		for range 120 {
			c, err := net.Dial("tcp", d.address)
			check(t, err)
			defer c.Close()
			_, err = io.WriteString(c, request)
			check(t, err)
		}
	}
	for _, path := range append([]string{"/metrics"}, probes...) {
		if code, body := d.request(http.MethodGet, path); code != http.StatusOK {
			t.Errorf("%s gave %d: %s", path, code, body)
		}
	}
	w.queue(big("web"), 1)
	d.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
}
