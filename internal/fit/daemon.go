package fit

import "github.com/davit/davit/internal/cluster"

// DaemonVerdict holds the DaemonSet controller's two answers about a node. Each is a reason whose
// code is [Fits] for yes.
type DaemonVerdict struct {
	ShouldRun, ShouldKeepRunning Reason
}

// Daemon decides whether a DaemonSet belongs on a node. Free room plays no part.
func Daemon(ds *cluster.DaemonSet, node *cluster.Node) DaemonVerdict {
	if ds.NodeName != "" && ds.NodeName != node.Name {
		no := Reason{Code: NodeAffinity, Text: "runs only on node " + ds.NodeName, Advice: "remove nodeName from the DaemonSet"}
		return DaemonVerdict{no, no}
	}
	if !ds.Placement.Selects(node.Object) {
		no := unselectedReason(ds.Placement, node.Object)
		return DaemonVerdict{no, no}
	}
	var v DaemonVerdict
	if t := untolerated(ds.Placement, node.Object.Spec.Taints, barsScheduling); t != nil {
		v.ShouldRun = taintReason(t)
	}
	if t := untolerated(ds.Placement, node.Object.Spec.Taints, barsRunning); t != nil {
		v.ShouldKeepRunning = taintReason(t)
	}
	return v
}

// Wants reports whether the DaemonSet should run on the host. It is [Daemon] without the words.
func (w *World) Wants(ds *cluster.DaemonSet, h *Host) bool {
	return (ds.NodeName == "" || ds.NodeName == h.Node.Name) && w.filter(ds.Placement).verdict(h)&(unselected|tainted) == 0
}
