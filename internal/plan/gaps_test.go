package plan_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

func TestKindsThatCannotBeRead(t *testing.T) {
	throttled := errors.New("throttled")
	disk := mounting(corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{IQN: "disk"}})
	tell(t, []story{
		{"without storage, only pods with volumes wait", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("db", "3", disk)
			s.pod("web", "3")
			s.input.Gaps.Volumes = throttled
			s.decide(0).want("g+1").wantPod("db-0", plan.Ignored, "throttled")
		}},
		{"without storage, a node that such a pod may need stays", func(s *scene) {
			s.eager().node(s.group("g", "4", 1))
			s.pod("db", "3", disk)
			s.input.Gaps.Volumes = throttled
			s.decide(0).want().wantKept("g-0", reason.KindUnreadable, "throttled")
		}},
		{"without budgets, pods with volumes are still bought for", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("db", "3", disk)
			s.input.Gaps.Removals = throttled
			s.decide(0).want("g+1")
		}},
	})
}
