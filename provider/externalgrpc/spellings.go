package externalgrpc

import (
	"maps"
	"sync"
	"time"

	"github.com/davit/davit/provider"
)

// spellings maps instance ids to the provider ids that their Nodes carry. A [provider.IDMapper]
// cannot cross the wire, and an autoscaler deletes an instance that matches no Node.
type spellings struct {
	mu    sync.Mutex
	known map[string]*spelling
}

type spelling struct {
	providerID string
	used       time.Time
}

func (s *spellings) learn(instanceID, providerID string, now time.Time) {
	if instanceID == "" || providerID == "" || instanceID == providerID {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.known == nil {
		s.known = map[string]*spelling{}
	}
	s.known[instanceID] = &spelling{providerID: providerID, used: now}
}

// apply rewrites the instances' ids in place.
func (s *spellings) apply(instances []provider.Instance, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range instances {
		if known := s.known[instances[i].ID]; known != nil {
			instances[i].ID, known.used = known.providerID, now
		}
	}
}

// instanceID undoes apply.
func (s *spellings) instanceID(providerID string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, known := range s.known {
		if known.providerID == providerID {
			return id
		}
	}
	return providerID
}

// prune forgets machines that have not been listed for a day.
func (s *spellings) prune(now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.known, func(_ string, known *spelling) bool { return now.Sub(known.used) > 24*time.Hour })
}

// has reports whether a Node was seen for the instance.
func (s *spellings) has(instanceID string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.known[instanceID] != nil
}
