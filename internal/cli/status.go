package cli

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/statusmap"
)

// findStatus finds the running davit's ConfigMap, within what the flags name. With an error, it
// returns the one that a davit with these flags would use.
func findStatus(ctx context.Context, client kubernetes.Interface, s *flags.Settings, set *flags.Set) (statusmap.Ref, error) {
	search := statusmap.Search{Default: statusmap.Ref{Namespace: s.Namespace, Name: s.Telemetry.StatusName}, Home: homeNamespace(s.Kube)}
	if set.Given("namespace") {
		search.Given.Namespace = s.Namespace
	}
	if set.Given("status-config-map-name") {
		search.Given.Name = s.Telemetry.StatusName
	}
	return statusmap.Find(ctx, client, search)
}

// homeNamespace is that of the kubeconfig's context, or of the pod. It is empty if there is neither.
func homeNamespace(k flags.Kube) string {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = k.Kubeconfig, nil
	namespace, _, _ := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: k.Context}).Namespace()
	return namespace
}

// readOrders returns none if the ConfigMap cannot be read. Its callers say so for reasons of their own.
func readOrders(ctx context.Context, client kubernetes.Interface, status statusmap.Ref) pause.Record {
	object, err := status.Get(ctx, client)
	if err != nil {
		return pause.Record{}
	}
	return ordersIn(object)
}

// ordersIn returns those of the first ConfigMap that has any.
func ordersIn(objects ...*corev1.ConfigMap) pause.Record {
	for _, object := range objects {
		if text := object.Annotations[pause.Annotation]; text != "" {
			orders, _ := pause.Decode(text) // what cannot be read shows as a pause
			return orders
		}
	}
	return pause.Record{}
}
