package externalgrpc

import (
	"maps"
	"sync"
	"time"

	"github.com/davit/davit/provider"
)

// removals are the running machines whose deletion the server accepted lately. Many servers go on
// listing them as running, and would lower the target again if asked twice.
type removals struct {
	mu     sync.Mutex
	recent map[string]*removal
}

type removal struct {
	until time.Time
	// left is set once the machine is off the list. If its id comes back, that is a new machine.
	left bool
}

func (r *removals) add(ids []string, now time.Time) {
	const memory = 10 * time.Minute
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil {
		r.recent = map[string]*removal{}
	}
	for _, id := range ids {
		r.recent[id] = &removal{until: now.Add(memory)}
	}
}

func (r *removals) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.recent[id] != nil
}

// mark shows the removed machines as Deleting.
func (r *removals) mark(instances []provider.Instance, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.recent, func(_ string, removal *removal) bool { return now.After(removal.until) })
	if len(r.recent) == 0 {
		return
	}
	listed := map[string]bool{}
	for i, instance := range instances {
		switch removal := r.recent[instance.ID]; {
		case removal == nil:
		case removal.left || instance.State == provider.Creating:
			delete(r.recent, instance.ID)
		default:
			instances[i].State, listed[instance.ID] = provider.Deleting, true
		}
	}
	for id, removal := range r.recent {
		removal.left = !listed[id]
	}
}
