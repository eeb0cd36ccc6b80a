package oracle

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/volume"
)

const (
	ebs, inTreeEBS, ebsZone = "ebs.csi.aws.com", "kubernetes.io/aws-ebs", "topology.ebs.csi.aws.com/zone"
	// The driver lvm publishes its capacity, and keeps pods off nodes that lack it.
	lvm = "lvm.example"
	// azureFile is migrated to CSI, but the scheduler does not count its in-tree volumes.
	azureFile = "file.csi.azure.com"
)

func (g *generator) storage() {
	class := func(name, provisioner string, mode storagev1.VolumeBindingMode) *storagev1.StorageClass {
		c := &storagev1.StorageClass{ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: provisioner, VolumeBindingMode: &mode}
		g.add(c)
		return c
	}
	const wait = storagev1.VolumeBindingWaitForFirstConsumer
	class("immediate", ebs, storagev1.VolumeBindingImmediate)
	class("anywhere", ebs, wait)
	class("in-tree", inTreeEBS, wait)
	class("local", volume.NotSupportedProvisioner, wait)
	class("lvm", lvm, wait)
	class("zonal", ebs, wait).AllowedTopologies = several(g, func() corev1.TopologySelectorTerm {
		return corev1.TopologySelectorTerm{MatchLabelExpressions: []corev1.TopologySelectorLabelRequirement{{Key: pick(g, zone, ebsZone), Values: some(g, zones...)}}}
	})
	g.add(&storagev1.CSIDriver{ObjectMeta: metav1.ObjectMeta{Name: lvm}, Spec: storagev1.CSIDriverSpec{StorageCapacity: new(g.chance(0.8)), PreventPodSchedulingIfMissing: new(g.chance(0.5))}})
	for _, node := range g.nodes {
		g.nodeStorage(node)
	}
}

func (g *generator) nodeStorage(node string) {
	if g.chance(0.85) {
		csiNode := &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node}}
		if g.chance(0.7) {
			csiNode.Annotations = map[string]string{corev1.MigratedPluginsAnnotationKey: inTreeEBS + ",kubernetes.io/azure-file"}
		}
		for _, name := range []string{ebs, lvm, azureFile} {
			if g.chance(0.8) {
				limit := &storagev1.VolumeNodeResources{Count: new(int32(g.IntN(5)))}
				csiNode.Spec.Drivers = append(csiNode.Spec.Drivers, storagev1.CSINodeDriver{Name: name, Allocatable: pick(g, nil, limit, limit, limit)})
			}
		}
		g.add(csiNode)
	}
	for range g.IntN(3) {
		// Sizes differ, as the scheduler chooses among equals at random.
		pv := g.volume("local")
		pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(fmt.Sprint(pick(g, 2000, 8000)+g.serial, "Mi"))}
		pv.Spec.Local, pv.Spec.NodeAffinity = &corev1.LocalVolumeSource{Path: "/disk"}, confinedTo(host, node)
		pv.Status.Phase = pick(g, corev1.VolumeAvailable, corev1.VolumeAvailable, corev1.VolumeAvailable, corev1.VolumeReleased)
	}
	if g.chance(0.8) {
		g.add(&storagev1.CSIStorageCapacity{
			ObjectMeta: g.meta("default", "capacity"), StorageClassName: "lvm", NodeTopology: &metav1.LabelSelector{MatchLabels: map[string]string{host: node}},
			Capacity: new(g.quantity("2Gi", "20Gi")), MaximumVolumeSize: pick(g, nil, new(g.quantity("1Gi", "5Gi"))),
		})
	}
}

func confinedTo(key string, values ...string) *corev1.VolumeNodeAffinity {
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchExpressions: []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: values}},
	}}}}
}

func (g *generator) volume(class string) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{ObjectMeta: g.meta("", "vol"), Spec: corev1.PersistentVolumeSpec{
		StorageClassName: class, AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
	}}
	g.add(pv)
	return pv
}

