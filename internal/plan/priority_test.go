package plan_test

import (
	"testing"
	"time"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/scaleup"
)

func TestALimitServesHigherPrioritiesFirst(t *testing.T) {
	oneNode := func(s *scene) { s.group("g", "4", 1).Max = 1 }
	tell(t, []story{
		{"one large pod before many tiny ones", func(s *scene) {
			oneNode(s)
			s.pod("urgent", "4", priority(10))
			s.pods("tiny", 100, "40m")
			s.decide(0).want("g+1").wantPod("urgent-0", plan.GetsNode, "")
			s.decide(time.Second).want().wantPod("urgent-0", plan.AwaitsNode, "")
		}},
		{"among many priorities", func(s *scene) {
			s.group("g", "4", 1).Max = 2
			for i := range int32(8) {
				s.pods(s.name("tiny"), 10, "100m", priority(i))
			}
			s.pod("second", "3900m", priority(8))
			s.pod("first", "3900m", priority(9))
			s.decide(0).want("g+2").wantPod("first-0", plan.GetsNode, "").wantPod("second-0", plan.GetsNode, "").wantPod("tiny-7-0", plan.GetsNode, "")
		}},
		{"before pods that must share a node", func(s *scene) {
			oneNode(s)
			s.pod("urgent", "3", priority(10))
			s.pods("pair", 2, "1", joining("pair", hostKey))
			s.decide(0).want("g+1").wantPod("urgent-0", plan.GetsNode, "")
		}},
		{"before the pods of the group that an expander likes", func(s *scene) {
			s.group("small", "1", 1)
			s.group("large", "8", 9)
			s.settings.Placement.Limits.MaxNodes, s.settings.ScaleUp.Expanders = 1, []scaleup.Expander{scaleup.PriorityExpander}
			s.input.Priorities, _ = scaleup.ParsePriorities("{2: [small], 1: [large]}")
			s.pod("urgent", "4", priority(10))
			s.pod("web", "1")
			s.decide(0).want("large+1").wantPod("web-0", plan.GetsNode, "")
		}},
		{"lower ones still share the node where that costs higher ones nothing", func(s *scene) {
			s.group("small", "1", 1)
			s.group("large", "8", 2)
			s.settings.Placement.Limits.MaxNodes = 1
			s.pods("urgent", 2, "1", priority(10), avoiding("urgent", hostKey))
			s.pods("web", 7, "1")
			s.decide(0).want("large+1")
		}},
	})
}
