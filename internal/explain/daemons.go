package explain

import (
	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

// DaemonSet holds the DaemonSet controller's two answers about a node.
type DaemonSet struct {
	Name     string `json:"name"`
	Requests string `json:"requests"`
	// ShouldRun is whether a pod is made for the node; ShouldKeepRunning whether one that is there stays.
	ShouldRun         Answer `json:"shouldRun"`
	ShouldKeepRunning Answer `json:"shouldKeepRunning"`
}

// Answer is a yes, or a no with its reason.
type Answer struct {
	Yes    bool   `json:"yes"`
	Reason string `json:"reason,omitempty"`
}

func daemonSets(snapshot *cluster.Snapshot, node *cluster.Node) []DaemonSet {
	answer := func(r fit.Reason) Answer { return Answer{r.Code == fit.Fits, r.Text} }
	sets := []DaemonSet{}
	for _, ds := range snapshot.DaemonSets {
		verdict := fit.Daemon(ds, node)
		sets = append(sets, DaemonSet{ds.Name.String(), requests(ds.Pod), answer(verdict.ShouldRun), answer(verdict.ShouldKeepRunning)})
	}
	return sets
}
