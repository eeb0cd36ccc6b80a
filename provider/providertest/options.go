package providertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/davit/davit/provider"
)

func optionsInRange(_ context.Context, s *session) error {
	return s.each(func(g provider.Group) error {
		_, err := g.Options.Over(s.Defaults)
		return err
	})
}

// absentOptions walks the fields of provider.Options, so that a new option is covered by itself.
func absentOptions(_ context.Context, s *session) error {
	for _, id := range slices.Sorted(maps.Keys(s.Overrides)) {
		if !slices.ContainsFunc(s.groups, func(g provider.Group) bool { return g.ID == id && g.Err == nil }) {
			return fmt.Errorf("group %q has Overrides, but is not listed or cannot be read", id)
		}
	}
	return s.each(func(g provider.Group) error {
		configured, known := s.Overrides[g.ID]
		if !known {
			configured = g.Options
		}
		settings, _ := g.Options.Over(s.Defaults) // optionsInRange reports the error
		return compareSettings(settings, configured, s.Defaults)
	})
}

func compareSettings(settings provider.Settings, configured provider.Options, defaults provider.Settings) error {
	var faults []error
	for field, option := range reflect.ValueOf(configured).Fields() {
		got := reflect.ValueOf(settings).FieldByName(field.Name)
		if option.Kind() != reflect.Pointer || !got.IsValid() {
			return fmt.Errorf("option %s must be a pointer, with a setting of the same name", field.Name)
		}
		want, origin := reflect.ValueOf(defaults).FieldByName(field.Name), "left out, so it must stay"
		if !option.IsNil() {
			want, origin = option.Elem(), "set to"
		}
		if !got.Equal(want) {
			faults = append(faults, fmt.Errorf("%s is %v, but it was %s %v", field.Name, got, origin, want))
		}
	}
	return errors.Join(faults...)
}
