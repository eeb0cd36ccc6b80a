package balancer

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// history is what this process has seen of a Service's annotations.
type history struct {
	last map[string]string
	// edited holds the keys that have been added, changed or removed since it first saw the Service.
	edited map[string]bool
}

// noteEdits returns the keys of the annotations that have been edited while this process ran.
func (m *Manager) noteEdits(service *corev1.Service) map[string]bool {
	now := history{last: maps.Clone(service.Annotations), edited: map[string]bool{}}
	if stored, seen := m.histories.Load(service.UID); seen {
		before := stored.(history)
		maps.Copy(now.edited, before.edited)
		for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(before.last)), maps.Keys(now.last)) {
			now.edited[key] = now.edited[key] || before.last[key] != now.last[key]
		}
	}
	m.histories.Store(service.UID, now)
	return now.edited
}

// applies is for an annotation that an earlier program may not have applied. An adopted load
// balancer may have differed from it for years, so there it takes an edit.
func (j *job) applies(suffix string) bool {
	return j.native || j.edited[annotationPrefix+suffix]
}

// mayApply is [job.applies] for a load balancer that is known to differ, and warns if that is to stay so.
func (j *job) mayApply(suffix string) bool {
	if !j.applies(suffix) {
		j.warn("LeftAsFound", "The load balancer differs from %s%s, and stays as it was found; edit the annotation to apply it", annotationPrefix, suffix)
	}
	return j.applies(suffix)
}

// held reports whether a load balancer must stay as it is, because it is in service and may owe
// something to a setting that davit does not implement.
func (j *job) held(lb either) bool {
	return len(j.spec.unknown) > 0 && lb.exists() && len(j.service.Status.LoadBalancer.Ingress) > 0
}

// keepListeners switches to the loose reading of the annotations if the load balancer follows that one.
func (s *spec) keepListeners(have []listener) {
	matches := func(l listener) bool {
		return slices.ContainsFunc(have, func(old listener) bool { return old.port == l.port && old.front == l.front && old.back == l.back })
	}
	for i, loose := range s.looseListeners {
		if matches(loose) && !matches(s.listeners[i]) {
			s.listeners = s.looseListeners
			return
		}
	}
}

// keepProbe does the same for the health check, given whether the load balancer has one.
func (s *spec) keepProbe(has func(probe) bool) {
	if has(s.looseProbe) {
		s.probe = s.looseProbe
	}
}

// lackingTags returns the additional tags that a resource lacks by either reading of them.
func (s *spec) lackingTags(have tags) tags {
	if len(s.cutTags.lackedBy(have)) == 0 {
		return nil
	}
	return s.tags.lackedBy(have)
}

func (j *job) warnOfAnnotations(lb either) {
	for _, warning := range j.spec.warnings {
		j.warn("IgnoredAnnotation", "%s", warning)
	}
	if unknown := strings.Join(j.spec.unknown, ", "); j.held(lb) {
		j.warn("UnsupportedAnnotation", "Not supported: %s. Until that is removed the load balancer stays as it is, and only its targets follow the Nodes", unknown)
	} else if unknown != "" {
		j.warn("UnsupportedAnnotation", "Not supported: %s. It has no effect, and the load balancer will take no later edit until it is removed", unknown)
	}
}
