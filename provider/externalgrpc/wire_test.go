package externalgrpc

import (
	"bytes"
	"math"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
)

// These tests' peer writes field numbers itself, so that it shares no mistake with our .proto files.

func nested(n protowire.Number, parts ...[]byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(nil, n, protowire.BytesType), join(parts...))
}

func text(n protowire.Number, s string) []byte { return nested(n, []byte(s)) }

func integer(n protowire.Number, v int64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(nil, n, protowire.VarintType), uint64(v))
}

func double(n protowire.Number, v float64) []byte {
	return protowire.AppendFixed64(protowire.AppendTag(nil, n, protowire.Fixed64Type), math.Float64bits(v))
}

func join(parts ...[]byte) []byte { return bytes.Join(parts, nil) }

type verbatim struct{}

func (verbatim) Name() string                  { return "proto" }
func (verbatim) Marshal(v any) ([]byte, error) { return *v.(*[]byte), nil }
func (verbatim) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = bytes.Clone(data)
	return nil
}

const stockPath = "/clusterautoscaler.cloudprovider.v1.externalgrpc.CloudProvider/"

type handler func(request []byte) ([]byte, error)

func reply(parts ...[]byte) handler {
	return func([]byte) ([]byte, error) { return join(parts...), nil }
}

func fail(code codes.Code) handler {
	return func([]byte) ([]byte, error) { return nil, status.Error(code, "from the test") }
}

func ownedBy(group string) handler { return reply(nested(1, text(1, group))) }

// ownsAllBut puts every machine in the group "subject", except one that it has in no group.
func ownsAllBut(id string) handler {
	return func(request []byte) ([]byte, error) {
		if bytes.Contains(request, text(1, id)) {
			return nil, nil
		}
		return ownedBy("subject")(request)
	}
}

// peer is a stock server with the groups "subject" and "sound", of one running machine each. Tests
// set how it answers; "sound" keeps its first answers.
type peer struct {
	*link
	mu       sync.Mutex
	handlers map[string]handler
	requests map[string][]byte
}

func newPeer(t testing.TB) *peer {
	group := func(id string) []byte { return nested(1, text(1, id), integer(3, 10)) }
	p := &peer{handlers: map[string]handler{}, requests: map[string][]byte{}}
	usual := map[string]handler{
		"Refresh": reply(), "GPULabel": reply(text(1, "gpu")), "NodeGroupForNode": ownsAllBut("gone"),
		"NodeGroups":            reply(group("subject"), group("sound")),
		"NodeGroupTargetSize":   reply(integer(1, 1)),
		"NodeGroupNodes":        func(r []byte) ([]byte, error) { return nested(1, text(1, "vm-"+string(r[2:]))), nil },
		"NodeGroupIncreaseSize": reply(), "NodeGroupDecreaseTargetSize": reply(), "NodeGroupDeleteNodes": reply(),
	}
	p.link = connect(t, func(grpc.ServiceRegistrar) {}, grpc.ForceServerCodec(verbatim{}), grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var request []byte
		if err := stream.RecvMsg(&request); err != nil {
			return err
		}
		method, _ := grpc.MethodFromServerStream(stream)
		method = strings.TrimPrefix(method, stockPath)
		handle := usual[method]
		if !bytes.HasPrefix(request, text(1, "sound")) {
			p.mu.Lock()
			if p.requests[method] = request; p.handlers[method] != nil {
				handle = p.handlers[method]
			}
			p.mu.Unlock()
		}
		if handle == nil {
			handle = fail(codes.Unimplemented)
		}
		response, err := handle(request)
		if err != nil {
			return err
		}
		return stream.SendMsg(&response)
	}))
	return p
}

func (p *peer) on(method string, h handler) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.handlers[method] = h
}

// received fails unless the method's last request holds each of the fields.
func (p *peer) received(t *testing.T, method string, fields ...[]byte) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	holds(t, method, p.requests[method], fields...)
}

func holds(t *testing.T, what string, message []byte, fields ...[]byte) {
	t.Helper()
	for _, field := range fields {
		if !bytes.Contains(message, field) {
			t.Errorf("%s: %q lacks %q", what, message, field)
		}
	}
}

// sequence answers with each handler in turn, and then stays with the last.
func sequence(handlers ...handler) handler {
	var mu sync.Mutex
	return func(request []byte) ([]byte, error) {
		mu.Lock()
		defer mu.Unlock()
		h := handlers[0]
		if len(handlers) > 1 {
			handlers = handlers[1:]
		}
		return h(request)
	}
}

// nodeWith is a Node whose only allocatable resource is that much CPU.
func nodeWith(cpu string) []byte {
	return join(nested(1, text(1, "template-1")), nested(3, nested(2, text(1, "cpu"), nested(2, text(1, cpu)))))
}
