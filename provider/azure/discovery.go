package azure

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/azure/internal/scaleset"
)

// setName names a scale set. It is lower-case, because Azure's replies differ in case.
type setName struct{ group, name string }

// selection is which scale sets the flags ask for.
type selection struct {
	home   string
	static map[setName]provider.StaticGroup
	// tags must all be on a discovered scale set.
	tags map[string]string
	// limits holds the "min" and "max" for discovered scale sets that have no such tags.
	limits map[string]string
	// searched are the resource groups that discovery looks in. Another cluster's scale sets can
	// carry the same tags, so it never looks further than it is told to.
	searched []string
}

func newSelection(home string, static []provider.StaticGroup, discovery []string) (*selection, error) {
	s := &selection{
		home: strings.ToLower(home), static: map[setName]provider.StaticGroup{},
		tags: map[string]string{}, limits: map[string]string{},
	}
	for _, group := range static {
		name := s.parseID(group.Name)
		if name.group == "" || name.name == "" || strings.Contains(name.name, "/") {
			return nil, fmt.Errorf("--nodes: %q is not <scale set> or <resource group>/<scale set>", group.Name)
		}
		if _, twice := s.static[name]; twice {
			return nil, fmt.Errorf("--nodes: scale set %q is named twice", group.Name)
		}
		s.static[name] = group
	}
	for _, spec := range discovery {
		if err := s.addDiscovery(spec); err != nil {
			return nil, fmt.Errorf("--node-group-auto-discovery=%s: %w", spec, err)
		}
	}
	switch {
	case len(s.tags) > 0:
		s.searched = append(s.searched, s.home)
	case len(discovery) > 0:
		return nil, errors.New("--node-group-auto-discovery needs at least one tag, as in label:cluster-autoscaler-name=prod")
	case len(static) == 0:
		return nil, errors.New("no scale sets are named: give --nodes or --node-group-auto-discovery")
	}
	return s, nil
}

func (s *selection) addDiscovery(spec string) error {
	kind, list, _ := strings.Cut(spec, ":")
	for item := range strings.SplitSeq(list, ",") {
		switch kind {
		case "resourceGroups":
			if item == "" || strings.ContainsAny(item, "/:=* ") {
				return fmt.Errorf("%q is not the name of a resource group", item)
			}
			s.searched = append(s.searched, strings.ToLower(item))
		case "label":
			if err := s.addTag(item); err != nil {
				return err
			}
		default:
			return errors.New("it must start with label: or resourceGroups: on Azure")
		}
	}
	return nil
}

func (s *selection) addTag(pair string) error {
	key, value, _ := strings.Cut(pair, "=")
	if key == "" || value == "" || strings.Contains(value, "=") || strings.Contains(pair, ":") {
		return fmt.Errorf("%q is not of the form key=value", pair)
	}
	into := s.tags
	if key == "min" || key == "max" {
		into = s.limits
		if n, err := strconv.Atoi(value); err != nil || n < 0 {
			return fmt.Errorf("%s must be a whole number, not %q", key, value)
		}
	}
	if other, ok := into[key]; ok && other != value {
		return fmt.Errorf("%s cannot be both %q and %q", key, other, value)
	}
	into[key] = value
	return nil
}

func (s *selection) parseID(id string) setName {
	group, name, qualified := strings.Cut(strings.ToLower(id), "/")
	if !qualified {
		return setName{s.home, group}
	}
	return setName{group, name}
}

// id is a group's id: as --nodes spells it, or else the scale set's name, qualified outside the home group.
func (s *selection) id(name setName, spelling string) string {
	if static, ok := s.static[name]; ok {
		return static.Name
	}
	if name.group == s.home {
		return spelling
	}
	return name.group + "/" + spelling
}

func (s *selection) resourceGroups() []string {
	groups := slices.Clone(s.searched)
	for name := range s.static {
		groups = append(groups, name.group)
	}
	slices.Sort(groups)
	return slices.Compact(groups)
}

var errNotSelected = errors.New("neither --nodes nor --node-group-auto-discovery selects the scale set")

// limitsOf returns a scale set's limits, or why it is not one of ours.
func (s *selection) limitsOf(name setName, model *scaleset.Model) (low, high int, err error) {
	if static, ok := s.static[name]; ok {
		return static.Min, static.Max, nil
	}
	if !slices.Contains(s.searched, name.group) {
		return 0, 0, errNotSelected
	}
	for key, value := range s.tags {
		if client.Value(model.Tags[key]) != value {
			return 0, 0, errNotSelected
		}
	}
	text := func(key string) string {
		if tag := model.Tags[key]; tag != nil {
			return strings.TrimSpace(*tag)
		}
		return s.limits[key]
	}
	low, errLow := strconv.Atoi(text("min"))
	high, errHigh := strconv.Atoi(text("max"))
	if errLow != nil || errHigh != nil || low < 0 || high < low {
		return 0, 0, fmt.Errorf("its tags min (%q) and max (%q) must be whole numbers with 0 <= min <= max", text("min"), text("max"))
	}
	return low, high, nil
}
