package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/controller"
)

// need is a permission that may be granted for one object alone.
type need struct {
	controller.Permission
	name string
}

// needs lists what the controller asks for, and what the lease and the reports add to that.
func needs(patient Patient) (all []need) {
	config := patient.Config
	for _, p := range controller.Permissions(config) {
		all = append(all, need{Permission: p})
	}
	if config.DryRun {
		return all
	}
	add := func(group, resource, namespace, name, cost string, verbs ...string) {
		for _, verb := range verbs {
			all = append(all, need{controller.Permission{Group: group, Resource: resource, Namespace: namespace, Verb: verb, Optional: cost != "", Cost: cost}, name})
		}
	}
	add("", "events", "", "", "no events are written", "create", "patch")
	if patient.Lease != "" {
		add("coordination.k8s.io", "leases", config.Namespace, "", "", "create")
		add("coordination.k8s.io", "leases", config.Namespace, patient.Lease, "", "get", "update")
	}
	if patient.StatusName != "" {
		const cost = "there is no status ConfigMap, davit pause does not work, and a restart forgets backoffs and what davit has learnt"
		add("", "configmaps", config.Namespace, "", cost, "create")
		add("", "configmaps", config.Namespace, patient.StatusName, cost, "get", "update")
	}
	return all
}

// checkAccess also says whether the cluster can be read.
func checkAccess(ctx context.Context, patient Patient) (findings []Finding, readable bool) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	client := patient.Config.Client
	var missing []need
	for _, n := range needs(patient) {
		review, err := client.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Group: n.Group, Resource: n.Resource, Subresource: n.Subresource, Namespace: n.Namespace, Name: n.name, Verb: n.Verb}},
		}, metav1.CreateOptions{})
		if err != nil {
			return []Finding{{Failure, "cannot ask the API server: " + err.Error(),
				"Check --kubeconfig, --context and --as, and that kubectl works with the same."}}, false
		}
		if !review.Status.Allowed {
			missing = append(missing, n)
		}
	}
	user := whoAmI(ctx, client)
	readable = !slices.ContainsFunc(missing, func(n need) bool { return !n.Optional && (n.Verb == "list" || n.Verb == "watch") })
	return orOK(describeMissing(user, missing), "%s may do all that these flags need", user), readable
}

func whoAmI(ctx context.Context, client kubernetes.Interface) string {
	review, err := client.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil { // served only from Kubernetes 1.28
		return "this user"
	}
	return cmp.Or(review.Status.UserInfo.Username, "this user")
}

// describeMissing gives one finding, with a rule to paste, for each resource.
func describeMissing(user string, missing []need) (findings []Finding) {
	var resources []need
	verbs := map[need][]string{}
	for _, n := range missing {
		verb := n.Verb
		n.Verb = ""
		if verbs[n] == nil {
			resources = append(resources, n)
		}
		verbs[n] = append(verbs[n], verb)
	}
	for _, n := range resources {
		resource, list := strings.TrimSuffix(n.Resource+"/"+n.Subresource, "/"), strings.Join(verbs[n], ", ")
		f := Finding{Severity: Failure, Text: strings.TrimSpace(fmt.Sprintf("%s may not %s %s %s", user, list, resource, n.name))}
		role, names := "its ClusterRole", ""
		if n.Namespace != "" {
			role = "its Role in " + n.Namespace
		}
		if n.name != "" {
			names = fmt.Sprintf(", resourceNames: [%s]", n.name)
		}
		if n.Optional {
			f.Severity, f.Text = Warning, f.Text+"; without that, "+n.Cost
		}
		f.Fix = fmt.Sprintf("Add to %s: {apiGroups: [%q], resources: [%s]%s, verbs: [%s]}", role, n.Group, resource, names, list)
		findings = append(findings, f)
	}
	return findings
}
