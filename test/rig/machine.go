package main

import (
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

// driverDelay is how long after a node turns ready its device driver publishes the devices.
const driverDelay = 4 * time.Second

// boot brings a machine into the cluster after a delay, unless it is gone by then.
func (c *cloud) boot(m *machine, delay time.Duration) {
	ctx := c.t.Context()
	if sleep(ctx, delay) != nil || !c.powerOn(m) {
		return
	}
	c.warn(c.register(m))
	if sleep(ctx, c.scenario.Cloud.JoinTime.Duration+driverDelay) == nil {
		c.warn(c.publishDevices(m))
	}
}

func (c *cloud) powerOn(m *machine) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.machines[m.group][m.name] == nil {
		return false
	}
	m.running = true
	c.record.lastChange = time.Now()
	return true
}

func (c *cloud) register(m *machine) error {
	node := m.group.newNode(m.name)
	node.Status.Conditions[0].Status = corev1.ConditionFalse
	_, err := c.client.CoreV1().Nodes().Create(c.t.Context(), node, metav1.CreateOptions{})
	return err
}

// publishDevices stands in for the group's DRA driver, if it has one.
func (c *cloud) publishDevices(m *machine) error {
	if m.group.deviceDriver == "" {
		return nil
	}
	slice := &resourcev1.ResourceSlice{
		ObjectMeta: metav1.ObjectMeta{Name: m.name},
		Spec:       resourcev1.ResourceSliceSpec{Driver: m.group.deviceDriver, NodeName: &m.name, Pool: resourcev1.ResourcePool{Name: m.name, ResourceSliceCount: 1}},
	}
	attributes := map[resourcev1.QualifiedName]resourcev1.DeviceAttribute{"model": {StringValue: &m.group.Name}}
	for i := range m.group.devices {
		slice.Spec.Devices = append(slice.Spec.Devices, resourcev1.Device{Name: fmt.Sprint("device-", i), Attributes: attributes})
	}
	_, err := c.client.ResourceV1().ResourceSlices().Create(c.t.Context(), slice, metav1.CreateOptions{})
	return err
}

// deregister deletes what a machine that has gone left in the cluster.
func (c *cloud) deregister(name string) {
	c.warn(c.checkDrained(name))
	c.warn(c.client.CoreV1().Nodes().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
	c.warn(c.client.ResourceV1().ResourceSlices().Delete(c.t.Context(), name, metav1.DeleteOptions{}))
}

// checkDrained records a fault for each pod of the node that was never told to stop.
func (c *cloud) checkDrained(node string) error {
	pods, err := c.client.CoreV1().Pods(metav1.NamespaceAll).List(c.t.Context(), metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range pods.Items {
		if pod := &pods.Items[i]; pod.DeletionTimestamp == nil && !kubetest.IsDaemon(pod) {
			c.record.faults = append(c.record.faults, fmt.Sprintf("node %s was removed while pod %s ran on it", node, pod.Name))
		}
	}
	return nil
}

// warn reports a request of the rig's own that failed. None is tried again.
func (c *cloud) warn(err error) {
	if err != nil && !apierrors.IsNotFound(err) && c.t.Context().Err() == nil {
		c.t.Logf("the cloud: %v", err)
	}
}
