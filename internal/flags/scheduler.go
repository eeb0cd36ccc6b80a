package flags

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/internal/plan"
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

// processFields configure the scheduler as a process, and bear on no placement.
var processFields = []string{
	"parallelism", "leaderElection", "clientConnection", "enableProfiling", "enableContentionProfiling", "percentageOfNodesToScore",
	"podInitialBackoffSeconds", "podMaxBackoffSeconds", "delayCacheUntilActive", "healthzBindAddress", "metricsBindAddress",
}

// scheduler is what a KubeSchedulerConfiguration comes to.
type scheduler struct {
	settings plan.SchedulerSettings
	// unmodelled names scoring that davit does not follow. That may cost money, but strands no pod.
	unmodelled []string
}

func parseScheduler(data []byte) (s scheduler, err error) {
	document, err := oneDocument(data)
	if err != nil {
		return s, err
	}
	var head struct {
		APIVersion string `yaml:"apiVersion"`
		Kind       string
	}
	if document.Decode(&head) != nil || head.Kind != "KubeSchedulerConfiguration" || head.APIVersion != "kubescheduler.config.k8s.io/v1" {
		return s, errors.New("want kind KubeSchedulerConfiguration and apiVersion kubescheduler.config.k8s.io/v1")
	}
	err = eachEntry(document, func(key, value *yaml.Node) error {
		switch {
		case key.Value == "apiVersion", key.Value == "kind", slices.Contains(processFields, key.Value):
			return nil
		case key.Value == "profiles" && value.Kind == yaml.SequenceNode && len(value.Content) > 1:
			return cannotHonour(key, "more than one profile")
		case key.Value == "profiles":
			return eachItem(value, s.readProfile)
		case key.Value == "extenders":
			return eachItem(value, s.readExtender)
		}
		return unknownField(key)
	})
	return s, err
}

func (s *scheduler) readProfile(profile *yaml.Node) error {
	return eachEntry(profile, func(key, value *yaml.Node) error {
		switch key.Value {
		case "schedulerName", "percentageOfNodesToScore":
			return nil
		case "plugins":
			return eachEntry(value, s.readExtensionPoint)
		case "pluginConfig":
			return eachItem(value, s.readPluginConfig)
		}
		return unknownField(key)
	})
}

// readExtender accepts one that rejects no node, and honours the resources that it takes from the scheduler.
func (s *scheduler) readExtender(node *yaml.Node) error {
	var extender struct {
		URLPrefix  string `yaml:"urlPrefix"`
		FilterVerb string `yaml:"filterVerb"`
		Managed    []struct {
			Name    string
			Ignored bool `yaml:"ignoredByScheduler"`
		} `yaml:"managedResources"`
	}
	if err := node.Decode(&extender); err != nil {
		return err
	}
	if extender.FilterVerb != "" {
		return cannotHonour(node, fmt.Sprintf("the filter of extender %q", extender.URLPrefix))
	}
	for _, resource := range extender.Managed {
		if resource.Ignored {
			s.settings.Fit.IgnoredResources = append(s.settings.Fit.IgnoredResources, resource.Name)
		}
	}
	s.unmodelled = append(s.unmodelled, fmt.Sprintf("extender %q", extender.URLPrefix))
	return nil
}

func (s *scheduler) readExtensionPoint(point, node *yaml.Node) error {
	filters := slices.Contains([]string{"multiPoint", "preFilter", "filter"}, point.Value)
	scores := point.Value == "preScore" || point.Value == "score"
	others := []string{"preEnqueue", "queueSort", "postFilter", "reserve", "permit", "preBind", "bind", "postBind"}
	if !filters && !scores && !slices.Contains(others, point.Value) {
		return unknownField(point)
	}
	enabled, disabled, err := pluginNames(node)
	if err != nil {
		return err
	}
	if scores {
		s.unmodelled = append(s.unmodelled, "the changes to plugins."+point.Value)
		return nil
	}
	for _, name := range enabled {
		if !slices.Contains(schedulerFilters, name) && !slices.Contains(harmlessPlugins, name) {
			return cannotHonour(point, fmt.Sprintf("plugin %q, enabled in %s", name, point.Value))
		}
	}
	for _, name := range schedulerFilters {
		if filters && (slices.Contains(disabled, name) || slices.Contains(disabled, "*")) && !slices.Contains(enabled, name) {
			return cannotHonour(point, fmt.Sprintf("disabling plugin %s in %s", name, point.Value))
		}
	}
	return nil
}

