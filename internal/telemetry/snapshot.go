package telemetry

import (
	"encoding/json"
	"io"
	"net/http"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
)

// snapshots serves the last pass's view of the cluster, under Cluster Autoscaler's field names.
// Pods hold only what bears on scheduling.
type snapshots struct {
	latest func() *view
	busy   sync.Mutex
}

type snapshotNode struct {
	Node *corev1.Node
	Pods []*corev1.Pod
}

func newSnapshotNode(n *cluster.Node) snapshotNode {
	entry := snapshotNode{Node: n.Object}
	for _, pod := range n.Pods {
		entry.Pods = append(entry.Pods, pod.Object())
	}
	return entry
}

func (s *snapshots) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	v := s.latest()
	if v.Plan == nil {
		http.Error(w, "no snapshot yet: this replica is starting or on standby", http.StatusServiceUnavailable)
		return
	}
	if !s.busy.TryLock() {
		http.Error(w, "another snapshot is being served", http.StatusTooManyRequests)
		return
	}
	defer s.busy.Unlock()
	w.Header().Set("Content-Type", "application/json")
	writeSnapshot(&jsonStream{w: w}, v)
}

// writeSnapshot goes node by node: a large cluster's pods, rebuilt all at once, would not fit in memory.
func writeSnapshot(out *jsonStream, v *view) {
	out.raw(`{"NodeList":[`)
	for i, n := range v.Input.Cluster.Nodes {
		out.item(i, newSnapshotNode(n))
	}
	for _, list := range []struct {
		name string
		fits bool
	}{{"UnscheduledPodsCanBeScheduled", true}, {"UnscheduledPodsWithoutRoom", false}} {
		out.raw(`],"` + list.name + `":[`)
		count := 0
		for _, o := range v.Plan.Pods {
			if !o.Virtual && list.fits == (o.Fate == plan.FitsNode || o.Fate == plan.AwaitsNode) {
				out.item(count, o.Pod.Object())
				count++
			}
		}
	}
	templates := map[string]snapshotNode{}
	for _, g := range v.Plan.Groups {
		if g.Template != nil {
			templates[g.ID] = snapshotNode{g.Template.Known(), newSnapshotNode(g.Template.Node).Pods}
		}
	}
	out.raw(`],"TemplateNodes":`)
	out.item(0, templates)
	out.raw(`,"StartTimestamp":`)
	out.item(0, v.Input.Now)
	out.raw(`,"EndTimestamp":`)
	out.item(0, v.Input.Now.Add(v.Took))
	out.raw("}\n")
}

// jsonStream stops writing at the first error, which means that the reader has gone.
type jsonStream struct {
	w   io.Writer
	err error
}

func (s *jsonStream) raw(text string) {
	if s.err == nil {
		_, s.err = io.WriteString(s.w, text)
	}
}

func (s *jsonStream) item(index int, value any) {
	if index > 0 {
		s.raw(",")
	}
	if s.err == nil {
		s.err = json.NewEncoder(s.w).Encode(value)
	}
}
