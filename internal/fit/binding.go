package fit

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/cluster"
)

var zoneKeys = []string{corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion, corev1.LabelTopologyZone, corev1.LabelTopologyRegion}

var stableKey = map[string]string{corev1.LabelFailureDomainBetaZone: corev1.LabelTopologyZone, corev1.LabelFailureDomainBetaRegion: corev1.LabelTopologyRegion}

// zoneAliases are the labels under which well-known CSI drivers repeat a node's zone.
var zoneAliases = []string{"topology.ebs.csi.aws.com/zone", "topology.gke.io/zone", "topology.disk.csi.azure.com/zone",
	"topology.cinder.csi.openstack.org/zone", "topology.diskplugin.csi.alibabacloud.com/zone", "topology.csi.vmware.com/k8s-zone"}

// storageLabels are the host's labels once its storage drivers have started.
func storageLabels(h *Host) labels.Set {
	own := h.Node.Object.Labels
	zone, ok := own[corev1.LabelTopologyZone]
	if !h.Planned || !ok {
		return own
	}
	all := make(labels.Set, len(own)+len(zoneAliases))
	for _, key := range zoneAliases {
		all[key] = zone
	}
	maps.Copy(all, own)
	return all
}

func (c claim) size() *resource.Quantity { return c.Spec.Resources.Requests.Storage() }

func (c claim) name() cluster.Name { return cluster.Name{Namespace: c.Namespace, Name: c.Name} }

// reaches reports whether a bound volume can be used on the host.
func (c claim) reaches(h *Host) bool {
	pv := c.volume
	nodeLabels, effective := storageLabels(h), pv
	if pv.Spec.CSI == nil && translator.IsPVMigratable(pv) {
		if plugin, err := translator.GetInTreePluginNameFromSpec(pv, nil); err == nil && migrated(h, plugin) {
			if effective, err = translator.TranslateInTreePVToCSI(klog.Logger{}, pv); err != nil {
				return false
			}
		}
	}
	return volumehelper.CheckNodeAffinity(effective, nodeLabels) == nil && (c.ephemeral || inZone(pv, nodeLabels))
}

// inZone applies the older rule that a volume's zone labels must match the node's.
func inZone(pv *corev1.PersistentVolume, nodeLabels labels.Set) bool {
	if len(pv.Labels) == 0 || !slices.ContainsFunc(zoneKeys, nodeLabels.Has) {
		return true
	}
	for _, key := range zoneKeys {
		if zones := pv.Labels[key]; zones != "" {
			value, ok := nodeLabels[key]
			if !ok {
				value, ok = nodeLabels[stableKey[key]]
			}
			if !ok || !slices.Contains(strings.Split(zones, "__"), value) {
				return false
			}
		}
	}
	return true
}

func (s *storage) indexSupply() {
	s.available, s.capacities = map[string][]*corev1.PersistentVolume{}, map[string][]*storagev1.CSIStorageCapacity{}
	for _, pv := range s.Volumes {
		if pv.Status.Phase != corev1.VolumeBound {
			class := volumehelper.GetPersistentVolumeClass(pv)
			s.available[class] = append(s.available[class], pv)
		}
	}
	for _, volumes := range s.available {
		slices.SortFunc(volumes, func(a, b *corev1.PersistentVolume) int { return strings.Compare(a.Name, b.Name) })
	}
	for _, c := range s.Capacities {
		s.capacities[c.StorageClassName] = append(s.capacities[c.StorageClassName], c)
	}
}

// match finds each unbound claim an existing volume on the host, or a way to make one there.
func (s *storage) match(v *podVolumes, h *Host) (chosen map[string]cluster.Name, m misfit) {
	if len(v.unbound) == 0 {
		return nil, m
	}
	nodeLabels := storageLabels(h)
	for i, c := range v.unbound {
		selected, pinned := c.Annotations[volumehelper.AnnSelectedNode]
		if pinned && selected != h.Node.Name {
			return nil, misfit{code: Provisioning, index: i}
		}
		if pv := s.existingVolume(c, nodeLabels, chosen); pv != nil && !pinned {
			if chosen == nil {
				chosen = map[string]cluster.Name{}
			}
			chosen[pv.Name] = c.name()
		} else if !s.canProvision(c, nodeLabels) {
			return nil, misfit{code: Provisioning, index: i}
		}
	}
	return chosen, m
}

func (s *storage) existingVolume(c claim, nodeLabels labels.Set, chosen map[string]cluster.Name) *corev1.PersistentVolume {
	free := slices.DeleteFunc(slices.Clone(s.available[c.class.Name]), func(pv *corev1.PersistentVolume) bool {
		by, taken := s.taken[pv.Name]
		_, mine := chosen[pv.Name]
		return mine || taken && by != c.name()
	})
	if len(free) == 0 {
		return nil
	}
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: nodeLabels}}
	pv, _ := volumehelper.FindMatchingVolume(c.PersistentVolumeClaim, free, node, nil, true, true) // a malformed selector matches nothing
	return pv
}

func (s *storage) canProvision(c claim, nodeLabels labels.Set) bool {
	if c.class.Provisioner == "" || c.class.Provisioner == volumehelper.NotSupportedProvisioner {
		return false
	}
	allowed := func(term corev1.TopologySelectorTerm) bool {
		return len(term.MatchLabelExpressions) > 0 && !slices.ContainsFunc(term.MatchLabelExpressions, func(r corev1.TopologySelectorLabelRequirement) bool {
			return !nodeLabels.Has(r.Key) || !slices.Contains(r.Values, nodeLabels[r.Key])
		})
	}
	if len(c.class.AllowedTopologies) > 0 && !slices.ContainsFunc(c.class.AllowedTopologies, allowed) {
		return false
	}
	if d := s.Drivers[c.class.Provisioner]; d == nil || !ptr.Deref(d.Spec.StorageCapacity, false) || c.size().IsZero() {
		return true
	}
	return slices.ContainsFunc(s.capacities[c.class.Name], func(capacity *storagev1.CSIStorageCapacity) bool {
		limit := capacity.MaximumVolumeSize
		if limit == nil {
			limit = capacity.Capacity
		}
		selector, err := metav1.LabelSelectorAsSelector(capacity.NodeTopology)
		return limit != nil && limit.Cmp(*c.size()) >= 0 && err == nil && selector.Matches(nodeLabels)
	})
}
