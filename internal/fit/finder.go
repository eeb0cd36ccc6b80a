package fit

import (
	"math"
	"math/bits"
	"slices"

	"github.com/davit/davit/internal/cluster"
)

// Finder finds the first of some hosts that a pod fits. A tree of the most free room in each run
// of hosts lets it skip the full ones.
type Finder struct {
	hosts  []*Host
	leaves int
	tree   []room
	// from is where the last search for the same requests, node rules and barred domains first met a usable host.
	from map[searchKey]int
	// Checks counts the hosts tried, for callers that bound their effort.
	Checks int
}

type room struct{ cpu, memory int64 }

type searchKey struct {
	filter      *nodeFilter
	cpu, memory int64
	extra       cluster.Amount
	// barred keeps a spread pod from going through all the room in the wrong zones each time.
	barred barred
}

var noRoom = room{math.MinInt64, math.MinInt64}

// NewFinder searches the hosts in this order. It takes them over from any earlier finder.
func NewFinder(hosts []*Host) *Finder {
	leaves := 1 << bits.Len(uint(max(1, len(hosts))-1))
	f := &Finder{hosts: hosts, leaves: leaves, tree: slices.Repeat([]room{noRoom}, 2*leaves), from: map[searchKey]int{}}
	for i, h := range hosts {
		h.finder, h.position = f, i
		f.tree[f.leaves+i] = h.room()
	}
	for i := f.leaves - 1; i > 0; i-- {
		f.tree[i] = f.tree[2*i].or(f.tree[2*i+1])
	}
	return f
}

// Hosts returns the hosts that are searched.
func (f *Finder) Hosts() []*Host { return f.hosts }

func (h *Host) room() room {
	if !h.present || h.Free.Pods < 1 {
		return noRoom
	}
	return room{max(0, h.Free.CPU), max(0, h.Free.Memory)}
}

func (r room) or(o room) room {
	return room{max(r.cpu, o.cpu), max(r.memory, o.memory)}
}

func (f *Finder) update(h *Host) {
	i := f.leaves + h.position
	for r := h.room(); i > 0 && f.tree[i] != r; i /= 2 {
		f.tree[i] = r
		r = r.or(f.tree[i^1])
	}
}

// Find returns a host that the pod fits and that accept, unless nil, agrees to; or nil if there
// is none. It is the first such host unless room has been freed since the last search.
func (f *Finder) Find(n *Need, accept func(*Host) bool) *Host {
	if n.filter.refusesAll(n.world) {
		return nil
	}
	want := &n.Pod.Requests
	key := searchKey{filter: n.filter, cpu: want.CPU, memory: want.Memory, barred: n.rules.overfull()}
	if len(want.Extra) > 0 {
		key.extra = want.Extra[0]
	}
	start, usable := f.from[key], false
	for _, span := range [2][2]int{{start, len(f.hosts)}, {0, start}} {
		for i := f.next(span[0], want); i < span[1]; i = f.next(i+1, want) {
			h := f.hosts[i]
			f.Checks++
			if key.barred.has(h) || n.filter.verdict(h) != judged || len(want.Extra) > 0 && n.world.Lacks(n.Pod, h) != "" {
				continue
			}
			if !usable && i != start {
				f.from[key] = i
			}
			usable = true
			if (accept == nil || accept(h)) && n.Fits(h) {
				return h
			}
		}
	}
	return nil
}

// next returns the first position from i on with enough CPU and memory, or one past the end.
func (f *Finder) next(i int, want *cluster.Resources) int {
	if i >= len(f.hosts) {
		return len(f.hosts)
	}
	for at := f.leaves + i; ; {
		if r := &f.tree[at]; r.cpu >= want.CPU && r.memory >= want.Memory {
			if at >= f.leaves {
				return at - f.leaves
			}
			at *= 2
			continue
		}
		for at&1 == 1 {
			at /= 2
		}
		if at == 0 {
			return len(f.hosts)
		}
		at++
	}
}
