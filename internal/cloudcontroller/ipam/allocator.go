package ipam

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
)

// fenceAnnotation is on a Node from the start of a controller that finds it waiting until it has its ranges.
const fenceAnnotation = "davit.dev/pod-range-fence"

// Sizer is a cloud that says how large a Node's ranges are, for CloudAllocator. Zero stands for the default.
type Sizer interface {
	PodRangeSizes(ctx context.Context, node *corev1.Node) (ipv4, ipv6 int, err error)
}

// allocator gives one Node at a time its ranges.
type allocator struct {
	Settings
	cloud  Sizer
	kube   kubernetes.Interface
	ledger *ledger
}

// Preview returns the controller's work for one Node, for a dry run.
func (s Settings) Preview(cloud Sizer, kube kubernetes.Interface, factory informers.SharedInformerFactory) func(context.Context, *corev1.Node) error {
	a := &allocator{s, cloud, kube, newLedger(s)}
	for _, node := range factory.Core().V1().Nodes().Informer().GetStore().List() {
		a.ledger.observe(node.(*corev1.Node))
	}
	return a.allocate
}

// waits reports whether a Node lacks ranges and can be given them. The cloud knows it by its provider id.
func (a *allocator) waits(node *corev1.Node) bool {
	return len(node.Spec.PodCIDRs) == 0 && (!a.fromCloud || node.Spec.ProviderID != "")
}

func (a *allocator) allocate(ctx context.Context, node *corev1.Node) error {
	if !a.waits(node) {
		return nil
	}
	sizes, err := a.sizesFor(ctx, node)
	if err != nil {
		return fmt.Errorf("the size of its pod range: %w", err)
	}
	ranges, err := a.ledger.offer(node.UID, sizes)
	if err != nil {
		return err
	}
	var p patch
	if _, fenced := node.Annotations[fenceAnnotation]; fenced {
		p.Metadata.Annotations = map[string]*string{fenceAnnotation: nil}
	}
	p.Spec.PodCIDR, p.Spec.PodCIDRs = ranges[0], ranges
	return a.send(ctx, node, p)
}

// sizesFor never guesses after a failed read, as a Node keeps its ranges for life.
func (a *allocator) sizesFor(ctx context.Context, node *corev1.Node) (sizes Sizes, err error) {
	if !a.fromCloud {
		return a.sizes, nil
	}
	if sizes.IPv4, sizes.IPv6, err = a.cloud.PodRangeSizes(ctx, node); err != nil {
		return sizes, err
	}
	return sizes, sizes.check(a.clusters)
}

// fence gives a Node a new version. A write that an earlier controller sent has then landed,
// or never will.
func (a *allocator) fence(ctx context.Context, node *corev1.Node) error {
	var p patch
	p.Metadata.Annotations = map[string]*string{fenceAnnotation: &node.ResourceVersion}
	return a.send(ctx, node, p)
}

type patch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		PodCIDR  netip.Prefix   `json:"podCIDR"`
		PodCIDRs []netip.Prefix `json:"podCIDRs"`
	} `json:"spec,omitzero"`
}

func (a *allocator) send(ctx context.Context, node *corev1.Node, p patch) error {
	// The version makes this a write to this Node and no namesake, and lets a successor fence it off.
	p.Metadata.ResourceVersion = node.ResourceVersion
	body, err := json.Marshal(p)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err = a.kube.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, body, metav1.PatchOptions{FieldManager: component})
	return err
}
