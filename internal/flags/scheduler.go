package flags

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/utils/ptr"
	kubejson "sigs.k8s.io/json"

	"github.com/davit/davit/internal/document"
	"github.com/davit/davit/internal/plan/placement"
)

// schedulerFilters are the default plugins that fit models. None of them may be turned off.
var schedulerFilters = []string{
	"NodeUnschedulable", "NodeName", "TaintToleration", "NodeAffinity", "NodePorts", "NodeResourcesFit", "VolumeRestrictions",
	"NodeVolumeLimits", "VolumeBinding", "VolumeZone", "PodTopologySpread", "InterPodAffinity",
}

// harmlessPlugins are built in, and reject no node that fit would accept.
var harmlessPlugins = []string{
	"PrioritySort", "SchedulingGates", "DefaultPreemption", "DefaultBinder", "NodeResourcesBalancedAllocation", "ImageLocality", "DynamicResources",
}

var argumentTypes = map[string]reflect.Type{
	"NodeResourcesFit":                reflect.TypeFor[configv1.NodeResourcesFitArgs](),
	"NodeAffinity":                    reflect.TypeFor[configv1.NodeAffinityArgs](),
	"PodTopologySpread":               reflect.TypeFor[configv1.PodTopologySpreadArgs](),
	"InterPodAffinity":                reflect.TypeFor[configv1.InterPodAffinityArgs](),
	"NodeResourcesBalancedAllocation": reflect.TypeFor[configv1.NodeResourcesBalancedAllocationArgs](),
	"VolumeBinding":                   reflect.TypeFor[configv1.VolumeBindingArgs](),
}

// mayBeUnknown matches the places where another version of the scheduler may have fields of its own.
var mayBeUnknown = regexp.MustCompile(`^(healthz|metrics)BindAddress$|^(leaderElection|clientConnection|scoringStrategy)\.|` +
	`\b(extenders|enabled|disabled|pluginConfig|defaultConstraints|resources|shape|preferredDuring\w+)\[`)

// scheduler is what a KubeSchedulerConfiguration comes to.
type scheduler struct {
	settings placement.SchedulerSettings
	// unmodelled names scoring that davit does not follow. That may cost money, but strands no pod.
	unmodelled []string
	// root is the file, for the lines of errors.
	root *yaml.Node
}

func parseScheduler(data []byte) (s scheduler, err error) {
	if s.root, err = oneDocument(data); err != nil {
		return s, err
	}
	var head struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string
	}
	if s.root.Decode(&head) != nil || head.Kind != "KubeSchedulerConfiguration" || head.APIVersion != configv1.SchemeGroupVersion.String() {
		return s, errors.New("want kind KubeSchedulerConfiguration and apiVersion kubescheduler.config.k8s.io/v1")
	}
	converted, line, err := document.Convert(s.root)
	if err != nil {
		return s, fmt.Errorf("line %d: %w", line, err)
	}
	if len(converted.Repeated) > 0 {
		repeat := converted.Repeated[0]
		return s, fmt.Errorf("line %d: %q is there twice", repeat.Last, repeat.Key)
	}
	err = s.read(converted.JSON)
	return s, err
}

func (s *scheduler) read(data []byte) error {
	var config configv1.KubeSchedulerConfiguration
	if err := s.decode("", data, &config); err != nil {
		return err
	}
	if len(config.Profiles) > 1 {
		return s.cannotHonour("profiles", "more than one profile")
	}
	for i, extender := range config.Extenders {
		if err := s.readExtender(fmt.Sprintf("extenders[%d]", i), extender); err != nil {
			return err
		}
	}
	if len(config.Profiles) == 0 {
		return nil
	}
	var byPoint struct {
		Profiles []struct{ Plugins map[string]configv1.PluginSet }
	}
	_ = json.Unmarshal(data, &byPoint) // It was just decoded.
	points := byPoint.Profiles[0].Plugins
	for _, point := range slices.Sorted(maps.Keys(points)) {
		if err := s.readExtensionPoint(point, points[point]); err != nil {
			return err
		}
	}
	for i, plugin := range config.Profiles[0].PluginConfig {
		if err := s.readArguments(fmt.Sprintf("profiles[0].pluginConfig[%d].args", i), plugin); err != nil {
			return err
		}
	}
	return nil
}

// readExtender accepts one that rejects no node, and honours the resources that it takes from the scheduler.
func (s *scheduler) readExtender(path string, extender configv1.Extender) error {
	if extender.FilterVerb != "" {
		return s.cannotHonour(path, "the filter of extender %q", extender.URLPrefix)
	}
	for _, resource := range extender.ManagedResources {
		if resource.IgnoredByScheduler {
			s.settings.Fit.IgnoredResources = append(s.settings.Fit.IgnoredResources, resource.Name)
		}
	}
	s.leaveOut("extender %q", extender.URLPrefix)
	return nil
}

