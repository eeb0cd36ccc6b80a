package kubeclient

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const (
	// A busy connection is read once in a pause. It counts as busy after a burst of reads.
	pause = 60 * time.Millisecond
	burst = 10
	// plenty is enough bytes to be worth a wake-up, so that a backlog is never held up.
	plenty = 32 << 10
)

// Pacer makes connections for watches. Waking up costs far more than taking in one change, so when
// changes come thick and fast, a connection lets a few of them gather between reads.
type Pacer struct{ lag atomic.Int64 }

// Lag is how long the changes that were last read had waited, on average. A nil pacer has none.
func (p *Pacer) Lag() time.Duration {
	if p == nil {
		return 0
	}
	return time.Duration(p.lag.Load())
}

// Dial is for a client configuration's field of that name.
func (p *Pacer) Dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second} // as client-go's own
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return p.pace(conn), nil
}

type pacedConn struct {
	net.Conn
	pacer   *Pacer
	limiter *rate.Limiter
	// gathered counts the bytes since the connection last ran dry, and next is when to read again.
	gathered int
	next     time.Time
}

func (p *Pacer) pace(conn net.Conn) *pacedConn {
	return &pacedConn{Conn: conn, pacer: p, limiter: rate.NewLimiter(rate.Every(pause), burst)}
}

func (c *pacedConn) Read(p []byte) (int, error) {
	sleep := max(0, time.Until(c.next))
	if sleep > 0 {
		// Or each packet would wake the runtime's poller, though nothing waits for it.
		setLowWater(c.Conn, plenty)
		time.Sleep(sleep)
		setLowWater(c.Conn, 1)
	}
	n, err := c.Conn.Read(p)
	if c.gathered == 0 {
		// A read that had to wait found nothing gathered.
		c.pacer.lag.Store(int64(max(0, sleep/2-time.Since(c.next))))
	}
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
