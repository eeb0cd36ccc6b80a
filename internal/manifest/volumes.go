package manifest

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	"k8s.io/component-helpers/storage/volume"
)

const (
	// assumedClass stands in for the default StorageClass when the input has none.
	assumedClass = "default"
	// assumedProvisioner is a driver that no node limits.
	assumedProvisioner = "davit.dev/assumed"
)

// storage stands in for the admission of claims and for the provisioners.
type storage struct {
	classes      map[string]*storagev1.StorageClass
	defaultClass string
}

func newStorage(b *builder) *storage {
	s := &storage{classes: map[string]*storagev1.StorageClass{}, defaultClass: assumedClass}
	var newest *storagev1.StorageClass
	for _, e := range b.entries {
		class, ok := e.object.(*storagev1.StorageClass)
		if !ok {
			continue
		}
		if class.VolumeBindingMode == nil && !e.isLive() {
			class.VolumeBindingMode = new(storagev1.VolumeBindingImmediate)
		}
		s.classes[class.Name] = class
		isDefault := class.Annotations["storageclass.kubernetes.io/is-default-class"] == "true" ||
			class.Annotations["storageclass.beta.kubernetes.io/is-default-class"] == "true"
		if isDefault && (newest == nil || cmp.Or(class.CreationTimestamp.Compare(newest.CreationTimestamp.Time), cmp.Compare(newest.Name, class.Name)) > 0) {
			newest, s.defaultClass = class, class.Name
		}
	}
	return s
}

func (s *storage) admit(claim *corev1.PersistentVolumeClaim) {
	if claim.Spec.StorageClassName == nil && claim.Spec.VolumeName == "" && !metav1.HasAnnotation(claim.ObjectMeta, corev1.BetaStorageClassAnnotation) {
		claim.Spec.StorageClassName = &s.defaultClass
	}
}

// provision binds a claim to a new volume if its class would do so without waiting for a pod.
func (s *storage) provision(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	s.admit(claim)
	claim.Status.Phase = corev1.ClaimPending
	class := s.classes[volume.GetPersistentVolumeClaimClass(claim)]
	if class == nil || waitsForPod(class) || class.Provisioner == volume.NotSupportedProvisioner {
		return nil
	}
	name := "pvc-" + string(claim.UID)
	made := &corev1.PersistentVolume{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: key{kind: "PersistentVolume", name: name}.uid()},
		Spec: corev1.PersistentVolumeSpec{
			Capacity: claim.Spec.Resources.Requests, AccessModes: claim.Spec.AccessModes, StorageClassName: class.Name,
			PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: class.Provisioner, VolumeHandle: name}},
			NodeAffinity:           affinityOf(class.AllowedTopologies),
		},
	}
	bind(claim, made)
	return made
}

func waitsForPod(class *storagev1.StorageClass) bool {
	return class != nil && class.VolumeBindingMode != nil && *class.VolumeBindingMode == storagev1.VolumeBindingWaitForFirstConsumer
}

func affinityOf(topologies []corev1.TopologySelectorTerm) *corev1.VolumeNodeAffinity {
	if len(topologies) == 0 {
		return nil
	}
	terms := make([]corev1.NodeSelectorTerm, len(topologies))
	for i, topology := range topologies {
		for _, label := range topology.MatchLabelExpressions {
			terms[i].MatchExpressions = append(terms[i].MatchExpressions, corev1.NodeSelectorRequirement{Key: label.Key, Operator: corev1.NodeSelectorOpIn, Values: label.Values})
		}
	}
	return &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: terms}}
}

func bind(claim *corev1.PersistentVolumeClaim, to *corev1.PersistentVolume) {
	claim.Spec.VolumeName, claim.Status.Phase = to.Name, corev1.ClaimBound
	claim.Annotations = with(claim.Annotations, volume.AnnBindCompleted, "yes")
	to.Spec.ClaimRef = &corev1.ObjectReference{Kind: "PersistentVolumeClaim", Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID}
	to.Status.Phase = corev1.VolumeBound
}

func claimFrom(meta metav1.ObjectMeta, spec corev1.PersistentVolumeClaimSpec, namespace, name string) *corev1.PersistentVolumeClaim {
	return &corev1.PersistentVolumeClaim{Spec: spec, ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: meta.Labels, Annotations: meta.Annotations}}
}

