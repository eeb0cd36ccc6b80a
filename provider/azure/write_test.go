package azure_test

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/azuretest"
)

// pool starts a cloud with one scale set, which the provider has read once.
func pool(t *testing.T, set azuretest.ScaleSet) (*azuretest.Cloud, provider.Provider, []azuretest.Machine) {
	t.Helper()
	t.Parallel()
	cloud := azuretest.Start(t)
	set.Name = "pool"
	machines := cloud.AddScaleSet(set)
	p := open(t, cloud, "1:20:pool")
	groups(t, p)
	t.Cleanup(func() { equal(t, "machines that Azure chose to delete", cloud.Lost(), nil) })
	return cloud, p, machines
}

func named(machines ...azuretest.Machine) (out []provider.Machine) {
	for _, m := range machines {
		out = append(out, provider.Machine{ID: m.ProviderID()})
	}
	return out
}

var errUnknown = errors.New("an outcome that is unknown")

func fails(t *testing.T, err, want error) {
	t.Helper()
	kind := errUnknown
	for _, typed := range []error{provider.ErrConflict, provider.ErrRefused, provider.ErrThrottled, provider.ErrOutOfCapacity} {
		if errors.Is(err, typed) {
			kind = typed
		}
	}
	if err == nil || !errors.Is(kind, want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func writes(cloud *azuretest.Cloud) int { return len(cloud.TakeCalls(azuretest.Call.Write)) }

func TestAWriteIsSentOnceAndItsErrorSaysWhatToDo(t *testing.T) {
	for name, c := range map[string]struct {
		fault azuretest.Fault
		want  error
	}{
		"quota":           {azuretest.Fault{Status: 409, Code: "OperationNotAllowed", Message: "exceeding approved Cores quota"}, provider.ErrOutOfCapacity},
		"spot quota":      {azuretest.Fault{Status: 409, Code: "OperationNotAllowed", Message: "exceeding LowPriorityCores"}, provider.ErrOutOfCapacity},
		"size not sold":   {azuretest.Fault{Status: 409, Code: "SkuNotAvailable"}, provider.ErrOutOfCapacity},
		"not allowed":     {azuretest.Fault{Status: 409, Code: "OperationNotAllowed"}, provider.ErrRefused},
		"denied":          {azuretest.Fault{Status: 403, Code: "LinkedAuthorizationFailed"}, provider.ErrRefused},
		"throttled":       {azuretest.Fault{Status: 429, Code: "OperationNotAllowed", Message: "request quota used up"}, provider.ErrThrottled},
		"gateway timeout": {azuretest.Fault{Status: 504, Lands: true}, errUnknown},
		"no answer":       {azuretest.Fault{Lands: true}, errUnknown},
	} {
		t.Run(name, func(t *testing.T) {
			cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 2})
			cloud.Fail(azuretest.Call.Write, c.fault)
			err := p.Grow(t.Context(), "pool", 2, 4)
			fails(t, err, c.want)
			equal(t, "whether it may yet land", errors.Is(err, provider.ErrNoAnswer), c.fault.Status == http.StatusGatewayTimeout)
			equal(t, "writes", writes(cloud), 1)
			equal(t, "the target shown", groups(t, p)["pool"].Target, cloud.Capacity("pool"))
		})
	}
}

func TestRetryAfterIsObeyedWithoutStoppingReads(t *testing.T) {
	cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 1})
	cloud.Fail(azuretest.Call.Write, azuretest.Fault{Status: http.StatusTooManyRequests, RetryAfter: 900})
	for range 3 {
		fails(t, p.Grow(t.Context(), "pool", 1, 2), provider.ErrThrottled)
	}
	equal(t, "writes", writes(cloud), 1)
	equal(t, "group", outlines(t, p)["pool"], "1..20 at 1 with 1")
}

func TestGrowingCannotShrinkASetThatSomebodyElseGrew(t *testing.T) {
	cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 2})
	cloud.Intercept(func(c azuretest.Call) *azuretest.Fault {
		if c.Write() {
			cloud.Resize("pool", 15)
			cloud.Settle()
		}
		return nil
	})
	fails(t, p.Grow(t.Context(), "pool", 2, 3), provider.ErrConflict)
	equal(t, "capacity", cloud.Capacity("pool"), 15)
}

