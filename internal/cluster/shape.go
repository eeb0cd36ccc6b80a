package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"unique"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// Shape is all that scheduling sees of a pod, volumes aside. Pods that are alike share one.
type Shape struct {
	Namespace string
	Labels    labels.Set
	*Spec
	labelKeys []string
}

// Spec is what a pod asks of the scheduler. Shapes that differ only in labels share one.
type Spec struct {
	// ID is the same for equal specs, in any store and at any time.
	ID unique.Handle[string]
	// Requests are the effective ones, with Pods set to 1.
	Requests      Resources
	Priority      int32
	NeverPreempts bool
	Scheduler     string
	Placement     *Placement
	Ports         []Port
	// Affinity and AntiAffinity are the required terms; Spread holds the DoNotSchedule constraints.
	Affinity, AntiAffinity []Term
	Spread                 []Spread
	Preferences            Preferences
	// Unknown names a constraint that davit does not model.
	Unknown string

	source *corev1.PodSpec
}

// Placement is the part of a spec that depends on a node's labels and taints alone.
type Placement struct {
	NodeSelector map[string]string
	// NodeAffinity is the required part, or nil.
	NodeAffinity *corev1.NodeSelector
	Tolerations  []corev1.Toleration
	// ByName is set if the rules can tell two nodes of one profile apart.
	ByName bool

	required nodeaffinity.RequiredNodeAffinity
}

// Preferences are a pod's soft rules.
type Preferences struct {
	// Any is set if the pod has a soft rule of any kind.
	Any bool
	// Nodes scores a node by preferred node affinity. It may be nil.
	Nodes *nodeaffinity.PreferredSchedulingTerms
	// Keys are those of the node labels that Nodes and Apart go by.
	Keys []string
	// Apart lists the topology keys over which the pod would like to be spread.
	Apart []string
	// Affinity, AntiAffinity and Spread are the soft kinds of the spec's.
	Affinity, AntiAffinity []Term
	Spread                 []Spread
	// LeastScore rules out the nodes that score less by Nodes. No real pod has one.
	LeastScore int64
}

// Port is a host port. IP is empty for every address.
type Port struct {
	IP       string
	Protocol corev1.Protocol
	Number   int32
}

// Clashes reports whether two ports cannot be open on one node.
func (p Port) Clashes(o Port) bool {
	return p.Number == o.Number && p.Protocol == o.Protocol && (p.IP == o.IP || p.IP == "" || o.IP == "")
}

// Term is a required pod affinity or anti-affinity term.
type Term struct {
	TopologyKey string
	Selector    *Selector
}

// Spread is a hard topology spread constraint.
type Spread struct {
	Term
	MaxSkew, MinDomains          int32
	HonourAffinity, HonourTaints bool
}

// Selects reports whether the node passes the selector and the required node affinity.
func (p *Placement) Selects(node *corev1.Node) bool {
	ok, _ := p.required.Match(node) // the scheduler too takes a malformed term as no match
	return ok
}

// newPlacement extracts the node rules of a pod.
func newPlacement(spec *corev1.PodSpec) *Placement {
	p := &Placement{NodeSelector: spec.NodeSelector, Tolerations: spec.Tolerations,
		required: nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity)}
	_, p.ByName = spec.NodeSelector[corev1.LabelHostname]
	if spec.Affinity != nil && spec.Affinity.NodeAffinity != nil {
		p.NodeAffinity = spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution
	}
	if p.NodeAffinity != nil {
		for _, term := range p.NodeAffinity.NodeSelectorTerms {
			p.ByName = p.ByName || len(term.MatchFields) > 0 ||
				slices.ContainsFunc(term.MatchExpressions, func(r corev1.NodeSelectorRequirement) bool { return r.Key == corev1.LabelHostname })
		}
	}
	return p
}

// newSpec compiles a spec that schedulingView has cut down.
func newSpec(namespace string, view *corev1.PodSpec, placement *Placement) *Spec {
	s := &Spec{source: view, Placement: placement, Priority: ptr.Deref(view.Priority, 0), Scheduler: view.SchedulerName,
		NeverPreempts: ptr.Deref(view.PreemptionPolicy, "") == corev1.PreemptNever,
		Requests:      NewResources(view.Containers[0].Resources.Requests)}
	s.Requests.Pods = 1
	for _, p := range view.Containers[0].Ports {
		port := Port{IP: p.HostIP, Protocol: cmp.Or(p.Protocol, corev1.ProtocolTCP), Number: p.HostPort}
		if port.IP == "0.0.0.0" {
			port.IP = ""
		}
		s.Ports = append(s.Ports, port)
	}
	switch {
	case len(view.ResourceClaims) > 0:
		s.Unknown = fmt.Sprintf("DRA resource claim %q", view.ResourceClaims[0].Name)
	case view.SchedulingGroup != nil:
		s.Unknown = "a scheduling group"
	case slices.ContainsFunc(view.Tolerations, isNumeric):
		s.Unknown = "a toleration that compares numbers"
	}
	s.addAffinity(namespace, view.Affinity)
	s.addSpread(namespace, view.TopologySpreadConstraints)
	return s
}

