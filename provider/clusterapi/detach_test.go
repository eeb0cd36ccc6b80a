package clusterapi

import (
	"context"
	"errors"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// detachFrom orphans a Machine, and lowers its group's replicas so that none takes its place.
func (s *site) detachFrom(k kind, group string) func(context.Context, string) (func() bool, error) {
	return func(ctx context.Context, id string) (runs func() bool, err error) {
		s.acting.Lock()
		defer s.acting.Unlock()
		owner, err := s.client(k).Get(ctx, group, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		name, smaller := strings.TrimPrefix(id, "test://"), fmt.Sprintf("spec: {replicas: %d}", replicasOf(owner)-1)
		runs = func() bool {
			m, err := s.client(kindMachine).Get(ctx, name, metav1.GetOptions{})
			return err == nil && m.GetDeletionTimestamp() == nil && m.GetAnnotations()[s.keys.deleteMark()] == ""
		}
		return runs, errors.Join(s.merge(ctx, kindMachine, name, "metadata: {ownerReferences: null, labels: null}"), s.merge(ctx, k, group, smaller))
	}
}