func TestGrowingStartsNoSpareMachine(t *testing.T) {
	cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 1, Overprovision: true})
	equal(t, "writes before it has to grow", writes(cloud), 0)
	must(t, p.Grow(t.Context(), "pool", 1, 3))
	equal(t, "machines", len(cloud.Machines("pool")), 3)
	cloud.Settle()
	equal(t, "writes", writes(cloud), 1)
}

func TestStaleReadsNeverUndoAWrite(t *testing.T) {
	cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3})
	cloud.Lag(100)
	groups(t, p)
	must(t, p.Remove(t.Context(), "pool", named(machines[0])))
	g := groups(t, p)["pool"]
	equal(t, "target", g.Target, 2)
	equal(t, "state", g.Instances[0].State, provider.Deleting)
	must(t, p.Remove(t.Context(), "pool", named(machines[0])))
	fails(t, p.Grow(t.Context(), "pool", 3, 4), provider.ErrConflict)
	fails(t, p.Grow(t.Context(), "pool", 2, 3), provider.ErrConflict)
	equal(t, "writes", writes(cloud), 1)
}

func TestAStockOutShowsInTheNextRefresh(t *testing.T) {
	want := provider.Failure{Code: "ZonalAllocationFailed", OutOfCapacity: true}
	check := func(t *testing.T, got *provider.Failure) {
		t.Helper()
		if got == nil || got.Code != want.Code || !got.OutOfCapacity {
			t.Fatalf("the failure is %+v, want %+v", got, want)
		}
	}
	for _, flexible := range []bool{false, true} {
		stockOut := func(t *testing.T, launch azuretest.Launch) (*azuretest.Cloud, provider.Provider, provider.Group) {
			cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 1, Flexible: flexible, Launch: launch, Failure: want.Code})
			must(t, p.Grow(t.Context(), "pool", 1, 3))
			equal(t, "the failure while the launch lasts", groups(t, p)["pool"].Failure, nil)
			cloud.Settle()
			return cloud, p, groups(t, p)["pool"]
		}
		t.Run(fmt.Sprint("failed machines, flexible=", flexible), func(t *testing.T) {
			cloud, p, g := stockOut(t, azuretest.LeavesFailedMachines)
			check(t, g.Instances[2].Failure)
			must(t, p.Remove(t.Context(), "pool", []provider.Machine{{ID: g.Instances[1].ID}, {ID: g.Instances[2].ID}}))
			equal(t, "capacity", cloud.Capacity("pool"), 1)
		})
		t.Run(fmt.Sprint("no machines, flexible=", flexible), func(t *testing.T) {
			cloud, p, g := stockOut(t, azuretest.LeavesNothing)
			check(t, g.Failure)
			if groups(t, open(t, cloud, "1:20:pool"))["pool"].Failure == nil {
				t.Error("a restart loses the failure")
			}
			must(t, p.Withdraw(t.Context(), "pool", 3, 1))
			equal(t, "capacity", cloud.Capacity("pool"), 1)
			equal(t, "the failure afterwards", groups(t, p)["pool"].Failure, nil)
		})
		t.Run(fmt.Sprint("capacity taken back, flexible=", flexible), func(t *testing.T) {
			_, p, g := stockOut(t, azuretest.RollsBack)
			equal(t, "target", g.Target, 1)
			fails(t, p.Grow(t.Context(), "pool", 1, 3), provider.ErrOutOfCapacity)
			must(t, p.Grow(t.Context(), "pool", 1, 3))
		})
	}
}

func TestAWorkingMachineWhoseLastOperationFailedIsRunning(t *testing.T) {
	cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3})
	cloud.Change(machines[0], func(m *azuretest.Machine) { m.Provisioning = "Failed" })
	cloud.Change(machines[1], func(m *azuretest.Machine) { m.Provisioning, m.Power = "Failed", "stopped" })
	cloud.Change(machines[2], func(m *azuretest.Machine) { m.Power = "deallocated" })
	cloud.Resize("pool", 3)
	for _, instance := range groups(t, p)["pool"].Instances {
		equal(t, "instance", instance, provider.Instance{ID: instance.ID, State: provider.Running})
	}
}

