package rival

import (
	"path"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

const (
	// noticeTime is how long a later davit has to give way. One that cannot see this one never does.
	noticeTime = 30 * time.Second
	// neglectTime is how long a pod is left to an autoscaler that may not exist.
	neglectTime = 3 * time.Minute
	// reliefTime is for how long davit then buys in spite of it.
	reliefTime = time.Minute
)

// Rivals says who else acts on the input's groups. Plans must come to it in order.
func (t *Tracker) Rivals(in *plan.Input) (rivals []fleet.Rival) {
	t.mu.Lock()
	defer t.mu.Unlock()
	taken, living := map[string]bool{}, t.living(in.Now)
	add := func(r fleet.Rival, claims, grows func(group string) bool) {
		for _, g := range in.Cloud.Groups {
			if !claims(g.ID) {
				continue
			}
			r.Shared++
			if !r.Prevails || taken[g.ID] {
				continue
			}
			r.Groups, taken[g.ID] = append(r.Groups, g.ID), true
			if grows(g.ID) {
				r.Growing = append(r.Growing, g.ID)
			}
		}
		if r.Shared > 0 {
			rivals = append(rivals, r)
		}
	}
	for _, key := range living {
		s := t.sources[key]
		neglects := func(group string) bool { return !t.trusts(key.Namespace) && t.neglect.relief[group].After(in.Now) }
		add(fleet.Rival{Name: s.name(key), ID: s.card.ID, Prevails: t.givesWayTo(s.card)}, s.groups.has, neglects)
	}
	drained := t.drains.review(in, t.card.Since, len(living) > 0)
	drains := func(group string) bool { return drained[group] && !taken[group] }
	// A taint stops no purchase: tools that only drain use it too, and their pods need nodes.
	add(fleet.Rival{Name: "another autoscaler (known only by its removal taints)", Prevails: true}, drains, func(string) bool { return true })
	t.card.Rivals = rivals
	if t.self.DryRun {
		return nil
	}
	return rivals
}

func (s *source) name(key sourceKey) string {
	if s.card.ID != "" {
		return "another autoscaler (a davit, with the status ConfigMap " + key.String() + ")"
	}
	return "another autoscaler (with the status ConfigMap " + key.String() + ")"
}

// givesWayTo never holds for both of two davits for long: the later one says that it has given way,
// and the earlier then acts.
func (t *Tracker) givesWayTo(other card) bool {
	if other.ID == "" || !t.self.Writes || other.before(t.card) {
		return true
	}
	return !other.yieldsTo(t.card.ID) && other.Status.Sub(other.Since) > noticeTime+2*other.Scan.Duration
}

// Latest returns the rivals of the last plan, even in a dry run.
func (t *Tracker) Latest() []fleet.Rival {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.card.Rivals
}

// Reported returns the rivals that the davit which keeps this ConfigMap has found, if it still runs.
// The groups are those of a preview, which may know them by other names.
func Reported(object *corev1.ConfigMap, in *plan.Input) []fleet.Rival {
	s := readStatus(object)
	if in.Now.Sub(s.time) > s.silence(0) {
		return nil
	}
	for _, r := range s.card.Rivals {
		rename(r.Groups, in.Cloud.Groups)
		rename(r.Growing, in.Cloud.Groups)
	}
	return s.card.Rivals
}

// rename gives ids the names of groups that were inferred from labels, which have only an id's last part.
func rename(ids []string, groups []provider.Group) {
	for i, id := range ids {
		if !slices.ContainsFunc(groups, func(g provider.Group) bool { return g.ID == id }) {
			ids[i] = path.Base(id)
		}
	}
}

// neglect times the pods that wait for a rival to buy their nodes.
type neglect struct {
	// waiting is by pod, and relief is until when each group may grow.
	waiting, relief map[string]time.Time
}

// Planned implements [engine.Observer].
func (t *Tracker) Planned(pass engine.Pass) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case pass.Plan == nil:
	case len(pass.Input.Rivals) == 0:
		t.neglect = neglect{}
	default:
		t.neglect.review(pass.Plan, pass.Input.Now, pass.Input.HoldPurchases)
	}
}

func (n *neglect) review(p *plan.Plan, now time.Time, gathering bool) {
	if gathering {
		return // such a plan puts the pods off, and gives no reasons by group
	}
	if n.relief == nil {
		n.relief = map[string]time.Time{}
	}
	waiting := map[string]time.Time{}
	for _, o := range p.Pods {
		for _, why := range o.Reasons {
			if why.Code != reason.OtherAutoscaler || o.Virtual {
				continue
			}
			pod := o.Pod.String()
			since, known := n.waiting[pod]
			if !known {
				since = now
			}
			waiting[pod] = since
			if now.Sub(since) >= neglectTime {
				n.relief[why.Group] = now.Add(reliefTime)
			}
		}
	}
	n.waiting = waiting
}

// Acted implements [engine.Observer].
func (t *Tracker) Acted(action engine.Action) {
	if action.Kind == engine.RemovalBegan && !action.DryRun {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.drains.claim(action.Removal.Node.Name)
	}
}
