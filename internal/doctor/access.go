package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/controller"
)

// needs lists what the controller asks for, and what the lease and the reports add to that.
func needs(patient Patient) []controller.Permission {
	config := patient.Config
	all := controller.Permissions(config)
	if config.DryRun {
		return all
	}
	optional := func(resource, namespace, name, cost string, verbs ...string) {
		for _, verb := range verbs {
			all = append(all, controller.Permission{Resource: resource, Namespace: namespace, Name: name, Verb: verb, Optional: true, Cost: cost})
		}
	}
	optional("events", "", "", "no events are written", "create", "patch")
	if patient.Lease != "" {
		all = append(all, controller.LeasePermissions(config.Namespace, patient.Lease, false)...)
	}
	if patient.StatusName != "" {
		const cost = "there is no status ConfigMap, davit pause does not work, and a restart forgets backoffs and what davit has learnt"
		optional("configmaps", config.Namespace, "", cost, "create")
		optional("configmaps", config.Namespace, patient.StatusName, cost, "get", "update")
	}
	return all
}

// checkAccess also says whether the cluster can be read.
func checkAccess(ctx context.Context, patient Patient) (findings []Finding, readable bool) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	client := patient.Config.Client
	missing, err := controller.Missing(ctx, client, needs(patient))
	if err != nil {
		return []Finding{{Failure, "cannot ask the API server: " + err.Error(),
			"Check --kubeconfig, --context and --as, and that kubectl works with the same."}}, false
	}
	user := whoAmI(ctx, client)
	readable = !slices.ContainsFunc(missing, func(n controller.Permission) bool { return !n.Optional && (n.Verb == "list" || n.Verb == "watch") })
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
func describeMissing(user string, missing []controller.Permission) (findings []Finding) {
	var resources []controller.Permission
	verbs := map[controller.Permission][]string{}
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
		f := Finding{Severity: Failure, Text: strings.TrimSpace(fmt.Sprintf("%s may not %s %s %s", user, list, resource, n.Name))}
		role, names := "its ClusterRole", ""
		if n.Namespace != "" {
			role = "its Role in " + n.Namespace
		}
		if n.Name != "" {
			names = fmt.Sprintf(", resourceNames: [%s]", n.Name)
		}
		if n.Optional {
			f.Severity, f.Text = Warning, f.Text+"; without that, "+n.Cost
		}
		f.Fix = fmt.Sprintf("Add to %s: {apiGroups: [%q], resources: [%s]%s, verbs: [%s]}", role, n.Group, resource, names, list)
		findings = append(findings, f)
	}
	return findings
}
