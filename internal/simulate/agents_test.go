package simulate

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/davit/davit/internal/plan/placement"
)

const highPriority = "---\n{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}\n"

const onePerNode = `affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname,
 labelSelector: {matchLabels: {app: agent}}}]}},`

func roomyGroup(name string) string {
	return strings.Replace(groupFile(name, "", ""), "maxSize: 9", "maxSize: 99", 1)
}

func keepingHeadroom(text string) func(*Variant) {
	return func(v *Variant) {
		h, _ := placement.ParseHeadroom(text)
		v.Plan.Placement.Headroom = []placement.Headroom{h}
	}
}

// withAgent has a Deployment of high priority grow by a pod for each node, a time after that has registered.
func withAgent(t *testing.T, files string, lag time.Duration, changes ...func(*Variant)) *mess {
	m := newMess(t, files+roomyGroup("g")+highPriority+workloadFile("agent", "1500m", "0h=0, 99h=0", "priorityClassName: high,"+onePerNode), changes...)
	m.growWithNodes(lag)
	return m
}

func (m *mess) growWithNodes(lag time.Duration) {
	agents := m.workloads[slices.IndexFunc(m.workloads, func(w *workload) bool { return appOf(w.Template) == "agent" })]
	joined := 0
	m.afterJoining("g", lag, func(string) {
		joined++
		m.follow(agents, []Change{{At: m.now, Replicas: joined}})
	})
}

func TestAnAgentThatOnlyItsSizeKeepsApartEndsThePurchasesToo(t *testing.T) {
	m := newMess(t, roomyGroup("g")+highPriority+workloadFile("web", "3", "0h=1", "")+workloadFile("agent", "2500m", "0h=0, 99h=0", "priorityClassName: high,"))
	m.growWithNodes(14 * time.Second)
	if m.play(20 * time.Minute); m.launched("g") > 10 {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}

func TestAnAgentThatComesWithEveryNodeEndsThePurchases(t *testing.T) {
	// A node is Ready after 15 s, so the later agent preempts.
	for _, lag := range []time.Duration{14 * time.Second, 25 * time.Second} {
		for name, m := range map[string]*mess{
			"pod":      withAgent(t, workloadFile("web", "3", "0h=1", ""), lag),
			"headroom": withAgent(t, "", lag, keepingHeadroom("pods=1,cpu=3")),
		} {
			m.at(10*time.Minute, m.restart)
			m.play(14 * time.Minute)
			first := m.launched("g")
			if m.play(3 * time.Hour); first > 6 || m.launched("g") > first+4 {
				t.Errorf("%s, after %v: %d machines at first, and %d in the end", name, lag, first, m.launched("g"))
			}
		}
	}
}

func TestSteadyGrowthIsNotTakenForAnAgent(t *testing.T) {
	for _, pods := range []int{10, 20, 45, 80} {
		for _, headroom := range []string{"pods=1,cpu=3", "pods=4,cpu=3"} {
			m := newMess(t, roomyGroup("g")+groupFile("dear", "", "")+workloadFile("runner", "3", fmt.Sprint("0h=0, 30m=", pods), ""), keepingHeadroom(headroom))
			if m.play(33 * time.Minute); m.launched("dear") > 0 || m.launched("g") <= pods {
				t.Errorf("%d pods with %s: %d cheap and %d dear machines", pods, headroom, m.launched("g"), m.launched("dear"))
			}
		}
	}
}

func TestAFewRoundsOfGrowthInStepWithBootsAreNoAgent(t *testing.T) {
	m := newMess(t, roomyGroup("g")+groupFile("dear", "", "")+highPriority+workloadFile("placeholder", "3", "0h=1", "")+
		workloadFile("runner", "3", "0h=0, 30m=24", "priorityClassName: high,"))
	if m.play(8 * time.Minute); m.launched("g") < 6 || strings.Contains(m.steps(), "plan: miss") {
		t.Errorf("%d machines were made:\n%s", m.launched("g"), m.steps())
	}
}

func TestAPodThatShunsAnotherNodeIsNoAgent(t *testing.T) {
	const shuns = `priorityClassName: high, affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [
 {matchExpressions: [{key: kubernetes.io/hostname, operator: NotIn, values: [flaky]}]}]}}},`
	m := newMess(t, roomyGroup("g")+groupFile("dear", "", "")+highPriority+workloadFile("placeholder", "3", "0h=1", "")+
		workloadFile("runner", "3", "0h=0, 30m=80", shuns))
	if m.play(10 * time.Minute); m.launched("dear") > 0 || strings.Contains(m.steps(), "plan: miss") {
		t.Errorf("%d dear machines were made:\n%s", m.launched("dear"), m.steps())
	}
}

// ofManySizes are workloads that come one by one, each for some minutes.
func ofManySizes(cpus ...string) (files string) {
	for i, cpu := range cpus {
		files += workloadFile(fmt.Sprint("job", i), cpu, fmt.Sprintf("0h=0, %dm=0, %[1]dm=1, %dm=1, %[2]dm=0", 1+9*i, 9+9*i), "")
	}
	return files
}

func TestPodsOfManySizesShareARefusal(t *testing.T) {
	m := newMess(t, roomyGroup("g")+roomyGroup("dear")+ofManySizes("3500m", "2500m", "2", "1500m", "1", "700m", "500m"),
		func(v *Variant) { v.Plan.ScaleDown.DelayAfterAdd, v.Plan.Fleet.Group.ScaleDownUnneededTime = 0, 0 })
	m.capPerNode("", "g", 0)
	if m.play(time.Hour); m.launched("g") != 2 || m.running("") != 1 {
		t.Errorf("%d machines were made in vain, and %d pods run:\n%s", m.launched("g"), m.running(""), m.steps())
	}
}
