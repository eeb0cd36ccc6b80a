package plan_test

import (
	"errors"
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

const typeKey = corev1.LabelInstanceTypeStable

func tolerating(key string) podEdit {
	return func(p *corev1.Pod) {
		p.Spec.Tolerations = append(p.Spec.Tolerations, corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists})
	}
}

// full adds old nodes with no room left.
func (s *scene) full(g *provider.Group, count int, edits ...podEdit) []*corev1.Node {
	nodes := s.nodes(g, count)
	for _, n := range nodes {
		s.pod("old", "4", append(edits, on(n))...)
	}
	return nodes
}

// joinRound has one node join for each edit, and lets their patience run out.
func (s *scene) joinRound(g *provider.Group, edits ...func(*corev1.Node)) (nodes []*corev1.Node) {
	s.decide(0)
	g.Target += len(edits)
	s.decide(time.Second)
	for _, edit := range edits {
		s.input.Now = s.input.Now.Add(time.Second)
		nodes = append(nodes, s.boot(g))
		edit(nodes[len(nodes)-1])
	}
	s.decide(0).decide(2 * time.Minute)
	return nodes
}

func sound(*corev1.Node)        {}
func diskless(n *corev1.Node)   { delete(n.Labels, "disk") }
func undeclared(n *corev1.Node) { taint(n, "undeclared") }

func sized(cpu, memory string) func(*corev1.Node) {
	return func(n *corev1.Node) { n.Status.Allocatable = resources("cpu", cpu, "memory", memory, "pods", "110") }
}

// startAfresh forgets all but what is saved.
func (s *scene) startAfresh() *scene {
	s.input.Memory = plan.NewMemory(s.plan.Memory.Saved())
	return s
}

func (s *scene) wantLabel(key, value string) *scene {
	s.t.Helper()
	if got := s.plan.Groups[0].Template.Node.Object.Labels[key]; got != value {
		s.t.Fatalf("the template has %s=%q, want %q", key, got, value)
	}
	return s
}

func (s *scene) wantCorrections(want ...string) *scene {
	s.t.Helper()
	if got := s.plan.Groups[0].Template.Corrections(); !slices.Equal(got, want) {
		s.t.Fatalf("the template's corrections are %q, want %q", got, want)
	}
	return s
}

func (s *scene) wantState(want fleet.NodeState) *scene {
	s.t.Helper()
	if n := s.plan.Nodes[0]; n.State != want {
		s.t.Fatalf("node %s is %s and awaits %q, want %s", n.Name, n.State, n.Awaits, want)
	}
	return s
}

