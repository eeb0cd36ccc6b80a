package azure_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func veto(t *testing.T, p provider.Provider, m azuretest.Machine) string {
	t.Helper()
	reason, err := p.(provider.RemovalProcessor).VetoRemoval(t.Context(), "pool", provider.Node{ProviderID: strings.ToLower(m.ProviderID())})
	must(t, err)
	return reason
}

func TestAMachineStaysWhileANodeWithAnotherIDIsOnIt(t *testing.T) {
	unmanaged := map[string]string{"kubernetes.azure.com/managed": "false"}
	for name, nodeOn := range map[string]func(azuretest.Machine) provider.Node{
		"unmanaged, as the cloud controller names it": func(m azuretest.Machine) provider.Node {
			return provider.Node{Name: m.NodeName, ProviderID: "azure://" + m.NodeName, Labels: unmanaged}
		},
		"unmanaged, with its own id and another name": func(m azuretest.Machine) provider.Node {
			return provider.Node{Name: "renamed", ProviderID: m.ProviderID(), Labels: unmanaged}
		},
		"another scheme": func(m azuretest.Machine) provider.Node {
			return provider.Node{Name: m.NodeName + ".example.com", ProviderID: "k3s://7"}
		},
		"the wrong resource group": func(m azuretest.Machine) provider.Node {
			return provider.Node{Name: m.NodeName, ProviderID: strings.Replace(m.ProviderID(), "cluster-rg", "wrong", 1)}
		},
		"a damaged id": func(m azuretest.Machine) provider.Node {
			return provider.Node{Name: m.NodeName, ProviderID: m.ProviderID() + "/"}
		},
		"no id": func(m azuretest.Machine) provider.Node { return provider.Node{Name: m.NodeName} },
	} {
		for _, flexible := range []bool{false, true} {
			t.Run(fmt.Sprint(name, ", flexible=", flexible), func(t *testing.T) {
				cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3, Flexible: flexible})
				mapper, node, id := p.(provider.IDMapper), nodeOn(machines[0]), groups(t, p)["pool"].Instances[0].ID
				equal(t, "the Node's instance", mapper.InstanceID(node), "")
				if node.ProviderID != "" {
					equal(t, "the machine behind its id", mapper.InstanceID(provider.Node{ProviderID: node.ProviderID}), id)
				}
				equal(t, "the veto names the Node", strings.Contains(veto(t, p, machines[0]), node.Name), true)
				fails(t, p.Remove(t.Context(), "pool", named(machines[0])), provider.ErrRefused)
				equal(t, "writes", writes(cloud), 0)

				equal(t, "the veto on its neighbour", veto(t, p, machines[1]), "")
				must(t, p.Remove(t.Context(), "pool", named(machines[1])))

				equal(t, "the mended Node's instance", mapper.InstanceID(provider.Node{Name: node.Name, ProviderID: machines[0].ProviderID()}), id)
				must(t, p.Remove(t.Context(), "pool", named(machines[0])))
				equal(t, "capacity", cloud.Capacity("pool"), 1)
			})
		}
	}
}

func TestAVetoAsksAzureAfresh(t *testing.T) {
	t.Run("protection", func(t *testing.T) {
		cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 2})
		cloud.Change(machines[0], func(m *azuretest.Machine) { m.Protected = true })
		equal(t, "the veto names protection", strings.Contains(veto(t, p, machines[0]), "protection"), true)
	})
	t.Run("a machine that has left", func(t *testing.T) {
		cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3, Flexible: true})
		cloud.Detach(machines[0])
		equal(t, "the veto names the scale set", strings.Contains(veto(t, p, machines[0]), "not a machine of scale set"), true)
		fails(t, p.Remove(t.Context(), "pool", named(machines[0])), provider.ErrRefused)
		equal(t, "writes", writes(cloud), 0)
	})
	t.Run("a machine that is gone, and no answer", func(t *testing.T) {
		cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 2})
		cloud.Terminate(machines[0])
		equal(t, "the veto", veto(t, p, machines[0]), "")
		cloud.Fail(pathHas("/"), azuretest.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed"})
		if _, err := p.(provider.RemovalProcessor).VetoRemoval(t.Context(), "pool", provider.Node{ProviderID: machines[1].ProviderID()}); err == nil {
			t.Error("a failed read lets the machine go")
		}
	})
}
