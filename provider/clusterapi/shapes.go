package clusterapi

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/davit/davit/provider/internal/kit"
)

// infrastructureRef has APIGroup in v1beta2, and APIVersion in v1beta1.
type infrastructureRef struct {
	APIGroup   string `json:"apiGroup"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
}

// shape is the status of an infrastructure template.
type shape struct {
	Capacity corev1.ResourceList `json:"capacity"`
	NodeInfo struct {
		Architecture    string `json:"architecture"`
		OperatingSystem string `json:"operatingSystem"`
	} `json:"nodeInfo"`
}

const (
	// Templates are immutable, but their status is filled in a little after they are made.
	knownShapeLifetime   = 10 * time.Minute
	unknownShapeLifetime = time.Minute
)

// shapes reads and remembers infrastructure templates, whose kinds are only known at run time.
type shapes struct {
	api       *api
	templates kit.Memo[shapeKey, shape]
	resources kit.Memo[schema.GroupKind, schema.GroupVersionResource]
}

type shapeKey struct {
	namespace string
	infrastructureRef
}

// get keeps the last good answer through an outage. OpenShift has no infrastructure templates.
func (s *shapes) get(ctx context.Context, namespace string, r infrastructureRef) (shape, error) {
	if r == (infrastructureRef{}) {
		return shape{}, nil
	}
	return s.templates.GetFor(ctx, shapeKey{namespace, r}, func() (shape, time.Duration, error) {
		found, err := s.read(ctx, namespace, r)
		switch {
		case err != nil:
			return shape{}, 0, fmt.Errorf("reading %s %s: %w", r.Kind, r.Name, err)
		case len(found.Capacity) == 0:
			return found, unknownShapeLifetime, nil
		}
		return found, knownShapeLifetime, nil
	})
}

func (s *shapes) read(ctx context.Context, namespace string, r infrastructureRef) (shape, error) {
	kind := schema.GroupKind{Group: r.APIGroup, Kind: r.Kind}
	if kind.Group == "" {
		kind.Group, _, _ = strings.Cut(r.APIVersion, "/")
	}
	// An upgrade may retire the version.
	resource, err := s.resources.Get(ctx, kind, unknownShapeLifetime, func() (schema.GroupVersionResource, error) { return s.locate(ctx, kind) })
	if err != nil {
		return shape{}, err
	}
	template, err := get[struct {
		Status shape `json:"status"`
	}](ctx, s.api, resource.Group, resource.Version, "namespaces", namespace, resource.Resource, r.Name)
	return template.Status, err
}

func (s *shapes) locate(ctx context.Context, kind schema.GroupKind) (schema.GroupVersionResource, error) {
	versions, err := s.api.versions(ctx, kind.Group)
	if err != nil {
		return schema.GroupVersionResource{}, fmt.Errorf("API group %s: %w", kind.Group, err)
	}
	version, resources, err := s.api.firstServing(ctx, kind.Group, versions, kind.Kind)
	return version.WithResource(resources[kind.Kind]), err
}
