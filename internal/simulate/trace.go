package simulate

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/trace"
)

const traceNamespace = "trace"

// Replay puts a trace in the place of the scenario's workloads. Each row is a Job of one pod, which
// is made again if it is evicted before its time is up. The first row to begin does so at time zero.
func (s *Scenario) Replay(t *trace.Trace) error {
	s.dropWorkloads()
	rows := slices.SortedStableFunc(slices.Values(t.Pods), func(a, b trace.Pod) int { return cmp.Compare(a.Created, b.Created) })
	gpu, taken := s.gpuResource(), map[string]bool{}
	for i, row := range rows {
		name := cmp.Or(row.Name, "pod")
		for taken[name] {
			name += "." + strconv.Itoa(i)
		}
		taken[name] = true
		w := job(name, row, gpu)
		w.Changes = []Change{{row.Created - rows[0].Created, 1}}
		if row.Deleted != trace.Forever {
			w.Changes = append(w.Changes, Change{row.Deleted - rows[0].Created, 0})
		}
		if last := w.Changes[len(w.Changes)-1].At; last > MaxDuration {
			return fmt.Errorf("pod %.60q is %.0f days into the trace, past the limit of %.0f; times must be in seconds", name, last.Hours()/24, MaxDuration.Hours()/24)
		}
		s.Workloads = append(s.Workloads, w)
	}
	return nil
}

// gpuResource is the name under which the scenario's groups offer GPUs.
func (s *Scenario) gpuResource() corev1.ResourceName {
	for _, g := range s.Groups {
		if g.Template != nil {
			if has := cluster.NewResources(g.Template.Status.Allocatable); has.GPU().Value > 0 {
				return has.GPU().Name
			}
		}
	}
	return cluster.GPUResources[0]
}

func job(name string, row trace.Pod, gpu corev1.ResourceName) Workload {
	requests := cluster.Resources{CPU: row.MilliCPU, Memory: row.Memory, Extra: []cluster.Amount{{Name: gpu, Value: row.GPUs}}}
	template := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: traceNamespace, OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "batch/v1", Kind: "Job", Name: name, UID: types.UID(name), Controller: new(true)}}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: requests.List()}}}},
	}
	if row.GPUs > 0 {
		// Clusters that taint their GPU nodes add this on admission.
		template.Spec.Tolerations = []corev1.Toleration{{Key: string(gpu), Operator: corev1.TolerationOpExists}}
	}
	return Workload{Template: template, NewPod: func(n int) (*corev1.Pod, []runtime.Object) { return numbered(template, name, n), nil }}
}

// numbered returns an unbound pod that is like another.
func numbered(like *corev1.Pod, name string, n int) *corev1.Pod {
	p := *like
	p.Name, p.Spec.NodeName, p.DeletionTimestamp = name+"-"+strconv.Itoa(n), "", nil
	p.UID = types.UID(p.Namespace + "/" + p.Name)
	return &p
}