func TestOldNodesSayLittleOfTheNext(t *testing.T) {
	tell(t, []story{
		{"one is relabelled", func(s *scene) {
			s.full(s.group("g", "4", 1, "pool", "web"), 1)[0].Labels["pool"] = "quarantine"
			s.pod("web", "3", selecting("pool", "web"))
			s.decide(0).want("g+1")
		}},
		{"one of three is, and the provider is silent", func(s *scene) {
			g := s.group("g", "4", 1, "pool", "web")
			s.full(g, 3)[0].Labels["pool"] = "quarantine"
			delete(g.Template.Labels, "pool")
			s.pod("web", "3", selecting("pool", "web"))
			s.decide(0).want("g+1")
		}},
		{"all are relabelled and tainted under davit's eyes, and there is no other template", func(s *scene) {
			g := s.group("g", "4", 1, "pool", "web")
			nodes := s.full(g, 2, tolerating("recycle"))
			g.Template = nil
			s.decide(0)
			for _, n := range nodes {
				n.Labels["pool"] = "old"
				taint(n, "recycle")
			}
			s.pod("web", "3", selecting("pool", "web"))
			s.decide(time.Second).want("g+1")
		}},
		{"all were tainted after their pods had come", func(s *scene) {
			g := s.group("g", "4", 1)
			taint(s.full(g, 1)[0], "recycle")
			g.Template = nil
			s.pod("web", "3")
			s.decide(0).want("g+1")
		}},
		{"one is of a smaller type", func(s *scene) {
			g := s.group("g", "4", 1)
			s.full(g, 1)
			sized("8", "64Gi")(g.Template)
			s.pod("web", "6")
			s.decide(0).want("g+1")
		}},
		{"one is of another type, with a GPU", func(s *scene) {
			g := s.group("g", "4", 1, typeKey, "cpu")
			n := s.full(g, 1)[0]
			n.Labels[typeKey], n.Status.Allocatable = "gpu", resources("cpu", "4", "memory", "64Gi", "pods", "110", "nvidia.com/gpu", "1")
			s.pods("train", 2, "1", requesting("nvidia.com/gpu", "1"))
			s.decide(0).want()
		}},
		{"one has a smaller disk, and a broken device", func(s *scene) {
			g := s.group("g", "4", 1, typeKey, "m5")
			s.full(g, 1)[0].Status.Allocatable = resources("cpu", "4", "pods", "110", "ephemeral-storage", "20Gi", "example.com/fpga", "0")
			maps.Copy(g.Template.Status.Allocatable, resources("ephemeral-storage", "100Gi", "example.com/fpga", "1"))
			s.pod("build", "1", requesting("ephemeral-storage", "50Gi"), requesting("example.com/fpga", "1"))
			s.decide(0).want("g+1")
		}},
		{"but those of the same type show what the kubelet holds back", func(s *scene) {
			g := s.group("g", "4", 1)
			n := s.full(g, 1)[0]
			n.Status.Capacity, n.Status.Allocatable = g.Template.Status.Allocatable, resources("cpu", "3900m", "memory", "50Gi", "pods", "29")
			s.decide(0).wantCorrections("3.9 CPU, not 4", "50Gi memory, not 64Gi", "29 pods, not 110")
		}},
		{"a label that differs on each is expected with no value in particular", func(s *scene) {
			for i, n := range s.full(s.group("g", "4", 1), 2) {
				n.Labels["slot"] = []string{"x", "y"}[i]
			}
			s.pod("tied", "3", selecting("slot", "x"))
			s.decide(0).want()
			s.pod("spread", "3", spreadOver("slot", 1))
			s.decide(0).want("g+1")
		}},
		{"so is one that names a lone node", func(s *scene) {
			s.full(s.group("g", "4", 1), 1)[0].Labels["local/node"] = "disk-of-g-0"
			s.pod("tied", "3", selecting("local/node", "disk-of-g-0"))
			s.decide(0).want()
		}},
		{"zone labels are all of one zone", func(s *scene) {
			const driver, id = "disk.example/where", "topology.k8s.aws/zone-id"
			g := s.group("g", "4", 1, zoneKey, "east-a")
			s.joinRound(g, func(n *corev1.Node) { n.Labels[zoneKey], n.Labels[driver], n.Labels[id] = "east-b", "east-b", "az2" })
			s.wantCorrections().wantLabel(zoneKey, "east-a").wantLabel(driver, "east-a").wantLabel(id, "")
		}},
	})
}

func TestWhatNothingMentions(t *testing.T) {
	tell(t, []story{
		{"every node has storage and an architecture, but no device", func(s *scene) {
			s.group("g", "4", 1)
			s.pod("train", "1", requesting("nvidia.com/gpu", "1"))
			s.decide(0).want()
			s.pod("build", "1", requesting("ephemeral-storage", "1Gi"), selecting(corev1.LabelArchStable, "amd64"))
			s.decide(0).want("g+1")
		}},
		{"a node tells how much", func(s *scene) {
			s.full(s.group("g", "4", 1), 1)[0].Status.Allocatable[corev1.ResourceEphemeralStorage] = resources("x", "20Gi")["x"]
			s.pod("build", "1", requesting("ephemeral-storage", "30Gi"))
			s.decide(0).want().wantPod("build-0", plan.Unplaced, "the node has 20Gi")
		}},
		{"even if that is none", func(s *scene) {
			s.joinRound(s.group("g", "4", 1), sound)
			s.pod("build", "1", requesting("ephemeral-storage", "1Gi"))
			s.startAfresh().decide(0).want()
		}},
		{"groups are alike though only one's storage is known", func(s *scene) {
			s.settings.ScaleUp.Balance.Enabled = true
			s.full(s.group("a", "4", 1), 1)[0].Status.Allocatable[corev1.ResourceEphemeralStorage] = resources("x", "20Gi")["x"]
			s.group("b", "4", 1)
			s.pods("web", 3, "3")
			s.decide(0).want("a+1", "b+2")
		}},
	})
}

