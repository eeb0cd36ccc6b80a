package fit

import (
	"cmp"

	"github.com/davit/davit/internal/cluster"
)

// axis numbers the domains of one topology key.
type axis struct {
	key    string
	ids    map[string]int32
	byHost []int32 // 0 until looked up
}

// noDomain is the domain of a host that lacks the key.
const noDomain = -1

// cell returns the place of an element, after filling the slice up to it with zeros.
func cell[T any](s *[]T, i int) *T {
	if i >= len(*s) {
		*s = append(*s, make([]T, i+1-len(*s))...)
	}
	return &(*s)[i]
}

func (a *axis) domain(h *Host) int32 {
	id := cell(&a.byHost, h.index)
	if *id == 0 {
		*id = noDomain
		if value, ok := h.Node.Object.Labels[a.key]; ok {
			*id = cmp.Or(a.ids[value], int32(len(a.ids)+1))
			a.ids[value] = *id
		}
	}
	return *id
}

// scope is the hosts that count for a spread constraint, and so the domains that exist for it.
type scope struct {
	axis *axis
	// needs are the keys of all the pod's constraints: a host must have every one.
	needs    []*axis
	filter   *nodeFilter
	excluded verdict
	hosts    []int32 // by domain
	domains  int32
}

func (s *scope) includes(h *Host) bool {
	for _, a := range s.needs {
		if a.domain(h) == noDomain {
			return false
		}
	}
	return s.excluded == 0 || s.filter.verdict(h)&s.excluded == 0
}

func (s *scope) hostChanged(h *Host, delta int32) {
	if !s.includes(h) {
		return
	}
	hosts := cell(&s.hosts, int(s.axis.domain(h)))
	*hosts += delta
	if *hosts == max(0, delta) { // the domain's first host came, or its last went
		s.domains += delta
	}
}

// counter counts some pods in each domain of an axis.
type counter struct {
	id   int
	axis *axis
	// selectors must all pick a pod for it to count. A repeller counts the pods that hold its one
	// selector in an anti-affinity term, in place of those that it picks.
	selectors []*cluster.Selector
	// scope is set for a spread constraint, which also passes over terminating pods.
	scope  *scope
	counts map[int32]int32 // without zeros
	// domainsWith[n] is how many domains hold n pods, for n above zero; least is no more than the lowest such n.
	domainsWith []int32
	least       int32
	// uncounted are the shapes of a repeller that is dormant, as it picks no pod that has been checked.
	uncounted []*shapeEntry
}

func (c *counter) dormant() bool { return c.uncounted != nil }

func (c *counter) add(pod *cluster.Pod, h *Host, delta int32) {
	if c.dormant() {
		return
	}
	d := c.axis.domain(h)
	if d == noDomain || c.scope != nil && (pod.Terminating() || !c.scope.includes(h)) {
		return
	}
	before := c.counts[d]
	after := before + delta
	if after == 0 {
		delete(c.counts, d)
	} else {
		c.counts[d] = after
	}
	if c.scope == nil {
		return
	}
	*cell(&c.domainsWith, int(after))++
	c.domainsWith[before]--
	c.least = max(1, min(c.least, after))
}

func (c *counter) at(h *Host) int32 {
	if len(c.counts) == 0 {
		return 0
	}
	return c.counts[c.axis.domain(h)]
}

// minimum is the count of the emptiest domain, as a spread constraint reckons it.
func (c *counter) minimum(minDomains int32) int32 {
	if c.scope.domains < minDomains || int32(len(c.counts)) < c.scope.domains {
		return 0
	}
	if len(c.counts) == 0 {
		return unlimited
	}
	for c.domainsWith[c.least] == 0 {
		c.least++
	}
	return c.least
}

// unlimited is the minimum over no domains at all.
const unlimited = 1 << 30
