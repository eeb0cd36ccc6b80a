package externalgrpc

import (
	"bytes"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc"

	"github.com/davit/davit/internal/certtest"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
)

var quiet = slog.New(slog.DiscardHandler)

func TestConfiguration(t *testing.T) {
	for name, c := range map[string]struct {
		yaml         string
		want         Endpoint
		warns, fails string
	}{
		"every key": {
			yaml: "address: '[fe80::1%eth0]:80'\ncert: c\nkey: k\ncacert: ca\ngrpc_timeout: 1m",
			want: Endpoint{Address: "[fe80::1%eth0]:80", TLS: &TLSFiles{Cert: "c", Key: "k", CACert: "ca"}, Timeout: time.Minute},
		},
		"saved on Windows":          {yaml: "\ufeffAddress: host:80\r\ncert:\r\n", want: Endpoint{Address: "host:80"}},
		"an unknown key":            {yaml: "address: host:80\ntimeout: 1s", want: Endpoint{Address: "host:80"}, warns: "key=timeout"},
		"roots with no certificate": {yaml: "address: host:80\ncacert: ca", want: Endpoint{Address: "host:80"}, warns: "plaintext"},
		"a socket":                  {yaml: "address: unix:///run/provider.sock", want: Endpoint{Address: "unix:///run/provider.sock"}},
		"a socket with no path":     {yaml: "address: unix://", fails: "names no socket"},
		"a socket on a host":        {yaml: "address: unix://run/provider.sock", fails: "names no socket"},
		"an empty file":             {fails: "address: is required"},
		"a URL":                     {yaml: "address: http://host:80", fails: "is not host:port"},
		"no port":                   {yaml: "address: host", fails: "is not host:port"},
		"a certificate with no key": {yaml: "address: host:80\ncert: c", fails: "all of cert, key and cacert"},
		"a timeout with no unit":    {yaml: "address: host:80\ngrpc_timeout: 5", fails: "grpc_timeout"},
		"a timeout of zero":         {yaml: "address: host:80\ngrpc_timeout: 0s", fails: "grpc_timeout"},
		"a doubled key":             {yaml: "address: a:1\naddress: b:1", fails: "line 2"},
		"a list":                    {yaml: "- a", fails: "want a YAML mapping"},
		"a huge file":               {yaml: strings.Repeat("#", 2<<20), fails: "larger than"},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "grpc.yaml")
			succeeds(t, os.WriteFile(path, []byte(c.yaml), 0o600))
			var log bytes.Buffer
			got, err := ReadEndpoint(path, slog.New(slog.NewTextHandler(&log, nil)))
			if (err != nil) != (c.fails != "") || err != nil && (!strings.Contains(err.Error(), c.fails) || !strings.Contains(err.Error(), path)) {
				t.Fatalf("got error %v, want %q", err, c.fails)
			}
			if diff := cmp.Diff(c.want, got); diff != "" {
				t.Error(diff)
			}
			if !strings.Contains(log.String(), c.warns) || c.warns == "" && log.Len() > 0 {
				t.Errorf("logged %q, want %q", &log, c.warns)
			}
		})
	}
}

func FuzzConfiguration(f *testing.F) {
	f.Add([]byte("address: host:80\ngrpc_timeout: 5s\ncert: a\nkey: b\ncacert: c"))
	f.Add([]byte("address: '[::1%lo]:80'"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if endpoint, err := parseEndpoint(data, quiet); err == nil {
			if _, _, err := net.SplitHostPort(endpoint.Address); err != nil && !socket.MatchString(endpoint.Address) || endpoint.Timeout < 0 {
				t.Errorf("accepted %+v", endpoint)
			}
		}
	})
}

func TestAnAddressWithAZoneIsDialledAsWritten(t *testing.T) {
	const address = "[::1%lo]:8086"
	conn := must(dial(Endpoint{Address: address}, quiet))
	defer conn.Close()
	if got := conn.CanonicalTarget(); got != "passthrough:///"+address {
		t.Errorf("the target is %q", got)
	}
}

