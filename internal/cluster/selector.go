package cluster

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// Label is one key and value.
type Label struct{ Key, Value string }

// Selector picks pods by namespace and labels.
type Selector struct {
	Labels     labels.Selector
	Namespaces []string
	// NamespaceLabels picks further namespaces. It may be nil.
	NamespaceLabels labels.Selector
	// Anchor is a label that every picked pod has, if there is one. Indexes file the selector under it.
	Anchor Label
	// Key is equal for selectors that pick the same pods in the same way.
	Key string
}

func parseSelector(pods *metav1.LabelSelector, namespaces []string, namespaceLabels *metav1.LabelSelector) (s *Selector, err error) {
	s = &Selector{Namespaces: namespaces}
	if s.Labels, err = metav1.LabelSelectorAsSelector(pods); err != nil {
		return nil, err
	}
	s.Key = s.Labels.String() + "|" + strings.Join(namespaces, ",")
	if namespaceLabels != nil {
		if s.NamespaceLabels, err = metav1.LabelSelectorAsSelector(namespaceLabels); err != nil {
			return nil, err
		}
		s.Key += "|" + s.NamespaceLabels.String()
	}
	requirements, selectable := s.Labels.Requirements()
	for _, r := range requirements {
		// The last of the sorted keys is more often a name or a hash than a broad component.
		if values := r.ValuesUnsorted(); len(values) == 1 && (r.Operator() == selection.Equals || r.Operator() == selection.In) {
			s.Anchor = Label{r.Key(), values[0]}
		}
	}
	if !selectable {
		s.Key = "" // it picks no pod, yet prints like one that picks all
	}
	return s, nil
}

// Matches reports whether the selector picks pods of this shape.
func (s *Selector) Matches(shape *Shape, namespaces map[string]labels.Set) bool {
	inScope := slices.Contains(s.Namespaces, shape.Namespace) ||
		s.NamespaceLabels != nil && s.NamespaceLabels.Matches(namespaces[shape.Namespace])
	return inScope && s.Labels.Matches(shape.Labels)
}

// SelectorIndex finds the few selectors that might pick a pod, without trying them all.
type SelectorIndex[T comparable] struct {
	byAnchor map[Label][]T
}

// Add files a value under its selector.
func (x *SelectorIndex[T]) Add(s *Selector, value T) {
	if x.byAnchor == nil {
		x.byAnchor = map[Label][]T{}
	}
	x.byAnchor[s.Anchor] = append(x.byAnchor[s.Anchor], value)
}

// Candidates returns, in a fixed order, every value whose selector might pick the shape.
func (x *SelectorIndex[T]) Candidates(shape *Shape) []T {
	if len(x.byAnchor) == 0 {
		return nil
	}
	found := slices.Clone(x.byAnchor[Label{}])
	for _, key := range shape.labelKeys {
		found = append(found, x.byAnchor[Label{key, shape.Labels[key]}]...)
	}
	return found
}
