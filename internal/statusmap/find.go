package statusmap

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

// Search says where to look for davit's ConfigMap.
type Search struct {
	// Given has what the user has named. Either field may be empty, and Default stands in for it.
	Given, Default Ref
	// Home is the user's own namespace, which is tried if ConfigMaps may not be listed.
	Home string
}

// Ambiguous is the error for a search that finds several davits running.
type Ambiguous []Ref

func (a Ambiguous) Error() string {
	var choices []string
	for _, r := range a {
		choices = append(choices, fmt.Sprintf("--namespace=%s --status-config-map-name=%s", r.Namespace, r.Name))
	}
	return fmt.Sprintf("%d davits are running; choose one with %s", len(a), strings.Join(choices, ", or "))
}

// Find returns the ConfigMap of the davit that runs, or else of the one that ran last, or else the
// default, which may not exist. It returns the default with any error.
func Find(ctx context.Context, client kubernetes.Interface, s Search) (Ref, error) {
	usual := Ref{cmp.Or(s.Given.Namespace, s.Default.Namespace), cmp.Or(s.Given.Name, s.Default.Name)}
	if usual == s.Given {
		return usual, nil
	}
	found, err := s.candidates(ctx, client, usual)
	if err != nil {
		return usual, fmt.Errorf("looking for davit's status ConfigMap: %w", err)
	}
	var running Ambiguous
	best, latest := usual, time.Time{}
	for _, object := range found {
		ref, due := Ref{object.Namespace, object.Name}, Due(&object)
		if due.After(time.Now()) {
			running = append(running, ref)
		}
		if due.After(latest) {
			best, latest = ref, due
		}
	}
	if len(running) > 1 {
		return usual, running
	}
	return best, nil
}

func (s Search) candidates(ctx context.Context, client kubernetes.Interface, usual Ref) (found []corev1.ConfigMap, _ error) {
	options := metav1.ListOptions{LabelSelector: label}
	if s.Given.Name != "" {
		options.FieldSelector = "metadata.name=" + s.Given.Name
	}
	list, err := client.CoreV1().ConfigMaps(s.Given.Namespace).List(ctx, options)
	if err == nil {
		return list.Items, nil
	} else if !apierrors.IsForbidden(err) {
		return nil, err
	}
	for _, ref := range slices.Compact([]Ref{usual, {cmp.Or(s.Given.Namespace, s.Home, usual.Namespace), usual.Name}}) {
		if object, err := ref.Get(ctx, client); err == nil {
			found = append(found, *object)
		}
	}
	return found, nil
}
