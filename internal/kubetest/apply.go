package kubetest

import (
	"cmp"
	"errors"
	"io"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
)

// Apply creates or updates each document of a YAML stream by server-side apply, and then its
// status if it has one. The namespace defaults to "default". A custom resource may follow its
// definition in the same stream.
func (c *Cluster) Apply(t TB, documents string) {
	t.Helper()
	client, err := dynamic.NewForConfig(c.Config)
	check(t, err)
	decoder := yaml.NewYAMLOrJSONDecoder(strings.NewReader(documents), 4096)
	for {
		var object unstructured.Unstructured
		err := decoder.Decode(&object.Object)
		if errors.Is(err, io.EOF) {
			return
		}
		check(t, err)
		if len(object.Object) > 0 {
			c.apply(t, client, &object)
		}
	}
}

func (c *Cluster) apply(t TB, client dynamic.Interface, object *unstructured.Unstructured) {
	t.Helper()
	served, hasStatus := c.discover(t, object)
	var namespace string
	if served.Namespaced {
		namespace = cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
	}
	object.SetNamespace(namespace)
	resource := client.Resource(object.GroupVersionKind().GroupVersion().WithResource(served.Name)).Namespace(namespace)
	options := metav1.ApplyOptions{FieldManager: "kubetest", Force: true}
	_, err := resource.Apply(t.Context(), object.GetName(), object, options)
	if status, _ := object.Object["status"].(map[string]any); err == nil && hasStatus && len(status) > 0 {
		_, err = resource.ApplyStatus(t.Context(), object.GetName(), object, options)
	}
	if err != nil {
		t.Fatalf("applying %s %s: %v", object.GetKind(), object.GetName(), err)
	}
}

// discover waits until the API server serves the object's kind.
func (c *Cluster) discover(t TB, object *unstructured.Unstructured) (served metav1.APIResource, hasStatus bool) {
	t.Helper()
	if object.GetAPIVersion() == "" || object.GetKind() == "" {
		t.Fatalf("the document %q lacks apiVersion or kind", object.GetName())
	}
	Eventually(t, "the kind "+object.GetKind()+" of "+object.GetAPIVersion(), func() bool {
		list, err := c.Client.Discovery().ServerResourcesForGroupVersion(object.GetAPIVersion())
		if apierrors.IsNotFound(err) {
			return false
		}
		check(t, err)
		for _, r := range list.APIResources {
			if r.Kind == object.GetKind() && !strings.Contains(r.Name, "/") {
				served = r
				hasStatus = slices.ContainsFunc(list.APIResources, func(sub metav1.APIResource) bool { return sub.Name == r.Name+"/status" })
				return true
			}
		}
		return false
	})
	return served, hasStatus
}
