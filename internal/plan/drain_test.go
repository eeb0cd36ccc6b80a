package plan_test

import (
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
)

func (s *scene) stoppingWithin(grace time.Duration) podEdit {
	return func(p *corev1.Pod) { p.DeletionTimestamp = new(metav1.NewTime(s.input.Now.Add(grace))) }
}

// anchored adds a group whose first node stays and has so many CPUs in use, and returns the other nodes.
func (s *scene) anchored(cpu string, others int) []*corev1.Node {
	nodes := s.eager().nodes(s.group("g", "4", 1), 1+others)
	s.pod("anchor", cpu, on(nodes[0]), annotated(cluster.SafeToEvictAnnotation, "false"))
	return nodes[1:]
}

func TestDrainsThatAreSureToFailDoNotStart(t *testing.T) {
	tell(t, []story{
		{"a pod may take longer to stop than a drain waits", func(s *scene) {
			nodes := s.anchored("1", 2)
			s.settings.ScaleDown.MaxDrains = 1
			s.pod("slow", "100m", on(nodes[0]), s.stoppingWithin(time.Hour))
			s.pod("bystander", "100m", on(nodes[0]))
			web := s.pod("web", "1", on(nodes[1]))
			s.decide(0).want("-g-2").wantKept("g-1", reason.AwaitsPod, "longer than a drain waits").wantWake(50 * time.Minute)
			s.drop(web)
			s.terminate(s.groups[0], nodes[1])
			s.decide(50 * time.Minute).want("-g-1")
		}},
		{"a template names the node", func(s *scene) {
			nodes := s.anchored("1", 1)
			s.pod("fixed", "100m", on(nodes[0]), annotated(cluster.SafeToEvictAnnotation, "true"))
			owner := s.objects[len(s.objects)-1].(*appsv1.ReplicaSet)
			owner.Spec.Template.Spec.NodeName = "g-1"
			s.decide(0).want().wantKept("g-1", reason.PodBlocks, "would come straight back")
			owner.Spec.Template.Spec.NodeName = ""
			s.decide(0).want("-g-1")
		}},
	})
}

func TestWhatADrainLeavesRoomFor(t *testing.T) {
	tell(t, []story{
		{"a pod inside its scale-up delay", func(s *scene) {
			draining(s.anchored("3", 1)[0])
			s.input.Removing, s.settings.Placement.Demand.MinAge = map[string]bool{"g-1": false}, time.Minute
			s.pod("young", "2")
			s.decide(0).want("keep g-1")
		}},
		{"the replacement that a StatefulSet has yet to make", func(s *scene) {
			nodes := s.anchored("2", 2)
			draining(nodes[0])
			s.input.Removing = map[string]bool{"g-1": true}
			s.pod("db", "1500m", on(nodes[0]), ownedBy("apps/v1", "StatefulSet", "db"), s.stoppingWithin(time.Minute))
			s.pod("web", "1500m", on(nodes[1]))
			s.decide(0).want()
		}},
	})
}
