package balancer

import (
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

const controlPlaneLabel = "node-role.kubernetes.io/control-plane="

func eachPoolType(t *testing.T, test func(*testing.T, kind)) {
	t.Helper()
	for _, k := range []kind{{}, {byIP: true}} {
		t.Run(k.poolType(), func(t *testing.T) {
			t.Parallel()
			test(t, k)
		})
	}
}

func (f *fixture) pool() []string { return f.PoolMembers("kubernetes", "kubernetes") }

func foreignID(node *corev1.Node) { node.Spec.ProviderID = "k3s://" + node.Name }

func draining(node *corev1.Node) {
	node.Spec.Taints = []corev1.Taint{{Key: "ToBeDeletedByClusterAutoscaler"}}
}

var toNodes = adoption{annotations: noFloating, leaves: func(l *left) { l.toNodes = true }}

func TestAPoolIsNeverEmptied(t *testing.T) {
	eachPoolType(t, func(t *testing.T, k kind) {
		for name, edit := range map[string]func(*corev1.Node){
			"excluded": labelled(corev1.LabelNodeExcludeBalancers + "="), "of the control plane": labelled(controlPlaneLabel),
			"of another provider": foreignID, "draining": draining,
		} {
			f, l := toNodes.start(t, k)
			f.ensure(l.service)
			f.change(edit, 0, 1, 2)
			f.sync()
			f.noWrites("when every Node is " + name)
			f.equal("members when every Node is "+name, f.pool(), everyNode)
			if name == "excluded" {
				f.warned("would be empty")
			}
		}
	})
}

func TestMembersThatUpstreamKeepsAreKept(t *testing.T) {
	eachPoolType(t, func(t *testing.T, k kind) {
		for name, edit := range map[string]func(*corev1.Node){
			"of the control plane": labelled(controlPlaneLabel), "of another provider": foreignID,
			"with no provider id": func(node *corev1.Node) { node.Spec.ProviderID = "" },
			"with the old label":  labelled(oldExcludeLabel + "=true"),
			"of another group": func(node *corev1.Node) {
				node.Spec.ProviderID = strings.Replace(node.Spec.ProviderID, "cluster-rg", pick(k.byIP, "far", "cluster-rg"), 1)
			},
		} {
			f, l := toNodes.start(t, k)
			f.change(edit, 0, 2)
			_, err := f.try(l.service)
			f.must(err)
			f.noWrites("with Nodes " + name)
		}
	})
}

func TestNodesThatUpstreamLeavesOutAreLeftOutUntilTheyChange(t *testing.T) {
	eachPoolType(t, func(t *testing.T, k kind) {
		f, l := toNodes.start(t, k)
		f.join(f.AddMachine(azuretest.Machine{Name: "zed"}), corev1.LabelNodeExcludeBalancers+"=false")
		f.ensure(l.service)
		f.equal("members", f.pool(), everyNode)
		f.warned("zed")
		f.change(labelled(), 3)
		f.sync()
		f.equal("members without the label", f.pool(), append(slices.Clone(everyNode), "zed"))
	})
}

func TestAClusterOfAnotherProvidersIDsIsFollowed(t *testing.T) {
	eachPoolType(t, func(t *testing.T, k kind) {
		f, l := toNodes.start(t, k)
		successor := f.AddMachine(azuretest.Machine{Name: "zed"})
		f.change(foreignID, 0, 1, 2)
		f.ensure(l.service)
		f.Terminate(f.machines[2])
		f.join(successor)
		f.change(foreignID, 3)
		f.nodes = slices.Delete(f.nodes, 2, 3)
		f.sync()
		f.equal("members", f.pool(), []string{"flex000000", "pool000000", "zed"})
	})
}

func TestMachinesThatCannotJoinArePassedOver(t *testing.T) {
	t.Parallel()
	f := setUp(t, azuretest.Settings{"excludeMasterFromStandardLB": false})
	f.put(balancerID("api"), object{"properties": object{"backendAddressPools": []object{{"name": "masters"}}}})
	for _, m := range []azuretest.Machine{f.AddMachine(azuretest.Machine{Name: "master"}), f.AddScaleSet(azuretest.ScaleSet{Name: "masters", Capacity: 1})[0]} {
		f.Join(m, balancerID("api")+"/backendAddressPools/masters")
		f.join(m, controlPlaneLabel)
	}
	stopped := f.AddScaleSet(azuretest.ScaleSet{Name: "stopped", Capacity: 1})[0]
	f.Change(stopped, func(m *azuretest.Machine) { m.Power = "deallocated" })
	f.join(stopped)

	f.equal("addresses", len(f.ensure(newService("web", 80, noFloating))), 1)
	f.equal("members", f.pool(), everyNode)
	f.equal("nodes in the security rule", strings.Count(f.security()[0], "10.0."), 3)
	f.warned("master: it is behind load balancer api")

	f.sync()
	f.Change(stopped, func(m *azuretest.Machine) { m.Power = "running" })
	f.sync()
	f.equal("members once it has started", f.pool(), append(slices.Clone(everyNode), "stopped000000"))
	f.TakeCalls()
	f.sync()
	f.equal("calls for the machines that are behind another load balancer", f.TakeCalls(), []azuretest.Call{})
}

func TestSecurityRulesNameExactlyThePoolsMembers(t *testing.T) {
	eachPoolType(t, func(t *testing.T, k kind) {
		f, l := toNodes.start(t, k)
		f.ensure(l.service)
		check := func(when string) {
			for _, m := range f.machines {
				f.equal(m.NodeName+" is let in "+when, slices.Contains(strings.Fields(strings.NewReplacer("[", "", "]", "").Replace(f.security()[0])), m.IP),
					slices.Contains(f.pool(), m.NodeName))
			}
		}
		f.change(draining, 0, 2)
		f.sync()
		check("during a drain")
		f.ensure(l.service)
		check("after a restart")

		f.join(f.AddMachine(azuretest.Machine{Name: "zed"}))
		f.sync()
		writes := f.TakeCalls(azuretest.Call.Write)
		f.equal("a Node is let in before it joins", len(writes) == 2 && strings.Contains(writes[0].Path, "securitygroups"), true)
		check("after a Node has joined")
	})
}

func TestJoiningAPoolKeepsAScaleSetsOtherSettings(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	m := f.AddScaleSet(azuretest.ScaleSet{Name: "edge", Capacity: 1, PublicIPs: true})[0]
	f.join(m)
	publicAddress := func() *armcompute.VirtualMachineScaleSetPublicIPAddressConfiguration {
		set := azuretest.Get[armcompute.VirtualMachineScaleSet](f.Cloud, strings.TrimSuffix(m.ID, "/virtualMachines/0"))
		return interfacesOf(set)[0].Properties.IPConfigurations[1].Properties.PublicIPAddressConfiguration
	}
	before := publicAddress()
	f.ensure(newService("web", 80))
	f.equal("members", f.pool(), append([]string{"edge000000"}, everyNode...))
	f.equal("the public address settings", publicAddress(), before)
	f.equal("their SKU", string(*before.SKU.Name), "Standard")
}

func TestARefusedServiceFollowsTheNodes(t *testing.T) {
	t.Parallel()
	f, l := toNodes.start(t, kind{byIP: true})
	l.service.Annotations[annotationPrefix+"azure-pip-name"] = "missing"
	f.nodes, f.machines = nil, nil
	f.join(f.AddMachine(azuretest.Machine{Name: "zed"}))
	f.refused(l.service, "must exist")
	f.equal("members", f.pool(), []string{"zed"})
	f.equal("security", f.security(), []string{"Allow [Internet] [" + f.machines[0].IP + "] [30080 30443]"})
}
