package plan

import (
	"maps"
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/pack"
	"github.com/davit/davit/internal/reason"
)

// order is a purchase put as a problem for the optimiser.
type order struct {
	pack.Problem
	// groups go with Kinds, and lots with Items.
	groups []*Group
	lots   [][]*demand
	empty  map[*Group][]*slot

	classes [][]*demand
	// allowed says, by class and then kind, whether a node of that kind would take such a pod.
	allowed [][]bool
	// resources and then drivers name the dimensions.
	resources  []corev1.ResourceName
	drivers    []string
	priorities []int32
}

const unlimited = math.MaxInt32

// pose states the purchase of nodes for the demands.
func (p *planner) pose(demands []*demand, groups []*Group, e errand) *order {
	var empty map[*Group][]*slot
	if e.reuse != never {
		empty = p.emptySlots()
	}
	o := p.newOrder(byClass(demands), filter(groups, func(g *Group) bool { return e.reuse == byLuck || p.limitOn(g, 1).Code == "" }), empty)
	bought := len(o.groups)
	if e.reuse == asKinds {
		o.groups = append(o.groups, filter(p.plan.Groups, func(g *Group) bool { return len(empty[g]) > 0 })...)
	}
	wide := make([][]string, len(o.classes))
	for i, like := range o.classes {
		wide[i] = like[0].need.WideKeys()
	}
	p.describeKinds(o, func(like []*demand, i int, h *fit.Host) bool {
		need := &like[0].need
		if len(wide[i]) > 0 {
			return need.Suits(h) && !need.ShunsResidents(h)
		}
		return need.Fits(h)
	})
	for k, g := range o.groups {
		if k >= bought {
			o.Kinds[k].Owned, o.Kinds[k].Price, o.Kinds[k].Uses = true, 0, []pack.Use{{Limit: len(o.Limits), Amount: 1}}
			o.Limits = append(o.Limits, float64(len(empty[g])))
			continue
		}
		for i, like := range o.classes {
			o.allowed[i][k] = o.allowed[i][k] && (e.allowed == nil || e.allowed(like, g))
		}
	}
	limits := make([]int, len(o.classes))
	for i, like := range o.classes {
		if p.settings.Grow.Hints && e.why == reason.PendingPods {
			wide[i] = o.heedPreferences(i, wide[i])
		}
		if limits[i] = like[0].need.SpreadLimit(); len(wide[i]) == 0 {
			o.addLot(like, o.allowed[i], limits[i])
		}
	}
	p.divide(o, wide, limits)
	o.findClashes()
	return o
}

func (p *planner) newOrder(classes [][]*demand, groups []*Group, empty map[*Group][]*slot) *order {
	o := &order{classes: classes, groups: groups, empty: empty, resources: []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourcePods}}
	drivers := map[string]int{}
	for _, like := range classes {
		pod := like[0].pod
		for _, a := range pod.Requests.Amounts() {
			if !slices.Contains(o.resources, a.Name) && !p.settings.Scheduler.Fit.Ignores(a.Name) {
				o.resources = append(o.resources, a.Name)
			}
		}
		maps.Copy(drivers, like[0].need.Attachments())
		o.priorities = append(o.priorities, pod.Priority)
	}
	slices.Sort(o.priorities)
	o.priorities, o.drivers = slices.Compact(o.priorities), slices.Sorted(maps.Keys(drivers))
	for _, l := range p.limits {
		o.Limits = append(o.Limits, l.left)
	}
	return o
}