// NodeKeys lists the keys of the node labels that decide where the pod may run.
func (s *Spec) NodeKeys() []string {
	keys := slices.Collect(maps.Keys(s.Placement.NodeSelector))
	if s.Placement.NodeAffinity != nil {
		for _, term := range s.Placement.NodeAffinity.NodeSelectorTerms {
			for _, r := range term.MatchExpressions {
				keys = append(keys, r.Key)
			}
		}
	}
	for _, term := range slices.Concat(s.Affinity, s.AntiAffinity) {
		keys = append(keys, term.TopologyKey)
	}
	for _, spread := range s.Spread {
		keys = append(keys, spread.TopologyKey)
	}
	return keys
}

func isNumeric(t corev1.Toleration) bool {
	return t.Operator == corev1.TolerationOpLt || t.Operator == corev1.TolerationOpGt
}

func (s *Spec) addAffinity(namespace string, a *corev1.Affinity) {
	if a == nil {
		return
	}
	if n := a.NodeAffinity; n != nil && len(n.PreferredDuringSchedulingIgnoredDuringExecution) > 0 {
		s.Preferences.Any = true
		s.Preferences.Nodes, _ = nodeaffinity.NewPreferredSchedulingTerms(n.PreferredDuringSchedulingIgnoredDuringExecution)
		for _, term := range n.PreferredDuringSchedulingIgnoredDuringExecution {
			for _, r := range term.Preference.MatchExpressions {
				s.Preferences.Keys = append(s.Preferences.Keys, r.Key)
			}
		}
	}
	if p := a.PodAffinity; p != nil {
		s.Affinity = s.terms(namespace, p.RequiredDuringSchedulingIgnoredDuringExecution)
		s.Preferences.Any = s.Preferences.Any || len(p.PreferredDuringSchedulingIgnoredDuringExecution) > 0
		s.Preferences.Affinity = softTerms(namespace, p.PreferredDuringSchedulingIgnoredDuringExecution)
	}
	if p := a.PodAntiAffinity; p != nil {
		s.AntiAffinity = s.terms(namespace, p.RequiredDuringSchedulingIgnoredDuringExecution)
		s.Preferences.AntiAffinity = softTerms(namespace, p.PreferredDuringSchedulingIgnoredDuringExecution)
		for _, soft := range p.PreferredDuringSchedulingIgnoredDuringExecution {
			s.preferApart(soft.PodAffinityTerm.TopologyKey)
		}
	}
}

// softTerms leaves out a malformed term, which bars no node.
func softTerms(namespace string, weighted []corev1.WeightedPodAffinityTerm) (compiled []Term) {
	for _, w := range weighted {
		compiled = append(compiled, new(Spec).terms(namespace, []corev1.PodAffinityTerm{w.PodAffinityTerm})...)
	}
	return compiled
}

func (s *Spec) preferApart(key string) {
	s.Preferences.Any, s.Preferences.Apart = true, append(s.Preferences.Apart, key)
	s.Preferences.Keys = append(s.Preferences.Keys, key)
}

func (s *Spec) terms(namespace string, terms []corev1.PodAffinityTerm) (compiled []Term) {
	for _, t := range terms {
		namespaces := t.Namespaces
		if len(namespaces) == 0 && t.NamespaceSelector == nil {
			namespaces = []string{namespace}
		}
		selector, err := parseSelector(t.LabelSelector, namespaces, t.NamespaceSelector)
		if err != nil {
			s.Unknown = fmt.Sprintf("a malformed affinity selector (%v)", err)
			continue
		}
		compiled = append(compiled, Term{t.TopologyKey, selector})
	}
	return compiled
}

func (s *Spec) addSpread(namespace string, constraints []corev1.TopologySpreadConstraint) {
	soft := &Spec{}
	for _, c := range constraints {
		into := s
		if c.WhenUnsatisfiable == corev1.ScheduleAnyway {
			s.preferApart(c.TopologyKey)
			into = soft
		}
		selector, err := parseSelector(c.LabelSelector, []string{namespace}, nil)
		if err != nil {
			into.Unknown = fmt.Sprintf("a malformed spread selector (%v)", err)
			continue
		}
		into.Spread = append(into.Spread, Spread{Term: Term{c.TopologyKey, selector}, MaxSkew: c.MaxSkew, MinDomains: ptr.Deref(c.MinDomains, 1),
			HonourAffinity: ptr.Deref(c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor) == corev1.NodeInclusionPolicyHonor,
			HonourTaints:   ptr.Deref(c.NodeTaintsPolicy, corev1.NodeInclusionPolicyIgnore) == corev1.NodeInclusionPolicyHonor})
	}
	s.Preferences.Spread = soft.Spread
}

// withLabelKeys folds matchLabelKeys into each constraint's selector.
func withLabelKeys(constraints []corev1.TopologySpreadConstraint, podLabels map[string]string) []corev1.TopologySpreadConstraint {
	constraints = slices.Clone(constraints)
	for i := range constraints {
		c := &constraints[i]
		if len(c.MatchLabelKeys) == 0 || c.LabelSelector == nil {
			continue
		}
		c.LabelSelector = c.LabelSelector.DeepCopy()
		for _, key := range c.MatchLabelKeys {
			if value, ok := podLabels[key]; ok {
				c.LabelSelector.MatchExpressions = append(c.LabelSelector.MatchExpressions,
					metav1.LabelSelectorRequirement{Key: key, Operator: metav1.LabelSelectorOpIn, Values: []string{value}})
			}
		}
		c.MatchLabelKeys = nil
	}
	return constraints
}
