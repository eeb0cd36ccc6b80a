package grpcexpander_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/certtest"
	"github.com/davit/davit/internal/grpcexpander"
	"github.com/davit/davit/internal/grpcexpander/expanderpb"
)

type server struct {
	expanderpb.UnimplementedExpanderServer
	picks    []string
	err      error
	requests chan []byte
}

func (s *server) BestOptions(_ context.Context, r *expanderpb.BestOptionsRequest) (*expanderpb.BestOptionsResponse, error) {
	data, err := proto.Marshal(r)
	s.requests <- data
	reply := &expanderpb.BestOptionsResponse{}
	for _, id := range s.picks {
		reply.Options = append(reply.Options, &expanderpb.Option{GroupId: id, Debug: strings.Repeat("x", 2<<20)})
	}
	return reply, errors.Join(s.err, err)
}

func serve(t *testing.T, s *server) (address, cert string) {
	cert, key := certtest.New(t)
	security, errTLS := credentials.NewServerTLSFromFile(cert, key)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(errTLS, err); err != nil {
		t.Fatal(err)
	}
	s.requests = make(chan []byte, 1)
	g := grpc.NewServer(grpc.Creds(security))
	expanderpb.RegisterExpanderServer(g, s)
	go func() { _ = g.Serve(listener) }()
	t.Cleanup(g.Stop)
	return listener.Addr().String(), cert
}

func best(t *testing.T, address, cert string, options ...grpcexpander.Option) ([]string, error) {
	client, err := grpcexpander.New(address, cert)
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	return client.Best(t.Context(), options)
}

func TestReplies(t *testing.T) {
	for name, c := range map[string]struct {
		server *server
		want   []string
		fails  bool
	}{
		"known groups keep their order, in a reply above 4 MiB": {server: &server{picks: []string{"b", "x", "a", "b"}}, want: []string{"b", "a"}},
		"an empty list means no scale-up":                       {server: &server{}},
		"only unknown groups is an error":                       {server: &server{picks: []string{"x"}}, fails: true},
		"the server's error is passed on":                       {server: &server{err: errors.New("broken")}, fails: true},
	} {
		t.Run(name, func(t *testing.T) {
			address, cert := serve(t, c.server)
			got, err := best(t, address, cert, grpcexpander.Option{Group: "a"}, grpcexpander.Option{Group: "b"})
			if !slices.Equal(got, c.want) || (err != nil) != c.fails {
				t.Errorf("got %q and %v", got, err)
			}
		})
	}
}

func TestTheRequestCarriesBothGenerations(t *testing.T) {
	field := func(n protowire.Number, parts ...[]byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, n, protowire.BytesType), bytes.Join(parts, nil))
	}
	pod, node := &corev1.Pod{}, &corev1.Node{}
	pod.Name, node.Name = "web", "template"
	podBytes, _ := pod.Marshal()
	nodeBytes, _ := node.Marshal()
	s := &server{}
	address, cert := serve(t, s)
	if _, err := best(t, address, cert, grpcexpander.Option{Group: "a", Nodes: 3, Pods: []*corev1.Pod{pod}, Template: node}); err != nil {
		t.Fatal(err)
	}
	request, id := <-s.requests, field(1, []byte("a"))
	for name, want := range map[string][]byte{
		"id and count": append(slices.Clone(id), 0x10, 3),
		"old pod":      field(4, podBytes), "new pod": field(5, podBytes),
		"old template": field(2, id, field(2, nodeBytes)), "new template": field(3, id, field(2, nodeBytes)),
	} {
		if !bytes.Contains(request, want) {
			t.Errorf("the request lacks the %s", name)
		}
	}
}

func TestOnlyTheGivenCertificateIsTrusted(t *testing.T) {
	address, _ := serve(t, &server{})
	other, key := certtest.New(t)
	if _, err := best(t, address, other); err == nil || !strings.Contains(err.Error(), "certificate") {
		t.Errorf("another certificate gave %v", err)
	}
	for _, path := range []string{"", key} {
		if _, err := grpcexpander.New(address, path); err == nil || !strings.Contains(err.Error(), "--grpc-expander-cert") {
			t.Errorf("the file %q gave %v", path, err)
		}
	}
}
