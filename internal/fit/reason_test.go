package fit_test

import (
	"testing"

	"github.com/davit/davit/internal/fit"
)

func TestEveryMisfitNamesWhatIsInTheWay(t *testing.T) {
	n1 := node("n1", "zone: a", "")
	const port, disk = "ports: [{containerPort: 80, hostPort: 8080}]", "volumes: [{name: v, gcePersistentDisk: {pdName: d}}]"
	nodeAffinity := func(terms string) string {
		return "affinity: {nodeAffinity: {" + required + ": {nodeSelectorTerms: [" + terms + "]}}}"
	}
	cases := map[string]struct {
		documents string
		code      fit.Code
		text      string
	}{
		"an exact fit": {n1 + pod("p", requests("cpu: 16, memory: 8Gi"), ""), fit.Fits, ""},
		"a DRA claim": {n1 + pod("p", "", "resourceClaims: [{name: gpu, resourceClaimName: x}]"),
			fit.Unknown, `fit is unknown: davit does not model DRA resource claim "gpu"`},
		"a node selector": {n1 + pod("p", "", "nodeSelector: {zone: b}"), fit.NodeAffinity, "node selector needs zone=b; the node has zone=a"},
		"each term of a node affinity": {n1 + pod("p", "", nodeAffinity("{matchExpressions: [{key: zone, operator: Exists}, {key: gpu, operator: Exists}]}, {matchFields: [{key: metadata.name, operator: In, values: [n2]}]}")),
			fit.NodeAffinity, "node affinity needs gpu Exists (the node has no such label), or metadata.name In n2"},
		"a cordon": {node("n1", "", "unschedulable: true") + pod("p", "", ""), fit.Cordoned, "the node is cordoned"},
		"a taint": {node("n1", "", "taints: [{key: soft, effect: PreferNoSchedule}, {key: gpu, value: a, effect: NoSchedule}]") + pod("p", "", ""),
			fit.Taint, "taint gpu=a:NoSchedule is not tolerated"},

		"a node too small":    {n1 + pod("p", requests("memory: 9Gi"), ""), fit.Resources, "needs 9Gi memory; the node has 8Gi"},
		"a resource it lacks": {n1 + pod("p", requests("nvidia.com/gpu: 1"), ""), fit.Resources, "needs 1 nvidia.com/gpu; the node has none"},
		"other pods":          {n1 + pod("q", requests("cpu: 14500m"), onN1) + pod("p", requests("cpu: 2"), ""), fit.Resources, "needs 2 CPU; 1.5 are left"},
		"DaemonSets": {n1 + daemonSet("agent", requests("cpu: 600m"), "") + daemonSet("bare", requests("cpu: 1"), "") + pod("p", requests("cpu: 15"), ""),
			fit.Resources, "needs 15 CPU; 14.4 are left after DaemonSets agent and bare"},
		"the pod count": {n1 + pod("a", "", onN1) + pod("b", "", onN1) + pod("c", "", onN1) + pod("p", "", ""), fit.Resources, "the node is at its limit of 3 pods"},
		"a nominee": {n1 + pod("p", requests("cpu: 2"), "") + document("v1", "Pod", "q", "spec: {containers: [{"+requests("cpu: 15")+"}]}, status: {nominatedNodeName: n1}"),
			fit.Resources, "needs 2 CPU; 1 are left"},
		"a DaemonSet's port": {n1 + daemonSet("agent", port, "") + pod("p", port, ""), fit.HostPort, "host port 8080/TCP is taken by DaemonSet default/agent"},

		"a missing claim": {n1 + pod("p", "", mounts("c")), fit.Claim, "claim default/c does not exist"},
		"a claim that does not wait": {n1 + pod("p", "", mounts("c")) + document("v1", "PersistentVolumeClaim", "c", "status: {phase: Pending}"),
			fit.Claim, "claim default/c is not bound, and does not wait for a node"},
		"an exclusive claim": {n1 + boundClaim("c", "accessModes: [ReadWriteOncePod]", ebsVolume("c")) + pod("q", "", onN1+mounts("c")) + pod("p", "", mounts("c")),
			fit.ClaimInUse, "claim default/c is ReadWriteOncePod and in use"},
		"a volume elsewhere": {n1 + boundClaim("c", "", ebsVolume("c")+confinedTo("zone", "b")) + pod("p", "", mounts("c")),
			fit.VolumeTopology, "volume c of claim default/c is confined to zone In b"},
		"a class that makes no volumes": {n1 + localClass + localClaim("c") + pod("p", "", mounts("c")),
			fit.Provisioning, "storage class local has no volume for claim default/c there and cannot make one"},
		"a disk in use": {n1 + pod("q", "", onN1+disk) + pod("p", "", disk), fit.DiskConflict, "disk d is in use by pod default/q"},
		"a missing driver": {n1 + storage("CSIDriver", ebs, "spec: {preventPodSchedulingIfMissing: true}") + boundClaim("c", "", ebsVolume("c")) + pod("p", "", mounts("c")),
			fit.DriverMissing, "CSI driver ebs.csi.aws.com is not on the node"},
		"an attach limit that an in-tree volume has used up": {n1 + attachLimit(1) + boundClaim("old", "", "awsElasticBlockStore: {volumeID: vol-1}") +
			boundClaim("c", "", ebsVolume("c")) + pod("q", "", onN1+mounts("old")) + pod("p", "", mounts("c")),
			fit.AttachLimit, "CSI driver ebs.csi.aws.com attaches at most 1 volumes, and 1 are in use"},

		"a missing topology label": {n1 + pod("p", "", spread("rack", "")), fit.TopologyLabel, "topology spread is over rack, a label that the node lacks"},
		"skew": {n1 + node("n2", "zone: b", "") + pod("q", "", onN1) + pod("p", "", spread("zone", "")),
			fit.Spread, "topology spread of app=web would have 2 pods in zone=a against 0 elsewhere, with maxSkew 1"},
		"too few domains": {n1 + pod("q", "", onN1) + pod("p", "", spread(hostname, "minDomains: 3")),
			fit.Spread, "topology spread of app=web would have 2 pods on the node against 0 elsewhere, with maxSkew 1 and 1 of minDomains 3"},
		"affinity": {n1 + pod("p", "", rule("podAffinity", "zone", "labelSelector: {matchLabels: {app: db}}")),
			fit.PodAffinity, "pod affinity needs a pod with app=db in zone=a"},
		"affinity over a missing label": {n1 + pod("p", "", rule("podAffinity", "rack", web)), fit.PodAffinity, "pod affinity is over rack, a label that the node lacks"},
		"anti-affinity": {n1 + node("n2", "zone: a", "") + pod("q", "", "nodeName: n2") + pod("p", "", rule("podAntiAffinity", "zone", web)),
			fit.PodAntiAffinity, "anti-affinity keeps it from pod default/q in zone=a"},
		"another pod's anti-affinity": {n1 + pod("q", "", onN1+rule("podAntiAffinity", hostname, web)) + pod("p", "", ""),
			fit.Repelled, "the anti-affinity of pod default/q on the node keeps it away"},
	}
	covered := map[fit.Code]bool{}
	for name, c := range cases {
		covered[c.code] = true
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.documents)
			s.expect(t, "p", "n1", c.code)
			if why := s.need("p").Why(s.hosts["n1"]); why.Text != c.text || (why.Advice == "") != (c.code == fit.Fits) {
				t.Errorf("\n got %q, with the advice %q\nwant %q", why.Text, why.Advice, c.text)
			}
		})
	}
	for code := range fit.Repelled + 1 {
		if !covered[code] {
			t.Errorf("no case has the code %v", code)
		}
	}
}

