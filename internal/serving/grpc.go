package serving

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"
)

const (
	// maxCalls leaves room beside clients that use all the callsPerConnection, past which they queue.
	maxCalls, callsPerConnection = 256, 100
	maxMessageBytes              = 4 << 20
	// callTime bounds the work for a call whose client set no earlier deadline.
	callTime = 5 * time.Minute
	// connectionAge is what ends a stream, or an answer that is never read. Clients reconnect.
	connectionAge = 30 * time.Minute
)

// GRPC returns a server, and the listener to give it. A call that the server is working on is never
// displaced, nor is its connection. A stream may be, so its client must be able to open it again.
func GRPC(on net.Listener, options ...grpc.ServerOption) (*grpc.Server, net.Listener) {
	calls := newPool(maxCalls, 0)
	return grpc.NewServer(append(options,
		grpc.ConnectionTimeout(requestTime), grpc.MaxHeaderListSize(maxHeaderBytes), grpc.MaxRecvMsgSize(maxMessageBytes),
		grpc.MaxConcurrentStreams(callsPerConnection),
		grpc.KeepaliveParams(keepalive.ServerParameters{MaxConnectionIdle: callTime, MaxConnectionAge: connectionAge, MaxConnectionAgeGrace: callTime}),
		// An interceptor would see a call only once its message has come.
		grpc.InTapHandle(func(ctx context.Context, _ *tap.Info) (context.Context, error) { return admitCall(ctx, calls) }),
		grpc.ChainUnaryInterceptor(workOnCall),
		grpc.ChainStreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
			return handle(service, openingStream{stream})
		}),
	)...), limit(on)
}

type call struct {
	seat *seat
	// unsent ends the call unless its message comes first.
	unsent *time.Timer
}

type callKey struct{}

func callOf(ctx context.Context) call { return ctx.Value(callKey{}).(call) }

func admitCall(ctx context.Context, calls *pool) (context.Context, error) {
	bounded, cancel := context.WithCancel(ctx)
	s := &seat{cut: cancel}
	if !calls.offer(s) {
		cancel()
		return ctx, status.Error(codes.ResourceExhausted, "too many calls at once")
	}
	c := call{s, time.AfterFunc(requestTime, cancel)}
	context.AfterFunc(bounded, func() {
		c.unsent.Stop()
		s.leave()
	})
	return context.WithValue(bounded, callKey{}, c), nil
}

func workOnCall(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	c := callOf(ctx)
	c.unsent.Stop()
	c.seat.work(1)
	defer c.seat.work(-1)
	if client, ok := peer.FromContext(ctx); ok {
		defer keep(client.LocalAddr)()
	}
	ctx, cancel := context.WithTimeout(ctx, callTime)
	defer cancel()
	return handle(ctx, request)
}

// openingStream notes that its message has come.
type openingStream struct{ grpc.ServerStream }

func (s openingStream) RecvMsg(message any) error {
	defer callOf(s.Context()).unsent.Stop()
	return s.ServerStream.RecvMsg(message)
}
