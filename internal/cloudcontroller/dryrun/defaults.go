package dryrun

import corev1 "k8s.io/api/core/v1"

// setDefaults fills in what the API server would, so that a write which leaves it out is no change.
func setDefaults(o object) {
	service, ok := o.(*corev1.Service)
	if !ok {
		return
	}
	for i, ingress := range service.Status.LoadBalancer.Ingress {
		if ingress.IP != "" && ingress.IPMode == nil {
			service.Status.LoadBalancer.Ingress[i].IPMode = new(corev1.LoadBalancerIPModeVIP)
		}
	}
}
