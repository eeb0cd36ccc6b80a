package doctor

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/providertest"
)

func TestATemplateMayNameAZoneOfItsGroupThatHasNoNode(t *testing.T) {
	for zone, want := range map[string]int{"a": 0, "elsewhere": 1} {
		g := providertest.FakeGroup("g", 1)
		g.Zones, g.Template.Labels = []string{"a", "b"}, map[string]string{corev1.LabelTopologyZone: zone}
		node := g.Template.DeepCopy()
		node.ObjectMeta = metav1.ObjectMeta{Name: "n", Labels: map[string]string{corev1.LabelTopologyZone: "b"}}
		node.Spec.ProviderID = g.Instances[0].ID
		node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
		store := cluster.NewStore()
		store.Set(node)
		p := plan.Make(plan.Input{Now: time.Now(), Cluster: store.Snapshot(), Cloud: fleet.Cloud{Groups: []provider.Group{g}}}, plan.Defaults())
		if got := compareTemplate(p.Groups[0]); len(got) != want {
			t.Errorf("a template in zone %s has the findings %v, want %d", zone, got, want)
		}
	}
}
