package asg

import (
	"errors"
	"testing"
	"time"

	"github.com/davit/davit/provider"
)

// tend does as the engine does: it reads g every second, and withdraws what a failure leaves
// unfilled. It returns the last failure.
func tend(t *testing.T, p *Provider, d time.Duration) (failure *provider.Failure) {
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(time.Second) {
		g := must(p.Group(t.Context(), "g"))
		if g.Failure == nil {
			continue
		}
		failure = g.Failure
		filled := 0
		for _, in := range g.Instances {
			if in.State != provider.Deleting {
				filled++
			}
		}
		if err := p.Withdraw(t.Context(), "g", g.Target, filled); err != nil && !errors.Is(err, provider.ErrConflict) {
			t.Error(err)
		}
	}
	return failure
}

func TestAnOldFailureDoesNotCancelLaterCapacity(t *testing.T) {
	raise := func(_ *service, g *fakeGroup) { g.desired = 5 }
	for name, c := range map[string]struct {
		change  func(*service, *fakeGroup)
		restart bool
		want    int
	}{
		"someone raises the size":   {raise, false, 5},
		"the same, after a restart": {raise, true, 5},
		"a Spot machine is taken":   {func(s *service, _ *fakeGroup) { s.machines[0].become("Terminating") }, false, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
				p := s.provider()
				must(0, p.Grow(t.Context(), "g", 1, 3))
				if f := tend(t, p, 2*time.Minute); f == nil || !f.OutOfCapacity {
					t.Fatalf("the stock-out is reported as %v", f)
				}
				s.want(g, 1)
				s.change(func() { g.stock = 9; c.change(s, g) })
				if c.restart {
					p = s.provider()
				}
				if f := tend(t, p, time.Minute); f != nil {
					t.Errorf("the old failure is reported again: %v", f)
				}
				s.want(g, c.want)
			})
		})
	}
}

func TestAFailureOfSomeoneElsesOrderIsReported(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.change(func() { g.desired = 5 })
		time.Sleep(time.Minute / 2)
		if must(s.provider(func(c *provider.Config) { c.ReadOnly = true }).Groups(t.Context()))[0].Failure == nil {
			t.Error("a command that looks once misses it")
		}
		if tend(t, s.provider(), 2*time.Minute) == nil {
			t.Error("it is missed although AWS has tried again")
		}
		s.want(g, 1)
	})
}

func TestNoWithdrawalInMidAttempt(t *testing.T) {
	for name, c := range map[string]struct {
		stock, elsewhere int
		launchTime       time.Duration
	}{
		"another zone is tried next":     {0, 2, 3 * time.Second},
		"the other zone is slow":         {0, 2, 45 * time.Second},
		"part of the attempt is started": {2, 0, 45 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
				s.change(func() { g.stock, g.elsewhere, g.launchTime = c.stock, c.elsewhere, c.launchTime })
				p := s.provider()
				must(0, p.Grow(t.Context(), "g", 1, 5))
				tend(t, p, 3*time.Minute)
				s.want(g, 3)
			})
		})
	}
}

func TestAnOverdueOrderIsNotWithdrawnWhileItLaunches(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.change(func() { g.stock, g.launchTime = 2, time.Hour })
		p := s.provider()
		must(0, p.Grow(t.Context(), "g", 1, 3))
		time.Sleep(time.Minute)
		if err := p.Withdraw(t.Context(), "g", 3, 1); !errors.Is(err, provider.ErrConflict) {
			t.Errorf("with two launches unfinished: %v", err)
		}
		s.fail("DescribeScalingActivities", "Throttling")
		if err := p.Withdraw(t.Context(), "g", 3, 1); !errors.Is(err, provider.ErrThrottled) {
			t.Errorf("with no word of the launches: %v", err)
		}
		s.want(g, 3)
		s.fail("DescribeScalingActivities", "")
		time.Sleep(20 * time.Minute)
		if err := p.Withdraw(t.Context(), "g", 3, 1); err != nil {
			t.Errorf("launches that are stuck hold the size for ever: %v", err)
		}
	})
}

func TestOtherLaunchesDoNotHoldUpAWithdrawal(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.change(func() {
			g.record("Launching a new EC2 instance into warm pool: i-f", "MidLifecycleAction", "")
			g.record("Launching a new EC2 instance: i-0", "WaitingForInstanceWarmup", "")
		})
		p := s.provider()
		must(0, p.Grow(t.Context(), "g", 1, 3))
		tend(t, p, time.Minute)
		s.want(g, 1)
	})
}

