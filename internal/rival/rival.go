// Package rival notices other autoscalers on davit's groups, and says which of them davit gives way to.
//
// There are two kinds of evidence: a status ConfigMap that names the group and is being kept up, and
// a removal taint that davit did not put on. Of two davits, the one that has led for longer acts.
// Any other autoscaler prevails, as it would not give way.
package rival

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/statusmap"
)

const (
	// An autoscaler has gone once it has missed three writes, within these bounds. Until it has
	// shown its pace, it is given firstSilence, which covers a scan interval of a minute.
	shortestSilence = 20 * time.Second
	firstSilence    = 90 * time.Second
	longestSilence  = 5 * time.Minute
	// maxSources bounds the statuses that are followed in namespaces which anyone may own.
	maxSources = 100
)

// Self describes this davit.
type Self struct {
	// Status is its ConfigMap, and Writes is set if it keeps that up.
	Status statusmap.Ref
	Writes bool
	// Lease is the name of its lease, or empty with leader election off.
	Lease string
	// Succeeds is set if another holds that lease or held it before, and so is taken for the author of Status.
	Succeeds     bool
	ScanInterval time.Duration
	// DryRun is nobody's rival, and gives way to nobody.
	DryRun bool
}

// Tracker weighs the evidence. Its methods may be called from any goroutine.
type Tracker struct {
	self Self

	mu      sync.Mutex
	card    card
	sources map[sourceKey]*source
	// settled is set once davit's own ConfigMap has been read. What it held then is from before davit's time.
	settled bool
	drains  drains
	neglect neglect
}

// sourceKey tells apart the writers of one ConfigMap. The id is empty for any but a davit.
type sourceKey struct {
	statusmap.Ref
	id string
}

// source is an autoscaler's latest status.
type source struct {
	status
	// gap is the longest recent pause between its writes, and until is when it will count as gone.
	gap   time.Duration
	until time.Time
}

// NewTracker returns one that has seen nothing.
func NewTracker(self Self) *Tracker {
	t := &Tracker{self: self, sources: map[sourceKey]*source{}, drains: drains{own: map[string]time.Time{}},
		card: card{ID: rand.Text(), Scan: metav1.Duration{Duration: self.ScanInterval}}}
	if self.Lease != "" && !self.DryRun {
		t.card.Lease = self.Status.Namespace + "/" + self.Lease
	}
	return t
}

// Begin notes when davit began to lead, and whether it took its lease over from another.
func (t *Tracker) Begin(now time.Time, succeeds bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.card.Since, t.self.Succeeds = now.UTC(), succeeds
}

// See takes in a ConfigMap as it is now. One that does not exist is given as empty.
func (t *Tracker) See(object *corev1.ConfigMap, now time.Time) {
	s, ref := readStatus(object), statusmap.Ref{Namespace: object.Namespace, Name: object.Name}
	t.mu.Lock()
	defer t.mu.Unlock()
	inherited := ref == t.self.Status && !t.settled && !t.self.DryRun
	t.settled = t.settled || ref == t.self.Status
	key := sourceKey{ref, s.card.ID}
	switch last := t.sources[key]; {
	case s.time.IsZero():
		maps.DeleteFunc(t.sources, func(k sourceKey, _ *source) bool { return k.Ref == ref })
	case s.card.ID == t.card.ID, s.card.Lease != "" && s.card.Lease == t.card.Lease:
	case last == nil:
		t.admit(key, &source{status: s, until: t.firstExpiry(s, lastWrite(object, now), inherited)}, now)
	case s.time.After(last.time):
		// It was seen to write, so its clock does not matter.
		last.gap = max(min(s.time.Sub(last.time), longestSilence), last.gap*9/10)
		if s.starting && len(s.groups) == 0 {
			s.groups = last.groups
		}
		last.status = s
		last.until = now.Add(s.silence(last.gap))
	case !s.time.Equal(last.time) && !t.overwritten(ref):
		last.status, last.until = s, t.firstExpiry(s, now, false)
	}
}

