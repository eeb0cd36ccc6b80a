package kubeclient

import (
	"io"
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

func TestOneByteIsReadAfterAPause(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if server, err := listener.Accept(); err == nil {
			defer server.Close()
			time.Sleep(2 * pause) // so that the read has to wait
			_, _ = server.Write([]byte{1})
			_, _ = io.Copy(io.Discard, server)
		}
	}()
	conn, err := new(Pacer).Dial(t.Context(), "tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	conn.(*pacedConn).next = time.Now().Add(pause)
	_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
	if n, err := conn.Read(make([]byte, 100)); n != 1 {
		t.Errorf("read %d bytes: %v", n, err)
	}
}