func ephemeralClaims(pod *corev1.Pod) []*corev1.PersistentVolumeClaim {
	var claims []*corev1.PersistentVolumeClaim
	for i := range pod.Spec.Volumes {
		if v := &pod.Spec.Volumes[i]; v.Ephemeral != nil && v.Ephemeral.VolumeClaimTemplate != nil {
			template := v.Ephemeral.VolumeClaimTemplate
			claim := claimFrom(template.ObjectMeta, template.Spec, pod.Namespace, ephemeral.VolumeClaimName(pod, v))
			claim.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)}}
			claims = append(claims, claim)
		}
	}
	return claims
}

func (b *builder) createClaim(claim *corev1.PersistentVolumeClaim) {
	if !b.has(key{"PersistentVolumeClaim", claim.Namespace, claim.Name}) {
		b.create(claim)
	}
}

// bindClaims does what the volume controller and the provisioners would do with new claims. A
// claim that states its phase is left in it.
func (b *builder) bindClaims() {
	for _, e := range b.entries {
		if pod, ok := e.object.(*corev1.Pod); ok && !e.isLive() && !isFinished(pod) {
			for _, claim := range ephemeralClaims(pod) {
				b.createClaim(claim)
			}
		}
	}
	free := b.freeVolumes()
	var unbound []*corev1.PersistentVolumeClaim
	for _, e := range b.entries {
		claim, ok := e.object.(*corev1.PersistentVolumeClaim)
		switch {
		case !ok || e.stored:
		case claim.Spec.VolumeName != "" && claim.Status.Phase != corev1.ClaimPending:
			bind(claim, b.ownVolume(claim.Spec.VolumeName))
		case claim.Status.Phase == "":
			unbound = append(unbound, claim)
		}
	}
	for _, claim := range unbound {
		b.bindClaim(claim, free)
	}
}

// ownVolume returns a volume that may be changed. One that is missing stays missing.
func (b *builder) ownVolume(name string) *corev1.PersistentVolume {
	e, found := b.get(key{kind: "PersistentVolume", name: name})
	if !found {
		return &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	}
	if e.isLive() {
		e.object = e.copy()
		b.put(e)
	}
	return e.object.(*corev1.PersistentVolume)
}

func (b *builder) freeVolumes() []*corev1.PersistentVolume {
	var free []*corev1.PersistentVolume
	for _, pv := range ofType[*corev1.PersistentVolume](b.entries) {
		if pv.Status.Phase == "" || pv.Status.Phase == corev1.VolumeAvailable {
			pv = b.ownVolume(pv.Name)
			pv.Status.Phase = corev1.VolumeAvailable
			free = append(free, pv)
		}
	}
	return free
}

func (b *builder) bindClaim(claim *corev1.PersistentVolumeClaim, volumes []*corev1.PersistentVolume) {
	// With no default class, a claim that names none takes a volume that has none.
	if class := b.storage.classes[b.storage.defaultClass]; class != nil && class.Provisioner != assumedProvisioner {
		b.storage.admit(claim)
	}
	volumes = slices.DeleteFunc(slices.Clone(volumes), func(pv *corev1.PersistentVolume) bool { return !volume.CheckAccessModes(claim, pv) })
	waits := waitsForPod(b.storage.classes[volume.GetPersistentVolumeClaimClass(claim)])
	if match, _ := volume.FindMatchingVolume(claim, volumes, nil, nil, waits, true); match != nil {
		bind(claim, match)
		return
	}
	b.assumeClass(claim)
	if made := b.storage.provision(claim); made != nil {
		b.create(made)
	}
}

// assumeClass stands in for a class that a chart expects of its cluster. A live cluster shows all
// its classes, so there a missing one is missing.
func (b *builder) assumeClass(claim *corev1.PersistentVolumeClaim) {
	b.storage.admit(claim)
	name := volume.GetPersistentVolumeClaimClass(claim)
	if name == "" || b.storage.classes[name] != nil || b.onLive {
		return
	}
	class := &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Provisioner: assumedProvisioner,
		VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}
	b.create(class)
	b.storage.classes[name] = class
	b.notes.mention(missingStorage, name)
}
