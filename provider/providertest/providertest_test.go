package providertest_test

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/providertest"
)

func subject() (providertest.Subject, *providertest.Fake) {
	main := providertest.FakeGroup("main", 1)
	main.Options.ScaleDownUnneededTime = new(time.Minute)
	fake := providertest.NewFake(main, providertest.FakeGroup("other", 1))
	return providertest.Subject{
		Provider: fake, Group: "main", Bystander: "other", Boot: fake.Boot,
		Overrides: map[string]provider.Options{"main": main.Options},
	}, fake
}

func TestTheFakeConforms(t *testing.T) {
	s, _ := subject()
	providertest.Run(t, s)
}

// faulty is the fake with one part of the contract broken.
type faulty struct {
	*providertest.Fake
	list     func(*provider.Group)
	grow     func(f *providertest.Fake, g *provider.Group, from, to int) error
	withdraw func(g *provider.Group, to int)
	remove   func(g *provider.Group, machines []provider.Machine)
}

func (f faulty) Groups(ctx context.Context) ([]provider.Group, error) {
	groups, err := f.Fake.Groups(ctx)
	if f.list != nil {
		f.list(&groups[0])
	}
	return groups, err
}

func (f faulty) Grow(ctx context.Context, id string, from, to int) error {
	if groups, _ := f.Groups(ctx); f.grow != nil && id == groups[0].ID {
		return f.grow(f.Fake, &groups[0], from, to)
	}
	return f.Fake.Grow(ctx, id, from, to)
}

func (f faulty) Withdraw(ctx context.Context, id string, from, to int) error {
	if err := f.Fake.Withdraw(ctx, id, from, to); f.withdraw == nil || !errors.Is(err, provider.ErrConflict) {
		return err
	}
	return f.Edit(id, func(g *provider.Group) error { f.withdraw(g, to); return nil })
}

func (f faulty) Remove(ctx context.Context, id string, machines []provider.Machine) error {
	if err := f.Fake.Remove(ctx, id, machines); f.remove == nil || err != nil {
		return err
	}
	return f.Edit(id, func(g *provider.Group) error { f.remove(g, machines); return nil })
}

func failures(ctx context.Context, s providertest.Subject) (names []string) {
	for r := range providertest.Check(ctx, s) {
		if r.Err != nil {
			names = append(names, r.Name)
		}
	}
	return names
}

func TestEachFaultIsCaught(t *testing.T) {
	removals := 0
	for name, c := range map[string]struct {
		fault faulty
		want  string
	}{
		"a doubled group":    {faulty{list: func(g *provider.Group) { g.ID = "other" }}, "groups are listed, each once"},
		"a minimum too high": {faulty{list: func(g *provider.Group) { g.Min = 99 }}, "limits and targets make sense"},
		"a shared instance": {
			faulty{list: func(g *provider.Group) { g.Instances = []provider.Instance{{ID: "fake://other/0"}} }},
			"every instance has an id of its own",
		},
		"a template with no room": {faulty{list: func(g *provider.Group) { g.Template.Status.Allocatable = nil }}, "templates describe a usable node"},
		"a negative price":        {faulty{list: func(g *provider.Group) { g.Price.Hourly = -1 }}, "prices make sense and name their source"},
		"a negative price factor": {faulty{list: func(g *provider.Group) { g.PriceFactor = -1 }}, "prices make sense and name their source"},
		"a provision time of zero": {
			faulty{list: func(g *provider.Group) { g.Options.MaxNodeProvisionTime = new(time.Duration(0)) }}, "options are in range",
		},
		"growth that ignores the old target": {faulty{grow: func(f *providertest.Fake, g *provider.Group, _, to int) error {
			return f.Grow(t.Context(), g.ID, g.Target, to)
		}}, "growing from a stale target is a conflict"},
		"growth that is not yet visible": {faulty{grow: func(f *providertest.Fake, g *provider.Group, from, to int) error {
			if from == g.Target && to <= g.Max {
				return nil
			}
			return f.Grow(t.Context(), g.ID, from, to)
		}}, "growing shows in the next read"},
		"a withdrawal that costs a machine": {
			faulty{withdraw: func(g *provider.Group, to int) { g.Target, g.Instances = to, g.Instances[:to] }},
			"withdrawing a running machine is a conflict",
		},
		"a repeated removal that lowers the target again": {faulty{remove: func(g *provider.Group, machines []provider.Machine) {
			if machines[0].Node != nil {
				removals++
			}
			if removals == 2 {
				g.Target, g.Instances = g.Target-1, g.Instances[:len(g.Instances)-1]
			}
		}}, "removing lowers the target once, and takes only that machine"},
	} {
		t.Run(name, func(t *testing.T) {
			s, fake := subject()
			c.fault.Fake = fake
			if s.Provider = c.fault; c.fault.list != nil {
				s.Group = ""
			}
			if got := failures(t.Context(), s); len(got) == 0 || got[0] != c.want {
				t.Errorf("failed checks: %q, want %q first", got, c.want)
			}
		})
	}
}

// careless is the fake with a Remove of its own.
type careless struct {
	*providertest.Fake
	remove func(group string, machines []provider.Machine) error
}

func (c careless) Remove(_ context.Context, group string, machines []provider.Machine) error {
	return c.remove(group, machines)
}