// describeKinds tries every class on a new node of each group.
func (p *planner) describeKinds(o *order, takes func(like []*demand, class int, h *fit.Host) bool) {
	o.allowed = make([][]bool, len(o.classes))
	for _, g := range o.groups {
		mark := p.world.Mark()
		h := p.probe(g)
		kind := pack.Kind{Price: g.Hourly, Uses: g.uses, Room: o.vector(&h.Free), Overhead: [2]int64{h.Node.Requested.CPU, h.Node.Requested.Memory}}
		for _, driver := range o.drivers {
			room, limited := p.world.AttachRoom(h, driver)
			if !limited {
				room = unlimited
			}
			kind.Room = append(kind.Room, int64(room))
		}
		o.Kinds = append(o.Kinds, kind)
		for i, like := range o.classes {
			o.allowed[i] = append(o.allowed[i], (like[0].only == nil || like[0].only == g) && takes(like, i, h))
		}
		p.world.Rollback(mark)
	}
}

func (o *order) vector(r *cluster.Resources) []int64 {
	v := make([]int64, len(o.resources), len(o.resources)+len(o.drivers))
	for d, name := range o.resources {
		v[d] = r.Get(name)
	}
	return v
}

// addLot adds an item, unless no kind takes it.
func (o *order) addLot(demands []*demand, allowed []bool, most int) {
	if !slices.Contains(allowed, true) {
		return
	}
	need := &demands[0].need
	item := pack.Item{Size: o.vector(&need.Pod.Requests), Count: len(demands), Most: make([]int, len(allowed)), Rank: slices.Index(o.priorities, need.Pod.Priority)}
	attachments := need.Attachments()
	for _, driver := range o.drivers {
		item.Size = append(item.Size, int64(attachments[driver]))
	}
	if need.Clashes(need) {
		most = 1
	}
	for k, ok := range allowed {
		if ok {
			item.Most[k] = most
		}
	}
	for i, d := range demands {
		if i == 0 || d.pod.Owner != demands[i-1].pod.Owner {
			item.Owners = append(item.Owners, 0)
		}
		item.Owners[len(item.Owners)-1]++
	}
	o.Items, o.lots = append(o.Items, item), append(o.lots, demands)
}

func (o *order) findClashes() {
	for i := range o.lots {
		a := &o.lots[i][0].need
		if !a.Exclusive() {
			continue
		}
		for j := range o.lots {
			if b := &o.lots[j][0].need; i != j && a.Clashes(b) && !slices.Contains(o.Items[i].Clashes, j) {
				o.Items[i].Clashes, o.Items[j].Clashes = append(o.Items[i].Clashes, j), append(o.Items[j].Clashes, i)
			}
		}
	}
}

// heedPreferences confines a class to the kinds that it likes best, and adds to its wide keys
// those that it would like to be spread over. Hints fill nodes tightly, which would otherwise leave
// the scheduler no room to honour either.
func (o *order) heedPreferences(i int, wide []string) []string {
	prefers := &o.classes[i][0].pod.Preferences
	if prefers.Nodes != nil {
		scores := make([]int64, len(o.groups))
		for k, g := range o.groups {
			if o.allowed[i][k] {
				scores[k] = prefers.Nodes.Score(g.Template.Node.Object)
			}
		}
		for k, score := range scores {
			o.allowed[i][k] = o.allowed[i][k] && (score == slices.Max(scores) || o.Kinds[k].Owned)
		}
	}
	for _, key := range prefers.Apart {
		if key != corev1.LabelHostname && !slices.Contains(wide, key) {
			wide = append(wide, key)
		}
	}
	return wide
}

// loosen caps the pods of an item in one bin, given how many bins there will be: an even share if
// they ask to be apart, and otherwise half, so that no node's loss takes a whole workload.
func (o *order) loosen(bins int) (changed bool) {
	for i := range o.Items {
		item, over := &o.Items[i], 1
		if slices.Contains(o.lots[i][0].pod.Preferences.Apart, corev1.LabelHostname) {
			over = max(1, bins)
		} else if bins >= 4 {
			over = 2
		}
		for k, most := range item.Most {
			if share := (item.Count + over - 1) / over; share < min(most, item.Count) {
				item.Most[k], changed = share, true
			}
		}
	}
	return changed
}
