package plan_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func liking(key, value string) podEdit {
	return func(p *corev1.Pod) {
		if p.Spec.Affinity == nil {
			p.Spec.Affinity = &corev1.Affinity{}
		}
		p.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{
			PreferredDuringSchedulingIgnoredDuringExecution: []corev1.PreferredSchedulingTerm{{Weight: 10, Preference: nodesWith(key, value)}}}
	}
}

func TestPreferredAffinityBreaksTiesInPurchases(t *testing.T) {
	disks := func(s *scene) {
		s.group("hdd", "4", 1, "disk", "hdd", zoneKey, "a")
		s.group("ssd", "4", 1, "disk", "ssd", zoneKey, "b")
	}
	tell(t, []story{
		{"between like groups", func(s *scene) {
			disks(s)
			s.pod("db", "3", liking("disk", "ssd"))
			s.decide(0).want("ssd+1")
		}},
		{"between sizes that cost the same in all", func(s *scene) {
			s.group("hdd", "8", 2, "disk", "hdd")
			s.group("ssd", "4", 1, "disk", "ssd")
			s.pods("db", 2, "4", liking("disk", "ssd"))
			s.decide(0).want("ssd+2")
		}},
		{"never at a higher price", func(s *scene) {
			disks(s)
			s.groups[1].Price.Hourly = 1.01
			s.pod("db", "3", liking("disk", "ssd"))
			s.decide(0).want("hdd+1")
		}},
		{"nor with a node more", func(s *scene) {
			disks(s)
			s.pod("db", "2", liking("disk", "ssd"))
			s.pod("archive", "2", selecting("disk", "hdd"))
			s.decide(0).want("hdd+1")
		}},
		{"as far as the group's maximum", func(s *scene) {
			disks(s)
			s.groups[1].Max = 2
			s.pods("db", 3, "3", liking("disk", "ssd"))
			s.decide(0).want("ssd+2", "hdd+1")
		}},
		{"less what a later wave needs", func(s *scene) {
			disks(s)
			s.groups[1].Max = 2
			s.pods("db", 3, "3", liking("disk", "ssd"))
			s.pod("cache", "3", selecting("disk", "ssd"))
			s.decide(0).want("ssd+1", "hdd+2", "ssd+1 later")
		}},
		{"for pods that share a node", func(s *scene) {
			disks(s)
			s.pods("db", 2, "1", joining("db", corev1.LabelHostname), liking("disk", "ssd"))
			s.decide(0).want("ssd+1")
		}},
		{"among the zones that a spread allows", func(s *scene) {
			disks(s)
			s.pod("db", "3", spreadOver(zoneKey, 1), liking(zoneKey, "b"))
			s.decide(0).want("ssd+1")
		}},
		{"for a group that is sure of the zone", func(s *scene) {
			s.spanning().Zones = []string{"a", "b"}
			s.group("sure", "4", 1, zoneKey, "a")
			s.pod("db", "3", liking(zoneKey, "a"))
			s.decide(0).want("sure+1")
		}},
	})
}
