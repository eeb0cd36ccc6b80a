package kubeclient

import (
	"net"
	"testing"
	"testing/synctest"
	"time"
)

// socket is a connection on which a message of some size arrives at even intervals.
type socket struct {
	net.Conn
	gap    time.Duration
	size   int
	opened time.Time
	taken  int
	wait   time.Duration
}

func (s *socket) Read(p []byte) (int, error) {
	due := s.opened.Add(time.Duration(s.taken/s.size) * s.gap)
	time.Sleep(time.Until(due))
	s.wait = max(s.wait, time.Since(due))
	n := min(len(p), int(time.Since(s.opened)/s.gap+1)*s.size-s.taken)
	s.taken += n
	return n, nil
}

func TestPacing(t *testing.T) {
	const messages = 1000
	for _, c := range []struct {
		name        string
		gap         time.Duration
		size, reads int
		wait        time.Duration
	}{
		{"a quiet connection is read at once", 100 * time.Millisecond, 1000, messages, 0},
		{"a busy one gathers messages", 3 * time.Millisecond, 1000, messages / 8, pause},
		{"a flood is not held up", time.Millisecond, plenty + 1, 2 * messages, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &socket{gap: c.gap, size: c.size, opened: time.Now()}
				conn, buffer, reads := new(Pacer).pace(s), make([]byte, plenty), 0
				for ; s.taken < messages*c.size; reads++ {
					if _, err := conn.Read(buffer); err != nil {
						t.Fatal(err)
					}
				}
				if reads > c.reads || s.wait > c.wait {
					t.Errorf("%d reads and waits of up to %v, want at most %d and %v", reads, s.wait, c.reads, c.wait)
				}
				if lag := conn.pacer.Lag(); lag != c.wait/2 {
					t.Errorf("the lag is %v, want %v", lag, c.wait/2)
				}
			})
		})
	}
}
