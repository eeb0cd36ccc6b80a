package externalgrpc

import (
	"bytes"
	"context"
	"log/slog"
	"net"
	"path"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/tap"

	"github.com/davit/davit/provider"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// link is a client and a server on loopback, with the client's clock under the test's control.
type link struct {
	*Client
	address string
	server  *grpc.Server
	elapsed atomic.Int64

	mu    sync.Mutex
	calls map[string]int
	log   bytes.Buffer
}

func connect(t testing.TB, register func(grpc.ServiceRegistrar), options ...grpc.ServerOption) *link {
	l := &link{calls: map[string]int{}}
	l.listen(t, "127.0.0.1:0", register, options...)
	l.dial(t, Endpoint{Address: l.address}, provider.Settings{})
	return l
}

func (l *link) listen(t testing.TB, address string, register func(grpc.ServiceRegistrar), options ...grpc.ServerOption) {
	listener := must(net.Listen("tcp", address))
	server := grpc.NewServer(append(options, grpc.InTapHandle(func(ctx context.Context, call *tap.Info) (context.Context, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.calls[path.Base(call.FullMethodName)]++
		l.calls[anyMethod]++
		return ctx, nil
	}))...)
	register(server)
	l.address, l.server = listener.Addr().String(), server
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func (l *link) dial(t testing.TB, endpoint Endpoint, defaults provider.Settings) {
	endpoint.Timeout = time.Minute
	client, start := must(Dial(endpoint, defaults, slog.New(slog.NewTextHandler(l, nil)))), time.Now()
	client.now = func() time.Time { return start.Add(time.Duration(l.elapsed.Load())) }
	l.Client = client
	t.Cleanup(func() { client.Close() })
}

const anyMethod = "*"

func (l *link) count(method string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.calls[method]
}

func (l *link) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.log.Write(line)
}

func (l *link) logged(text string) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return strings.Count(l.log.String(), text)
}

// after lets time pass, and lists the groups.
func (l *link) after(t testing.TB, d time.Duration) []provider.Group {
	t.Helper()
	l.elapsed.Add(int64(d))
	groups, err := l.Groups(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return groups
}

// protocols are the two ways to serve a provider.
var protocols = map[string]func(provider.Provider) func(grpc.ServiceRegistrar){
	"stock":   func(p provider.Provider) func(grpc.ServiceRegistrar) { return NewServer(p).RegisterStock },
	"batched": func(p provider.Provider) func(grpc.ServiceRegistrar) { return NewServer(p).Register },
}
