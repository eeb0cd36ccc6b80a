package aws_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/davit/davit/provider"
)

const (
	setSize   = "SetDesiredCapacity"
	terminate = "TerminateInstanceInAutoScalingGroup"
)

func machinesOf(g provider.Group) (machines []provider.Machine) {
	for _, in := range g.Instances {
		machines = append(machines, provider.Machine{ID: in.ID})
	}
	return machines
}

func wantUnknownOutcome(t *testing.T, err error) {
	t.Helper()
	for _, promise := range []error{nil, provider.ErrConflict, provider.ErrThrottled, provider.ErrRefused, provider.ErrOutOfCapacity} {
		if errors.Is(err, promise) {
			t.Errorf("got %v, want an error that promises nothing", err)
		}
	}
}

func TestWriteErrorsSayWhatToDoNext(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("g", 0)
	p := s.provider()
	for code, want := range map[string]error{
		"Throttling": provider.ErrThrottled, "ScalingActivityInProgress": provider.ErrThrottled, "ResourceContention": provider.ErrThrottled,
		"AccessDenied": provider.ErrRefused, "ValidationError": provider.ErrRefused,
	} {
		s.once(setSize, refuse(code))
		if err := p.Grow(t.Context(), "g", 0, 1); !errors.Is(err, want) || s.desired("g") != 0 {
			t.Errorf("%s: got %v, want %v and no write", code, err, want)
		}
	}
}

func TestAServerFaultMayYetLand(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("grows", 0)
	s.addGroup("shrinks", 2)
	p, gatewayTimeout := s.provider(), func(call) reply { return reply{status: 504} }
	s.on(setSize, gatewayTimeout)
	if err := p.Grow(t.Context(), "grows", 0, 1); !errors.Is(err, provider.ErrNoAnswer) {
		t.Errorf("growing: %v", err)
	}
	s.once(terminate, func(c call) reply {
		s.on(terminate, gatewayTimeout)
		return c.forward()
	})
	if err := p.Remove(t.Context(), "shrinks", machinesOf(must(p.Group(t.Context(), "shrinks")))); !errors.Is(err, provider.ErrNoAnswer) {
		t.Errorf("removing a second machine: %v", err)
	}
}

func TestALostReplyIsNotSentAgain(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("grows", 0)
	s.addGroup("shrinks", 3)
	p := s.provider()
	victim := machinesOf(must(p.Group(t.Context(), "shrinks")))[:1]
	s.on(setSize, landThenBreak)
	s.on(terminate, landThenBreak)
	wantUnknownOutcome(t, p.Grow(t.Context(), "grows", 0, 2))
	wantUnknownOutcome(t, p.Remove(t.Context(), "shrinks", victim))

	if err := p.Grow(t.Context(), "grows", 0, 1); !errors.Is(err, provider.ErrConflict) {
		t.Errorf("growing from the old size: %v", err)
	}
	if err := p.Remove(t.Context(), "shrinks", victim); err != nil {
		t.Errorf("removing again: %v", err)
	}
	if diff := cmp.Diff([]string{setSize, terminate}, writes(s.takeCalls())); diff != "" || s.desired("grows") != 2 || s.desired("shrinks") != 2 {
		t.Errorf("sizes %d and %d, want 2 and 2; writes: %s", s.desired("grows"), s.desired("shrinks"), diff)
	}
}

func TestReadsThatLagDoNotUndoWrites(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.on("DescribeAutoScalingGroups", listing(groupXML("g", 3, "", "InService", "InService", "InService")))
	s.on("DescribeAutoScalingInstances", placing("InService"))
	s.on(terminate, answering(""))
	s.on(setSize, answering(""))
	p, victim := s.provider(), []provider.Machine{{ID: "aws:///eu-west-1a/i-0"}, {ID: "i-0"}}
	for range 2 {
		must(0, p.Remove(t.Context(), "g", victim))
		if g := must(p.Group(t.Context(), "g")); g.Target != 2 || g.Instances[0].State != provider.Deleting || s.count(terminate) != 1 {
			t.Fatalf("after %d terminations: %+v", s.count(terminate), g)
		}
	}
	must(0, p.Grow(t.Context(), "g", 2, 9))
	if err := p.Grow(t.Context(), "g", 3, 4); !errors.Is(err, provider.ErrConflict) {
		t.Errorf("growing from a stale size would shrink the group, but got %v", err)
	}
	s.on("DescribeAutoScalingGroups", listing(groupXML("g", 7, "")))
	if got := must(p.Group(t.Context(), "g")).Target; got != 7 {
		t.Errorf("someone else set 7, but the target is %d", got)
	}
}

