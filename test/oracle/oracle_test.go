package oracle

import (
	"flag"
	"fmt"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/daemon"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
)

var (
	pairs     = flag.Int("pairs", 40_000, "how many pod-node pairs to compare")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first cluster")
)

func TestFitAgreesWithTheScheduler(t *testing.T) {
	var verdicts [fit.Repelled + 1]int
	total, seed := 0, *firstSeed
	for ; total < *pairs && !t.Failed(); seed++ {
		tr := newTrial(t, seed, generate(seed))
		// fit builds its indexes at the first check, so half the clusters change before it.
		for round := int(seed % 2); round < 4 && !t.Failed(); round++ {
			for i := 0; round > 0 && i < 8; i++ {
				tr.change()
			}
			for _, code := range tr.compare(t, fmt.Sprintf("seed %d, round %d", seed, round)) {
				verdicts[code]++
				total++
			}
		}
	}
	t.Logf("%d pairs in %d clusters", total, seed-*firstSeed)
	for code, count := range verdicts {
		t.Logf("%-16v %7d", fit.Code(code), count)
		if fit.Code(code) != fit.Unknown && count < total/2000 && !t.Failed() {
			t.Errorf("the verdict %v came up only %d times", fit.Code(code), count)
		}
	}
	if share := float64(verdicts[fit.Fits]) / float64(total); (share < 0.25 || share > 0.75) && !t.Failed() {
		t.Errorf("%.0f%% of the pairs fit, want both verdicts to be common", 100*share)
	}
}

// compare checks every waiting pod against every node, and returns fit's verdicts.
func (tr *trial) compare(t *testing.T, where string) (codes []fit.Code) {
	var hosts []*fit.Host
	for _, name := range tr.nodeNames() {
		hosts = append(hosts, tr.hosts[name])
	}
	finder := fit.NewFinder(hosts)
	for _, pod := range tr.waiting() {
		cycle, need := tr.scheduler.begin(pod), tr.world.Need(tr.pods[pod.Name])
		var fitting []*fit.Host
		for _, h := range hosts {
			want, fits, why := cycle.filter(h.Node.Name), need.Fits(h), need.Why(h)
			if fits != want.IsSuccess() || fits != (why.Code == fit.Fits) || fits != (why.Text == "") {
				t.Errorf("%s: fit says %v (%v: %s), the scheduler %v (%s)\n%s\n%s", where, fits, why.Code, why.Text,
					want.IsSuccess(), want.Message(), show(pod), show(tr.nodes[h.Node.Name]))
				return codes
			}
			if codes = append(codes, why.Code); fits {
				fitting = append(fitting, h)
			}
		}
		if found := finder.Find(&need, nil); found == nil && len(fitting) > 0 || found != nil && !slices.Contains(fitting, found) {
			t.Errorf("%s: pod %s fits %d hosts, but the finder gave %+v", where, pod.Name, len(fitting), found)
		}
	}
	return codes
}

func TestDaemonAgreesWithTheController(t *testing.T) {
	type answer struct{ run, keep bool }
	answers, total := map[answer]int{}, 0
	for seed := *firstSeed; total < *pairs/4; seed++ {
		objects := generate(seed)
		s := newSubject(objects)
		for _, object := range ofType[*appsv1.DaemonSet](objects) {
			set := s.snapshot.DaemonSets[slices.IndexFunc(s.snapshot.DaemonSets, func(d *cluster.DaemonSet) bool { return d.Name.Name == object.Name })]
			for _, node := range ofType[*corev1.Node](objects) {
				var want answer
				want.run, want.keep = daemon.NodeShouldRunDaemonPod(klog.Logger{}, node, object.DeepCopy())
				h := s.hosts[node.Name]
				verdict := fit.Daemon(set, h.Node)
				if got := (answer{verdict.ShouldRun.Code == fit.Fits, verdict.ShouldKeepRunning.Code == fit.Fits}); got != want || s.world.Wants(set, h) != want.run {
					t.Fatalf("seed %d: fit says %+v, the controller %+v\n%s\n%s", seed, verdict, want, show(object), show(node))
				}
				answers[want]++
				total++
			}
		}
	}
	t.Logf("%d pairs: %+v", total, answers)
	for _, a := range []answer{{true, true}, {false, true}, {false, false}} {
		if answers[a] < total/50 {
			t.Errorf("the answer %+v came up only %d times", a, answers[a])
		}
	}
}

func show(object any) string {
	text, err := yaml.Marshal(object)
	if err != nil {
		return err.Error()
	}
	return string(text)
}
