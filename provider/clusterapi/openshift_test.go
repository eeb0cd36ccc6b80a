package clusterapi

import (
	"testing"

	"github.com/davit/davit/provider"
)

func machineSet(t *testing.T) (s *site, p subject, id string) {
	s = newSite(t, openShift)
	id = s.add(kindSet, "a", 3, capacityPrefix+`cpu: "2", `+capacityPrefix+"memory: 4Gi")
	return s, s.open(), id
}

func (s *site) fail(machine string) {
	s.patch(kindMachine, machine, "status: {errorReason: InvalidConfiguration, errorMessage: no such image}", "status")
}

func TestOpenShiftTemplates(t *testing.T) {
	s, p, id := machineSet(t)
	s.patch(kindSet, "a", "spec: {template: {spec: {metadata: {labels: {team: web}}}}}")
	same(t, "labels", p.read(id).Template.Labels, map[string]string{"kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64", "team": "web"})
	same(t, "warnings", p.logged("WARN"), 0)
}

func TestOpenShiftNamesAMachineWithItsNamespace(t *testing.T) {
	s, p, id := machineSet(t)
	group, err := p.GroupOf(t.Context(), provider.Node{Name: "m1", Annotations: map[string]string{"machine.openshift.io/machine": s.namespace + "/m1"}})
	must(t, err)
	same(t, "group", group, id)
}

func TestOpenShiftFailedLaunches(t *testing.T) {
	s, p, id := machineSet(t)
	must(t, p.Grow(t.Context(), id, 3, 5))
	must(t, s.reconcile(t.Context()))
	s.fail("m4")
	s.fail("m5")
	failed := p.read(id).Instances[4]
	same(t, "failure", failed.Failure, &provider.Failure{Code: "ProvisioningFailed", Message: "InvalidConfiguration: no such image"})
	// It does not matter which of the two goes.
	must(t, p.Remove(t.Context(), id, []provider.Machine{{ID: failed.ID}}))
	same(t, "Machines", s.settle(), []string{"m1", "m2", "m3", "m5"})
}

func TestOpenShiftMachinesThatRankWithAMarkedOne(t *testing.T) {
	for why, prepare := range map[string]func(*site){
		"Machine m1 has failed": func(s *site) { s.fail("m1") },
		"cluster-api-delete-machine on Machine m1": func(s *site) {
			s.patch(kindMachine, "m1", "metadata: {annotations: {machine.openshift.io/cluster-api-delete-machine: 'yes'}}")
		},
	} {
		t.Run(why, func(t *testing.T) {
			s, p, id := machineSet(t)
			s.register("m1", "test://m1")
			prepare(s)
			mentions(t, p.read(id).NoRemoval, why)
			wantError(t, p.Remove(t.Context(), id, drained("m3")), provider.ErrRefused)
			wantError(t, p.Remove(t.Context(), id, unregistered("m3")), provider.ErrRefused)
			same(t, "Machines", s.settle(), []string{"m1", "m2", "m3"})
			must(t, p.Remove(t.Context(), id, drained("m1")))
			same(t, "Machines", s.settle(), []string{"m2", "m3"})
		})
	}
}

func TestOpenShiftIgnoresAnEmptyMark(t *testing.T) {
	s, p, id := machineSet(t)
	s.patch(kindMachine, "m2", "metadata: {annotations: {machine.openshift.io/delete-machine: ''}}")
	must(t, p.Remove(t.Context(), id, drained("m2")))
	same(t, "Machines", s.settle(), []string{"m1", "m3"})
}
