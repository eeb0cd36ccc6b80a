package kubeclient

import (
	"context"
	"net"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A busy connection is read once in a pause. It counts as busy after a burst of reads.
	pause = 30 * time.Millisecond
	burst = 10
	// plenty is enough bytes to be worth a wake-up, so that a backlog is never held up.
	plenty = 32 << 10
)

// DialPaced opens a connection for watches. Waking up costs far more than taking in one change, so
// when changes come thick and fast, the connection lets a few of them gather between reads.
func DialPaced(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second} // as client-go's own
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return newPacedConn(conn), nil
}

type pacedConn struct {
	net.Conn
	limiter *rate.Limiter
	// gathered counts the bytes since the connection last ran dry, and next is when to read again.
	gathered int
	next     time.Time
}

func newPacedConn(conn net.Conn) *pacedConn {
	return &pacedConn{Conn: conn, limiter: rate.NewLimiter(rate.Every(pause), burst)}
}

func (c *pacedConn) Read(p []byte) (int, error) {
	time.Sleep(time.Until(c.next))
	n, err := c.Conn.Read(p)
	c.gathered += n
	if n == len(p) || err != nil {
		return n, err
	}
	if now := time.Now(); c.gathered < plenty {
		c.next = now.Add(c.limiter.ReserveN(now, 1).DelayFrom(now))
	}
	c.gathered = 0
	return n, nil
}
