package plan_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
)

func TestAPodThatNoGroupCanTakeStaysUnplacedWhileOthersGrow(t *testing.T) {
	tell(t, []story{
		{"while the scheduler fills a new node", func(s *scene) {
			s.pod("huge", "100")
			s.pods("web", 20, "200m")
			s.pod("stranger", "200m", on(s.arrive()))
			s.decide(0).want().wantPod("web-9", plan.Postponed, "still filling").wantPod("huge-0", plan.Unplaced, "needs 100 CPU")
		}},
		{"while more pods are arriving", func(s *scene) {
			s.group("g", "4", 1)
			s.group("full", "4", 1, "disk", "ssd").Max = 0
			s.pod("web", "1")
			s.pod("huge", "100")
			s.pod("db", "1", selecting("disk", "ssd"))
			s.pod("lonely", "1", joining("absent", corev1.LabelHostname))
			s.input.HoldPurchases = true
			s.decide(0).want().wantPod("web-0", plan.Postponed, "more pods").wantPod("huge-0", plan.Unplaced, "needs 100 CPU")
			s.wantPod("db-0", plan.Unplaced, "maximum").wantPod("lonely-0", plan.Unplaced, "")
		}},
		{"but not one that only lacks a pod that is held with it", func(s *scene) {
			s.group("g", "4", 1, zoneKey, "a")
			s.pod("web", "1")
			s.pod("cache", "1", joining("web", corev1.LabelHostname))
			s.pod("queue", "1", joining("web", zoneKey))
			s.input.HoldPurchases = true
			s.decide(0).want().wantPod("cache-0", plan.Postponed, "more pods").wantPod("queue-0", plan.Postponed, "more pods")
		}},
	})
}
