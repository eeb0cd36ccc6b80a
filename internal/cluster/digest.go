package cluster

import (
	"crypto/sha256"
	"encoding/hex"
)

// Digest is equal, also from run to run, for pods that ask the same of a node: they have one
// namespace and spec, and their volumes are tied to the same nodes or to none.
func (s *Snapshot) Digest(pod *Pod) string {
	asks := pod.Namespace + "\x00" + fingerprint(pod.source)
	for _, v := range pod.Volumes {
		asks += "\x00"
		if claim := s.Storage.Claims[Name{Namespace: pod.Namespace, Name: v.Claim}]; claim != nil {
			if volume := s.Storage.Volumes[claim.Spec.VolumeName]; volume != nil {
				asks += volume.Spec.NodeAffinity.String()
			}
		}
	}
	sum := sha256.Sum256([]byte(asks))
	return hex.EncodeToString(sum[:8])
}