func TestAServerIsReachedThroughAUnixSocket(t *testing.T) {
	t.Chdir(t.TempDir())
	server, listener := grpc.NewServer(), must(net.Listen("unix", "s"))
	NewServer(fleet(0)).RegisterStock(server)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	absolute := must(filepath.Abs("s"))
	for _, address := range []string{"unix://" + absolute, "unix:" + absolute, "unix:s"} {
		client, err := Dial(Endpoint{Address: address, Timeout: time.Minute}, provider.Settings{}, quiet)
		succeeds(t, err)
		if groups, err := client.Groups(t.Context()); len(groups) != 50 {
			t.Errorf("%s: %d groups, error %v", address, len(groups), err)
		}
		succeeds(t, client.Close())
	}
}

func TestTheDefinitionReadsItsFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "grpc.yaml")
	succeeds(t, os.WriteFile(path, []byte("grpc_timeout: 1m\naddress: "+newPeer(t).address), 0o600))
	p := must(Provider.New(t.Context(), provider.Config{CloudConfig: path, Log: quiet}))
	defer p.(*Client).Close()
	if groups := must(p.Groups(t.Context())); len(groups) != 2 {
		t.Errorf("got %+v", groups)
	}
}

func TestMutualTLSWithRotation(t *testing.T) {
	serverCert, serverKey := certtest.New(t)
	clientCert, clientKey := certtest.New(t)
	strangerCert, strangerKey := certtest.New(t)
	replace := func(path, with string) { succeeds(t, os.WriteFile(path, must(os.ReadFile(with)), 0o600)) }
	trusted := filepath.Join(t.TempDir(), "ca.crt")
	replace(trusted, clientCert)
	security := grpc.Creds(must(TLSFiles{Cert: serverCert, Key: serverKey, CACert: trusted}.Credentials(quiet)))
	l := &link{calls: map[string]int{}}
	l.listen(t, "127.0.0.1:0", NewServer(fleet(0)).Register, security)
	works := func() error { _, err := l.Groups(t.Context()); return err }

	for name, files := range map[string]*TLSFiles{
		"plaintext":           nil,
		"an untrusted server": {Cert: clientCert, Key: clientKey, CACert: strangerCert},
		"an untrusted client": {Cert: strangerCert, Key: strangerKey, CACert: serverCert},
	} {
		if l.dial(t, Endpoint{Address: l.address, TLS: files}, provider.Settings{}); works() == nil {
			t.Errorf("%s got through", name)
		}
	}

	// The same client and server, with new files on both sides.
	l.dial(t, Endpoint{Address: l.address, TLS: &TLSFiles{Cert: strangerCert, Key: strangerKey, CACert: serverCert}}, provider.Settings{})
	newCert, newKey := certtest.New(t)
	replace(strangerCert, newCert)
	kubetest.Eventually(t, "the half-written pair to be noticed", func() bool { return works() != nil && l.logged("last good ones") > 0 })
	replace(strangerKey, newKey)
	replace(trusted, newCert)
	kubetest.Retry(t, "the rotated files to work", works)
}

func TestTheClientFollowsAServerThatIsReplaced(t *testing.T) {
	l, address := &link{calls: map[string]int{}}, kubetest.FreeAddress(t)
	l.dial(t, Endpoint{Address: address}, provider.Settings{})
	for _, name := range []string{"batched", "stock", "batched"} {
		if _, err := l.Groups(t.Context()); err == nil {
			t.Fatal("no error with the server down")
		}
		l.elapsed.Add(int64(askAgainAfter))
		l.listen(t, address, protocols[name](fleet(0)))
		kubetest.Retry(t, "the "+name+" server", func() error { _, err := l.Groups(t.Context()); return err })
		if l.Batched() != (name == "batched") {
			t.Errorf("Batched is %t with the %s server", l.Batched(), name)
		}
		l.server.Stop()
	}
}
