package engine

import (
	"cmp"
	"errors"
	"time"

	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/plan/disrupt"
)

// loop holds what decides when to plan, and what the next plan must be told. A quick pass only
// grows; a full one also looks for nodes to remove.
type loop struct {
	sight
	batcher batcher

	wantsQuick, wantsFull bool
	// The alarms are the timers of the last pass, the last full pass and the last search.
	quickAlarm, fullAlarm, searchAlarm, nextScan time.Time
	// A pass is followed by a rest in proportion to its length, so that no cluster keeps a core busy.
	quickRest, fullRest time.Time

	planning bool
	orders   pause.Record
	memory   *plan.Memory
	failures []fleet.Failure
	proposal *disrupt.Proposal
	// latest is the last plan, latestFull that of the last full pass, and toSearch the next search's input.
	latest, latestFull *plan.Plan
	toSearch           *plan.Input
	// previewed are the actions that a dry run has reported.
	previewed map[string]bool
}

// due returns when the next pass of each kind is, or zero.
func (l *loop) due(now time.Time) (quick, full time.Time) {
	at := func(wanted bool, alarm, rest time.Time) time.Time {
		if wanted {
			alarm = now
		}
		if !alarm.IsZero() && alarm.Before(rest) {
			return rest
		}
		return alarm
	}
	return at(l.wantsQuick, earliest(l.batcher.due(), l.quickAlarm), l.quickRest), at(l.wantsFull, earliest(l.fullAlarm, l.searchAlarm), l.fullRest)
}

func runLoop(t *task) {
	l, interval := &t.loop, t.settings.ScanInterval
	l.nextScan = t.now.Add(interval)
	for {
		idleSince := t.now
		t.pause(func() time.Time {
			if t.err() != nil {
				return t.now
			}
			return earliest(l.due(t.now))
		})
		if t.err() != nil {
			return
		}
		_, fullAt := l.due(t.now)
		began, full := t.now, t.reached(fullAt)
		l.wantsQuick = false
		if full {
			l.wantsFull, l.searchAlarm = false, time.Time{}
		}
		l.quickAlarm = pass(t, full, began.Sub(idleSince))
		took := t.now.Sub(began)
		l.quickRest = t.now.Add(min(took, 200*time.Millisecond) + 20*time.Millisecond)
		if full {
			l.fullAlarm, l.nextScan = l.quickAlarm, began.Add(interval)
			l.fullRest = t.now.Add(min(5*took+100*time.Millisecond, interval))
		}
	}
}

// pass plans once and acts, if the cluster and the cloud are known. It returns the plan's next timer.
func pass(t *task, full bool, waited time.Duration) (wake time.Time) {
	l := &t.loop
	batching := l.batcher.expire(t.now)
	if err := cmp.Or(l.watches, t.cloud.unknown()); err != nil {
		if full && !errors.Is(err, ErrLoading) {
			t.emit(Pass{Err: err, Waited: waited})
		}
		return wake
	}
	// What is in flight is read here, before the driver reads what it changes, so nothing falls between the two.
	request := &MakePlan{Input: plan.Input{Now: t.now, Cloud: t.cloud.state(), Memory: l.memory, Failures: l.failures,
		Removing: make(map[string]bool, len(t.removals)), Gaps: l.gaps, Outage: l.outage, Orders: l.orders, GrowOnly: !full, HoldPurchases: batching}}
	in := &request.Input
	for name, r := range t.removals {
		in.Removing[name] = r.committed
	}
	in.Drains = t.drainRequests()
	if full {
		in.Proposal, l.proposal = l.proposal, nil
	}
	l.planning, l.lapsed = true, false
	err := t.do(request)
	l.planning = false
	// A watch that was found broken meanwhile may have been so when the plan began.
	if t.err() != nil || l.lapsed {
		return wake
	}
	if err != nil {
		t.emit(Pass{Err: err, Waited: waited})
		return t.now.Add(retryPause)
	}
	p := request.Plan
	l.planned = in.Now
	l.memory, l.failures, l.latest = p.Memory, l.failures[len(in.Failures):], p
	if full {
		l.latestFull = p
	}
	t.emit(Pass{Input: *in, Plan: p, CloudErr: t.cloud.err, Waited: waited, Took: t.now.Sub(in.Now), Refresh: t.cloud.took})
	if t.settings.DryRun {
		t.preview(p, full)
	} else {
		t.act(in, p)
	}
	if full && t.settings.Plan.ScaleDown.Consolidation.Enabled && p.Step == nil && len(p.Removals) == 0 {
		l.toSearch = new(*in)
		l.toSearch.Memory, l.toSearch.Failures = p.Memory, nil
	}
	t.cloud.chaseNewNodes(p, t.now)
	return p.Wake
}

// runSearches looks for consolidation beside the loop. The next full pass checks what it finds,
// which also paces a proposal that keeps being turned down.
func runSearches(t *task) {
	l, cursor := &t.loop, 0
	for t.until(func() bool { return l.toSearch != nil }) == nil {
		search := &Search{Input: *l.toSearch, Cursor: cursor}
		l.toSearch = nil
		if t.do(search) == nil {
			l.proposal, l.searchAlarm, cursor = search.Result.Proposal, search.Result.Wake, search.Result.Cursor
		}
		_ = t.sleep(min(t.now.Sub(search.Input.Now), t.settings.ScanInterval))
	}
}

func (l *loop) fail(f fleet.Failure) { l.failures = append(l.failures, f) }
