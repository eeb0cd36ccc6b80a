package fit

import (
	"slices"

	"github.com/davit/davit/internal/cluster"
)

// topology knows which pods each counter counts. It does nothing until a pod is first checked.
type topology struct {
	world *World
	// indexed is set once the pods with anti-affinity are known, which any pod must heed. The rest
	// matter only to a pod with rules of its own, and are known once complete is set.
	indexed, complete bool

	shapes  map[*cluster.Shape]*shapeEntry
	entries []*shapeEntry
	// byLabel holds the shapes under each label, for the keys that selectors are anchored on.
	byLabel map[string]map[string][]*shapeEntry

	axes      map[string]*axis
	scopes    map[scopeKey]*scope
	scopeList []*scope
	counters  map[counterKey]*counter
	pickers   cluster.SelectorIndex[*counter]
	repellers cluster.SelectorIndex[*counter]
	// repellerCount tells rules when their list of repellers is out of date.
	repellerCount int
}

type shapeEntry struct {
	shape *cluster.Shape
	// hosts are the indexes of those that have held such a pod at some time. One may be listed twice.
	hosts    []int32
	counters []*counter
	rules    *rules
}

type scopeKey struct {
	key, needs string
	filter     *nodeFilter
	excluded   verdict
}

type counterKey struct {
	key, selectors string
	scope          *scope
	repeller       bool
}

func (t *topology) index() {
	t.indexed = true
	t.shapes, t.byLabel = map[*cluster.Shape]*shapeEntry{}, map[string]map[string][]*shapeEntry{}
	t.axes, t.scopes, t.counters = map[string]*axis{}, map[scopeKey]*scope{}, map[counterKey]*counter{}
	t.takeIn(true)
}

// takeIn goes through the pods that have anti-affinity, or those that have none.
func (t *topology) takeIn(repelling bool) {
	for _, h := range t.world.hosts {
		for i, shape := range h.shapes {
			if h.present && repels(shape) == repelling {
				t.podChanged(h.pods[i], shape, h, 1)
			}
		}
	}
}

func repels(shape *cluster.Shape) bool { return len(shape.AntiAffinity) > 0 }

func (t *topology) hostChanged(h *Host, delta int32) {
	for _, s := range t.scopeList {
		s.hostChanged(h, delta)
	}
}

func (t *topology) podChanged(pod *cluster.Pod, shape *cluster.Shape, h *Host, delta int32) {
	if !t.complete && (!t.indexed || !repels(shape)) {
		return
	}
	e := t.entry(shape)
	if delta > 0 {
		e.hosts = append(e.hosts, int32(h.index))
	}
	for _, c := range e.counters {
		c.add(pod, h, delta)
	}
}

func (t *topology) entry(shape *cluster.Shape) *shapeEntry {
	if e := t.shapes[shape]; e != nil {
		return e
	}
	e := &shapeEntry{shape: shape}
	t.shapes[shape], t.entries = e, append(t.entries, e)
	for key, byValue := range t.byLabel {
		if value, ok := shape.Labels[key]; ok {
			byValue[value] = append(byValue[value], e)
		}
	}
	e.counters = t.picking(&t.pickers, shape)
	for _, term := range shape.AntiAffinity {
		c, isNew := t.counter(counterKey{key: term.TopologyKey, selectors: term.Selector.Key, repeller: true}, term.Selector)
		if isNew {
			t.repellers.Add(term.Selector, c)
			t.repellerCount++
		}
		if isNew || c.dormant() {
			c.uncounted = append(c.uncounted, e)
		}
		e.counters = append(e.counters, c)
	}
	return e
}

func (t *topology) picking(index *cluster.SelectorIndex[*counter], shape *cluster.Shape) []*counter {
	return slices.DeleteFunc(index.Candidates(shape), func(c *counter) bool { return !t.picks(c, shape) })
}

func (t *topology) picks(c *counter, shape *cluster.Shape) bool {
	for _, s := range c.selectors {
		if !s.Matches(shape, t.world.snapshot.Namespaces) {
			return false
		}
	}
	return true
}

func (t *topology) counter(key counterKey, selectors ...*cluster.Selector) (c *counter, isNew bool) {
	if known := t.counters[key]; known != nil {
		return known, false
	}
	c = &counter{id: len(t.counters), axis: t.axis(key.key), selectors: selectors, scope: key.scope, counts: map[int32]int32{}}
	t.counters[key] = c
	return c, true
}

// picked returns the counter of the pods that all the selectors pick.
func (t *topology) picked(topologyKey string, s *scope, selectors ...*cluster.Selector) *counter {
	if !t.complete {
		t.complete = true
		t.takeIn(false)
	}
	key := counterKey{key: topologyKey, scope: s}
	for _, selector := range selectors {
		key.selectors += selector.Key + "&"
	}
	c, isNew := t.counter(key, selectors...)
	// To a spread constraint, an empty selector counts nothing.
	if !isNew || s != nil && selectors[0].Labels.Empty() {
		return c
	}
	t.pickers.Add(selectors[0], c)
	for _, e := range t.labelled(selectors[0].Anchor) {
		if t.picks(c, e.shape) {
			e.counters = append(e.counters, c)
			t.countPods(e, c)
		}
	}
	return c
}

// wake makes a repeller count.
func (t *topology) wake(c *counter) {
	entries := c.uncounted
	c.uncounted = nil
	for _, e := range entries {
		t.countPods(e, c)
	}
}

func (t *topology) countPods(e *shapeEntry, c *counter) {
	slices.Sort(e.hosts)
	e.hosts = slices.Compact(e.hosts)
	for _, index := range e.hosts {
		h := t.world.hosts[index]
		for i, shape := range h.shapes {
			if shape == e.shape && h.present {
				c.add(h.pods[i], h, 1)
			}
		}
	}
}

func (t *topology) labelled(l cluster.Label) []*shapeEntry {
	if l.Key == "" {
		return t.entries
	}
	if t.byLabel[l.Key] == nil {
		byValue := map[string][]*shapeEntry{}
		for _, e := range t.entries {
			if value, ok := e.shape.Labels[l.Key]; ok {
				byValue[value] = append(byValue[value], e)
			}
		}
		t.byLabel[l.Key] = byValue
	}
	return t.byLabel[l.Key][l.Value]
}

func (t *topology) axis(key string) *axis {
	if t.axes[key] == nil {
		t.axes[key] = &axis{key: key, ids: map[string]int32{}}
	}
	return t.axes[key]
}

func (t *topology) scope(shape *cluster.Shape, c *cluster.Spread) *scope {
	key := scopeKey{key: c.TopologyKey}
	var needs []*axis
	for _, other := range shape.Spread {
		key.needs += other.TopologyKey + ","
		needs = append(needs, t.axis(other.TopologyKey))
	}
	if p := shape.Placement; c.HonourAffinity && (len(p.NodeSelector) > 0 || p.NodeAffinity != nil) {
		key.excluded |= unselected
	}
	if c.HonourTaints {
		key.excluded |= tainted
	}
	if key.excluded != 0 {
		key.filter = t.world.filter(shape.Placement)
	}
	if t.scopes[key] == nil {
		s := &scope{axis: t.axis(c.TopologyKey), needs: needs, filter: key.filter, excluded: key.excluded}
		for _, h := range t.world.hosts {
			if h.present {
				s.hostChanged(h, 1)
			}
		}
		t.scopes[key], t.scopeList = s, append(t.scopeList, s)
	}
	return t.scopes[key]
}