func (g *generator) volumes(pod *corev1.Pod) {
	for i := range pick(g, 1, 1, 2, 3) {
		v := corev1.Volume{Name: fmt.Sprint("v", i)}
		switch shared := g.shared[pod.Namespace]; {
		case g.chance(0.25):
			v.VolumeSource = g.inlineDisk()
		case len(shared) > 0 && g.chance(0.2):
			v.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: pick(g, shared...)}
		case g.chance(0.02):
			v.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "missing"}
		case g.chance(0.15):
			v.Ephemeral = &corev1.EphemeralVolumeSource{}
			claim := g.claim(pod)
			claim.Name = pod.Name + "-" + v.Name
			claim.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(pod, corev1.SchemeGroupVersion.WithKind("Pod"))}
		default:
			claim := g.claim(pod)
			v.PersistentVolumeClaim = &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}
			if claim.Spec.VolumeName != "" {
				g.shared[pod.Namespace] = append(shared, claim.Name)
			}
		}
		pod.Spec.Volumes = append(pod.Spec.Volumes, v)
	}
}

func (g *generator) inlineDisk() corev1.VolumeSource {
	name, readOnly := pick(g, "vol-x", "vol-x", "vol-x", "vol-y"), g.chance(0.5)
	return pick(g,
		corev1.VolumeSource{AWSElasticBlockStore: &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: name, ReadOnly: readOnly}},
		corev1.VolumeSource{GCEPersistentDisk: &corev1.GCEPersistentDiskVolumeSource{PDName: name, ReadOnly: readOnly}},
		corev1.VolumeSource{ISCSI: &corev1.ISCSIVolumeSource{IQN: name, ReadOnly: readOnly}},
		corev1.VolumeSource{RBD: &corev1.RBDVolumeSource{CephMonitors: some(g, "m1", "m2", "m3"), RBDPool: "pool", RBDImage: name, ReadOnly: readOnly}},
		corev1.VolumeSource{AzureFile: &corev1.AzureFileVolumeSource{SecretName: "secret", ShareName: name}})
}

func (g *generator) claim(pod *corev1.Pod) *corev1.PersistentVolumeClaim {
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: g.meta(pod.Namespace, "claim"), Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Resources:   corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: g.quantity("1Gi", "5Gi")}},
	}}
	g.add(claim)
	if g.chance(0.02) {
		claim.DeletionTimestamp = new(metav1.Unix(1, 0))
	}
	if pod.Spec.NodeName != "" || g.chance(0.45) {
		g.bindClaim(claim)
		return claim
	}
	claim.Spec.StorageClassName = new(pick(g, "anywhere", "in-tree", "local", "local", "lvm", "lvm", "zonal", "zonal"))
	switch {
	case g.chance(0.06):
		claim.Spec.StorageClassName = pick(g, nil, new("immediate"), new("missing"))
	case g.chance(0.06): //nolint:gocritic // each call is a new draw
		claim.Annotations = map[string]string{volume.AnnSelectedNode: pick(g, g.nodes...)}
	}
	return claim
}

func (g *generator) bindClaim(claim *corev1.PersistentVolumeClaim) {
	pv := g.volume("anywhere")
	pv.Status.Phase, pv.Spec.ClaimRef = corev1.VolumeBound, &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	claim.Spec.VolumeName, claim.Spec.StorageClassName, claim.Status.Phase = pv.Name, &pv.Spec.StorageClassName, corev1.ClaimBound
	claim.Annotations = map[string]string{volume.AnnBindCompleted: "yes"}
	if g.chance(0.3) {
		pv.Spec.AWSElasticBlockStore = &corev1.AWSElasticBlockStoreVolumeSource{VolumeID: pv.Name}
	} else {
		pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: pick(g, ebs, ebs, ebs, lvm), VolumeHandle: pv.Name}
	}
	switch {
	case g.chance(0.3):
		pv.Spec.NodeAffinity = confinedTo(pick(g, zone, ebsZone), some(g, zones...)...)
	case g.chance(0.3): //nolint:gocritic // each call is a new draw
		pv.Labels = map[string]string{pick(g, zone, corev1.LabelFailureDomainBetaZone): pick(g, "a", "b", "a__c")}
	}
	switch {
	case g.chance(0.2):
		claim.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOncePod}
	case g.chance(0.02):
		claim.Spec.VolumeName, claim.Status.Phase = "missing", pick(g, corev1.ClaimBound, corev1.ClaimLost)
	}
	if g.chance(0.3) {
		g.add(&storagev1.VolumeAttachment{ObjectMeta: g.meta("", "attachment"), Spec: storagev1.VolumeAttachmentSpec{
			Attacher: ebs, NodeName: pick(g, g.nodes...), Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &pv.Name},
		}})
	}
}
