package dryrun

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
)

// difference says what a write does to a Node or a Service. It is empty only if that is nothing.
func difference(before, after object) (changes []string) {
	old, current := factsOf(before), factsOf(after)
	for _, name := range slices.Sorted(maps.Keys(old)) {
		if _, kept := current[name]; !kept {
			changes = append(changes, "remove "+name+valued(" (%s)", old[name]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(current)) {
		switch was, existed := old[name]; {
		case !existed:
			changes = append(changes, "add "+name+valued(" (%s)", current[name]))
		case was != current[name]:
			changes = append(changes, fmt.Sprintf("change %s from %q to %q", name, was, current[name]))
		}
	}
	if len(changes) == 0 && !equality.Semantic.DeepEqual(before, after) {
		return []string{"update its other fields"}
	}
	return changes
}

func valued(format, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(format, value)
}

// facts are the values of the fields that controllers write, by the names that are printed.
type facts map[string]string

func factsOf(o object) facts {
	f := facts{}
	for key, value := range o.GetLabels() {
		f["label "+key] = value
	}
	for key, value := range o.GetAnnotations() {
		f["annotation "+key] = value
	}
	for _, finalizer := range o.GetFinalizers() {
		f["finalizer "+finalizer] = ""
	}
	switch o := o.(type) {
	case *corev1.Node:
		f.addNode(o)
	case *corev1.Service:
		f.addService(o)
	}
	return f
}

func (f facts) addNode(node *corev1.Node) {
	f.addList("provider id", node.Spec.ProviderID)
	f.addList("pod ranges", node.Spec.PodCIDRs...)
	for _, taint := range node.Spec.Taints {
		f["taint "+taint.ToString()] = ""
	}
	for _, c := range node.Status.Conditions {
		f["condition "+string(c.Type)] = string(c.Status) + valued(", %s", c.Reason)
	}
	// Their order matters, as the first of each type is the one that is used.
	var addresses []string
	for _, a := range node.Status.Addresses {
		addresses = append(addresses, string(a.Type)+" "+a.Address)
	}
	f.addList("addresses", addresses...)
}

func (f facts) addService(service *corev1.Service) {
	var addresses []string
	for _, ingress := range service.Status.LoadBalancer.Ingress {
		address := cmp.Or(strings.TrimSpace(ingress.IP+" "+ingress.Hostname), "not known yet")
		if ingress.IPMode != nil && *ingress.IPMode != corev1.LoadBalancerIPModeVIP {
			address += " as " + string(*ingress.IPMode)
		}
		addresses = append(addresses, address)
	}
	f.addList("load balancer address", addresses...)
}

func (f facts) addList(name string, values ...string) {
	if text := strings.Join(values, ", "); text != "" {
		f[name] = text
	}
}