func TestMachinesThatShowAfterAWithdrawalAreKept(t *testing.T) {
	for _, launchTime := range []time.Duration{3 * time.Second, 15 * time.Second, 25 * time.Second} {
		simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
			s.fail("DescribeScalingActivities", "AccessDenied")
			s.change(func() { g.stock, g.launchTime = 2, launchTime })
			p := s.provider()
			must(0, p.Grow(t.Context(), "g", 1, 5))
			time.Sleep(time.Second)
			must(0, p.Withdraw(t.Context(), "g", 5, 1))
			time.Sleep(2 * time.Minute)
			s.want(g, 3)
		})
	}
}

func TestSomeoneElsesScaleInAfterAWithdrawalStands(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		p := s.provider()
		must(0, p.Grow(t.Context(), "g", 1, 5))
		must(0, p.Withdraw(t.Context(), "g", 5, 1))
		s.change(func() { g.desired = 0 })
		time.Sleep(time.Minute)
		if target := must(p.Group(t.Context(), "g")).Target; target != 0 {
			t.Errorf("the target is back at %d", target)
		}
	})
}

func TestFurtherOrdersDoNotHideAStockOut(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, _ *fakeGroup) {
		p := s.provider()
		for target := 1; must(p.Group(t.Context(), "g")).Failure == nil; target++ {
			if target > 30 {
				t.Fatal("it is missed for as long as pods trickle in")
			}
			must(0, p.Grow(t.Context(), "g", target, target+1))
			time.Sleep(2 * time.Second)
		}
	})
}

func TestAFailureThatAnotherZoneMadeGoodDoesNotCancelTheNextOrder(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		s.change(func() { g.elsewhere = 9 })
		p := s.provider()
		must(0, p.Grow(t.Context(), "g", 1, 2))
		time.Sleep(7 * time.Second)
		must(0, p.Grow(t.Context(), "g", 2, 3))
		if f := tend(t, p, time.Minute); f != nil {
			t.Errorf("reported %v", f)
		}
		s.want(g, 3)
	})
}

func TestALaunchThatOvertakesAWithdrawalIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		launchTime, outage time.Duration
		action, code       string
	}{
		"it is slow":            {launchTime: 45 * time.Second},
		"reads are throttled":   {33 * time.Second, 32 * time.Second, describeGroups, "Throttling"},
		"the first raise fails": {time.Second, 3 * time.Second, "SetDesiredCapacity", "InternalFailure"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
				p := s.provider()
				must(0, p.Grow(t.Context(), "g", 1, 2))
				must(0, p.Withdraw(t.Context(), "g", 2, 1))
				// AWS began the launch between davit's last look and its write.
				s.change(func() { g.stock, g.launchTime = 1, c.launchTime; s.scaleOut(g, 1) })
				s.fail(c.action, c.code)
				time.Sleep(c.outage)
				s.fail(c.action, "")
				time.Sleep(2 * time.Minute)
				s.want(g, 2)
				before := s.count(describeGroups)
				time.Sleep(time.Minute)
				if s.count(describeGroups) > before {
					t.Error("the group is still watched")
				}
			})
		})
	}
}

func TestAReadThatFallsBehindAgainDoesNotShrinkTheGroup(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		var before string
		s.change(func() { g.stock, before = 9, s.groupXML(g) })
		p := s.provider()
		must(0, p.Grow(t.Context(), "g", 1, 5))
		time.Sleep(5 * time.Second)
		must(p.Group(t.Context(), "g"))
		s.change(func() { g.listedAs = before })
		if err := p.Grow(t.Context(), "g", 1, 2); !errors.Is(err, provider.ErrConflict) {
			t.Errorf("growing from the old size: %v", err)
		}
		time.Sleep(time.Minute)
		s.want(g, 5)
	})
}

func TestSomeoneElsesRaiseAfterAWithdrawalStands(t *testing.T) {
	simulate(t, func(t *testing.T, s *service, g *fakeGroup) {
		p := s.provider()
		must(0, p.Grow(t.Context(), "g", 1, 5))
		must(0, p.Withdraw(t.Context(), "g", 5, 1))
		s.change(func() { g.stock, g.desired = 2, 5 })
		time.Sleep(time.Minute)
		s.want(g, 5)
	})
}
