package clusterapi

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/davit/davit/provider"
)

// workload is the cluster being scaled. It is zero if a command runs without one.
type workload struct{ nodes dynamic.ResourceInterface }

func newWorkload(config *rest.Config) (workload, error) {
	if config == nil {
		return workload{}, nil
	}
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return workload{}, fmt.Errorf("workload cluster: %w", err)
	}
	return workload{client.Resource(corev1.SchemeGroupVersion.WithResource("nodes"))}, nil
}

// confirmNoNode says why a Machine may not go undrained. A Machine keeps its nodeRef for good, so
// the Node is looked up.
func (w workload) confirmNoNode(ctx context.Context, m *object) error {
	if m.nodeName() == "" {
		return nil
	}
	joined := fmt.Errorf("%s joined as Node %s, which davit has not drained", m.ref(), m.nodeName())
	if w.nodes == nil {
		return fmt.Errorf("%w: %w and, with no --kubeconfig, cannot look for", provider.ErrRefused, joined)
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	node, err := w.nodes.Get(ctx, m.nodeName(), metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) && m.NodeInSight:
		// Otherwise a flag that named the wrong Cluster would cost that cluster every Machine.
		return fmt.Errorf("%w: %w. The Node is not here, but the Machine does not report it deleted: is it another cluster's?", provider.ErrRefused, joined)
	case apierrors.IsNotFound(err):
		return nil
	case err != nil:
		return fmt.Errorf("looking for Node %s: %w", m.nodeName(), classify(err))
	}
	id, _, _ := unstructured.NestedString(node.Object, "spec", "providerID")
	if id != m.Spec.ProviderID {
		return fmt.Errorf("%w: %w. Its provider id is %q, and the Machine's is %q", provider.ErrRefused, joined, id, m.Spec.ProviderID)
	}
	return fmt.Errorf("%w: %w", provider.ErrConflict, joined)
}
