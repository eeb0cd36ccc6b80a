package explain

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

const howToKeep = "to keep it, annotate it with " + cluster.ScaleDownDisabledAnnotation + "=true"

// Node explains what keeps a node, or when it will go.
func (v View) Node(name string) (*Explanation, error) {
	i := slices.IndexFunc(v.Plan.Nodes, func(n *plan.Node) bool { return n.Name == name })
	if i < 0 {
		var names []string
		for _, n := range v.Plan.Nodes {
			names = append(names, n.Name)
		}
		return nil, notFound(NodeKind, name, names)
	}
	n, e := v.Plan.Nodes[i], newExplanation(NodeKind, name)
	if n.Group != nil {
		e.fact("Group", n.Group.ID)
		e.fact("Price", price(n.Group))
	}
	e.fact("State", strings.TrimSuffix(string(n.State)+": "+n.Awaits, ": "))
	e.fact("Requested", usage(n.Node))
	e.fact("Taints", taints(n.Node))
	e.conclude("stays", "Node %s stays", name)
	if i := slices.IndexFunc(v.Plan.Removals, func(r plan.Removal) bool { return r.Node.Name == name }); i >= 0 {
		v.goes(e, n, v.Plan.Removals[i])
	} else if i := slices.IndexFunc(v.Plan.Kept, func(k plan.Kept) bool { return k.Node == name }); i >= 0 {
		v.stays(e, v.Plan.Kept[i])
	}
	e.DaemonSets = daemonSets(v.Input.Cluster, n.Node)
	e.orElse("nothing: the node is looked at again on every pass")
	return e, nil
}

func (v View) goes(e *Explanation, n *plan.Node, r plan.Removal) {
	e.conclude("goes", "Node %s will be removed: %s", n.Name, r.Reason.Text)
	var pods []string
	for _, pod := range r.Pods {
		pods = append(pods, pod.String())
	}
	e.fact("Evicts", some(pods))
	e.fact("When", v.when(e, n, r))
	e.advise(howToKeep)
}

// when sets e.Due if it can. A preview has run every timer out, so the soft taint is the only
// record of when the controller started the real one.
func (v View) when(e *Explanation, n *plan.Node, r plan.Removal) string {
	wait := n.Group.Settings.ScaleDownUnneededTime
	if r.Reason.Code == reason.Unready {
		wait = n.Group.Settings.ScaleDownUnreadyTime
	}
	since, marked := taintTime(n.Node, cluster.CandidateTaint)
	switch {
	case !v.Input.Preview || n.State == plan.StateDraining:
		return "now"
	case r.Reason.Code == reason.Consolidated:
		return "in the next consolidation step, once any new nodes for it are ready"
	case !marked || !v.Live:
		return fmt.Sprintf("once it has not been needed for %s", wait)
	}
	e.Due = since.Add(wait).UTC()
	e.fact("Not needed since", moment(since, v.Input.Now))
	if !e.Due.After(v.Input.Now) {
		return fmt.Sprintf("its %s are up, so as soon as any pause after a scale-up, and the cap on parallel removals, allow", wait)
	}
	return moment(e.Due, v.Input.Now) + " at the earliest"
}

func (v View) stays(e *Explanation, k plan.Kept) {
	e.advise(k.Reason.Advice)
	switch {
	case k.Reason.Code == reason.BeingRemoved:
		e.conclude("goes", "Node %s is going: %s", k.Node, k.Reason.Text)
	case k.Unneeded:
		e.conclude("goes", "Node %s will be removed, but not yet: %s", k.Node, k.Reason.Text)
		if v.Live && k.Due.After(v.Input.Now) {
			e.Due = k.Due.UTC()
			e.fact("When", moment(k.Due, v.Input.Now)+" at the earliest")
		}
		e.advise(howToKeep)
	default:
		e.conclude("stays", "Node %s stays: %s", k.Node, k.Reason.Text)
	}
}

func taintTime(n *cluster.Node, key string) (time.Time, bool) {
	t := n.Taint(key)
	if t == nil {
		return time.Time{}, false
	}
	seconds, err := strconv.ParseInt(t.Value, 10, 33)
	return time.Unix(seconds, 0), err == nil
}

func taints(n *cluster.Node) string {
	var all []string
	for _, t := range n.Object.Spec.Taints {
		all = append(all, t.ToString())
	}
	return strings.Join(all, ", ")
}

// usage prints such as "3 of 8 CPU (38%), 2Gi of 32Gi memory (6%)".
func usage(n *cluster.Node) string {
	var parts []string
	for _, have := range n.Allocatable.Amounts() {
		used := cluster.Amount{Name: have.Name, Value: n.Requested.Get(have.Name)}
		if used.Value > 0 || have.Name == corev1.ResourceCPU || have.Name == corev1.ResourceMemory || have == n.Allocatable.GPU() {
			parts = append(parts, fmt.Sprintf("%s of %s (%.0f%%)", used.Number(), have, 100*float64(used.Value)/float64(have.Value)))
		}
	}
	return strings.Join(parts, ", ")
}
