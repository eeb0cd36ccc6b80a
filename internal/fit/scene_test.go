package fit_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/manifest"
)

// The verdicts themselves are checked against the real scheduler in test/oracle. The tests here
// cover the words, and what only davit has: planned hosts, rollbacks and the optimiser's questions.

// document writes an object in one line. meta starts with the name; rest holds the other fields.
func document(apiVersion, kind, meta, rest string) string {
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {name: %s}, %s}\n", apiVersion, kind, meta, rest)
}

func node(name, labels, spec string) string {
	return document("v1", "Node", name+", labels: {"+labels+"}", "spec: {"+spec+"}, status: {allocatable: {cpu: 16, memory: 8Gi, pods: 3}}")
}

// pod has the label app=web. container and spec hold further fields.
func pod(name, container, spec string) string {
	return document("v1", "Pod", name+", labels: {app: web}", "spec: {containers: [{name: c, "+container+"}], "+spec+"}")
}

func daemonSet(name, container, spec string) string {
	return document("apps/v1", "DaemonSet", name, "spec: {template: {spec: {containers: [{name: c, "+container+"}], "+spec+"}}}")
}

func storage(kind, meta, rest string) string { return document("storage.k8s.io/v1", kind, meta, rest) }

func requests(list string) string { return "resources: {requests: {" + list + "}}" }

const (
	required = "requiredDuringSchedulingIgnoredDuringExecution"
	hostname = "kubernetes.io/hostname"
	web      = "labelSelector: {matchLabels: {app: web}}"
	onN1     = "nodeName: n1, "
)

func rule(kind, key, selector string) string {
	return "affinity: {" + kind + ": {" + required + ": [{topologyKey: " + key + ", " + selector + "}]}}"
}

func spread(key, more string) string {
	return "topologySpreadConstraints: [{topologyKey: " + key + ", maxSkew: 1, whenUnsatisfiable: DoNotSchedule, " + web + ", " + more + "}]"
}

func mounts(claim string) string {
	return "volumes: [{name: v, persistentVolumeClaim: {claimName: " + claim + "}}]"
}

const ebs = "ebs.csi.aws.com"

// boundClaim is a claim and a volume of one name. The volume's spec must give its source.
func boundClaim(name, claimSpec, volumeSpec string) string {
	return document("v1", "PersistentVolumeClaim", name, "spec: {volumeName: "+name+", "+claimSpec+"}") +
		document("v1", "PersistentVolume", name, "spec: {"+volumeSpec+"}")
}

func ebsVolume(handle string) string {
	return "csi: {driver: " + ebs + ", volumeHandle: " + handle + "}, "
}

func confinedTo(key, value string) string {
	return "nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: " + key + ", operator: In, values: [" + value + "]}]}]}}"
}

func attachLimit(count int) string {
	return storage("CSINode", "n1", fmt.Sprintf("spec: {drivers: [{name: %s, allocatable: {count: %d}}]}", ebs, count))
}

// scene is a world with every node of some documents.
type scene struct {
	*fit.World
	snapshot *cluster.Snapshot
	hosts    map[string]*fit.Host
}

func newScene(t *testing.T, documents string) *scene {
	t.Helper()
	in, err := manifest.Read([]string{"-"}, strings.NewReader(documents))
	if err != nil {
		t.Fatal(err)
	}
	c, err := in.Cluster()
	if err != nil {
		t.Fatal(err)
	}
	s := &scene{snapshot: cluster.NewStore(c.Objects...).Snapshot(), hosts: map[string]*fit.Host{}}
	s.World = fit.NewWorld(s.snapshot, fit.Options{})
	for _, n := range s.snapshot.Nodes {
		s.hosts[n.Name] = s.Add(n)
	}
	for _, p := range s.snapshot.Unbound {
		if p.Nominated != "" {
			s.Nominate(p, s.hosts[p.Nominated])
		}
	}
	return s
}

func (s *scene) pod(name string) *cluster.Pod {
	return s.snapshot.Pod(cluster.Name{Namespace: "default", Name: name})
}

func (s *scene) need(name string) *fit.Need { return new(s.Need(s.pod(name))) }

func (s *scene) expect(t *testing.T, pod, host string, want fit.Code) {
	t.Helper()
	need := s.need(pod)
	if why := need.Why(s.hosts[host]); why.Code != want || need.Fits(s.hosts[host]) != (want == fit.Fits) {
		t.Errorf("pod %s on %s: got %v (%s), want %v", pod, host, why.Code, why.Text, want)
	}
}
