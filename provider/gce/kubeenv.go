package gce

import (
	"errors"
	"fmt"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/davit/davit/provider"
)

// kubeEnv is the part of an instance template's kube-env metadata that describes the Node.
type kubeEnv struct {
	Variables   string `json:"AUTOSCALER_ENV_VARS"`
	Labels      string `json:"NODE_LABELS"`
	Taints      string `json:"NODE_TAINTS"`
	KubeletArgs string `json:"KUBELET_TEST_ARGS"`
}

func parseKubeEnv(text string) (kubeEnv, error) {
	var env kubeEnv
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

// variable reads one of AUTOSCALER_ENV_VARS. One that is present but empty beats the fallback.
func (e kubeEnv) variable(name, fallback string) string {
	for key, value := range pairs(e.Variables, ";") {
		if key == name {
			return value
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

func (e kubeEnv) options(skipped func(error)) provider.Options {
	var options provider.Options
	for key, value := range pairs(e.variable("autoscaling_options", ""), ",") {
		if err := options.Set(key, value); err != nil {
			skipped(err)
		}
	}
	return options
}

func (e kubeEnv) labels() (map[string]string, error) {
	labels := map[string]string{}
	for key, value := range pairs(e.variable("node_labels", e.Labels), ",") {
		if faults := slices.Concat(validation.IsQualifiedName(key), validation.IsValidLabelValue(value)); len(faults) > 0 {
			return nil, fmt.Errorf("node_labels: %q: %s", key+"="+value, faults[0])
		}
		labels[key] = value
	}
	return labels, nil
}

var taintForm = regexp.MustCompile(`^([^=:\s]+)(?:=([^=:\s]*))?:(NoSchedule|PreferNoSchedule|NoExecute)$`)

func (e kubeEnv) taints() ([]corev1.Taint, error) {
	var taints []corev1.Taint
	for item := range strings.SplitSeq(e.variable("node_taints", e.Taints), ",") {
		item = strings.TrimSpace(item)
		if part := taintForm.FindStringSubmatch(item); part != nil {
			taints = append(taints, corev1.Taint{Key: part[1], Value: part[2], Effect: corev1.TaintEffect(part[3])})
		} else if item != "" {
			return nil, fmt.Errorf("node_taints: %q is not of the form key=value:Effect", item)
		}
	}
	return taints, nil
}

func parseResources(variable, list string) (corev1.ResourceList, error) {
	resources := corev1.ResourceList{}
	for name, value := range pairs(list, ",") {
		amount, err := parseAmount(value)
		if err != nil {
			return nil, fmt.Errorf("%s: %s: %w", variable, name, err)
		}
		resources[corev1.ResourceName(name)] = amount
	}
	return resources, nil
}

func parseAmount(text string) (resource.Quantity, error) {
	amount, err := resource.ParseQuantity(text)
	if err != nil || amount.Sign() < 0 {
		return resource.Quantity{}, fmt.Errorf("%q is not a quantity, such as 2 or 100Mi", text)
	}
	return amount, nil
}

// evictionReserve is what the kubelet's hard eviction thresholds keep free.
func (e kubeEnv) evictionReserve(capacity corev1.ResourceList) (corev1.ResourceList, error) {
	thresholds := map[corev1.ResourceName]string{corev1.ResourceMemory: "100Mi", corev1.ResourceEphemeralStorage: "10%"}
	for signal, value := range pairs(strings.ReplaceAll(e.variable("evictionHard", ""), "<", "="), ",") {
		switch signal {
		case "memory.available":
			thresholds[corev1.ResourceMemory] = value
		case "nodefs.available":
			thresholds[corev1.ResourceEphemeralStorage] = value
		}
	}
	reserve := corev1.ResourceList{}
	for name, text := range thresholds {
		amount, err := threshold(text, capacity[name])
		if err != nil {
			return nil, fmt.Errorf("evictionHard: %w", err)
		}
		reserve[name] = amount
	}
	return reserve, nil
}

func threshold(text string, whole resource.Quantity) (resource.Quantity, error) {
	number, relative := strings.CutSuffix(text, "%")
	if !relative {
		return parseAmount(text)
	}
	if percent, err := strconv.ParseFloat(number, 64); err == nil && percent >= 0 && percent <= 100 {
		return byteCount(int64(float64(whole.Value()) * percent / 100)), nil
	}
	return resource.Quantity{}, fmt.Errorf("%q is not a percentage", text)
}
