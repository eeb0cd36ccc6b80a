package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/internal/kubetest"
)

var errUnknownAnnotation = errors.New("the rig has no such annotation for this kind")

// object is a Kubernetes object of a scenario.
type object struct {
	document
	// pods is how many pods it makes at once, a DaemonSet's aside.
	pods int
	// defines is the kind of a CustomResourceDefinition.
	defines schema.GroupKind

	replicaSet *appsv1.ReplicaSet
	placeOn    []string
	curve      curve
}

func parseObject(d document, earlier []*object) (*object, error) {
	o := &object{document: d}
	kind := d.GroupVersionKind()
	var err error
	switch {
	case d.Kind == "CustomResourceDefinition":
		err = o.parseDefinition()
	case scheme.Scheme.Recognizes(kind):
		err = o.parseBuiltIn()
	case !slices.ContainsFunc(earlier, func(e *object) bool { return e.defines == kind.GroupKind() }):
		err = fmt.Errorf("apiVersion %q has no such kind, and no CustomResourceDefinition comes before it", d.APIVersion)
	}
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(d.Annotations)) {
		if err := o.annotate(key, d.Annotations[key]); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", key, err)
		}
	}
	return o, nil
}

func (o *object) parseDefinition() error {
	var definition struct {
		Spec struct {
			Group string
			Names struct{ Kind string }
		}
	}
	err := yaml.Unmarshal(o.text, &definition)
	o.defines = schema.GroupKind{Group: definition.Spec.Group, Kind: definition.Spec.Names.Kind}
	return err
}

func (o *object) parseBuiltIn() error {
	typed, err := scheme.Scheme.New(o.GroupVersionKind())
	if err != nil {
		return err
	}
	if err := yaml.UnmarshalStrict(o.text, typed); err != nil {
		return err
	}
	switch typed := typed.(type) {
	case *corev1.Pod:
		o.pods = 1
	case *appsv1.Deployment:
		o.pods = int(ptr.Deref(typed.Spec.Replicas, 1))
	case *appsv1.StatefulSet:
		o.pods = int(ptr.Deref(typed.Spec.Replicas, 1))
	case *appsv1.ReplicaSet:
		o.pods = int(ptr.Deref(typed.Spec.Replicas, 1))
		o.replicaSet = typed
	}
	return nil
}

func (o *object) annotate(key, value string) (err error) {
	switch {
	case key == "rig/place-on" && o.replicaSet != nil:
		o.placeOn = strings.Fields(value)
	case key == replicasAnnotation && o.replicaSet != nil:
		o.curve, err = parseCurve(value)
	case key == replicasAnnotation || strings.HasPrefix(key, annotationPrefix):
		return errUnknownAnnotation
	}
	return err
}

// create makes the placed pods first, so that the ReplicaSet adopts them.
func (o *object) create(t *session, cluster *kubetest.Cluster) {
	for i, node := range o.placeOn {
		template := o.replicaSet.Spec.Template
		pod := &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec}
		pod.Name = fmt.Sprintf("%s-%d", o.Name, i)
		pod.Spec.NodeName = node
		if _, err := cluster.Client.CoreV1().Pods(o.namespace()).Create(t.Context(), pod, metav1.CreateOptions{}); err != nil {
			t.Fatal(o.wrap(err))
		}
	}
	cluster.Apply(t, string(o.text))
}
