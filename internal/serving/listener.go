package serving

import (
	"context"
	"net"
	"time"
)

const (
	maxConnections = 512
	// connectionGrace lets a new connection be read before a flood of others can displace it.
	connectionGrace = 50 * time.Millisecond
	// sendBuffer bounds what the kernel holds for a client that does not read. Left to grow, it
	// reaches megabytes, which count against the container's memory.
	sendBuffer = 64 << 10
)

// listener keeps at most maxConnections open. Traffic earns no place, as chatter would then hold them all.
type listener struct {
	net.Listener
	pool *pool
	open context.Context
	end  context.CancelFunc
}

func limit(inner net.Listener) *listener {
	open, end := context.WithCancel(context.Background())
	return &listener{Listener: inner, pool: newPool(maxConnections, connectionGrace), open: open, end: end}
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	if tcp, ok := inner.(*net.TCPConn); ok {
		_ = tcp.SetWriteBuffer(sendBuffer) // fails only if the client has gone
	}
	// Close waits for the connection's reader to wake, which would slow the next Accept.
	c := &connection{Conn: inner, seat: &seat{cut: func() { go inner.Close() }}}
	if !l.pool.admit(l.open, c.seat) {
		_ = inner.Close()
		return nil, net.ErrClosed
	}
	return c, nil
}

func (l *listener) Close() error {
	l.end()
	return l.Listener.Close()
}

type connection struct {
	net.Conn
	seat *seat
}

func (c *connection) Close() error {
	c.seat.leave()
	return c.Conn.Close()
}

// LocalAddr is all that gRPC shows a call of its connection, so it carries the seat.
func (c *connection) LocalAddr() net.Addr { return seatedAddr{c.Conn.LocalAddr(), c.seat} }

type seatedAddr struct {
	net.Addr
	seat *seat
}

// keep stops the connection with this local address from being displaced until done is called.
func keep(local net.Addr) (done func()) {
	address, ok := local.(seatedAddr)
	if !ok {
		return func() {}
	}
	address.seat.work(1)
	return func() { address.seat.work(-1) }
}
