package kubetest

import (
	"crypto/rand"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Rule allows verbs on resources of an API group. Both lists are separated by spaces.
func Rule(group, resources, verbs string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: strings.Fields(resources), Verbs: strings.Fields(verbs)}
}

// StockKubeconfig returns a kubeconfig file with the extra rules and what Cluster Autoscaler's
// Helm chart grants. That role may not patch nodes or pods, delete pods or read LimitRanges.
func (c *Cluster) StockKubeconfig(t TB, extra ...rbacv1.PolicyRule) string {
	t.Helper()
	const read = "get list watch"
	return c.RoleKubeconfig(t, append([]rbacv1.PolicyRule{
		Rule("", "nodes", read+" update"),
		Rule("", "pods/eviction", "create"),
		Rule("", "pods/status", "update"),
		Rule("", "events endpoints", "create patch"),
		Rule("", "configmaps", read+" create update delete"),
		Rule("", "pods namespaces services replicationcontrollers persistentvolumes persistentvolumeclaims podtemplates", read),
		Rule("apps", "daemonsets replicasets statefulsets", read),
		Rule("batch", "jobs cronjobs", read),
		Rule("policy", "poddisruptionbudgets", "list watch"),
		Rule("storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities volumeattachments", read),
		Rule("resource.k8s.io", "resourceslices resourceclaims deviceclasses", read),
		Rule("coordination.k8s.io", "leases", "create get update"),
	}, extra...)...)
}

// RoleKubeconfig returns the kubeconfig file of a new account that has only the given rules, once
// the API server honours them.
func (c *Cluster) RoleKubeconfig(t TB, rules ...rbacv1.PolicyRule) string {
	t.Helper()
	const namespace = metav1.NamespaceSystem
	meta := metav1.ObjectMeta{Name: "kubetest-" + strings.ToLower(rand.Text()[:8])}
	// The marker grants nothing real, and shows when the authorizer has seen the role.
	marker := authorizationv1.ResourceAttributes{Group: "kubetest.davit.dev", Resource: "markers", Verb: "get"}
	role := &rbacv1.ClusterRole{ObjectMeta: meta, Rules: append([]rbacv1.PolicyRule{Rule(marker.Group, marker.Resource, marker.Verb)}, rules...)}
	_, err := c.Client.RbacV1().ClusterRoles().Create(t.Context(), role, metav1.CreateOptions{})
	check(t, err)
	_, err = c.Client.RbacV1().ClusterRoleBindings().Create(t.Context(), &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects:   []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: namespace, Name: meta.Name}},
	}, metav1.CreateOptions{})
	check(t, err)
	review := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: "system:serviceaccount:" + namespace + ":" + meta.Name, ResourceAttributes: &marker,
	}}
	Eventually(t, "the role to take effect", func() bool {
		check(t, t.Context().Err())
		answer, err := c.Client.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), review, metav1.CreateOptions{})
		return err == nil && answer.Status.Allowed
	})
	return c.ServiceAccountKubeconfig(t, namespace, meta.Name)
}

// ServiceAccountKubeconfig returns a kubeconfig file for a service account, creating the account
// if it is missing.
func (c *Cluster) ServiceAccountKubeconfig(t TB, namespace, name string) string {
	t.Helper()
	accounts := c.Client.CoreV1().ServiceAccounts(namespace)
	_, err := accounts.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	if !apierrors.IsAlreadyExists(err) {
		check(t, err)
	}
	// The default of an hour is too short for a long measurement.
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(24 * 60 * 60))}}
	token, err := accounts.CreateToken(t.Context(), name, request, metav1.CreateOptions{})
	check(t, err)
	return c.kubeconfig(t, token.Status.Token)
}

func (c *Cluster) kubeconfig(t TB, token string) string {
	t.Helper()
	const name = "kubetest"
	data, err := clientcmd.Write(clientcmdapi.Config{
		CurrentContext: name,
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: "https://" + c.address, CertificateAuthorityData: c.certificate}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
	})
	check(t, err)
	return c.write(t, "kubeconfig", data)
}
