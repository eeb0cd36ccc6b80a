package aws_test

import "testing"

const officeRange = "198.51.100.0/24"

func TestAnEditDoesNotUndoSourceRanges(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"elb", "nlb"} {
		t.Run(kind, func(t *testing.T) {
			x := syncing(t, "type="+kind)
			x.s.Spec.LoadBalancerSourceRanges = []string{officeRange}
			must(0, x.try())
			x.documented.takeWrites()
			open := x.addSecurityGroup("open")
			x.allow(open, 80, "0.0.0.0/0", "")
			annotate(x.s, "type="+kind, map[string]string{"elb": "security-groups=" + open, "nlb": "target-group-attributes=preserve_client_ip.enabled=false"}[kind])
			wantError(t, x.try(), "cannot be enforced")
			x.wantWrites("with an edit that would admit everyone")
		})
	}
}

// Nodes then see only the load balancer's addresses, which the health checks' rules admit.
func TestHiddenClientsNeedAGroupForSourceRanges(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	x := &syncs{vpc: v, b: v.balancers(), s: service("web", "type=nlb", "target-group-attributes=preserve_client_ip.enabled=false")}
	x.s.Spec.LoadBalancerSourceRanges = []string{officeRange}
	wantError(t, x.try(), "cannot be enforced")
	x.wantWrites("with no group")
	v.ensure(v.balancers(managedGroups), x.s)
}

func TestAFailedChangeOfGroupCutsNothingOff(t *testing.T) {
	t.Parallel()
	for _, failing := range []string{"AuthorizeSecurityGroupIngress", "ApplySecurityGroupsToLoadBalancer"} {
		t.Run(failing, func(t *testing.T) {
			v := newSky(t).newVPC()
			v.addSecurityGroup("first")
			v.addSecurityGroup("second")
			_, node := v.launch()
			x := &syncs{vpc: v, b: v.balancers(), s: service("web", "security-groups=first")}
			x.nodes = append(x.nodes, node)
			must(0, x.try())
			annotate(x.s, "security-groups=second")
			v.on(failing, refuse("Injected"))
			wantError(t, x.try(), "Injected")
			if !x.shows("groups [first]") || !x.shows("rule nodes: -1 from first") {
				t.Errorf("cut off: %q", x.inventory())
			}
			v.on(failing, nil)
			if must(0, x.try()); !x.shows("groups [second]") || !x.shows("-1 from second") || x.shows("-1 from first") {
				t.Errorf("after a retry: %q", x.inventory())
			}
		})
	}
}

// cloud-provider-aws leaves its rules in a group that has no cluster's tag, and never narrows them.
func TestNewNodesDoNotGetTheRulesOfDepartedOnes(t *testing.T) {
	t.Parallel()
	v := newSky(t).newVPC()
	departed := v.addSecurityGroup("departed")
	v.nodeGroup = v.addSecurityGroup("current", clusterTag, "owned")
	_, node := v.launch()
	x := &syncs{vpc: v, b: v.balancers(), s: service("web", "type=nlb")}
	x.s.Spec.LoadBalancerSourceRanges, x.nodes = []string{officeRange}, append(x.nodes, node)
	must(0, x.try())
	v.allow(departed, 30080, "0.0.0.0/0", "kubernetes.io/rule/nlb/client=aweb")
	v.nodeGroup = v.addSecurityGroup("later", clusterTag, "owned")
	_, node = v.launch()
	x.s.Spec.LoadBalancerIP, x.nodes = "192.0.2.1", append(x.nodes, node)
	wantError(t, x.try(), "loadBalancerIP")
	if x.shows("rule later: tcp/30080 from 0.0.0.0/0") || !x.shows("rule later: tcp/30080 from "+officeRange) {
		t.Errorf("got %q", x.inventory())
	}
}
