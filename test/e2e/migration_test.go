package e2e

import (
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

var stockChart = flag.String("stock-chart", "testdata/stock-chart", "folder of the Cluster Autoscaler chart to migrate from")

// terminal runs scripts in one folder, and keeps their variables.
type terminal struct {
	*world
	dir string
}

func (w *world) openTerminal() terminal {
	dir := w.TempDir()
	for name, program := range map[string]string{"davit": kubetest.Build(w, "./cmd/davit"), "helm": kubetest.Tool(w, "helm"), "kubectl": kubetest.Tool(w, "kubectl")} {
		check(w, os.Symlink(program, filepath.Join(dir, name)))
	}
	check(w, os.WriteFile(filepath.Join(dir, "variables"), nil, 0o600))
	return terminal{w, dir}
}

func (t terminal) run(script string) string {
	t.Helper()
	cmd := exec.Command("bash", "-c", "set -aeu -o pipefail; . ./variables\n"+script+"\nexport -p > variables")
	cmd.Dir, cmd.Env = t.dir, []string{"HOME=" + t.dir, "KUBECONFIG=" + t.Kubeconfig, "PATH=" + t.dir + ":" + os.Getenv("PATH")}
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// runPod does the kubelet's part for a Deployment.
func (w *world) runPod(deployment, image string) *davit {
	pod := w.podOf(deployment)
	container := pod.Containers[0]
	if container.Image != image || container.Command[0] != "./cluster-autoscaler" {
		w.Fatalf("%s runs %v from %s", deployment, container.Command, container.Image)
	}
	d := w.launch(append(container.Command[1:], "--kubeconfig="+w.ServiceAccountKubeconfig(w, w.namespace, pod.ServiceAccountName)))
	d.says("msg=watching")
	if status, body := d.request(http.MethodGet, container.LivenessProbe.HTTPGet.Path); status != http.StatusOK {
		w.Errorf("the probe got %d: %s", status, body)
	}
	return d
}

func (w *world) podOf(deployment string) corev1.PodSpec {
	d, err := w.Client.AppsV1().Deployments(w.namespace).Get(background, deployment, metav1.GetOptions{})
	check(w, err)
	return d.Spec.Template.Spec
}

func TestTheMigrationWorksAsTyped(t *testing.T) {
	w := newWorld(t, group("a", 0))
	manual, err := os.ReadFile(filepath.Join(kubetest.Root(t), "docs", "migrating.md"))
	check(t, err)
	var blocks []string
	for _, match := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		blocks = append(blocks, match[1])
	}
	if len(blocks) != 8 {
		t.Fatalf("the manual has %d blocks of commands", len(blocks))
	}
	name, note, doctor, copyIt, readLog, changeImage, optIn, goBack := blocks[0], blocks[1], blocks[2], blocks[3], blocks[4], blocks[5], blocks[6], blocks[7]

	sh := w.openTerminal()
	repository := httptest.NewServer(http.FileServer(http.Dir(sh.dir)))
	defer repository.Close()
	chart, err := filepath.Abs(*stockChart)
	check(t, err)
	values := w.file("values.yaml", fmt.Sprintf(`{cloudProvider: externalgrpc, autoDiscovery: {clusterName: prod}, extraArgs: {%s, cloud-config: %q}}`,
		impatient, w.file("with space.yaml", w.cloud.config())))
	sh.run(fmt.Sprintf("%s NS=%s\nhelm package %q; helm repo index .; helm repo add autoscaler %s\n"+
		"helm -n $NS install $RELEASE autoscaler/cluster-autoscaler -f %q", name, w.namespace, chart, repository.URL, values))
	const deployment, image = "cluster-autoscaler-externalgrpc-cluster-autoscaler", "registry.example.com/davit:v0.1.0"
	before := w.podOf(deployment).Containers[0]

	sh.run(note)
	w.wantIn(sh.run(doctor), "Failures: 0.")
	mistyped := sh.run("(ACCOUNT=cluster-autoscaler\n" + doctor + ") || true")
	if w.wantIn(mistyped, "no such account", w.namespace+":"+deployment); strings.Contains(mistyped, "Add to its") {
		t.Errorf("rules are offered for an account that does not exist:\n%s", mistyped)
	}

	sh.run(copyIt)
	w.queue(big("web"), 1)
	dryRun := w.runPod("davit-dry-run", image)
	dryRun.says("would scale up")
	check(t, w.cloud.Grow(background, "a", 0, 1))
	dryRun.until("the pod to run", func() bool { return len(w.running("web")) == 1 })
	dryRun.ponder()
	dryRun.Stop(t)
	// No kubelet serves the log here.
	w.wantIn(sh.run(fmt.Sprintf("(kubectl() { cat %q; }\n%s)", w.file("log", dryRun.Output()), readLog)), "agreedPurchases=1 ")

	sh.run(changeImage)
	sh.run(optIn)
	d := w.runPod(deployment, image)
	w.scale("web", 2)
	d.finish(outcome{sizes{"a": 2}, 2})

	sh.run(goBack)
	if after := w.podOf(deployment).Containers[0]; after.Image != before.Image || !slices.Equal(after.Command, before.Command) {
		t.Errorf("after the way back, %s runs %v", after.Image, after.Command)
	}
	sh.run("helm -n $NS uninstall $RELEASE")
}
