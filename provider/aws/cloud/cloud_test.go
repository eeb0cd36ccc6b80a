package cloud

import (
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/davit/davit/provider/aws/internal/balancer"
)

func TestTheOldTagIsWrittenIfTheControllersOwnInstanceHasIt(t *testing.T) {
	current, old := types.Tag{Key: new("kubernetes.io/cluster/prod"), Value: new("owned")}, types.Tag{Key: new("KubernetesCluster"), Value: new("prod")}
	for name, c := range map[string]struct {
		settings balancer.Settings
		tags     []types.Tag
		want     bool
	}{
		"both forms, as on kOps":       {tags: []types.Tag{current, old}, want: true},
		"only the current form":        {tags: []types.Tag{current}},
		"the cloud config gives an id": {settings: balancer.Settings{Cluster: "prod"}, tags: []types.Tag{current, old}},
	} {
		if err := fillFrom(&types.Instance{Tags: c.tags}, &c.settings); err != nil || c.settings.Cluster != "prod" || c.settings.LegacyTag != c.want {
			t.Errorf("%s: %+v, %v", name, c.settings, err)
		}
	}
}
