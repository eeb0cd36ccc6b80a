package main

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

const (
	annotationPrefix = "rig/"
	groupLabel       = "rig/group"
	nodeScheme       = "rig"
)

// nodeGroup is a NodeGroup document, with what its annotations say.
type nodeGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		MinSize     int         `json:"minSize"`
		MaxSize     int         `json:"maxSize"`
		HourlyPrice float64     `json:"hourlyPrice"`
		Template    corev1.Node `json:"template"`
	} `json:"spec"`

	initialSize      int
	stockout, broken bool
	instanceScheme   string
	deviceDriver     string
	devices          int
}

func parseGroup(d document) (*nodeGroup, error) {
	g := &nodeGroup{}
	if err := yaml.UnmarshalStrict(d.text, g); err != nil {
		return nil, err
	}
	if g.Spec.MinSize < 0 || g.Spec.MinSize > g.Spec.MaxSize {
		return nil, fmt.Errorf("minSize is %d, and must be from 0 to maxSize, which is %d", g.Spec.MinSize, g.Spec.MaxSize)
	}
	for _, key := range slices.Sorted(maps.Keys(g.Annotations)) {
		if err := g.annotate(key, g.Annotations[key]); err != nil {
			return nil, fmt.Errorf("annotation %s: %w", key, err)
		}
	}
	return g, nil
}

func (g *nodeGroup) annotate(key, value string) (err error) {
	switch key {
	case "rig/initial-size":
		g.initialSize, err = parseCount(value)
	case "rig/stockout":
		g.stockout, err = strconv.ParseBool(value)
	case "rig/broken":
		g.broken, err = strconv.ParseBool(value)
	case "rig/instance-id-scheme":
		g.instanceScheme = value
	case "rig/devices":
		driver, count, found := strings.Cut(value, "=")
		if !found {
			return fmt.Errorf("%q is not DRIVER=COUNT", value)
		}
		g.deviceDriver = driver
		g.devices, err = parseCount(count)
	default:
		if strings.HasPrefix(key, annotationPrefix) {
			return errUnknownAnnotation
		}
	}
	return err
}

func parseCount(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < 0 {
		return 0, fmt.Errorf("%q is not a count", text)
	}
	return n, nil
}

// newNode returns a ready Node of the group.
func (g *nodeGroup) newNode(name string) *corev1.Node {
	node := g.Spec.Template.DeepCopy()
	node.Name = name
	node.Spec.ProviderID = nodeScheme + "://" + name
	node.Labels = map[string]string{corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", groupLabel: g.Name}
	maps.Copy(node.Labels, g.Spec.Template.Labels)
	if node.Status.Capacity == nil {
		node.Status.Capacity = node.Status.Allocatable
	}
	now := metav1.Now()
	node.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: now, LastTransitionTime: now}}
	return node
}