// overwritten reports whether reads of the ConfigMap race with davit's writes, and so may come out of order.
func (t *Tracker) overwritten(ref statusmap.Ref) bool { return t.self.Writes && ref == t.self.Status }

// firstExpiry goes by a status's own time, though no later than when it can have been written.
func (t *Tracker) firstExpiry(s status, written time.Time, inherited bool) time.Time {
	if s.time.Before(written) {
		written = s.time
	}
	switch {
	case !inherited:
		return written.Add(s.silence(0))
	case s.card.ID == "" && t.self.Succeeds, s.card.ID != "" && s.card.Lease == t.card.Lease:
		return time.Time{} // a predecessor, unless it writes again
	}
	return written.Add(min(s.silence(0), shortestSilence))
}

// silence is for how long its author may go without writing. The gap is zero if it is not known.
func (s status) silence(gap time.Duration) time.Duration {
	if s.card.Stopped {
		return -longestSilence
	}
	pace := cmp.Or(max(gap, s.card.Scan.Duration), firstSilence/3)
	return max(shortestSilence, 3*min(pace, longestSilence/3))
}

// lastWrite is by the API server's own record, which is in whole seconds.
func lastWrite(object *corev1.ConfigMap, now time.Time) time.Time {
	var last time.Time
	for _, entry := range object.ManagedFields {
		if entry.Time != nil && entry.Time.After(last) {
			last = entry.Time.Time
		}
	}
	if last.IsZero() || last.After(now) {
		return now
	}
	return last.Add(time.Second)
}

func (t *Tracker) admit(key sourceKey, s *source, now time.Time) {
	if len(t.sources) >= maxSources {
		maps.DeleteFunc(t.sources, func(_ sourceKey, s *source) bool { return !s.until.After(now) })
	}
	if len(t.sources) < maxSources || t.trusts(key.Namespace) {
		t.sources[key] = s
	}
}

// trusts reports whether only those who could stop davit anyway can write in the namespace.
func (t *Tracker) trusts(namespace string) bool {
	return namespace == t.self.Status.Namespace || namespace == metav1.NamespaceSystem
}

// unreadable keeps a ConfigMap's authors alive, since a read that fails does not show that they have gone.
func (t *Tracker) unreadable(ref statusmap.Ref, asked, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for key, s := range t.sources {
		if key.Ref == ref && s.until.After(asked) {
			s.until = now.Add(s.silence(s.gap))
		}
	}
}

// living is in order of place, the trusted first.
func (t *Tracker) living(now time.Time) (keys []sourceKey) {
	for key, s := range t.sources {
		if s.until.After(now) {
			keys = append(keys, key)
		}
	}
	rank := func(k sourceKey) string {
		if t.trusts(k.Namespace) {
			return "0" + k.String() + k.id
		}
		return "1" + k.String() + k.id
	}
	slices.SortFunc(keys, func(a, b sourceKey) int { return cmp.Compare(rank(a), rank(b)) })
	return keys
}

// Running lists the ConfigMaps that other autoscalers are keeping up, whatever their groups.
func (t *Tracker) Running(now time.Time) (refs []statusmap.Ref) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, key := range t.living(now) {
		refs = append(refs, key.Ref)
	}
	return slices.Compact(refs)
}

// Countersign is called with davit's own ConfigMap, before the status of the given time replaces
// what it holds. That may be the only sight of another autoscaler which writes the same one.
func (t *Tracker) Countersign(object *corev1.ConfigMap, at time.Time, last bool) error {
	t.See(object, at)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.card.Status, t.card.Stopped = at.UTC(), last
	text, err := json.Marshal(t.card)
	if object.Data == nil {
		object.Data = map[string]string{}
	}
	object.Data[cardKey] = string(text)
	return err
}

// wrote reports whether the status of this time is davit's latest.
func (t *Tracker) wrote(at time.Time) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return !at.IsZero() && at.Equal(t.card.Status)
}