var localClass = storage("StorageClass", "local", "provisioner: kubernetes.io/no-provisioner, volumeBindingMode: WaitForFirstConsumer")

func localClaim(name string) string {
	return document("v1", "PersistentVolumeClaim", name, "spec: {storageClassName: local}")
}

func TestADaemonSetGivesBothAnswers(t *testing.T) {
	taint := func(key, effect string) string { return "taints: [{key: " + key + ", effect: " + effect + "}]" }
	const noNetwork = "node.kubernetes.io/network-unavailable"
	for name, c := range map[string]struct{ node, daemon, run, keep string }{
		"room plays no part":               {"", "", "", ""},
		"a selector ends both":             {"", "nodeSelector: {a: b}", "node selector needs a=b; the node has no such label", "node selector needs a=b; the node has no such label"},
		"so does another node's name":      {"", "nodeName: n2", "runs only on node n2", "runs only on node n2"},
		"NoSchedule spares a running pod":  {taint("a", "NoSchedule"), "", "taint a:NoSchedule is not tolerated", ""},
		"NoExecute does not":               {taint("a", "NoExecute"), "", "taint a:NoExecute is not tolerated", "taint a:NoExecute is not tolerated"},
		"the controller adds tolerations":  {"unschedulable: true, " + taint("node.kubernetes.io/not-ready", "NoExecute"), "", "", ""},
		"one more with the host's network": {taint(noNetwork, "NoSchedule"), "hostNetwork: true", "", ""},
		"but not without":                  {taint(noNetwork, "NoSchedule"), "", "taint " + noNetwork + ":NoSchedule is not tolerated", ""},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, node("n1", "", c.node)+daemonSet("agent", requests("cpu: 100"), c.daemon))
			got := fit.Daemon(s.snapshot.DaemonSets[0], s.snapshot.Nodes[0])
			if got.ShouldRun.Text != c.run || got.ShouldKeepRunning.Text != c.keep {
				t.Errorf("got %+v, want %q and %q", got, c.run, c.keep)
			}
		})
	}
}
