package fit

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	csiplugins "k8s.io/csi-translation-lib/plugins"
	"k8s.io/utils/ptr"

	"github.com/davit/davit/internal/cluster"
)

// storage tracks which volumes are in use where. It does nothing until a pod with one is checked.
type storage struct {
	*cluster.Storage
	world   *World
	indexed bool

	pods map[*cluster.Pod]*podVolumes
	// users counts the pods on each claim.
	users map[cluster.Name]int32
	// available are the volumes of each class that a claim might be given, and taken those that
	// placed pods will get.
	available  map[string][]*corev1.PersistentVolume
	taken      map[string]cluster.Name
	capacities map[string][]*storagev1.CSIStorageCapacity
	// attached are the volumes that VolumeAttachments hold on each node.
	attached map[string][]attachment
	// placingNominees is set while nominees are put on their host, for whom no static volume is kept.
	placingNominees bool
}

// hostVolumes is what a host's pods have attached, worked out again after a change.
type hostVolumes struct {
	used     map[attachment]bool
	byDriver map[string]int
}

func (s *storage) of(pod *cluster.Pod) *podVolumes {
	if len(pod.Volumes) == 0 {
		return nil
	}
	if !s.indexed {
		s.index()
	}
	if s.pods[pod] == nil {
		s.pods[pod] = s.resolve(pod)
	}
	return s.pods[pod]
}

func (s *storage) index() {
	s.indexed = true
	s.pods, s.users, s.taken = map[*cluster.Pod]*podVolumes{}, map[cluster.Name]int32{}, map[string]cluster.Name{}
	s.attached = map[string][]attachment{}
	s.indexSupply()
	for _, va := range s.Attachments {
		if pv := s.Volumes[ptr.Deref(va.Spec.Source.PersistentVolumeName, "")]; pv != nil && pv.Spec.CSI != nil {
			s.attached[va.Spec.NodeName] = append(s.attached[va.Spec.NodeName], attachment{driver: va.Spec.Attacher, handle: pv.Spec.CSI.VolumeHandle})
		}
	}
	for _, h := range s.world.hosts {
		if h.present {
			for _, pod := range h.pods {
				s.podChanged(pod, h, 1)
			}
		}
	}
}

func (s *storage) podChanged(pod *cluster.Pod, h *Host, delta int32) {
	if !s.indexed || len(pod.Volumes) == 0 {
		return
	}
	h.volumes = nil
	for _, v := range pod.Volumes {
		if v.Claim != "" {
			s.users[cluster.Name{Namespace: pod.Namespace, Name: v.Claim}] += delta
		}
	}
	if pod.Node != "" || s.placingNominees {
		return
	}
	// A pod placed in this world claims static volumes, as the scheduler assumes for its own.
	v := s.of(pod)
	if delta > 0 {
		chosen, _ := s.match(v, h)
		maps.Copy(s.taken, chosen)
		return
	}
	for _, c := range v.unbound {
		if s.users[c.name()] == 0 {
			maps.DeleteFunc(s.taken, func(_ string, by cluster.Name) bool { return by == c.name() })
		}
	}
}

func (s *storage) check(v *podVolumes, h *Host) misfit {
	if v.blocked != "" {
		return misfit{code: Claim}
	}
	for i, name := range v.exclusive {
		if s.users[name] > 0 {
			return misfit{code: ClaimInUse, index: i}
		}
	}
	for i, c := range v.bound {
		if !c.reaches(h) {
			return misfit{code: VolumeTopology, index: i}
		}
	}
	if _, m := s.match(v, h); m.code != Fits {
		return m
	}
	for i, d := range v.disks {
		if s.diskHolder(d, h) != nil {
			return misfit{code: DiskConflict, index: i}
		}
	}
	return s.checkAttachments(v, h)
}

func (s *storage) diskHolder(d disk, h *Host) *cluster.Pod {
	for _, pod := range h.pods {
		if v := s.of(pod); v != nil && slices.ContainsFunc(v.disks, func(o disk) bool { return o.id == d.id && (!o.readOnly || !d.readOnly) }) {
			return pod
		}
	}
	return nil
}

func (s *storage) checkAttachments(v *podVolumes, h *Host) misfit {
	for i, a := range v.attachments {
		if !a.countsOn(h) {
			continue
		}
		driver := driverOn(h, a.driver)
		if d := s.Drivers[a.driver]; driver == nil && !h.Planned && d != nil && ptr.Deref(d.Spec.PreventPodSchedulingIfMissing, false) {
			return misfit{code: DriverMissing, index: i}
		}
		room, limited := s.world.AttachRoom(h, a.driver)
		if !limited {
			continue
		}
		added := 0
		for _, o := range v.attachments {
			if o.driver == a.driver && o.countsOn(h) && !h.volumes.used[attachment{driver: o.driver, handle: o.handle}] {
				added++
			}
		}
		if added > 0 && added > room {
			return misfit{code: AttachLimit, index: i}
		}
	}
	return misfit{}
}

// AttachRoom returns how many more volumes of a CSI driver the host can take, if it has a limit.
func (w *World) AttachRoom(h *Host, driver string) (room int, limited bool) {
	d := driverOn(h, driver)
	if d == nil || d.Allocatable == nil || d.Allocatable.Count == nil {
		return 0, false
	}
	if !w.storage.indexed {
		w.storage.index()
	}
	if h.volumes == nil {
		h.volumes = w.storage.volumesOn(h)
	}
	return int(*d.Allocatable.Count) - h.volumes.byDriver[driver], true
}

func (s *storage) volumesOn(h *Host) *hostVolumes {
	on := &hostVolumes{used: map[attachment]bool{}, byDriver: map[string]int{}}
	for _, pod := range h.pods {
		if v := s.of(pod); v != nil {
			for _, a := range v.attachments {
				if key := (attachment{driver: a.driver, handle: a.handle}); a.countsOn(h) && !on.used[key] {
					on.used[key] = true
					on.byDriver[a.driver]++
				}
			}
		}
	}
	for _, a := range s.attached[h.Node.Name] {
		if !on.used[a] {
			on.byDriver[a.driver]++
		}
	}
	return on
}

func driverOn(h *Host, name string) *storagev1.CSINodeDriver {
	if h.CSINode != nil {
		for i := range h.CSINode.Spec.Drivers {
			if d := &h.CSINode.Spec.Drivers[i]; d.Name == name {
				return d
			}
		}
	}
	return nil
}

// migratedPlugins are the in-tree plugins whose volumes the scheduler treats as CSI volumes.
var migratedPlugins = []string{csiplugins.AWSEBSInTreePluginName, csiplugins.GCEPDInTreePluginName,
	csiplugins.AzureDiskInTreePluginName, csiplugins.CinderInTreePluginName, csiplugins.PortworxVolumePluginName}

// countsOn does not ask whether the node says that it has migrated; only volume binding does.
func (a attachment) countsOn(h *Host) bool {
	return a.inTree == "" || h.CSINode != nil && slices.Contains(migratedPlugins, a.inTree)
}

func migrated(h *Host, plugin string) bool {
	return h.CSINode != nil && slices.Contains(migratedPlugins, plugin) &&
		slices.Contains(strings.Split(h.CSINode.Annotations[corev1.MigratedPluginsAnnotationKey], ","), plugin)
}
