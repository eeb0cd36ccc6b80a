package manager

import (
	"context"
	"errors"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudapi "k8s.io/cloud-provider/api"

	"github.com/davit/davit/provider/azure/internal/vm"
)

// outOfServiceMark says that davit added the out-of-service taint, and so may remove it.
const outOfServiceMark = "davit.dev/out-of-service"

func tainted(node *corev1.Node, key string) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == key })
}

func ready(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// outOfService leaves out that key's other effects, which only a person adds.
func outOfService(t corev1.Taint) bool {
	return t.Key == corev1.TaintNodeOutOfService && t.Effect == corev1.TaintEffectNoExecute
}

// inherited reports whether a Node has the taint as cloud-provider-azure adds it, with no value.
// Kubernetes tells people to give it one.
func inherited(node *corev1.Node) bool {
	return !unmanaged(node) && slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool {
		return outOfService(t) && t.Value == ""
	})
}

func outOfServiceWork(_, node *corev1.Node) string {
	back := ready(node) && (node.Annotations[outOfServiceMark] != "" || inherited(node))
	off := !ready(node) && tainted(node, cloudapi.TaintNodeShutdown) && !tainted(node, corev1.TaintNodeOutOfService) && !unmanaged(node)
	if back || off {
		return node.Name
	}
	return ""
}

// syncOutOfService lets Kubernetes move the pods and disks of a machine that is off. That would
// corrupt the data of one that runs, so the power state is read afresh first.
func (c *cloud) syncOutOfService(ctx context.Context, name string) error {
	node, err := c.cluster.Get(name)
	if apierrors.IsNotFound(err) || err == nil && outOfServiceWork(nil, node) == "" {
		return nil
	} else if err != nil {
		return err
	}
	node = node.DeepCopy()
	if ready(node) {
		delete(node.Annotations, outOfServiceMark)
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, outOfService)
	} else {
		if err := c.confirmOff(ctx, node); err != nil {
			return err
		}
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, outOfServiceMark, "true")
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{
			Key: corev1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: corev1.TaintEffectNoExecute, TimeAdded: new(metav1.Now()),
		})
	}
	_, err = c.cluster.client.CoreV1().Nodes().Update(ctx, node, metav1.UpdateOptions{})
	return err
}

func (c *cloud) confirmOff(ctx context.Context, node *corev1.Node) error {
	id, err := vm.Parse(node.Spec.ProviderID)
	if err != nil {
		return err
	}
	machine, err := vm.Get(ctx, c.instances.client, id)
	if err == nil && !machine.ShutDown() {
		return errors.New("the Node is marked as shut down, but its machine is not off")
	}
	return err
}
