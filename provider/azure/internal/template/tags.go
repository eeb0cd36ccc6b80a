package template

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/internal/kit"
)

const tagPrefix = "k8s.io_cluster-autoscaler_node-template_"

// A tag's name cannot hold a slash, so "_" stands for one. "~2" stands for an underscore, except in
// resource names, where Cluster Autoscaler reads it as a slash too.
var (
	unescapeKey      = strings.NewReplacer("_", "/", "~2", "_")
	unescapeResource = strings.NewReplacer("_", "/", "~2", "/")
)

// readTags also returns the ordinary tags, which Cluster Autoscaler takes for labels.
func readTags(tags map[string]*string) (declared kit.Declared, plain map[string]string, problems []error) {
	plain = map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(tags)) {
		value := client.Value(tags[name])
		if rest, ok := strings.CutPrefix(name, tagPrefix); ok {
			kind, key, _ := strings.Cut(rest, "_")
			if err := declared.Add(kind, unescape(kind, key), value); err != nil {
				problems = append(problems, fmt.Errorf("the tag %s=%q is left out: %w", name, value, err))
			}
		} else if kit.CheckLabel(name, value) == nil {
			plain[name] = value
		}
	}
	return declared, plain, problems
}

func unescape(kind, key string) string {
	switch kind {
	case "resources":
		return unescapeResource.Replace(key)
	case "autoscaling-options":
		return strings.ToLower(key)
	}
	return unescapeKey.Replace(key)
}
