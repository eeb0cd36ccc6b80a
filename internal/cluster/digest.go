package cluster

import (
	"crypto/sha256"
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Digest is equal, also from run to run, for pods that ask the same of a node: they have one
// namespace and spec, and their volumes are tied to the same nodes or to none. Their CPU and memory
// need only be close, since some controllers work those out anew for every pod.
func (s *Snapshot) Digest(pod *Pod) string {
	spec := pod.source.DeepCopy()
	requests := spec.Containers[0].Resources.Requests
	delete(requests, corev1.ResourceCPU)
	delete(requests, corev1.ResourceMemory)
	asks := fmt.Sprint(pod.Namespace, "\x00", fingerprint(spec))
	for _, v := range pod.Volumes {
		asks += "\x00"
		if claim := s.Storage.Claims[Name{Namespace: pod.Namespace, Name: v.Claim}]; claim != nil {
			if volume := s.Storage.Volumes[claim.Spec.VolumeName]; volume != nil {
				asks += reachOf(volume)
			}
		}
	}
	sum := sha256.Sum256([]byte(asks))
	return fmt.Sprintf("%x/%d/%d", sum[:8], band(pod.Requests.CPU), band(pod.Requests.Memory))
}

func reachOf(volume *corev1.PersistentVolume) string {
	if volume.Spec.NodeAffinity == nil {
		return ""
	}
	data, _ := volume.Spec.NodeAffinity.Marshal() // as in fingerprint
	return string(data)
}

// Unsized is the part of a digest that does not depend on CPU and memory.
func Unsized(digest string) string {
	unsized, _, _ := strings.Cut(digest, "/")
	return unsized
}

// band is equal for amounts that are within about a fifth of one another. Round ones are not at its edges.
func band(amount int64) int { return int(math.Round(4 * math.Log2(float64(max(1, amount))))) }