func TestWithdrawing(t *testing.T) {
	t.Run("waits while a machine may still appear", func(t *testing.T) {
		cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 6, Launch: azuretest.ArrivesLate})
		must(t, p.Grow(t.Context(), "pool", 6, 7))
		cloud.Intercept(func(c azuretest.Call) *azuretest.Fault {
			if c.Write() {
				cloud.Settle()
			}
			return nil
		})
		fails(t, p.Withdraw(t.Context(), "pool", 7, 6), provider.ErrConflict)
	})
	t.Run("names the machines that have not started", func(t *testing.T) {
		cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 1})
		must(t, p.Grow(t.Context(), "pool", 1, 4))
		started := cloud.Machines("pool")[3]
		cloud.Change(started, func(m *azuretest.Machine) { m.Power = "running" })
		fails(t, p.Withdraw(t.Context(), "pool", 4, 1), provider.ErrConflict)
		must(t, p.Withdraw(t.Context(), "pool", 4, 2))
		equal(t, "the survivor", cloud.Machines("pool")[1].UUID, started.UUID)
	})
}

func TestRemoving(t *testing.T) {
	t.Run("a repeat after a timeout spares a new machine with the old id", func(t *testing.T) {
		cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3})
		cloud.Fail(azuretest.Call.Write, azuretest.Fault{Lands: true})
		fails(t, p.Remove(t.Context(), "pool", named(machines[2])), errUnknown)
		cloud.Intercept(nil)
		must(t, p.Remove(t.Context(), "pool", named(machines[2])))
		cloud.Settle()
		cloud.Recreate(machines[2])
		groups(t, p)
		fails(t, p.Remove(t.Context(), "pool", named(machines[2])), provider.ErrConflict)
		equal(t, "writes", writes(cloud), 1)
	})
	t.Run("a deletion that is cut short is resent once", func(t *testing.T) {
		cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3})
		must(t, p.Remove(t.Context(), "pool", named(machines[0], machines[1], machines[0])))
		cloud.Preempt()
		equal(t, "the target after one", groups(t, p)["pool"].Target, 1)
		cloud.Preempt()
		g := groups(t, p)["pool"]
		equal(t, "the target after two", g.Target, 3)
		equal(t, "state", g.Instances[0].State, provider.Running)
		equal(t, "writes", writes(cloud), 2)
	})
	t.Run("force is dropped where it is not allowed", func(t *testing.T) {
		cloud, _, machines := pool(t, azuretest.ScaleSet{Capacity: 2, Size: "Standard_E64is_v3"})
		p, err := tryOpen(t, cloud, azuretest.Settings{"enableForceDelete": true}, "0:2:pool")
		must(t, err)
		must(t, p.Remove(t.Context(), "pool", named(machines[0])))
		equal(t, "writes", writes(cloud), 2)
		equal(t, "capacity", cloud.Capacity("pool"), 1)
	})
	t.Run("the minimum, protection and the unmanaged label are respected", func(t *testing.T) {
		cloud, p, machines := pool(t, azuretest.ScaleSet{Capacity: 3})
		fails(t, p.Remove(t.Context(), "pool", named(machines...)), provider.ErrRefused)

		cloud.Change(machines[0], func(m *azuretest.Machine) { m.Protected = true })
		fails(t, p.Remove(t.Context(), "pool", named(machines[0])), provider.ErrRefused)
		reason, err := p.(provider.RemovalProcessor).VetoRemoval(t.Context(), "pool", provider.Node{ProviderID: machines[0].ProviderID()})
		must(t, err)
		equal(t, "the veto names protection", strings.Contains(reason, "protection"), true)

		node := provider.Node{ProviderID: machines[1].ProviderID(), Labels: map[string]string{"kubernetes.azure.com/managed": "False"}}
		equal(t, "the id of an unmanaged node", p.(provider.IDMapper).InstanceID(node), "")
		fails(t, p.Remove(t.Context(), "pool", named(machines[1])), provider.ErrRefused)
		equal(t, "writes", writes(cloud), 0)
	})
}

func TestASlowWriteDoesNotHoldUpARefresh(t *testing.T) {
	cloud, p, _ := pool(t, azuretest.ScaleSet{Capacity: 1})
	var during map[string]string
	var once sync.Once
	cloud.Intercept(func(c azuretest.Call) *azuretest.Fault {
		if c.Write() {
			once.Do(func() { during = outlines(t, p) })
		}
		return nil
	})
	must(t, p.Grow(t.Context(), "pool", 1, 2))
	once.Do(func() {})
	equal(t, "during the write", during["pool"], "1..20 at 1 with 1")
	equal(t, "after it", outlines(t, p)["pool"], "1..20 at 2 with 2")
}