func TestNewbornsCorrectTheProvider(t *testing.T) {
	const lie = "no label disk=ssd"
	lying := func(s *scene) (*provider.Group, *corev1.Node) {
		g := s.group("g", "4", 1, "disk", "ssd")
		n := s.joinRound(g, diskless)[0]
		s.wantCorrections(lie)
		return g, n
	}
	tell(t, []story{
		{"for six hours after they have gone, restart or not", func(s *scene) {
			g, n := lying(s)
			s.startAfresh().decide(24*time.Hour).wantCorrections(lie).terminate(g, n)
			s.decide(0).startAfresh().decide(6*time.Hour - time.Second).wantCorrections(lie).decide(time.Second).wantCorrections()
		}},
		{"and while the group is unreadable or unlisted", func(s *scene) {
			g, _ := lying(s)
			s.groups = []*provider.Group{{ID: "g", Err: errors.New("denied")}}
			s.startAfresh().decide(time.Minute).groups = nil
			s.decide(time.Minute).groups = []*provider.Group{g}
			s.decide(time.Minute).wantCorrections(lie)
		}},
		{"until its template changes", func(s *scene) {
			g, _ := lying(s)
			g.Template.Labels["version"] = "2"
			s.startAfresh().decide(0).wantCorrections()
		}},
		{"or a newer node shows otherwise", func(s *scene) {
			g, _ := lying(s)
			s.joinRound(g, sound)
			s.wantCorrections()
		}},
		{"or the label comes after all", func(s *scene) {
			_, n := lying(s)
			n.Labels["disk"] = "ssd"
			s.decide(time.Hour).wantCorrections()
		}},
		{"a late label counts if other nodes have its key", func(s *scene) {
			g := s.group("g", "4", 1)
			s.full(g, 1)[0].Labels["driver"] = "1"
			s.joinRound(g, sound)[0].Labels["driver"] = "2"
			s.decide(5*time.Minute).wantLabel("driver", "2")
		}},
		{"but not by what is done to them later", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			n := s.joinRound(g, sound)[0]
			diskless(n)
			undeclared(n)
			sized("2", "1Gi")(n)
			n.Labels["special"] = "yes"
			s.decide(time.Minute).wantCorrections().wantLabel("special", "").startAfresh().decide(0).wantCorrections()
		}},
		{"nor if they were ordered before its template changed", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Target = 1
			s.decide(0)
			sized("8", "64Gi")(g.Template)
			sized("4", "64Gi")(s.decide(time.Second).boot(g))
			s.decide(time.Second).decide(time.Hour).wantCorrections()
		}},
		{"nor if one of the round is sound", func(s *scene) {
			s.joinRound(s.group("g", "4", 1, "disk", "ssd"), sound, diskless, undeclared, sized("2", "1Gi"))
			s.wantCorrections()
		}},
		{"one that joined during a restart counts", func(s *scene) {
			g := s.group("g", "4", 1)
			s.pod("cache", "1", requesting("memory", "60Gi"))
			s.decide(0).want("g+1").decide(time.Minute)
			sized("4", "59Gi")(s.boot(g))
			s.startAfresh().decide(time.Second).want().wantCorrections("59Gi memory, not 64Gi")
		}},
		{"no second is bought while the first is starting", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			s.pod("cache", "1", requesting("memory", "60Gi"), selecting("disk", "ssd"))
			n := s.decide(0).want("g+1").boot(g)
			sized("4", "59Gi")(n)
			n.Labels["disk"] = "hdd"
			notReady(n)
			s.decide(time.Second).want()
			n.Status.Conditions[0].Status = corev1.ConditionTrue
			s.decide(time.Second).want().wantCorrections(lie, "59Gi memory, not 64Gi")
		}},
		{"they also overrule a label that all old nodes were given", func(s *scene) {
			g := s.group("g", "4", 1)
			for _, n := range s.full(g, 3) {
				n.Labels["disk"] = "ssd"
			}
			s.decide(0).wantLabel("disk", "ssd").terminate(g, s.joinRound(g, sound)[0])
			s.decide(time.Minute).wantLabel("disk", "")
		}},
		{"what they showed of a group with no template is saved too", func(s *scene) {
			g := s.group("g", "4", 1, "pool", "g")
			n := s.node(g)
			g.Template = nil
			s.decide(0).terminate(g, n)
			s.pod("web", "3", selecting("pool", "g"))
			s.startAfresh().decide(time.Minute).want("g+1")
		}},
	})
}

