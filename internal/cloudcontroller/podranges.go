package cloudcontroller

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/cloudcontroller/ipam"
)

const podRangeController = "node-ipam"

// podRanges is what the node-ipam controller needs, filled in as the manager starts.
type podRanges struct {
	flags    ipam.Flags
	settings ipam.Settings
	cloud    ipam.Sizer
}

func (m *manager) podRangeController() Controller {
	p := &m.podRanges
	return Controller{
		Name: podRangeController, Alias: "node-ipam-controller", account: "node-controller",
		Start: func(ctx context.Context, kube kubernetes.Interface, factory informers.SharedInformerFactory) error {
			return p.settings.Start(ctx, p.cloud, kube, factory, m.log)
		},
		Preview: func(kube kubernetes.Interface, factory informers.SharedInformerFactory) func(context.Context, *corev1.Node) error {
			return p.settings.Preview(p.cloud, kube, factory)
		},
	}
}

func (m *manager) allocatesPodRanges() bool {
	return m.cloud.PodRanges && m.enabled(podRangeController)
}

func (m *manager) readPodRanges() (err error) {
	if shared := m.options.KubeCloudShared; m.allocatesPodRanges() {
		m.podRanges.settings, err = m.podRanges.flags.Settings(shared.ClusterCIDR, shared.CIDRAllocatorType)
	}
	return err
}