func pluginNames(set *yaml.Node) (enabled, disabled []string, err error) {
	err = eachEntry(set, func(key, value *yaml.Node) error {
		names := map[string]*[]string{"enabled": &enabled, "disabled": &disabled}[key.Value]
		if names == nil {
			return unknownField(key)
		}
		return eachItem(value, func(item *yaml.Node) error {
			var plugin struct{ Name string }
			err := item.Decode(&plugin)
			*names = append(*names, plugin.Name)
			return err
		})
	})
	return enabled, disabled, err
}

func (s *scheduler) readPluginConfig(node *yaml.Node) error {
	var config struct {
		Name string
		Args yaml.Node
	}
	if err := node.Decode(&config); err != nil {
		return err
	}
	if !slices.Contains(schedulerFilters, config.Name) && !slices.Contains(harmlessPlugins, config.Name) {
		s.unmodelled = append(s.unmodelled, fmt.Sprintf("the arguments of plugin %q", config.Name))
		return nil
	}
	if config.Args.IsZero() {
		return nil
	}
	return eachEntry(&config.Args, func(key, value *yaml.Node) error { return s.readArgument(config.Name, key, value) })
}

func (s *scheduler) readArgument(plugin string, key, value *yaml.Node) error {
	if key.Value == "apiVersion" || key.Value == "kind" || slices.Contains([]string{"DefaultPreemption", "DynamicResources"}, plugin) {
		return nil
	}
	switch argument := plugin + "." + key.Value; argument {
	case "NodeResourcesFit.ignoredResources":
		return appendNames(&s.settings.Fit.IgnoredResources, value)
	case "NodeResourcesFit.ignoredResourceGroups":
		return appendNames(&s.settings.Fit.IgnoredResourceGroups, value)
	case "NodeResourcesFit.scoringStrategy":
		return s.readStrategy(value)
	case "NodeAffinity.addedAffinity":
		return eachEntry(value, func(key, _ *yaml.Node) error {
			if key.Value != "preferredDuringSchedulingIgnoredDuringExecution" {
				return cannotHonour(key, argument+"."+key.Value)
			}
			s.unmodelled = append(s.unmodelled, argument)
			return nil
		})
	case "PodTopologySpread.defaultConstraints":
		return eachItem(value, s.readDefaultSpread)
	case "PodTopologySpread.defaultingType", "VolumeBinding.bindTimeoutSeconds":
		return nil
	case "InterPodAffinity.hardPodAffinityWeight", "InterPodAffinity.ignorePreferredTermsOfExistingPods",
		"NodeResourcesBalancedAllocation.resources", "VolumeBinding.shape":
		s.unmodelled = append(s.unmodelled, argument)
		return nil
	}
	return unknownField(key)
}

func (s *scheduler) readStrategy(node *yaml.Node) error {
	var strategy struct{ Type string }
	if err := node.Decode(&strategy); err != nil {
		return err
	}
	switch strategy.Type {
	case "", "LeastAllocated":
	case "MostAllocated":
		s.settings.Packs = true
	case "RequestedToCapacityRatio":
		s.unmodelled = append(s.unmodelled, "scoring strategy "+strategy.Type)
	default:
		return fmt.Errorf("line %d: unknown scoring strategy %q", node.Line, strategy.Type)
	}
	return nil
}

func (s *scheduler) readDefaultSpread(node *yaml.Node) error {
	var constraint struct {
		Key  string `yaml:"topologyKey"`
		When string `yaml:"whenUnsatisfiable"`
	}
	if err := node.Decode(&constraint); err != nil {
		return err
	}
	if constraint.When != "ScheduleAnyway" {
		return cannotHonour(node, "PodTopologySpread.defaultConstraints other than ScheduleAnyway")
	}
	s.unmodelled = append(s.unmodelled, fmt.Sprintf("the default spread over %q", constraint.Key))
	return nil
}

func appendNames(names *[]string, node *yaml.Node) error {
	var more []string
	err := node.Decode(&more)
	*names = append(*names, more...)
	return err
}

func eachItem(node *yaml.Node, visit func(item *yaml.Node) error) error {
	if node.Kind != yaml.SequenceNode && node.Tag != "!!null" {
		return fmt.Errorf("line %d: want a list", node.Line)
	}
	for _, item := range node.Content {
		if err := visit(resolve(item)); err != nil {
			return err
		}
	}
	return nil
}

func cannotHonour(at *yaml.Node, what string) error {
	return fmt.Errorf("line %d: davit cannot honour %s, and would misjudge where pods fit", at.Line, what)
}

func unknownField(key *yaml.Node) error {
	return fmt.Errorf("line %d: unknown field %q", key.Line, key.Value)
}