func TestAPartialRemovalPromisesNothing(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("g", 3)
	p := s.provider()
	all := machinesOf(must(p.Group(t.Context(), "g")))
	s.on(terminate, func(c call) reply {
		if c.form.Get("InstanceId") == all[1].ID {
			return refuse("AccessDenied")(c)
		}
		return c.forward()
	})
	wantUnknownOutcome(t, p.Remove(t.Context(), "g", all))
	s.once(terminate, func(c call) reply {
		s.once(terminate, refuse("Throttling"))
		return c.forward()
	})
	if err := p.Remove(t.Context(), "g", all); err != nil || s.desired("g") != 0 {
		t.Errorf("size %d, error %v", s.desired("g"), err)
	}
}

func TestRemovalKeepsTheMinimum(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("g", 2)
	p := s.provider(func(c *provider.Config) { c.Nodes = []provider.StaticGroup{{Min: 1, Max: 5, Name: "g"}} })
	if err := p.Remove(t.Context(), "g", machinesOf(must(p.Group(t.Context(), "g")))); !errors.Is(err, provider.ErrRefused) || s.desired("g") != 2 {
		t.Errorf("size %d, error %v", s.desired("g"), err)
	}
}

func activity(age time.Duration, status, message string) string {
	return fmt.Sprintf("<member><StartTime>%s</StartTime><StatusCode>%s</StatusCode><Description>Launching a new EC2 instance.</Description><StatusMessage>%s</StatusMessage></member>",
		time.Now().Add(-age).UTC().Format(time.RFC3339Nano), status, message)
}

func (s *sky) activities(all ...string) {
	s.on("DescribeScalingActivities", answering("<Activities>"+strings.Join(all, "")+"</Activities>"))
}

func TestFailedLaunches(t *testing.T) {
	t.Parallel()
	const stockOut = "We currently do not have sufficient m5.large capacity in the Availability Zone you requested."
	s := newSky(t)
	s.on("DescribeAutoScalingGroups", listing(groupXML("g", 3, "", "InService")))
	for name, c := range map[string]struct {
		activities []string
		want       string
	}{
		"a stock-out without its code":  {[]string{activity(time.Minute, "Failed", stockOut)}, "InsufficientInstanceCapacity true"},
		"a quota":                       {[]string{activity(time.Minute, "Failed", "You have requested more vCPU capacity than your current vCPU limit of 32 allows")}, "VcpuLimitExceeded true"},
		"no Spot":                       {[]string{activity(time.Minute, "Cancelled", "Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill")}, "UnfulfillableCapacity true"},
		"a faulty set-up":               {[]string{activity(time.Minute, "Failed", "The image id '[ami-1]' does not exist")}, "LaunchFailed false"},
		"part of an attempt fails":      {[]string{activity(time.Minute, "Successful", ""), activity(time.Minute+time.Second, "Failed", stockOut)}, "InsufficientInstanceCapacity true"},
		"a later attempt makes headway": {[]string{activity(time.Minute, "Successful", ""), activity(2*time.Minute, "Failed", stockOut)}, ""},
		"an old failure":                {[]string{activity(time.Hour, "Failed", stockOut)}, ""},
	} {
		s.activities(c.activities...)
		got := ""
		if f := must(s.provider(func(c *provider.Config) { c.ReadOnly = true }).Groups(t.Context()))[0].Failure; f != nil {
			got = fmt.Sprint(f.Code, " ", f.OutOfCapacity)
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
