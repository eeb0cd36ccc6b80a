package history

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/plan/disrupt"
	"github.com/davit/davit/internal/reason"
)

// flood removes so many empty nodes with names like a cloud's, and returns those.
func (w *world) flood(nodes int) (names []string) {
	random := rand.New(rand.NewPCG(uint64(w.now.Unix()), 1))
	for range nodes {
		node := &cluster.Node{Name: fmt.Sprintf("ip-10-%d-%d-%d.eu-west-1.compute.internal", random.IntN(64), random.IntN(256), random.IntN(256))}
		r := &disrupt.Removal{Node: node, Group: fmt.Sprint("general-", random.IntN(3)), Reason: reason.Reason{Code: reason.Empty, Text: "it has been empty for 10m0s"}}
		w.act(engine.Action{Kind: engine.RemovalBegan, Removal: r})
		w.now = w.now.Add(time.Duration(random.IntN(2000)) * time.Millisecond)
		w.act(engine.Action{Kind: engine.Removed, Removal: r})
		names = append(names, node.Name)
	}
	return names
}

func TestBurstPushesOutOnlyItsOwnLike(t *testing.T) {
	w := newWorld(t, 0)
	w.buy(errors.New("no quota"), "a")
	names := w.flood(5000)
	w.restart()
	h := w.History()
	if size := len(w.status.BinaryData[key]); size > maxBytes || h.Dropped.IsZero() || h.Entries[0].Detail != "no quota" {
		t.Errorf("%d bytes, dropped up to %v, first %+v", size, h.Dropped, h.Entries[0])
	}
	for i, e := range h.Entries[len(h.Entries)-1000:] {
		if want := names[4000+i]; e.Node != want {
			t.Fatalf("got %+v, want %s", e, want)
		}
	}
}

func TestTextThatDoesNotCompressStillFits(t *testing.T) {
	w, random := newWorld(t, 0), rand.New(rand.NewPCG(1, 2))
	for range 200 {
		noise := make([]rune, 5000)
		for i := range noise {
			noise[i] = 0x4e00 + random.Int32N(0x5000)
		}
		w.buy(errors.New(string(noise)+"\xff"), "a")
	}
	check(t, w.Store(&w.status))
	stored, err := Read(&w.status)
	check(t, err)
	if size := len(w.status.BinaryData[key]); size > maxBytes || len(stored.Entries) < 10 {
		t.Errorf("%d entries in %d bytes", len(stored.Entries), size)
	}
	if diff := cmp.Diff(*w.History(), stored); diff != "" {
		t.Errorf("memory and storage differ: %s", diff)
	}
}

func TestIdlePassEncodesNothing(t *testing.T) {
	w := newWorld(t, 3)
	w.flood(3)
	check(t, w.Store(&w.status))
	before := w.encoded
	w.pass(time.Hour)
	w.pass(time.Hour)
	check(t, w.Store(&w.status))
	if w.encoded != before {
		t.Error("the history was encoded again")
	}
}

func TestLeaderThatCouldNotReadAtFirstLosesNothing(t *testing.T) {
	w := newWorld(t, 0)
	w.buy(errors.New("before"), "a")
	check(t, w.Store(&w.status))
	w.Recorder = NewRecorder(false)
	w.buy(errors.New("after"))
	w.restart()
	w.want("Grow g from 0 to 1 | failed | for pod shop/a; before", "Grow g from 0 to 1 | failed | for pod shop/a; after")
}

func packed(text string) []byte {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = w.Write([]byte(text))
	_ = w.Close()
	return b.Bytes()
}

func TestUnreadableHistoryIsSetAside(t *testing.T) {
	for complaint, data := range map[string][]byte{
		"invalid header":       []byte("this is not gzip"),
		"unexpected EOF":       packed(`{"version":1,"entries":[]}`)[:20],
		"it has version 2":     packed(`{"version":2,"entries":"of another form"}`),
		"cannot unmarshal":     packed(`{"version":1,"entries":[7]}`),
		"more than davit ever": packed(`{"version":1,"entries":[` + strings.Repeat("{},", 1<<16) + `{}]}`),
	} {
		w := newWorld(t, 0)
		w.status.BinaryData = map[string][]byte{key: data}
		if err := w.Load(&w.status); err == nil || !strings.Contains(err.Error(), complaint) {
			t.Errorf("got %v, want %q", err, complaint)
		}
		w.buy(nil, "a")
		w.restart()
		w.restart()
		w.want("Grow g from 0 to 1 | under way | for pod shop/a")
		if !slices.Equal(w.status.BinaryData[asideKey], data) {
			t.Errorf("%s: it was not kept", complaint)
		}
	}
}

// version1 must open in every later release.
const version1 = `{"version":1,"dropped":"2026-01-01T00:00:00Z","checked":"2026-01-02T15:00:00Z","entries":[
{"time":"2026-01-02T14:00:00Z","kind":"scaleUp","group":"g","nodes":["n"],"from":1,"to":3,"machines":1,"podCount":2,"pods":["shop/a","shop/b"],"cause":"PendingPods","reason":"for 2 pods","outcome":"partial","ended":"2026-01-02T14:01:00Z","detail":"1 failed","miss":"it waits"},
{"time":"2026-01-02T14:10:00Z","kind":"scaleDown","group":"g","node":"n","cause":"empty","reason":"it is empty","outcome":"calledOff","ended":"2026-01-02T14:10:05Z","repeats":2,"first":"2026-01-02T14:05:00Z"},
{"time":"2026-01-02T14:20:00Z","kind":"pause","subject":"scale-up","until":"2026-01-02T16:00:00Z","reason":"a test","outcome":"inForce"},
{"time":"2026-01-02T14:30:00Z","kind":"laterKind","laterField":1,"reason":"of a later release","outcome":"laterOutcome"}]}`

func TestVersion1Opens(t *testing.T) {
	w := newWorld(t, 0)
	w.status.BinaryData = map[string][]byte{key: packed(version1)}
	w.restart()
	w.want("Grow g from 1 to 3 | partly done | for 2 pods; 1 node (n) ready, of 2; 1 failed; it waits",
		"Remove n from g | called off | it is empty; no pod evicted; 3 times since 2026-01-02 14:05:00 UTC",
		"Pause scale-up | in force | a test; until 2026-01-02 16:00:00 UTC", "laterKind | laterOutcome | of a later release")
}

func FuzzStoredHistory(f *testing.F) {
	f.Add(version1)
	f.Add(`{"version":1,"entries":[{"kind":"scaleUp","group":"g","to":-5,"outcome":"underWay"},{"kind":"scaleDown","podCount":9,"outcome":"underWay"},{"outcome":"underWay"}]}`)
	f.Fuzz(func(t *testing.T, text string) {
		w := newWorld(t, 1)
		_ = w.Load(&corev1.ConfigMap{BinaryData: map[string][]byte{key: packed(text)}})
		w.pass(0)
		w.pass(time.Hour)
		w.restart()
		for _, line := range lines(*w.History()) {
			if strings.Contains(line, "%!") && !strings.Contains(text, "%") {
				t.Error(line)
			}
		}
	})
}

func BenchmarkEncodeAFullHistory(b *testing.B) {
	w := newWorld(b, 0)
	w.flood(3000)
	for b.Loop() {
		w.flood(1)
		check(b, w.Store(&w.status))
	}
	b.ReportMetric(float64(len(w.History().Entries)), "entries")
	b.ReportMetric(float64(len(w.status.BinaryData[key])), "bytes")
}
