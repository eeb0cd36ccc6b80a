package fit_test

import (
	"slices"
	"testing"

	"github.com/davit/davit/internal/fit"
)

func TestAPlannedHostWillGetItsDriversZoneLabel(t *testing.T) {
	s := newScene(t, node("a", "topology.kubernetes.io/zone: a", "")+node("b", "topology.kubernetes.io/zone: b", "")+
		boundClaim("c", "", ebsVolume("c")+confinedTo("topology.ebs.csi.aws.com/zone", "b"))+pod("p", "", mounts("c")))
	s.expect(t, "p", "b", fit.VolumeTopology)
	s.hosts["a"].Planned, s.hosts["b"].Planned = true, true
	s.expect(t, "p", "a", fit.VolumeTopology)
	s.expect(t, "p", "b", fit.Fits)
}

func TestAStaticVolumeGoesToOnePodUntilThatIsRolledBack(t *testing.T) {
	s := newScene(t, node("n1", "", "")+localClass+document("v1", "PersistentVolume", "v", "spec: {storageClassName: local}")+
		localClaim("a")+localClaim("b")+pod("a", "", mounts("a"))+pod("b", "", mounts("b")))
	s.expect(t, "b", "n1", fit.Fits)
	mark := s.Mark()
	s.Place(s.pod("a"), s.hosts["n1"])
	s.expect(t, "b", "n1", fit.Provisioning)
	s.Rollback(mark)
	s.expect(t, "b", "n1", fit.Fits)
}

func TestAttachRoomCountsAVolumeWhosePodHasGone(t *testing.T) {
	s := newScene(t, node("n1", "", "")+attachLimit(3)+boundClaim("c", "", ebsVolume("c"))+
		storage("VolumeAttachment", "a", "spec: {attacher: "+ebs+", nodeName: n1, source: {persistentVolumeName: c}}"))
	if room, limited := s.AttachRoom(s.hosts["n1"], ebs); room != 2 || !limited {
		t.Errorf("got room for %d (limited: %v), want 2", room, limited)
	}
}

func TestAnEmptyDomainCountsWhileItsHostIsThere(t *testing.T) {
	s := newScene(t, node("n1", "", "")+node("n2", "", "unschedulable: true")+pod("q", "", onN1)+pod("p", "", spread(hostname, "")))
	s.expect(t, "p", "n1", fit.Spread)
	mark := s.Mark()
	s.Remove(s.hosts["n2"])
	s.expect(t, "p", "n1", fit.Fits)
	s.Rollback(mark)
	s.expect(t, "p", "n1", fit.Spread)
}

func TestTheFinderFollowsPlacements(t *testing.T) {
	big := requests("cpu: 10")
	s := newScene(t, node("n1", "", "")+node("n2", "", "unschedulable: true")+node("n3", "", "")+pod("a", big, "")+pod("b", big, "")+pod("c", big, ""))
	finder := fit.NewFinder([]*fit.Host{s.hosts["n1"], s.hosts["n2"], s.hosts["n3"]})
	var got []string
	for _, name := range []string{"a", "b", "c"} {
		if h := finder.Find(s.need(name), nil); h != nil {
			s.Place(s.pod(name), h)
			got = append(got, h.Node.Name)
		}
	}
	if !slices.Equal(got, []string{"n1", "n3"}) {
		t.Errorf("the pods went to %v, want n1 and n3", got)
	}
	s.Evict(s.pod("a"), s.hosts["n1"])
	if h := finder.Find(s.need("c"), nil); h != s.hosts["n1"] {
		t.Errorf("got %+v, want the host that was freed", h)
	}
}

func TestAnOptimiserCanTellPodsApart(t *testing.T) {
	const port = "ports: [{containerPort: 80, hostPort: 80}]"
	s := newScene(t, node("n1", "zone: a", "")+pod("plain", "", "")+pod("twin", "", "")+pod("port", port, "")+
		pod("loner", "", rule("podAntiAffinity", hostname, web))+pod("follower", "", rule("podAffinity", hostname, web))+
		pod("zonal", "", spread("zone", ""))+pod("even", "", spread(hostname, "")))
	for _, p := range s.snapshot.Unbound {
		s.Need(p)
	}
	plain, withPort, loner, follower := s.need("plain"), s.need("port"), s.need("loner"), s.need("follower")
	for claim, holds := range map[string]bool{
		"like pods share a class":               plain.Class() == s.need("twin").Class(),
		"a port makes another class":            plain.Class() != withPort.Class(),
		"a port clashes with itself alone":      withPort.Exclusive() && withPort.Clashes(withPort) && !withPort.Clashes(plain),
		"anti-affinity clashes both ways":       loner.Clashes(plain) && plain.Clashes(loner),
		"affinity on a host follows its leader": len(follower.Seeks()) == 1 && slices.Contains(plain.Offers(), follower.Seeks()[0]) && plain.Leads(follower) && !follower.Leads(plain),
		"only keys above the host are wide":     slices.Equal(s.need("zonal").WideKeys(), []string{"zone"}) && s.need("even").WideKeys() == nil,
		"an empty host limits spread to one":    s.need("even").SpreadLimit() == 1,
	} {
		if !holds {
			t.Errorf("untrue: %s", claim)
		}
	}
}
