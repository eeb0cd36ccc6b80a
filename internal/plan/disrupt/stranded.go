package disrupt

import (
	"cmp"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/drainability"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

const (
	// strandedTime is how long a drain that davit cannot take further may stand, in case that passes.
	strandedTime = time.Minute
	// finalizeTime is how long a deleted Node's pods are expected to need room at any moment.
	finalizeTime = 10 * time.Second
	// shutdownTime is how long a machine may stay ready after its deletion.
	shutdownTime = 15 * time.Minute
)

// strandedBy says why davit cannot take a node's removal further, if that is so.
func strandedBy(n *fleet.Node, removing map[string]bool) string {
	switch committed, running := removing[n.Name]; {
	case committed:
	case n.State == fleet.StateDeleted && n.Group == nil && (running || n.ReportsReady() && !n.DeletionAccepted()):
		return "it is no longer in a group that davit manages"
	case n.State != fleet.StateDraining:
	case n.Object.DeletionTimestamp != nil && !running:
		return "its Node is deleted, and a finalizer holds it"
	case n.Group == nil:
		return "it is in no group that davit manages"
	case n.Group.Err != nil:
		return "the provider cannot read its group: " + n.Group.Err.Error()
	}
	return ""
}

// strand times a node's removal that has come to a halt. In the end its pods stay where they are,
// and the node is given back if the drain was davit's and no deletion of its machine can be on its way.
func (p *Planner) strand(n *fleet.Node, why string, last map[string]time.Time) {
	since := cmp.Or(last[n.Name], p.Now)
	p.stranded[n], p.memory.stranded[n.Name] = why, since
	_, running := p.Removing[n.Name]
	p.leaving[n] = p.leaving[n] && p.Waits(since.Add(roomTime(n, running)))
	if p.Waits(since.Add(strandedTime)) {
		return
	}
	ours := n.Object.Annotations[cluster.RemovalAnnotation] != "" && n.Object.DeletionTimestamp == nil && !p.anothers(n)
	// A deletion is asked for only once the pods are gone.
	if running || ours && (drainability.Undrained(n.Pods) || n.Group == nil && !p.Waits(since.Add(shutdownTime))) {
		p.result.Releases = append(p.result.Releases, Release{Node: n.Name, Reason: reason.Reason{Code: reason.BeingRemoved, Text: why}})
	}
}

// roomTime is how long room is kept for a stranded node's pods.
func roomTime(n *fleet.Node, running bool) time.Duration {
	switch {
	case !running && n.Object.DeletionTimestamp != nil:
		return finalizeTime
	case running || n.Group == nil:
		return strandedTime
	}
	return 0 // only davit would evict them, and it judges the drain afresh first
}