func TestAPodThatHasWaitedLongHasTheBenefitOfTheDoubt(t *testing.T) {
	waits := func(s *scene, edits ...podEdit) {
		s.pod("web", "3", edits...)
		s.decide(0).want().decide(9 * time.Minute).want().decide(time.Minute).want("g+1")
	}
	tell(t, []story{
		{"the last node was odd, but not the one before", func(s *scene) {
			g := s.group("g", "4", 1)
			s.full(g, 2)
			s.joinRound(g, undeclared)
			waits(s)
		}},
		{"two in a row leave no doubt", func(s *scene) {
			g := s.group("g", "4", 1)
			s.full(g, 2)
			s.joinRound(g, undeclared, undeclared)
			s.pod("web", "3")
			s.decide(0).want().startAfresh().decide(0).decide(11*time.Minute).wantPod("web-0", plan.Unplaced, "undeclared")
		}},
		{"the old nodes seem to be dedicated", func(s *scene) {
			g := s.group("g", "4", 1, "pool", "g")
			taint(s.full(g, 1, tolerating("dedicated"))[0], "dedicated")
			delete(g.Template.Labels, "pool")
			waits(s, selecting("pool", "g"))
		}},
		{"they seem to be a little smaller than the provider says", func(s *scene) {
			sized("4", "62Gi")(s.full(s.group("g", "4", 1), 1)[0])
			waits(s, requesting("memory", "63Gi"))
		}},
		{"only the newest has its label", func(s *scene) {
			n := s.full(s.group("g", "4", 1), 3)[2]
			n.Labels["feature"], n.CreationTimestamp.Time = "yes", s.input.Now.Add(-time.Hour)
			waits(s, selecting("feature", "yes"))
		}},
		{"all have gained its label", func(s *scene) {
			nodes := s.full(s.group("g", "4", 1), 2)
			s.decide(0)
			for _, n := range nodes {
				n.Labels["feature"] = "yes"
			}
			waits(s, selecting("feature", "yes"))
		}},
	})
}

func TestANodeStartsOnce(t *testing.T) {
	sicken := func(s *scene, n *corev1.Node) {
		n.Status.Conditions = append(n.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeDiskPressure, Status: corev1.ConditionTrue})
		n.Status.Conditions[1].LastTransitionTime.Time = s.input.Now
	}
	tell(t, []story{
		{"one that was ready and fails is unready", func(s *scene) {
			g := s.group("g", "4", 1)
			notReady(s.joinRound(g, sound)[0])
			s.pod("web", "3")
			s.decide(0).wantState(fleet.StateUnready).want("g+1")
		}},
		{"after a restart its pods tell", func(s *scene) {
			n := s.joinRound(s.group("g", "4", 1), sound)[0]
			s.pod("web", "3", on(n)).CreationTimestamp = n.CreationTimestamp
			notReady(n)
			s.startAfresh().decide(0).wantState(fleet.StateUnready)
		}},
		{"or the time of its condition", func(s *scene) {
			sicken(s, s.joinRound(s.group("g", "4", 1), sound)[0])
			s.startAfresh().decide(0).wantState(fleet.StateUnready)
		}},
		{"a pod that tolerates a starting node does not", func(s *scene) {
			s.pod("web", "3")
			n := s.arrive()
			notReady(n)
			s.pod("operator", "100m", on(n), tolerating(corev1.TaintNodeNotReady))
			s.startAfresh().decide(time.Second).wantState(fleet.StateStarting).want()
		}},
		{"a promised label is awaited for two minutes", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			s.group("dear", "4", 2, "disk", "ssd")
			s.pod("db", "3", selecting("disk", "ssd"))
			n := s.decide(0).want("g+1").boot(g)
			diskless(n)
			s.pod("stranger", "100m", on(n))
			s.decide(0).decide(119*time.Second).want().wantKept("g-0", reason.Starting, "label disk").decide(time.Second).want("dear+1")
		}},
		{"but not by a node at work, if no pod needs it", func(s *scene) {
			g := s.group("g", "4", 1, "disk", "ssd")
			pod := s.pod("web", "3")
			n := s.decide(0).want("g+1").boot(g)
			diskless(n)
			on(n)(pod)
			s.decide(time.Second).wantState(fleet.StateReady)
		}},
		{"a volume needs its driver's zone label", func(s *scene) {
			const key = "topology.ebs.csi.aws.com/zone"
			g := s.group("g", "4", 1, zoneKey, "a", key, "a")
			s.pod("db", "3", s.claim(csiDisk, &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
				MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: "In", Values: []string{"a"}}}}}}}))
			n := s.decide(0).want("g+1").boot(g)
			delete(n.Labels, key)
			s.pod("stranger", "100m", on(n))
			s.decide(time.Second).wantState(fleet.StateStarting).want()
		}},
		{"a device that never comes is given up on at the end of the startup time", func(s *scene) {
			g := s.group("g", "4", 1)
			g.Template.Status.Allocatable = resources("cpu", "4", "pods", "110", "example.com/fpga", "1")
			s.pod("mine", "1", requesting("example.com/fpga", "1"))
			delete(s.decide(0).want("g+1").boot(g).Status.Allocatable, "example.com/fpga")
			s.decide(0).decide(15 * time.Minute).want().wantCorrections("0 example.com/fpga, not 1")
		}},
	})
}