func TestARemovalOfWhatIsNotTheGroupsIsCaught(t *testing.T) {
	const foreign = "another group's machine is refused"
	ctx, detached := t.Context(), map[string]bool{}
	for name, c := range map[string]struct {
		// before runs ahead of the fake's own Remove, for each machine.
		before func(f *providertest.Fake, group string, m provider.Machine)
		want   []string
	}{
		"nothing": {func(*providertest.Fake, string, provider.Machine) {}, nil},
		"only Nodes are checked": {func(f *providertest.Fake, _ string, m provider.Machine) {
			if m.Node == nil {
				_ = f.Remove(ctx, "other", []provider.Machine{m})
			}
		}, []string{foreign}},
		"a batch is checked as it is deleted": {func(f *providertest.Fake, group string, m provider.Machine) {
			_ = f.Remove(ctx, group, []provider.Machine{m})
		}, []string{foreign}},
		"an unknown id lowers the target": {func(f *providertest.Fake, group string, m provider.Machine) {
			if !strings.HasPrefix(m.ID, "fake:") {
				_ = f.Edit(group, func(g *provider.Group) error { g.Target--; return nil })
			}
		}, []string{"a machine of no group is left alone"}},
		"an old listing is trusted": {func(_ *providertest.Fake, _ string, m provider.Machine) {
			delete(detached, m.ID)
		}, []string{"a machine that has left the group is left alone"}},
	} {
		t.Run(name, func(t *testing.T) {
			s, fake := subject()
			s.Provider = careless{fake, func(group string, machines []provider.Machine) error {
				for _, m := range machines {
					c.before(fake, group, m)
				}
				return fake.Remove(ctx, group, machines)
			}}
			s.Detach = func(ctx context.Context, id string) (func() bool, error) {
				detached[id] = true
				return func() bool { return detached[id] }, fake.Remove(ctx, "main", []provider.Machine{{ID: id}})
			}
			if got := failures(ctx, s); !slices.Equal(got, c.want) {
				t.Errorf("failed checks: %q, want %q", got, c.want)
			}
		})
	}
}

type possessive struct{ *providertest.Fake }

func (possessive) VetoRemoval(context.Context, string, provider.Node) (string, error) {
	return "it lacks a label", nil
}

func TestHarmlessHabitsPass(t *testing.T) {
	ctx := t.Context()
	for name, wrap := range map[string]func(*providertest.Fake) provider.Provider{
		"the machines that were there are vetoed": func(f *providertest.Fake) provider.Provider { return possessive{f} },
		"an id of another cloud is an error": func(f *providertest.Fake) provider.Provider {
			return careless{f, func(group string, machines []provider.Machine) error {
				if group == "main" && !strings.HasPrefix(machines[0].ID, "fake:") {
					return errors.New("cannot parse the id")
				}
				return f.Remove(ctx, group, machines)
			}}
		},
		"another group's machine counts as gone if it has no Node": func(f *providertest.Fake) provider.Provider {
			return careless{f, func(group string, machines []provider.Machine) error {
				if m := machines[0]; m.Node == nil && strings.HasPrefix(m.ID, "fake://other/") {
					return nil
				}
				return f.Remove(ctx, group, machines)
			}}
		},
	} {
		s, fake := subject()
		s.Provider = wrap(fake)
		if got := failures(ctx, s); len(got) > 0 {
			t.Errorf("%s: failed checks: %q", name, got)
		}
	}
}

// interrupted is a cloud that is slow to take an order, and takes it even if the caller has gone.
type interrupted struct {
	*providertest.Fake
	interrupt func()
	late      *func() error
}

func (i interrupted) Grow(ctx context.Context, group string, from, to int) error {
	order := func() error { return i.Fake.Grow(ctx, group, from, to) }
	if to != from+2 {
		return order()
	}
	i.interrupt()
	if ctx.Err() == nil {
		return order()
	}
	*i.late = order
	return ctx.Err()
}

func TestAnInterruptDuringAnOrderLeavesNoMachine(t *testing.T) {
	s, fake := subject()
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	late := func() error { return nil }
	s.Provider = interrupted{fake, interrupt, &late}
	failures(ctx, s)
	_ = late()
	if groups, _ := fake.Groups(t.Context()); groups[0].Target != 1 {
		t.Errorf("the target is %d", groups[0].Target)
	}
}

func TestAnyOptionThatIsFilledInUnaskedIsCaught(t *testing.T) {
	for field := range reflect.TypeFor[provider.Options]().Fields() {
		s, fake := subject()
		s.Group, s.Overrides = "", map[string]provider.Options{"main": {}}
		s.Provider = faulty{Fake: fake, list: func(g *provider.Group) {
			g.Options = provider.Options{}
			reflect.ValueOf(&g.Options).Elem().FieldByName(field.Name).Set(reflect.New(field.Type.Elem()))
		}}
		got := failures(t.Context(), s)
		if !slices.Contains(got, "options that are left out keep their defaults") && !slices.Contains(got, "options are in range") {
			t.Errorf("a zero %s went unnoticed; failed checks: %q", field.Name, got)
		}
	}
}

func TestNothingIsLeftBehind(t *testing.T) {
	for name, arrange := range map[string]func(*providertest.Subject, context.CancelFunc){
		"after every check": func(*providertest.Subject, context.CancelFunc) {},
		"after an interrupt": func(s *providertest.Subject, interrupt context.CancelFunc) {
			s.Boot = func(context.Context) error { interrupt(); return nil }
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, fake := subject()
			ctx, interrupt := context.WithCancel(t.Context())
			defer interrupt()
			arrange(&s, interrupt)
			before, _ := fake.Groups(ctx)
			failures(ctx, s)
			after, _ := fake.Groups(ctx)
			if diff := cmp.Diff(before, after); diff != "" {
				t.Error(diff)
			}
		})
	}
}
