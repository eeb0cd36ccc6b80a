package azure_test

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

func TestAnEvictedMachineLeavesTheTarget(t *testing.T) {
	for _, flexible := range []bool{false, true} {
		t.Run(fmt.Sprint("flexible=", flexible), func(t *testing.T) {
			cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 20, Spot: true, Flexible: flexible})
			cloud.Evict(machines[0])
			g := groups(t, p)["pool"]
			equal(t, "target", g.Target, 19)
			equal(t, "state", g.Instances[0].State, provider.Deleting)
			equal(t, "failure", g.Failure, nil)

			must(t, p.Grow(t.Context(), "pool", 19, 20))
			equal(t, "with a replacement", outlines(t, p)["pool"], "1..20 at 20 with 21")
			must(t, p.Withdraw(t.Context(), "pool", 20, 19))
			cloud.Settle()
			must(t, p.Remove(t.Context(), "pool", named(machines[1])))
			cloud.Settle()
			equal(t, "after a withdrawal and a removal", outlines(t, p)["pool"], "1..20 at 18 with 19")

			cloud.Change(machines[0], func(m *azuretest.Machine) { m.Power = "running" })
			equal(t, "once it is started again", outlines(t, p)["pool"], "1..20 at 19 with 19")
		})
	}
}

func TestADeallocatedRegularMachineOfASpotSetIsNotEvicted(t *testing.T) {
	cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3, Spot: true, Flexible: true})
	cloud.Change(machines[0], func(m *azuretest.Machine) { m.Power, m.Regular = "deallocated", true })
	equal(t, "target", groups(t, p)["pool"].Target, 3)
}

func TestWithdrawingBesideAnEvictedMachineCostsNone(t *testing.T) {
	cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3, Spot: true, Launch: azuretest.LeavesNothing, Failure: "AllocationFailed"})
	cloud.Evict(machines[2])
	must(t, p.Grow(t.Context(), "pool", 2, 4))
	cloud.Settle()
	must(t, p.Withdraw(t.Context(), "pool", 4, 2))
	equal(t, "capacity", cloud.Capacity("pool"), 3)
}

func TestWhenAnEvictedMachineIsDeleted(t *testing.T) {
	noWait := map[string]string{tagPrefix + "autoscaling-options_scaledownunreadytime": "0s"}
	for name, c := range map[string]struct {
		set                 azuretest.ScaleSet
		node                provider.Node
		protected, readOnly bool
		want                string
	}{
		"after the unready time":     {set: azuretest.ScaleSet{Spot: true, Tags: noWait}, want: "1..9 at 1 with 1"},
		"in a Flexible scale set":    {set: azuretest.ScaleSet{Spot: true, Flexible: true, Tags: noWait}, want: "1..9 at 1 with 1"},
		"not before":                 {set: azuretest.ScaleSet{Spot: true}, want: "1..9 at 1 with 2"},
		"not in a dry run":           {set: azuretest.ScaleSet{Spot: true, Tags: noWait}, readOnly: true, want: "1..9 at 1 with 2"},
		"not if it is protected":     {set: azuretest.ScaleSet{Spot: true, Tags: noWait}, protected: true, want: "1..9 at 1 with 2"},
		"not if Azure will start it": {set: azuretest.ScaleSet{Spot: true, Restores: true, Tags: noWait}, want: "1..9 at 2 with 2"},
		"not if it is no spot one":   {set: azuretest.ScaleSet{Tags: noWait}, want: "1..9 at 2 with 2"},
		"not if it was only stopped": {set: azuretest.ScaleSet{Spot: true, EvictionPolicy: "Delete", Tags: noWait}, want: "1..9 at 2 with 2"},
		"not if its Node is unmanaged": {
			set: azuretest.ScaleSet{Spot: true, Tags: noWait}, want: "1..9 at 1 with 2",
			node: provider.Node{Labels: map[string]string{"kubernetes.azure.com/managed": "false"}}},
		"not if its Node opts out": {
			set: azuretest.ScaleSet{Spot: true, Tags: noWait}, want: "1..9 at 1 with 2",
			node: provider.Node{Annotations: map[string]string{"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cloud := azuretest.Start(t)
			c.set.Name, c.set.Capacity = "pool", 2
			evicted := cloud.AddScaleSet(c.set)[0]
			cloud.Change(evicted, func(m *azuretest.Machine) { m.Power, m.Protected = "deallocated", c.protected })
			p, err := azure.Provider.New(t.Context(), provider.Config{
				CloudConfig: cloud.Config(t, nil), Nodes: []provider.StaticGroup{{Min: 1, Max: 9, Name: "pool"}},
				Defaults: provider.DefaultSettings(), ReadOnly: c.readOnly, RemovesUnready: true, Log: slog.New(slog.DiscardHandler),
			})
			must(t, err)
			groups(t, p)
			equal(t, "writes before any Node is known", writes(cloud), 0)
			c.node.Name, c.node.ProviderID = evicted.NodeName, evicted.ProviderID()
			p.(provider.IDMapper).InstanceID(c.node)
			groups(t, p)
			cloud.Settle()
			equal(t, "group", outlines(t, p)["pool"], c.want)
		})
	}
}
