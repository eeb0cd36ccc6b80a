package simulate

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/component-helpers/storage/volume"

	"github.com/davit/davit/internal/cluster"
)

// addStorage adds a new pod's claims, each followed by its volume if it has one. A claim that
// outlived an earlier pod stays as it is, unless it is an ephemeral volume's.
func (r *run) addStorage(objects []runtime.Object) {
	exists := false
	for _, object := range objects {
		if claim, ok := object.(*corev1.PersistentVolumeClaim); ok {
			exists = r.claims[nameOf(claim)] != nil && metav1.GetControllerOfNoCopy(claim) == nil
		}
		if !exists {
			r.addObject(object)
		}
	}
}

// provision gives each of a newly bound pod's waiting claims a volume in its node's zone, which
// ties the pod's successors to that zone.
func (r *run) provision(p *pod) {
	for _, v := range r.store.Pod(nameOf(p.object)).Volumes {
		claim := r.claims[cluster.Name{Namespace: p.object.Namespace, Name: v.Claim}]
		if claim == nil || claim.Spec.VolumeName != "" {
			continue
		}
		claim = claim.DeepCopy()
		claim.Spec.VolumeName, claim.Status.Phase = "pvc-"+claim.Namespace+"-"+claim.Name, corev1.ClaimBound
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}, Status: corev1.PersistentVolumeStatus{Phase: corev1.VolumeBound}}
		pv.Spec.ClaimRef = &corev1.ObjectReference{Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
		pv.Spec.NodeAffinity = sameDomain(p.node.object, corev1.LabelTopologyZone)
		if class := r.store.Snapshot().Storage.Classes[volume.GetPersistentVolumeClaimClass(claim)]; class != nil && class.Provisioner == volume.NotSupportedProvisioner {
			pv.Spec.NodeAffinity = sameDomain(p.node.object, corev1.LabelHostname)
		} else if class != nil {
			pv.Spec.CSI = &corev1.CSIPersistentVolumeSource{Driver: class.Provisioner, VolumeHandle: pv.Name}
		}
		r.addObject(pv)
		r.addObject(claim)
	}
}

func sameDomain(n *corev1.Node, key string) *corev1.VolumeNodeAffinity {
	if n.Labels[key] == "" {
		return nil
	}
	in := corev1.NodeSelectorRequirement{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{n.Labels[key]}}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{in}}}}}
}

func (r *run) dropEphemeralClaims(p *pod) {
	for _, v := range r.store.Pod(nameOf(p.object)).Volumes {
		claim := r.claims[cluster.Name{Namespace: p.object.Namespace, Name: v.Claim}]
		owned := func(ref metav1.OwnerReference) bool { return ref.UID == p.object.UID }
		if v.Ephemeral && claim != nil && slices.ContainsFunc(claim.OwnerReferences, owned) {
			delete(r.claims, nameOf(claim))
			r.store.Delete(claim)
			r.store.Delete(&corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: claim.Spec.VolumeName}})
		}
	}
}
