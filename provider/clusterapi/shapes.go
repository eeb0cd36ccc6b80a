package clusterapi

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	failedReadLifetime   = 5 * time.Second
)

// shapes reads and remembers infrastructure templates, whose kinds are only known at run time.
type shapes struct {
	api       *api
	entries   sync.Map // shapeKey -> *shapeEntry
	locating  sync.Mutex
	resources map[schema.GroupKind]schema.GroupVersionResource
}

type shapeKey struct {
	namespace string
	infrastructureRef
}

type shapeEntry struct {
	sync.Mutex
	shape   shape
	err     error
	expires time.Time
}

// get keeps the last good answer through an outage.
func (s *shapes) get(ctx context.Context, namespace string, r infrastructureRef) (shape, error) {
	stored, _ := s.entries.LoadOrStore(shapeKey{namespace, r}, &shapeEntry{})
	e := stored.(*shapeEntry)
	e.Lock()
	defer e.Unlock()
	if time.Now().Before(e.expires) {
		return e.shape, e.err
	}
	found, err := s.read(ctx, namespace, r)
	lifetime := unknownShapeLifetime
	switch {
	case err == nil:
		e.shape, e.err = found, nil
		if len(found.Capacity) > 0 {
			lifetime = knownShapeLifetime
		}
	case len(e.shape.Capacity) == 0:
		e.err = fmt.Errorf("reading %s %s: %w", r.Kind, r.Name, err)
		if !apierrors.IsForbidden(err) {
			lifetime = failedReadLifetime
		}
	}
	e.expires = time.Now().Add(lifetime)
	return e.shape, e.err
}

func (s *shapes) read(ctx context.Context, namespace string, r infrastructureRef) (shape, error) {
	kind := schema.GroupKind{Group: r.APIGroup, Kind: r.Kind}
	if kind.Group == "" {
		kind.Group, _, _ = strings.Cut(r.APIVersion, "/")
	}
	resource, err := s.locate(ctx, kind)
	if err != nil {
		return shape{}, err
	}
	template, err := get[struct {
		Status shape `json:"status"`
	}](ctx, s.api, resource.Group, resource.Version, "namespaces", namespace, resource.Resource, r.Name)
	if apierrors.IsNotFound(err) {
		// An upgrade may have retired the version.
		s.locating.Lock()
		defer s.locating.Unlock()
		delete(s.resources, kind)
	}
	return template.Status, err
}

// locate tries every version: providers share one API group, but not its versions.
func (s *shapes) locate(ctx context.Context, kind schema.GroupKind) (schema.GroupVersionResource, error) {
	s.locating.Lock()
	defer s.locating.Unlock()
	if resource, known := s.resources[kind]; known {
		return resource, nil
	}
	versions, err := s.api.versions(ctx, kind.Group)
	if err != nil {
		return schema.GroupVersionResource{}, fmt.Errorf("API group %s: %w", kind.Group, err)
	}
	for _, version := range versions {
		list, err := get[metav1.APIResourceList](ctx, s.api, kind.Group, version)
		if err != nil {
			return schema.GroupVersionResource{}, err
		}
		for _, r := range list.APIResources {
			if r.Kind == kind.Kind && !strings.Contains(r.Name, "/") {
				s.resources[kind] = kind.WithVersion(version).GroupVersion().WithResource(r.Name)
				return s.resources[kind], nil
			}
		}
	}
	return schema.GroupVersionResource{}, fmt.Errorf("the management cluster does not serve %s", kind)
}