func (s *scheduler) readExtensionPoint(point string, set configv1.PluginSet) error {
	if point == "preScore" || point == "score" {
		s.leaveOut("the changes to plugins.%s", point)
		return nil
	}
	path := "profiles[0].plugins." + point
	for _, plugin := range set.Enabled {
		if !isBuiltIn(plugin.Name) {
			return s.cannotHonour(path, "plugin %q, enabled in %s", plugin.Name, point)
		}
	}
	filters := point == "multiPoint" || point == "preFilter" || point == "filter"
	for _, name := range schedulerFilters {
		if filters && (hasPlugin(set.Disabled, name) || hasPlugin(set.Disabled, "*")) && !hasPlugin(set.Enabled, name) {
			return s.cannotHonour(path, "disabling plugin %s in %s", name, point)
		}
	}
	return nil
}

func hasPlugin(plugins []configv1.Plugin, name string) bool {
	return slices.ContainsFunc(plugins, func(p configv1.Plugin) bool { return p.Name == name })
}

func isBuiltIn(plugin string) bool {
	return slices.Contains(schedulerFilters, plugin) || slices.Contains(harmlessPlugins, plugin)
}

func (s *scheduler) readArguments(path string, plugin configv1.PluginConfig) error {
	if !isBuiltIn(plugin.Name) {
		s.leaveOut("the arguments of plugin %q", plugin.Name)
		return nil
	}
	if plugin.Args.Raw == nil || plugin.Name == "DefaultPreemption" || plugin.Name == "DynamicResources" {
		return nil
	}
	args := reflect.New(cmp.Or(argumentTypes[plugin.Name], reflect.TypeFor[metav1.TypeMeta]())).Interface()
	if err := s.decode(path, plugin.Args.Raw, args); err != nil {
		return err
	}
	switch args := args.(type) {
	case *configv1.NodeResourcesFitArgs:
		return s.readFit(path, args)
	case *configv1.NodeAffinityArgs:
		return s.readAddedAffinity(path, ptr.Deref(args.AddedAffinity, corev1.NodeAffinity{}))
	case *configv1.PodTopologySpreadArgs:
		return s.readDefaultSpread(path, args.DefaultConstraints)
	}
	var given map[string]json.RawMessage
	_ = json.Unmarshal(plugin.Args.Raw, &given) // It was just decoded.
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if name != "apiVersion" && name != "kind" && name != "bindTimeoutSeconds" {
			s.leaveOut("%s.%s", plugin.Name, name)
		}
	}
	return nil
}

func (s *scheduler) readFit(path string, args *configv1.NodeResourcesFitArgs) error {
	s.settings.Fit.IgnoredResources = append(s.settings.Fit.IgnoredResources, args.IgnoredResources...)
	s.settings.Fit.IgnoredResourceGroups = append(s.settings.Fit.IgnoredResourceGroups, args.IgnoredResourceGroups...)
	switch strategy := ptr.Deref(args.ScoringStrategy, configv1.ScoringStrategy{}).Type; strategy {
	case "", configv1.LeastAllocated:
	case configv1.MostAllocated:
		s.settings.Packs = true
	case configv1.RequestedToCapacityRatio:
		s.leaveOut("scoring strategy %s", strategy)
	default:
		return s.fault(path+".scoringStrategy.type", "unknown scoring strategy %q", strategy)
	}
	return nil
}

func (s *scheduler) readAddedAffinity(path string, added corev1.NodeAffinity) error {
	const required = ".addedAffinity.requiredDuringSchedulingIgnoredDuringExecution"
	if added.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return s.cannotHonour(path+required, "NodeAffinity%s", required)
	}
	if added.PreferredDuringSchedulingIgnoredDuringExecution != nil {
		s.leaveOut("NodeAffinity.addedAffinity")
	}
	return nil
}

func (s *scheduler) readDefaultSpread(path string, constraints []corev1.TopologySpreadConstraint) error {
	for i, c := range constraints {
		if c.WhenUnsatisfiable != corev1.ScheduleAnyway {
			return s.cannotHonour(fmt.Sprintf("%s.defaultConstraints[%d]", path, i), "PodTopologySpread.defaultConstraints other than ScheduleAnyway")
		}
		s.leaveOut("the default spread over %q", c.TopologyKey)
	}
	return nil
}

// decode fills one of the scheduler's types from the part of the file at path.
func (s *scheduler) decode(path string, data []byte, into any) error {
	unknown, err := kubejson.UnmarshalStrict(data, into)
	if err != nil {
		field, cause := document.Misfit(reflect.TypeOf(into), data, path)
		return s.fault(field, "%s: %w", field, cmp.Or(cause, err))
	}
	for _, doubt := range unknown {
		if field, ok := errors.AsType[kubejson.FieldError](doubt); ok && !mayBeUnknown.MatchString(field.FieldPath()) {
			at := path + "." + field.FieldPath()
			return s.fault(at, "unknown field %q", at[strings.LastIndex(at, ".")+1:])
		}
	}
	return nil
}

func (s *scheduler) leaveOut(format string, a ...any) {
	s.unmodelled = append(s.unmodelled, fmt.Sprintf(format, a...))
}

func (s *scheduler) cannotHonour(path, format string, a ...any) error {
	return s.fault(path, "davit cannot honour %s, and would misjudge where pods fit", fmt.Sprintf(format, a...))
}

func (s *scheduler) fault(path, format string, a ...any) error {
	return fmt.Errorf("line %d: %w", document.Line(s.root, path), fmt.Errorf(format, a...))
}
