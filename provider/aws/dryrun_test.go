package aws_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"github.com/davit/davit/provider/aws/cloud"
)

// dryCloud starts a dry run. take returns the changes that it has listed since the last call.
func (v *vpc) dryCloud(global ...string) (c *cloud.Cloud, take func() []string) {
	var (
		mu      sync.Mutex
		changes []string
	)
	v.dryRun = func(_ context.Context, change string) {
		mu.Lock()
		defer mu.Unlock()
		changes = append(changes, change)
	}
	defer func() { v.dryRun = nil }()
	return v.cloud(global...), func() (taken []string) {
		mu.Lock()
		defer mu.Unlock()
		taken, changes = changes, nil
		return taken
	}
}

func operations(changes []string) (names []string) {
	for _, change := range changes {
		names = append(names, strings.Fields(change)[0])
	}
	return names
}

func TestADryRunListsTheWritesOfARealRun(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"elb", "nlb"} {
		t.Run(kind, func(t *testing.T) {
			v := newSky(t).newVPC()
			_, node := v.launch()
			c, take := v.dryCloud("NLBSecurityGroupMode=Managed")
			dry, _ := c.LoadBalancer()
			live := v.balancers("NLBSecurityGroupMode=Managed")
			s := service("web", "type="+kind, "additional-resource-tags=team=a", "cross-zone-load-balancing-enabled=true")
			compare := func(when, line string, act func(cloudprovider.LoadBalancer) error) {
				t.Helper()
				must(0, act(dry))
				if sent := writes(v.takeCalls()); len(sent) > 0 {
					t.Fatalf("%s: the dry run sent %v", when, sent)
				}
				must(0, act(live))
				listed := take()
				if diff := cmp.Diff(writes(v.takeCalls()), operations(listed)); diff != "" || !strings.Contains(strings.Join(listed, "\n"), line) {
					t.Errorf("%s (-sent +listed):\n%s\nwant %q in %q", when, diff, line, listed)
				}
			}
			ensure := func(b cloudprovider.LoadBalancer) error {
				_, err := b.EnsureLoadBalancer(t.Context(), "kubernetes", s, []*corev1.Node{node})
				return err
			}
			compare("when new", "IpPermissions=[{FromPort=80 IpProtocol=tcp IpRanges=[{CidrIp=0.0.0.0/0}] ToPort=80}", ensure)
			s.Spec.Ports[0] = corev1.ServicePort{Port: 81, NodePort: 30081}
			compare("when changed", "Port=30081", ensure)
			compare("when deleted", "DeleteSecurityGroup GroupId=sg-", func(b cloudprovider.LoadBalancer) error { return cleanUp(t, b, s) })
		})
	}
}

func TestADryRunRoutesAndTagsNothing(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	id, node := v.launch()
	v.register(node)
	c, take := v.dryCloud("RoleARN=arn:aws:iam::111111111111:role/cloud")
	routes, _ := c.Routes()
	must(0, routes.CreateRoute(t.Context(), "prod", "", &cloudprovider.Route{TargetNode: types.NodeName(id), DestinationCIDR: "100.64.1.0/24"}))
	must(0, c.TagNode(t.Context(), cloud.Tagging{Tags: map[string]string{"team": "a b"}}, v.kube, node))
	want := []string{
		"ModifyInstanceAttribute InstanceId=" + id + " SourceDestCheck={Value=false}",
		"CreateRoute RouteTableId=" + v.table + " DestinationCidrBlock=100.64.1.0/24 InstanceId=" + id,
		"CreateTags Resources=[" + id + `] Tags=[{Key=team Value="a b"}]`,
	}
	if sent, listed := writes(v.takeCalls()), take(); !slices.Equal(sent, []string{"AssumeRole"}) || !slices.Equal(listed, want) {
		t.Errorf("sent %v, and listed %q", sent, listed)
	}
}
