package gce

import (
	"cmp"
	"errors"
	"fmt"
	"iter"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/internal/kit"
)

// kubeEnv is the part of an instance template's kube-env metadata that describes the Node.
type kubeEnv struct {
	Variables   string `json:"AUTOSCALER_ENV_VARS"`
	Labels      string `json:"NODE_LABELS"`
	Taints      string `json:"NODE_TAINTS"`
	KubeletArgs string `json:"KUBELET_TEST_ARGS"`

	// skipped is told of each bad value. As in Cluster Autoscaler, most cost only themselves.
	skipped func(name string, cause error)
}

func parseKubeEnv(text string, skipped func(name string, cause error)) (kubeEnv, error) {
	env := kubeEnv{skipped: skipped}
	if err := yaml.Unmarshal([]byte(text), &env); err != nil {
		// The parser's message may quote the text, which holds keys and tokens.
		where := regexp.MustCompile(`line \d+`).FindString(err.Error())
		return kubeEnv{}, errors.New(strings.TrimSuffix("kube-env is not a YAML map of strings: "+where, ": "))
	}
	return env, nil
}

// pairs reads "k=v", repeated with a separator. A value may hold "=", and blanks are dropped.
func pairs(list, separator string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for item := range strings.SplitSeq(list, separator) {
			key, value, _ := strings.Cut(item, "=")
			if strings.TrimSpace(item) != "" && !yield(strings.TrimSpace(key), strings.TrimSpace(value)) {
				return
			}
		}
	}
}

// variable reads one of AUTOSCALER_ENV_VARS, unquoted. One that is present but empty beats the fallback.
func (e kubeEnv) variable(name, fallback string) string {
	for key, value := range pairs(e.Variables, ";") {
		if key == name {
			return strings.Trim(value, ` "'`)
		}
	}
	return fallback
}

func (e kubeEnv) kubeletFlag(name string) string {
	args := strings.Fields(e.KubeletArgs)
	for i, arg := range slices.Backward(args) {
		if value, ok := strings.CutPrefix(arg, name+"="); ok {
			return strings.Trim(value, `"'`)
		}
		if arg == name && i+1 < len(args) {
			return strings.Trim(args[i+1], `"'`)
		}
	}
	return ""
}

// each reads the pairs of a list, and skips those that read rejects.
func (e kubeEnv) each(name, list string, read func(key, value string) error) {
	for key, value := range pairs(list, ",") {
		if err := read(key, value); err != nil {
			e.skipped(name, err)
		}
	}
}

func (e kubeEnv) options() (options provider.Options) {
	e.each("autoscaling_options", e.variable("autoscaling_options", ""), options.Set)
	return options
}

const resourceLabelPrefix = "clusterautoscaler-nodetemplate-resources."

// declared is the labels and resources that kube-env states. Labels beat extended_resources.
func (e kubeEnv) declared() kit.Declared {
	d := kit.Declared{Resources: e.resources("extended_resources", e.variable("extended_resources", ""))}
	e.each("node_labels", e.variable("node_labels", e.Labels), func(key, value string) error {
		if name, ok := strings.CutPrefix(key, resourceLabelPrefix); ok {
			maps.Copy(d.Resources, e.resources("node_labels", name+"="+value))
		}
		return d.Add("label", key, value)
	})
	return d
}

// taints fails if one has no effect, since leaving it out would buy nodes for pods that it repels.
func (e kubeEnv) taints() (taints []corev1.Taint, err error) {
	for item := range strings.SplitSeq(e.variable("node_taints", e.Taints), ",") {
		parsed, err := kit.ParseTaints(item)
		if err != nil && !strings.Contains(item, ":") {
			return nil, fmt.Errorf("node_taints: %w", err)
		} else if err != nil {
			e.skipped("node_taints", err)
		}
		taints = kit.MergeTaints(taints, parsed...)
	}
	return taints, nil
}

func (e kubeEnv) resources(name, list string) corev1.ResourceList {
	resources := corev1.ResourceList{}
	e.each(name, list, func(key, value string) error {
		amount, err := kit.ParseQuantity(value)
		if err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
		resources[corev1.ResourceName(key)] = amount
		return nil
	})
	return resources
}

// number is 0 for a text that is empty or bad.
func (e kubeEnv) number(name, text string) int64 {
	n, err := strconv.ParseUint(cmp.Or(text, "0"), 10, 31)
	if err != nil {
		e.skipped(name, fmt.Errorf("%q is not a whole number", text))
		return 0
	}
	return int64(n)
}

// choice reads a variable that has a few known values.
func (e kubeEnv) choice(name, fallback string, known ...string) string {
	value := cmp.Or(e.variable(name, ""), fallback)
	if !slices.Contains(known, value) {
		e.skipped(name, fmt.Errorf("%q is none of %q", value, known))
		return fallback
	}
	return value
}

var evictionSignals = map[string]corev1.ResourceName{"memory.available": corev1.ResourceMemory, "nodefs.available": corev1.ResourceEphemeralStorage}

// evictionReserve is what the kubelet's hard eviction thresholds keep free.
func (e kubeEnv) evictionReserve(capacity corev1.ResourceList) corev1.ResourceList {
	const defaults = "memory.available=100Mi,nodefs.available=10%,"
	reserve := corev1.ResourceList{}
	e.each("evictionHard", defaults+strings.ReplaceAll(e.variable("evictionHard", ""), "<", "="), func(signal, value string) error {
		name, known := evictionSignals[signal]
		if !known {
			return nil
		}
		amount, err := threshold(value, capacity[name])
		if err == nil {
			reserve[name] = amount
		}
		return err
	})
	return reserve
}

func threshold(text string, whole resource.Quantity) (resource.Quantity, error) {
	number, relative := strings.CutSuffix(text, "%")
	if !relative {
		return kit.ParseQuantity(text)
	}
	if percent, err := strconv.ParseFloat(number, 64); err == nil && percent >= 0 && percent <= 100 {
		return kit.Bytes(int64(float64(whole.Value()) * percent / 100)), nil
	}
	return resource.Quantity{}, fmt.Errorf("%q is not a percentage", text)
}
