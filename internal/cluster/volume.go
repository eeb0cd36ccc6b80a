package cluster

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
)

// Volume is a pod's volume that bears on scheduling: a claim, or a disk named in the pod itself.
type Volume struct {
	Claim string
	// Ephemeral is set if the claim must belong to the pod.
	Ephemeral bool
	Inline    *corev1.Volume
}

func volumesOf(pod *corev1.Pod) (volumes []Volume) {
	for i := range pod.Spec.Volumes {
		switch v := &pod.Spec.Volumes[i]; {
		case v.PersistentVolumeClaim != nil:
			volumes = append(volumes, Volume{Claim: v.PersistentVolumeClaim.ClaimName})
		case v.Ephemeral != nil:
			volumes = append(volumes, Volume{Claim: ephemeral.VolumeClaimName(pod, v), Ephemeral: true})
		case v.AWSElasticBlockStore != nil, v.GCEPersistentDisk != nil, v.AzureDisk != nil, v.AzureFile != nil,
			v.Cinder != nil, v.VsphereVolume != nil, v.PortworxVolume != nil, v.ISCSI != nil, v.RBD != nil:
			volumes = append(volumes, Volume{Inline: v.DeepCopy()})
		}
	}
	return volumes
}
