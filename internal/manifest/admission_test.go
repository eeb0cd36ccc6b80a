package manifest

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/kubetest"
)

func TestMain(m *testing.M) { kubetest.Main(m) }

// The reference for admission is the API server itself.
func TestPodsAreAdmittedAsTheAPIServerAdmitsThem(t *testing.T) {
	policy := object("Namespace", "limited", "") +
		object("LimitRange", "l, namespace: limited", `spec: {limits: [{type: Container,
			defaultRequest: {cpu: 250m}, default: {cpu: 1}, max: {memory: 8Gi}, min: {ephemeral-storage: 1Mi}}]}`) +
		object("PriorityClass", "usual", "value: 5, globalDefault: true") +
		object("PriorityClass", "polite", "value: 9, preemptionPolicy: Never") +
		object("RuntimeClass", "sandbox", `handler: sandbox, overhead: {podFixed: {cpu: 120m}},
			scheduling: {nodeSelector: {sandbox: "true"}, tolerations: [{key: sandbox, operator: Exists}]}`)
	const c, selector = "name: c, image: i", "labelSelector: {matchLabels: {app: web}}"
	specs := map[string]string{
		"no resources":         "containers: [{" + c + "}], initContainers: [{name: i, image: i}]",
		"limits alone":         "containers: [{" + c + ", resources: {limits: {cpu: 2, nvidia.com/gpu: 1}}}]",
		"requests alone":       "containers: [{" + c + ", resources: {requests: {memory: 1Gi}}}]",
		"pod-level limits":     "containers: [{" + c + ", resources: {requests: {cpu: 100m}}}], resources: {limits: {cpu: 4, memory: 8Gi}}",
		"the host's network":   "containers: [{" + c + ", ports: [{containerPort: 53}]}], hostNetwork: true",
		"a priority class":     "containers: [{" + c + "}], priorityClassName: polite",
		"a system class":       "containers: [{" + c + "}], priorityClassName: system-node-critical",
		"a runtime class":      "containers: [{" + c + "}], runtimeClassName: sandbox",
		"tolerates everything": "containers: [{" + c + "}], tolerations: [{operator: Exists}]",
		"label keys": "containers: [{" + c + "}], affinity: {podAntiAffinity: {" + requiredField + ": [{topologyKey: z, " + selector +
			", matchLabelKeys: [revision, absent], mismatchLabelKeys: [tenant]}]}}",
	}
	server := kubetest.Shared(t, kubetest.Options{})
	server.Apply(t, policy)
	for name, spec := range specs {
		for _, namespace := range []string{"default", "limited"} {
			t.Run(name+" in "+namespace, func(t *testing.T) {
				in := readOK(t, policy+object("Pod", "p, labels: {app: web, revision: a, tenant: b}, namespace: "+namespace, "spec: {"+spec+"}"))
				got := schedulingPart(objectsOf[*corev1.Pod](must(in.Cluster()))[0])
				// The admission plugins learn of the policy through watches.
				kubetest.Retry(t, "the same pod from the API server", func() error {
					want, err := server.Client.CoreV1().Pods(namespace).Create(t.Context(), All[*corev1.Pod](in)[0], metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
					if err != nil {
						return err
					}
					byKey := cmpopts.SortSlices(func(a, b corev1.Toleration) bool { return a.Key < b.Key })
					if diff := cmp.Diff(schedulingPart(want), got, byKey, cmpopts.EquateEmpty()); diff != "" {
						return fmt.Errorf("(-want +got):\n%s", diff)
					}
					return nil
				})
			})
		}
	}
}

func schedulingPart(pod *corev1.Pod) corev1.PodSpec {
	spec := cluster.NewPod(pod).Object().Spec
	if spec.PreemptionPolicy == nil {
		spec.PreemptionPolicy = new(corev1.PreemptLowerPriority)
	}
	return spec
}

func TestWhatKubectlPrintsIsRead(t *testing.T) {
	server := kubetest.Shared(t, kubetest.Options{})
	group, chart, _ := strings.Cut(string(must(os.ReadFile("testdata/chart.yaml"))), "---\n")
	server.Apply(t, object("Namespace", "data", "")+"---\n"+chart)
	const all = "get --all-namespaces nodes,namespaces,pods,daemonsets,deployments,statefulsets,pdb "
	for _, args := range []string{all + "-o yaml", all + "-o json --show-managed-fields"} {
		t.Run(args, func(t *testing.T) {
			kubectl := exec.Command(kubetest.Tool(t, "kubectl"), append(strings.Fields(args), "--kubeconfig", server.Kubeconfig, "--cache-dir", t.TempDir())...)
			kubectl.Stderr = t.Output()
			c := build(t, group+"---\n"+string(must(kubectl.Output())))
			expect(t, "pending pods", pending(c), []string{"db-0", "web-0", "web-1"})
			expect(t, "the group's size", c.Groups[0].Target, 1)
			expect(t, "notes", c.Notes, []string{string(missingStorage) + ": default"})
		})
	}
}
