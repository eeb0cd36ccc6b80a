package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"

	"github.com/davit/davit/internal/cluster"
)

// podVolumes is a pod's volumes, with claims followed to what is behind them.
type podVolumes struct {
	// blocked says why the pod can run nowhere.
	blocked     string
	bound       []claim
	unbound     []claim // smallest first, as the scheduler matches them
	attachments []attachment
	// exclusive are the claims that only one pod may use.
	exclusive []cluster.Name
	disks     []disk
}

type claim struct {
	*corev1.PersistentVolumeClaim
	volume *corev1.PersistentVolume
	class  *storagev1.StorageClass
	// ephemeral claims are made for one pod. The scheduler ignores their volumes' zone labels.
	ephemeral bool
}

// attachment is a volume that counts against a CSI driver's limit.
type attachment struct {
	driver, handle string
	// inTree is the old plugin that the volume names; it counts only where that was migrated.
	inTree string
}

// disk is an inline volume that two pods on one node may only share if both just read it.
type disk struct {
	id       string
	readOnly bool
}

var translator = csitranslation.New()

func (s *storage) resolve(pod *cluster.Pod) *podVolumes {
	v := &podVolumes{}
	for _, volume := range pod.Volumes {
		if volume.Inline != nil {
			v.addInline(volume.Inline, pod.Namespace)
			continue
		}
		name := cluster.Name{Namespace: pod.Namespace, Name: volume.Claim}
		pvc := s.Claims[name]
		switch {
		case pvc == nil:
			v.block("claim %s does not exist", name)
			continue
		case volume.Ephemeral && !metav1.IsControlledBy(pvc, &metav1.ObjectMeta{UID: pod.UID}):
			v.block("claim %s belongs to another pod", name)
		case pvc.DeletionTimestamp != nil:
			v.block("claim %s is being deleted", name)
		case pvc.Status.Phase == corev1.ClaimLost:
			v.block("claim %s has lost its volume", name)
		}
		if !volume.Ephemeral && slices.Contains(pvc.Spec.AccessModes, corev1.ReadWriteOncePod) {
			v.exclusive = append(v.exclusive, name)
		}
		v.addClaim(name, claim{pvc, s.Volumes[pvc.Spec.VolumeName], s.Classes[volumehelper.GetPersistentVolumeClaimClass(pvc)], volume.Ephemeral})
	}
	slices.SortStableFunc(v.unbound, func(a, b claim) int { return a.size().Cmp(*b.size()) })
	return v
}

func (v *podVolumes) block(format string, name cluster.Name) {
	v.blocked = cmp.Or(v.blocked, fmt.Sprintf(format, name))
}

func (v *podVolumes) addClaim(name cluster.Name, c claim) {
	switch {
	case c.volume != nil:
		v.bound = append(v.bound, c)
		v.attach(attachmentOf(c.volume))
		return
	case c.Spec.VolumeName != "":
		v.block("the volume of claim %s does not exist", name)
	case c.class == nil || c.class.VolumeBindingMode == nil || *c.class.VolumeBindingMode != storagev1.VolumeBindingWaitForFirstConsumer:
		v.block("claim %s is not bound, and does not wait for a node", name)
	default:
		v.unbound = append(v.unbound, c)
	}
	if c.class != nil {
		a := attachment{driver: c.class.Provisioner, handle: "claim " + name.String()}
		if driver, err := translator.GetCSINameFromInTreeName(a.driver); err == nil {
			a.driver, a.inTree = driver, a.driver
		}
		v.attach(a)
	}
}

func (v *podVolumes) attach(a attachment) {
	if a.driver != "" && !slices.Contains(v.attachments, a) {
		v.attachments = append(v.attachments, a)
	}
}

func attachmentOf(pv *corev1.PersistentVolume) attachment {
	var inTree string
	if pv.Spec.CSI == nil && translator.IsPVMigratable(pv) {
		inTree, _ = translator.GetInTreePluginNameFromSpec(pv, nil)
		pv, _ = translator.TranslateInTreePVToCSI(klog.Logger{}, pv)
	}
	if pv == nil || pv.Spec.CSI == nil {
		return attachment{}
	}
	return attachment{pv.Spec.CSI.Driver, pv.Spec.CSI.VolumeHandle, inTree}
}

func (v *podVolumes) addInline(volume *corev1.Volume, namespace string) {
	switch {
	case volume.AWSElasticBlockStore != nil:
		v.disks = append(v.disks, disk{id: "EBS volume " + volume.AWSElasticBlockStore.VolumeID})
	case volume.GCEPersistentDisk != nil:
		v.disks = append(v.disks, disk{"disk " + volume.GCEPersistentDisk.PDName, volume.GCEPersistentDisk.ReadOnly})
	case volume.ISCSI != nil:
		v.disks = append(v.disks, disk{"iSCSI target " + volume.ISCSI.IQN, volume.ISCSI.ReadOnly})
	case volume.RBD != nil:
		for _, monitor := range volume.RBD.CephMonitors {
			v.disks = append(v.disks, disk{"RBD image " + monitor + "/" + volume.RBD.RBDPool + "/" + volume.RBD.RBDImage, volume.RBD.ReadOnly})
		}
	}
	if pv, err := translator.TranslateInTreeInlineVolumeToCSI(klog.Logger{}, volume, namespace); err == nil {
		a := attachmentOf(pv)
		a.inTree, _ = translator.GetInTreePluginNameFromSpec(nil, volume)
		v.attach(a)
	}
}

// signature is equal for volumes that suit the same hosts, whichever claims they are.
func (v *podVolumes) signature() string {
	parts := []string{v.blocked}
	for _, c := range v.bound {
		parts = append(parts, c.volume.Spec.NodeAffinity.String())
		for _, key := range zoneKeys {
			parts = append(parts, c.volume.Labels[key])
		}
	}
	for _, c := range v.unbound {
		parts = append(parts, c.class.Name, c.size().String(), c.Annotations[volumehelper.AnnSelectedNode], c.Spec.Selector.String())
	}
	for _, a := range v.attachments {
		parts = append(parts, a.driver)
	}
	for _, d := range v.disks {
		parts = append(parts, d.id)
	}
	for _, name := range v.exclusive {
		parts = append(parts, name.Name)
	}
	return strings.Join(parts, "|")
}
