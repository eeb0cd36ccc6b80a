package providercmd_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/grpc"

	"github.com/davit/davit/internal/certtest"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/internal/providercmd"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
	"github.com/davit/davit/provider/providertest"
)

func run(ctx context.Context, p provider.Provider, args ...string) (string, error) {
	var out bytes.Buffer
	command := providercmd.Command(
		func(context.Context) (provider.Provider, error) { return p, nil },
		func(flags *pflag.FlagSet) { flags.String("cloud-provider", "", "") },
	)
	command.SetArgs(args)
	command.SetOut(&out)
	command.SetErr(&out)
	command.SilenceUsage = true
	err := command.ExecuteContext(ctx)
	return out.String(), err
}

// serve runs "provider serve" until the test ends or stop is called.
func serve(t *testing.T, p provider.Provider, args ...string) (address string, stop func() error) {
	address = kubetest.FreeAddress(t)
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error, 1)
	go func() {
		_, err := run(ctx, p, append([]string{"serve", "--listen", address}, args...)...)
		ended <- err
	}()
	kubetest.Retry(t, "the server to listen", func() error {
		conn, err := net.Dial("tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	return address, func() error { cancel(); return <-ended }
}

func contains(t *testing.T, out string, lines ...string) {
	t.Helper()
	for _, line := range lines {
		if !strings.Contains(out, line) {
			t.Errorf("the output lacks %q:\n%s", line, out)
		}
	}
}

// prompt boots each machine as it is ordered.
type prompt struct{ *providertest.Fake }

func (p prompt) Grow(ctx context.Context, group string, from, to int) error {
	return errors.Join(p.Fake.Grow(ctx, group, from, to), p.Boot(ctx))
}

// readOnly fails the test on any write.
type readOnly struct {
	*providertest.Fake
	t *testing.T
}

func (r readOnly) written() error {
	r.t.Error("a write was sent")
	return provider.ErrRefused
}

func (r readOnly) Grow(context.Context, string, int, int) error             { return r.written() }
func (r readOnly) Withdraw(context.Context, string, int, int) error         { return r.written() }
func (r readOnly) Remove(context.Context, string, []provider.Machine) error { return r.written() }

func TestCheckWritesNothingUnlessTold(t *testing.T) {
	address, _ := serve(t, readOnly{providertest.NewFake(providertest.FakeGroup("main", 1)), t})
	out, err := run(t.Context(), nil, "check", "--address", address)
	if err != nil {
		t.Error(err)
	}
	contains(t, out, "ok    groups are listed", " 0 failed", "the batched protocol", "Nothing was written")
}

func TestCheckWritesToAServerOverMutualTLS(t *testing.T) {
	cert, key := certtest.New(t)
	tls := []string{"--cert", cert, "--key", key, "--cacert", cert}
	address, _ := serve(t, prompt{providertest.NewFake(providertest.FakeGroup("main", 1))}, tls...)
	out, err := run(t.Context(), nil, append([]string{"check", "--address", address, "--write-group", "main"}, tls...)...)
	if err != nil {
		t.Error(err)
	}
	contains(t, out, "ok    removing lowers the target once", "ok    the group is left as it was found")
	if out, err = run(t.Context(), nil, "check", "--address", address); err == nil {
		t.Error("a client with no certificate passed")
	}
	contains(t, out, "FAIL  groups are listed", "0 passed, 1 failed")
}

// serveStock offers only Cluster Autoscaler's protocol. A server that goes by labels owns no machine
// that is named by its id alone.
func serveStock(t *testing.T, p provider.Provider, byLabel bool) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
		if _, asks := request.(*stockpb.NodeGroupForNodeRequest); asks && byLabel {
			return &stockpb.NodeGroupForNodeResponse{}, nil
		}
		return handle(ctx, request)
	}))
	externalgrpc.NewServer(p).RegisterStock(server)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func TestCheckBuysNothingThatItCouldNotRemove(t *testing.T) {
	for name, c := range map[string]struct {
		own, others int
		byLabel     bool
		want        string
	}{
		"by label":                      {1, 0, true, "does not know its machines by their ids"},
		"by label, with an empty group": {0, 1, true, "does not know its machines by their ids"},
		"by label, with no machine":     {0, 0, true, "start one machine"},
		"by id, with an empty group":    {0, 1, false, "ok    the group is left as it was found"},
	} {
		t.Run(name, func(t *testing.T) {
			fake := providertest.NewFake(providertest.FakeGroup("main", c.own), providertest.FakeGroup("other", c.others))
			out, err := run(t.Context(), nil, "check", "--address", serveStock(t, prompt{fake}, c.byLabel), "--write-group", "main", "--patience", "10s")
			if groups, _ := fake.Groups(t.Context()); groups[0].Target != c.own || (err != nil) != c.byLabel {
				t.Errorf("the target is %d, and the error %v", groups[0].Target, err)
			}
			contains(t, out, "ok    groups are listed", c.want)
		})
	}
}

func TestCheckNamesEachFault(t *testing.T) {
	broken, eager := providertest.FakeGroup("broken", 0), providertest.FakeGroup("eager", 0)
	broken.Err, eager.Options.ScaleDownUtilizationThreshold = errors.New("no \x1b[2Jaccess"), new(10.0)
	out, err := run(t.Context(), providertest.NewFake(broken, eager), "check")
	if err == nil {
		t.Error("no error")
	}
	contains(t, out, "FAIL  every group can be read\n        group \"broken\": no [2Jaccess\n", `group "eager": utilization threshold 10 is out of range`, "2 failed")
}

func TestAWatchEndsWithTheServer(t *testing.T) {
	address, stop := serve(t, providertest.NewFake())
	client, err := externalgrpc.Dial(externalgrpc.Endpoint{Address: address, Timeout: time.Minute}, provider.Settings{}, slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	stopped := false
	err = client.Watch(t.Context(), func() {
		if !stopped {
			if stopped = true; stop() != nil {
				t.Error("the server did not stop cleanly")
			}
		}
	})
	if !stopped || err == nil || errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("the watch ended with %v", err)
	}
}

func TestFlagsThatAreRefused(t *testing.T) {
	for args, want := range map[string]string{
		"serve --listen :8086":                             "is not loopback",
		"serve --listen [::]:8086":                         "is not loopback",
		"serve --listen 8086":                              "--listen",
		"serve --cert a":                                   "all of cert, key and cacert",
		"serve --cert a --insecure":                        "contradicts",
		"check --cacert a":                                 "go with --address",
		"check --address 127.0.0.1:1 --cloud-provider aws": "either --address",
		"check --address nowhere":                          "is not host:port",
		"chekc":                                            "unknown command",
	} {
		if _, err := run(t.Context(), nil, strings.Fields(args)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", args, err, want)
		}
	}
}

func TestList(t *testing.T) {
	out, err := run(t.Context(), nil, "list")
	if err != nil {
		t.Error(err)
	}
	contains(t, strings.Join(strings.Fields(out), " "), "PROVIDER PROGRAM STANDING", "simulated davit maintained v0.1 GroupReader, Watcher")
}
