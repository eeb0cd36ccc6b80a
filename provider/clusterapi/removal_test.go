package clusterapi

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/davit/davit/provider"
)

// register gives a Machine a Node, under a name that no other site uses.
func (s *site) register(machine, providerID string) {
	name := s.namespace + "-" + machine
	s.Apply(s.t, fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {providerID: %q}}", name, providerID))
	s.patch(kindMachine, machine, "status: {nodeRef: {name: "+name+"}}", "status")
}

func unregistered(names ...string) (machines []provider.Machine) {
	for _, name := range names {
		machines = append(machines, provider.Machine{ID: "test://" + name})
	}
	return machines
}

func TestRemovingAnUndrainedMachineThatOnceHadANode(t *testing.T) {
	reports := func(status, reason string) func(*site, subject) {
		return func(s *site, _ subject) {
			s.patch(kindMachine, "m2", fmt.Sprintf(
				"status: {conditions: [{type: NodeHealthy, status: %q, reason: %s, message: '', lastTransitionTime: '2020-01-01T00:00:00Z'}]}", status, reason), "status")
		}
	}
	for name, test := range map[string]struct {
		prepare func(*site, subject)
		want    error
	}{
		"the Node is gone":                     {func(*site, subject) {}, nil},
		"Cluster API agrees that it is gone":   {reports("False", "NodeDeleted"), nil},
		"it has just registered":               {func(s *site, _ subject) { s.register("m2", "test://m2") }, provider.ErrConflict},
		"it is there under another id":         {func(s *site, _ subject) { s.register("m2", "TEST://M2") }, provider.ErrRefused},
		"Cluster API sees it somewhere else":   {reports("True", "Healthy"), provider.ErrRefused},
		"Cluster API cannot reach its cluster": {reports("Unknown", "ConnectionDown"), provider.ErrRefused},
		"it cannot be looked up": {func(_ *site, p subject) {
			p.intercept(func(r *http.Request, next http.RoundTripper) (*http.Response, error) {
				if strings.Contains(r.URL.Path, "/nodes/") {
					return nil, errLost
				}
				return next.RoundTrip(r)
			})
		}, errLost},
	} {
		t.Run(name, func(t *testing.T) {
			s, p, id := threeMachines(t)
			test.prepare(s, p)
			wantError(t, p.Remove(t.Context(), id, unregistered("m2")), test.want)
			want := []string{"m1", "m2", "m3"}
			if test.want == nil {
				want = []string{"m1", "m3"}
			}
			same(t, "Machines", s.settle(), want)
		})
	}
}

func TestANodeOfAnotherGroupIsRefusedUnderAnyID(t *testing.T) {
	s := newSite(t, v1beta2)
	id := s.add(kindDeployment, "a", 1, "")
	s.add(kindDeployment, "b", 1, "")
	node := provider.Node{Name: "m2", Annotations: map[string]string{"cluster.x-k8s.io/machine": "m2", "cluster.x-k8s.io/cluster-namespace": s.namespace}}
	wantError(t, s.open().Remove(t.Context(), id, []provider.Machine{{ID: "TEST://M2", Node: &node}}), provider.ErrRefused)
}

func TestAPoolShrinksOnlyIfItsInfrastructureHonoursTheMark(t *testing.T) {
	s := newSite(t, v1beta2)
	id := s.add(kindPool, "a", 3, "")
	infrastructure := func(kind string) {
		s.patch(kindPool, "a", "spec: {template: {spec: {infrastructureRef: {kind: "+kind+"}}}}")
	}
	infrastructure("AWSMachinePool")
	p := s.open()
	mentions(t, p.read(id).NoRemoval, "AWSMachinePool")
	err := p.Remove(t.Context(), id, drained("m2"))
	same(t, "Machines", s.settle(), []string{"m1", "m2", "m3"})
	wantError(t, err, provider.ErrRefused)

	infrastructure("HomeMadeMachinePool")
	s.patch(kindPool, "a", `metadata: {annotations: {davit.dev/honours-delete-machine: "true"}}`)
	must(t, p.Remove(t.Context(), id, drained("m2")))
	same(t, "Machines", s.settle(), []string{"m1", "m3"})
}
