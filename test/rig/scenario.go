package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// scenario is one file: a Scenario document, NodeGroup documents and ordinary Kubernetes objects.
// docs/rig.md describes the fields.
type scenario struct {
	metav1.TypeMeta `json:",inline"`
	About           string              `json:"about"`
	Flags           []string            `json:"flags"`
	Cloud           cloudSettings       `json:"cloud"`
	ExtraReads      []string            `json:"extraReads"`
	ExtraRules      []rbacv1.PolicyRule `json:"extraRules"`
	Arrival         metav1.Duration     `json:"arrival"`
	Duration        metav1.Duration     `json:"duration"`
	Steps           []step              `json:"steps"`
	Settle          metav1.Duration     `json:"settle"`
	Timeout         metav1.Duration     `json:"timeout"`
	LowerBound      float64             `json:"lowerBound"`
	Expect          expectations        `json:"expect"`

	name    string
	groups  []*nodeGroup
	objects []*object
}

type cloudSettings struct {
	Protocol protocol        `json:"protocol"`
	Options  optionsReply    `json:"options"`
	Latency  metav1.Duration `json:"latency"`
	BootTime metav1.Duration `json:"bootTime"`
	JoinTime metav1.Duration `json:"joinTime"`
	Jitter   metav1.Duration `json:"jitter"`
}

// protocol is a generation of the stock gRPC protocol.
type protocol string

const (
	oldProtocol protocol = "old"
	newProtocol protocol = "new"
)

// optionsReply is how the cloud answers NodeGroupGetOptions.
type optionsReply string

const (
	noOptions      optionsReply = ""
	partialOptions optionsReply = "partial"
)

func defaultScenario(name string) *scenario {
	s := &scenario{name: name}
	s.Settle.Duration = 12 * time.Second
	s.Timeout.Duration = 2 * time.Minute
	s.Cloud.Protocol = newProtocol
	s.Cloud.BootTime.Duration = 2 * time.Second
	s.Cloud.JoinTime.Duration = time.Second
	s.Cloud.Jitter.Duration = time.Second
	return s
}

func (s *scenario) group(name string) *nodeGroup {
	for _, g := range s.groups {
		if g.Name == name {
			return g
		}
	}
	return nil
}

// validate checks the Scenario document, once the groups are known.
func (s *scenario) validate() error {
	c := s.Cloud
	switch {
	case len(s.groups) == 0:
		return errors.New("the file has no NodeGroup")
	case c.Protocol != oldProtocol && c.Protocol != newProtocol:
		return fmt.Errorf("cloud.protocol is %q, want old or new", c.Protocol)
	case c.Options != noOptions && c.Options != partialOptions:
		return fmt.Errorf("cloud.options is %q, want partial or nothing", c.Options)
	case s.Timeout.Duration <= max(s.Duration.Duration, s.Arrival.Duration):
		return fmt.Errorf("timeout is %v, and must be longer than duration and arrival", s.Timeout.Duration)
	}
	for _, name := range slices.Sorted(maps.Keys(s.Expect.Sizes)) {
		if s.group(name) == nil {
			return fmt.Errorf("expect.sizes: there is no group %q", name)
		}
	}
	nodes := slices.Concat(s.Expect.Keeps, s.Expect.Removes)
	for _, step := range s.Steps {
		if step.Reclaim != "" {
			nodes = append(nodes, step.Reclaim)
		}
	}
	return s.validateNodes(nodes)
}

func (s *scenario) validateNodes(names []string) error {
	for _, name := range names {
		if s.group(strings.TrimSuffix(strings.TrimRight(name, "0123456789"), "-")) == nil {
			return fmt.Errorf("no group makes a node %q: nodes are named GROUP-0, GROUP-1 and so on", name)
		}
	}
	return nil
}
