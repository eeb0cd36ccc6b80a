package fit_test

import (
	"fmt"
	"testing"

	"github.com/davit/davit/internal/fit"
)

func TestSpreadPodsDoNotSearchTheWrongZonesAgain(t *testing.T) {
	const size = 300
	var documents string
	for i := range size {
		documents += node(fmt.Sprintf("n%03d", i), fmt.Sprint("zone: z", i*3/size), "") + pod(fmt.Sprint("p", i), "", spread("zone", ""))
	}
	s := newScene(t, documents)
	var hosts []*fit.Host
	for _, n := range s.snapshot.Nodes {
		hosts = append(hosts, s.hosts[n.Name])
	}
	finder, inZone := fit.NewFinder(hosts), map[string]int{}
	for _, p := range s.snapshot.Unbound {
		h := finder.Find(s.need(p.Name), nil)
		s.Place(p, h)
		inZone[h.Node.Object.Labels["zone"]]++
	}
	if got := fmt.Sprint(inZone); got != "map[z0:100 z1:100 z2:100]" || finder.Checks > 3*size {
		t.Errorf("%d checks placed the pods in %s", finder.Checks, got)
	}
}

func TestNoHostIsTriedForAPodThatSelectsNone(t *testing.T) {
	s := newScene(t, node("n1", "pool: a", "")+node("n2", "pool: b", "")+pod("p", "", "nodeSelector: {pool: c}"))
	finder := fit.NewFinder([]*fit.Host{s.hosts["n1"], s.hosts["n2"]})
	if h := finder.Find(s.need("p"), nil); h != nil || finder.Checks > 0 {
		t.Errorf("%d checks found %v", finder.Checks, h)
	}
}

func TestRulesCountWhatMovedBeforeTheyWereAskedAbout(t *testing.T) {
	other := document("v1", "Pod", "other", "spec: {containers: [{name: c}]}")
	loner := document("v1", "Pod", "loner", "spec: {containers: [{name: c}], "+onN1+rule("podAntiAffinity", hostname, web)+"}")
	s := newScene(t, node("n1", "", "")+node("n2", "", "")+other+loner+pod("plain", "", "")+pod("moved", "", onN1)+pod("even", "", spread(hostname, "")))
	s.expect(t, "other", "n1", fit.Fits)
	mark := s.Mark()
	s.Evict(s.pod("loner"), s.hosts["n1"])
	s.Place(s.pod("loner"), s.hosts["n2"])
	s.Evict(s.pod("moved"), s.hosts["n1"])
	s.expect(t, "plain", "n2", fit.Repelled)
	s.expect(t, "even", "n1", fit.Fits)
	s.Rollback(mark)
	s.expect(t, "plain", "n1", fit.Repelled)
	s.expect(t, "plain", "n2", fit.Fits)
	s.expect(t, "even", "n1", fit.Spread)
}
