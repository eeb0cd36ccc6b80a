package main

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/davit/davit/provider"
)

var (
	_ provider.TemplateProcessor = (*rack)(nil)
	_ provider.RemovalProcessor  = (*rack)(nil)
)

// fastNIC is advertised by a device plugin some minutes after a host has joined.
const fastNIC corev1.ResourceName = "example.com/fast-nic"

// ProcessTemplate lets pods that want a fast NIC start a host. A template copied from a node whose
// plugin is not up yet lacks the resource too, which is why this is no part of describe.
func (r *rack) ProcessTemplate(_ string, node *corev1.Node) (reason string) {
	if have := node.Status.Allocatable[fastNIC]; !have.IsZero() || node.Status.Allocatable == nil {
		return ""
	}
	node.Status.Allocatable[fastNIC] = resource.MustParse("2")
	delete(node.Status.Capacity, fastNIC) // a plugin that is starting reports 0
	return "every rack host has 2 fast NICs"
}

// VetoRemoval keeps a host that an operator has put on hold.
func (r *rack) VetoRemoval(_ context.Context, _ string, node provider.Node) (reason string, err error) {
	all, err := load(r.path)
	if err != nil {
		return "", err
	}
	for _, p := range all.Pools {
		for _, h := range p.Hosts {
			if h.id() == node.ProviderID && h.Hold != "" {
				return "the host is on hold: " + h.Hold, nil
			}
		}
	}
	return "", nil
}
