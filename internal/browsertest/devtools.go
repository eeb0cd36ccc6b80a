// Package browsertest drives Chromium as a reader would: with keys, clicks and a window of some size.
package browsertest

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/davit/davit/internal/kubetest"
)

// Browser is one Chromium, which parallel tests may share. It speaks the DevTools protocol on a pair
// of pipes, so it listens on no port and ends with the test's process.
type Browser struct {
	commands *os.File

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan reply
}

type reply struct {
	ID     int
	Result json.RawMessage
	Error  *struct{ Message string }
}

// fields are the parameters of a command.
type fields map[string]any

// Start runs a browser that can reach 127.0.0.1 and nothing else, until the test ends.
func Start(t *testing.T) *Browser {
	t.Helper()
	cmd := exec.Command(kubetest.Tool(t, "chromium"), "--headless", "--remote-debugging-pipe", "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-smooth-scrolling", "--hide-scrollbars", "--no-startup-window",
		// A busy machine must not be taken for a hung process.
		"--disable-hang-monitor", "--disable-gpu-watchdog", fmt.Sprint("--ipc-connection-timeout=", kubetest.Patience.Seconds()),
		"--disable-dev-shm-usage", "--log-level=3", "--user-data-dir="+t.TempDir())
	// Its helpers outlive it and write to that folder. They hold this pipe too, so Wait waits for them.
	cmd.Stderr, cmd.WaitDelay = t.Output(), kubetest.Patience
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox")
	}
	in, commands, inErr := os.Pipe()
	replies, out, outErr := os.Pipe()
	cmd.ExtraFiles = []*os.File{in, out}
	if err := errors.Join(inErr, outErr, cmd.Start(), in.Close(), out.Close()); err != nil {
		t.Fatal(err)
	}
	b, ended := &Browser{commands: commands, waiting: map[int]chan reply{}}, make(chan struct{})
	go func() {
		defer close(ended)
		b.listen(replies)
	}()
	t.Cleanup(func() {
		_ = commands.Close() // which tells it to quit
		defer time.AfterFunc(kubetest.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		_ = cmd.Wait()
		_ = replies.Close()
		<-ended
	})
	return b
}

func (b *Browser) listen(replies *os.File) {
	for reader := bufio.NewReader(replies); ; {
		message, err := reader.ReadBytes(0)
		if err != nil {
			return
		}
		var r reply
		if json.Unmarshal(message[:len(message)-1], &r) != nil || r.ID == 0 {
			continue // an event
		}
		b.mu.Lock()
		b.waiting[r.ID] <- r
		delete(b.waiting, r.ID)
		b.mu.Unlock()
	}
}

// call sends a command to a tab's session, or with none to the browser. The result may be nil.
func (b *Browser) call(session, method string, params fields, result any) error {
	answer := make(chan reply, 1)
	b.mu.Lock()
	b.lastID++
	b.waiting[b.lastID] = answer
	message, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  fields `json:"params,omitempty"`
	}{b.lastID, session, method, params})
	b.mu.Unlock()
	if err != nil {
		return err
	}
	if _, err := b.commands.Write(append(message, 0)); err != nil {
		return err
	}
	select {
	case r := <-answer:
		if r.Error != nil {
			return fmt.Errorf("%s: %s", method, r.Error.Message)
		}
		if result == nil {
			return nil
		}
		return json.Unmarshal(r.Result, result)
	case <-time.After(kubetest.Patience):
		return fmt.Errorf("%s: Chromium does not answer", method)
	}
}
