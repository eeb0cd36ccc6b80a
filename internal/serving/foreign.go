package serving

import (
	"errors"
	"net"
	"sync/atomic"
	"time"
)

// maxRequestBytes leaves room for a TLS handshake, and for headers.
const maxRequestBytes = 4 * maxHeaderBytes

// Foreign bounds an HTTP server that a library builds, through its listener. A connection ends if
// its client sends too much between two answers, or if none has got through to it for too long.
func Foreign(on net.Listener) net.Listener { return foreignListener{limit(on)} }

type foreignListener struct{ net.Listener }

func (l foreignListener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &meteredConnection{Conn: c, silence: time.AfterFunc(idleTime, func() { _ = c.Close() })}, nil
}

type meteredConnection struct {
	net.Conn
	silence    *time.Timer
	unanswered atomic.Int64
}

func (c *meteredConnection) Read(data []byte) (int, error) {
	if c.unanswered.Load() > maxRequestBytes {
		return 0, errors.New("the request is too large")
	}
	n, err := c.Conn.Read(data)
	c.unanswered.Add(int64(n))
	return n, err
}

func (c *meteredConnection) Write(data []byte) (int, error) {
	n, err := c.Conn.Write(data)
	if err == nil {
		c.unanswered.Store(0)
		c.silence.Reset(idleTime)
	}
	return n, err
}

func (c *meteredConnection) Close() error {
	c.silence.Stop()
	return c.Conn.Close()
}
