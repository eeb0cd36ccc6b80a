package serving

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"

	"github.com/davit/davit/internal/kubetest"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	return l
}

// send opens a connection, sends the text, and reads nothing.
func send(t *testing.T, to net.Listener, text string) net.Conn {
	c, err := net.Dial("tcp", to.Addr().String())
	check(t, err)
	t.Cleanup(func() { _ = c.Close() })
	_, _ = io.WriteString(c, text) // the server may have hung up
	return c
}

func wantHungUp(t *testing.T, c net.Conn) (received string) {
	t.Helper()
	check(t, c.SetReadDeadline(time.Now().Add(time.Minute)))
	data, err := io.ReadAll(c)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the connection is still open")
	}
	return string(data)
}

func wantAnswer(t *testing.T, from net.Listener, path string) {
	t.Helper()
	if got := wantHungUp(t, send(t, from, "GET "+path+" HTTP/1.0\r\n\r\n")); !strings.HasPrefix(got, "HTTP/1.0 200") {
		t.Errorf("%s gave %.100q", path, got)
	}
}

func sized(n int) http.Handler {
	body := make([]byte, n)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(body) })
}

var quiet = slog.New(slog.DiscardHandler)

func TestIdleConnectionsMakeWay(t *testing.T) {
	l := listen(t)
	defer HTTP(l, sized(1), quiet).Close()
	first := send(t, l, "GET / HTTP/1.1\r\nHost: a\r\n\r\n")
	for range maxConnections {
		send(t, l, "GET / HT")
	}
	wantAnswer(t, l, "/")
	wantHungUp(t, first)
}

func TestSlowClientsDoNotShutALane(t *testing.T) {
	for name, c := range map[string]struct {
		request string
		size    int
	}{
		"a body that never comes":      {"GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n", 8 << 10},
		"an answer that is never read": {"GET / HTTP/1.1\r\nHost: a\r\n\r\n", 16 << 20},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var entered atomic.Int32
			l, body := listen(t), sized(c.size)
			defer HTTP(l, Lane(2, time.Hour, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				entered.Add(1)
				body.ServeHTTP(w, r)
			})), quiet).Close()
			send(t, l, c.request)
			send(t, l, c.request)
			kubetest.Eventually(t, "the lane to be entered", func() bool { return entered.Load() == 2 })
			wantAnswer(t, l, "/")
		})
	}
}

func TestALaneBoundsWorkInNumberAndTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		lane := Lane(2, time.Minute, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		statuses := make(chan int)
		for range 5 {
			go func() {
				reply := httptest.NewRecorder()
				lane.ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/", nil))
				statuses <- reply.Code
			}()
		}
		if got := fmt.Sprint(<-statuses, <-statuses, <-statuses, <-statuses, <-statuses); got != "503 503 503 200 200" {
			t.Errorf("the answers were %s", got)
		}
	})
}

// servers are the two ways to bound HTTP.
var servers = map[string]func(net.Listener) io.Closer{
	"own": func(l net.Listener) io.Closer { return HTTP(l, sized(1<<20), quiet) },
	"foreign": func(l net.Listener) io.Closer {
		server := &http.Server{Handler: sized(1 << 20)}
		go func() { _ = server.Serve(Foreign(l)) }()
		return server
	},
}

func TestARequestIsBoundedInSize(t *testing.T) {
	for name, serve := range servers {
		l := listen(t)
		server := serve(l)
		if got := wantHungUp(t, send(t, l, "GET / HTTP/1.0\r\nA: "+strings.Repeat("a", 512<<10)+"\r\n\r\n")); strings.Contains(got, "200 OK") {
			t.Errorf("the %s server took it", name)
		}
		wantAnswer(t, l, "/")
		check(t, server.Close())
	}
}

func TestARequestIsBoundedInTime(t *testing.T) {
	for name, serve := range servers {
		for _, request := range []string{"", "GET / HT", "GET / HTTP/1.1\r\nHost: a\r\nContent-Length: 10\r\n\r\n", "GET / HTTP/1.1\r\nHost: a\r\n\r\n"} {
			synctest.Test(t, func(t *testing.T) {
				l := bufconn.Listen(4 << 10)
				defer serve(l).Close()
				c, err := l.Dial()
				check(t, err)
				defer c.Close()
				_, err = io.WriteString(c, request)
				check(t, err)
				time.Sleep(idleTime + time.Second)
				if got := wantHungUp(t, c); len(got) > 1<<20 {
					t.Errorf("the %s server waited for the reader of %q", name, request)
				}
			})
		}
	}
}

// slowService answers a call that names a service only once freed is closed.
type slowService struct {
	grpc_health_v1.UnimplementedHealthServer
	entered, freed chan struct{}
}

func (s slowService) Check(ctx context.Context, r *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	if r.GetService() != "" {
		close(s.entered)
		<-s.freed
	}
	return &grpc_health_v1.HealthCheckResponse{}, ctx.Err()
}

func (slowService) Watch(_ *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	time.Sleep(2 * requestTime)
	return errors.Join(stream.Context().Err(), stream.Send(&grpc_health_v1.HealthCheckResponse{}))
}

func serveGRPC(t *testing.T, l net.Listener) slowService {
	service := slowService{entered: make(chan struct{}), freed: make(chan struct{})}
	server, bounded := GRPC(l)
	grpc_health_v1.RegisterHealthServer(server, service)
	go func() { _ = server.Serve(bounded) }()
	t.Cleanup(server.Stop)
	return service
}

func dial(t *testing.T, l net.Listener, options ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient("passthrough:///"+l.Addr().String(), append(options, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// mute begins a call and sends no message.
func mute(t *testing.T, conn *grpc.ClientConn) grpc.ClientStream {
	stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, grpc_health_v1.Health_Check_FullMethodName)
	check(t, err)
	return stream
}

func TestMuteCallsAndConnectionsMakeWayAndWorkGoesOn(t *testing.T) {
	l := listen(t)
	service, client := serveGRPC(t, l), grpc_health_v1.NewHealthClient(dial(t, l))
	worked := make(chan error)
	go func() {
		_, err := client.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "slow"})
		worked <- err
	}()
	<-service.entered

	var ended atomic.Int32
	const connections = 4
	for range connections {
		conn := dial(t, l)
		for range callsPerConnection {
			stream := mute(t, conn)
			go func() { _ = stream.RecvMsg(nil); ended.Add(1) }()
		}
	}
	kubetest.Eventually(t, "the surplus to be cut", func() bool { return ended.Load() > connections*callsPerConnection-maxCalls })
	for range maxConnections {
		send(t, l, "")
	}
	_, err := grpc_health_v1.NewHealthClient(dial(t, l)).Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	check(t, err)
	close(service.freed)
	check(t, <-worked)
}

func TestACallMustSendItsMessageInTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := bufconn.Listen(64 << 10)
		serveGRPC(t, l)
		conn := dial(t, l, grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) { return l.DialContext(ctx) }))
		if err := mute(t, conn).RecvMsg(nil); status.Code(err) != codes.Canceled {
			t.Errorf("the mute call ended with %v", err)
		}
		watch, err := grpc_health_v1.NewHealthClient(conn).Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{})
		check(t, err)
		_, err = watch.Recv()
		check(t, err)
	})
}
