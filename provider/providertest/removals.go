package providertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/davit/davit/provider"
)

// added reads the group, and picks a running machine that the checks made.
func (s *session) added(ctx context.Context) (provider.Group, []provider.Instance, error) {
	g, err := s.read(ctx, s.Group)
	if err != nil {
		return g, nil, err
	}
	added := without(inState(g, provider.Running), s.before.Instances)
	if len(added) == 0 {
		return g, nil, errors.New("no new machine runs")
	}
	return g, added[:1], nil
}

func removeForeign(ctx context.Context, s *session) error {
	if s.Bystander == "" {
		return omitted("no other group may be put at risk")
	}
	other, err := s.read(ctx, s.Bystander)
	if err != nil {
		return err
	}
	running := inState(other, provider.Running)
	if len(running) == 0 {
		return fmt.Errorf("the Bystander %q has no running machine", other.ID)
	}
	_, own, err := s.added(ctx)
	if err != nil {
		return err
	}
	refused := func(what string, machines []provider.Machine) error {
		return s.declined(ctx, what, provider.ErrRefused, func(g provider.Group) error { return s.Provider.Remove(ctx, g.ID, machines) })
	}
	if err := errors.Join(
		refused("Remove", s.machines(running[0])),
		s.spared(ctx, running[0].ID),
		refused("Remove after one of the group's own", s.machines(own[0], running[0])),
	); err != nil {
		return err
	}
	after, err := s.read(ctx, s.Bystander)
	if err == nil && (after.Target != other.Target || len(without(running, inState(after, provider.Running))) > 0) {
		return fmt.Errorf("%s became %s", outline(other), outline(after))
	}
	return err
}

// spared asks for the removal of an id that is not the group's, with no Node. A provider may skip it
// as gone, decline, or fail to parse it: only the effect counts.
func (s *session) spared(ctx context.Context, id string) error {
	g, err := s.read(ctx, s.Group)
	if err != nil {
		return err
	}
	_ = s.Provider.Remove(ctx, s.Group, []provider.Machine{{ID: id}})
	return s.expect(ctx, fmt.Sprintf("after Remove of %q", id), g.Target, inState(g, provider.Running))
}

func removeUnknown(ctx context.Context, s *session) error { return s.spared(ctx, nowhere) }

func remove(ctx context.Context, s *session) error {
	g, victim, err := s.added(ctx)
	if err != nil {
		return err
	}
	kept := slices.Clone(g.Instances)
	running := inState(g, provider.Running)
	for _, when := range []string{"after Remove", "after the same Remove again"} {
		if err := s.Provider.Remove(ctx, g.ID, s.machines(victim...)); err != nil {
			return fmt.Errorf("%s: %w", when, err)
		}
		if err := s.expect(ctx, when, g.Target-1, without(running, victim)); err != nil {
			return err
		}
	}
	if !slices.Equal(kept, g.Instances) {
		return errors.New("a write changed a result that Groups had already returned")
	}
	return eventually(ctx, func() error {
		g, err := s.read(ctx, s.Group)
		if err == nil && len(without(victim, inState(g, provider.Running, provider.Creating))) == 0 {
			return fmt.Errorf("instance %q is neither gone nor Deleting", victim[0].ID)
		}
		return err
	})
}

// The provider has just read the machine as the group's, so only a fresh look can save it.
func removeDetached(ctx context.Context, s *session) error {
	if s.Detach == nil {
		return omitted("no machine can be taken out of the group")
	}
	g, left, err := s.added(ctx)
	if err != nil {
		return err
	}
	runs, err := s.Detach(ctx, left[0].ID)
	if err != nil {
		return fmt.Errorf("detaching %q: %w", left[0].ID, err)
	}
	for _, machines := range [][]provider.Machine{s.machines(left...), {{ID: left[0].ID}}} {
		// It may be skipped as gone, or declined.
		err := s.Provider.Remove(ctx, s.Group, machines)
		if err != nil && !errors.Is(err, provider.ErrRefused) && !errors.Is(err, provider.ErrConflict) {
			return err
		}
		if !runs() {
			return fmt.Errorf("instance %q was deleted", left[0].ID)
		}
	}
	return eventually(ctx, func() error {
		return s.expect(ctx, "after Remove", g.Target-1, without(inState(g, provider.Running), left))
	})
}
