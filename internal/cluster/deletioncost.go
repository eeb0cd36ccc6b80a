package cluster

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
)

// deletionCost reads davit's hint from a pod's annotations, or says that its cost is someone else's.
func deletionCost(annotations map[string]string) (hint int32, foreign bool) {
	cost, set := annotations[corev1.PodDeletionCost]
	if !set {
		return 0, false
	}
	value, err := strconv.ParseInt(cost, 10, 32)
	if err != nil || cost != annotations[DeletionHintAnnotation] {
		return 0, true
	}
	return int32(value), false
}

// AnnotationPatch has the annotations to set, and nil for those to remove.
type AnnotationPatch map[string]*string

// HintDeletion returns what gives a pod this deletion cost, or with zero takes davit's away. It
// is empty if nothing is to change, and never touches a cost that is someone else's.
func HintDeletion(annotations map[string]string, cost int32) AnnotationPatch {
	_, marked := annotations[DeletionHintAnnotation]
	switch hint, foreign := deletionCost(annotations); {
	case foreign && marked:
		return AnnotationPatch{DeletionHintAnnotation: nil}
	case foreign, cost == hint && marked == (cost != 0):
		return nil
	case cost == 0:
		return AnnotationPatch{corev1.PodDeletionCost: nil, DeletionHintAnnotation: nil}
	}
	value := strconv.Itoa(int(cost))
	return AnnotationPatch{corev1.PodDeletionCost: &value, DeletionHintAnnotation: &value}
}
