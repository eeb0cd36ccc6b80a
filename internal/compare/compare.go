// Package compare holds a dry run's plans against what another autoscaler does to the cluster: a
// target that rises is its purchase, and a removal taint its drain. To act a little earlier or later
// is no difference.
package compare

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/internal/reason"
)

// Kind is a way in which the two differ. Kinds label metrics, so their spelling is fixed.
type Kind string

// The kinds of difference.
const (
	// OtherBought is a purchase that davit would not have made, or not in that way.
	OtherBought Kind = "otherBought"
	// OtherDrained is the drain of a node that davit would have kept.
	OtherDrained Kind = "otherDrained"
	// WouldBuy and WouldRemove are acts of davit's that the other has had time for, and left undone.
	WouldBuy    Kind = "wouldBuy"
	WouldRemove Kind = "wouldRemove"
)

// Kinds lists them all.
var Kinds = []Kind{OtherBought, OtherDrained, WouldBuy, WouldRemove}

// Difference is one decision on which the two part.
type Difference struct {
	Time time.Time `json:"time"`
	Kind Kind      `json:"kind"`
	// Group is the first, if there are several.
	Group string `json:"group"`
	Node  string `json:"node,omitempty"`
	Text  string `json:"text"`
	// Reason and Why are davit's.
	Reason reason.Cause `json:"reason,omitempty"`
	Why    string       `json:"why,omitempty"`
	// Hourly is how much more the other's choice costs than davit's. It is negative if it costs less.
	Hourly float64 `json:"extraHourlyCost"`
	// Ended is set once the other has caught up or turned back, or davit has changed its mind.
	Ended bool `json:"ended"`
}

// Summary is the comparison so far.
type Summary struct {
	Since time.Time `json:"since"`
	// Others are the autoscalers that are seen to run on the groups now.
	Others []string `json:"others"`
	// Purchases and Drains count the other's acts that davit agrees with.
	Purchases int          `json:"agreedPurchases"`
	Drains    int          `json:"agreedDrains"`
	Counts    map[Kind]int `json:"counts"`
	// Hourly is the sum over the differences that have not ended, and Total what it has added up to.
	Hourly    float64 `json:"extraHourlyCost"`
	Total     float64 `json:"extraCost"`
	Estimated bool    `json:"estimated"`
	// Differences are the latest, newest first.
	Differences []Difference `json:"differences"`
}

const (
	// maxRecent bounds the differences that are shown, and maxOpen the other's acts whose cost runs on.
	maxRecent, maxOpen = 100, 1000
	summaryInterval    = 10 * time.Minute
	// backlog is short, as each pass holds on to a snapshot.
	backlog = 4
)

// Config is what a comparison works with.
type Config struct {
	Plan         plan.Settings
	ScanInterval time.Duration
	// Rivals names the other autoscalers.
	Rivals func() []fleet.Rival
	Log    *slog.Logger
}

// Comparison is an [engine.Observer] for a dry run.
type Comparison struct {
	config Config
	passes chan engine.Pass

	// These belong to the goroutine that observes.
	purchases purchases
	removals  removals
	ledger    ledger

	mu      sync.Mutex
	summary Summary
}

// New returns a comparison that has seen nothing yet.
func New(config Config) *Comparison {
	c := &Comparison{config: config, passes: make(chan engine.Pass, backlog), ledger: ledger{log: config.Log, counts: map[Kind]int{}}}
	// The other sees a change at its next scan, waits for pods to be 2 s old, and davit reads the result at a scan of its own.
	slack := 3*config.ScanInterval + 5*time.Second
	c.purchases = purchases{ledger: &c.ledger, settings: config.Plan, slack: slack}
	c.removals = removals{ledger: &c.ledger, settings: config.Plan, slack: slack, lastDrain: map[string]time.Time{}}
	c.publish()
	return c
}

// Planned implements [engine.Observer]. A pass that finds no room is made up for by the next.
func (c *Comparison) Planned(pass engine.Pass) {
	select {
	case c.passes <- pass:
	default:
	}
}

// Acted implements [engine.Observer].
func (*Comparison) Acted(engine.Action) {}

// Start compares until stop is called, which logs the final summary.
func (c *Comparison) Start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		for due := time.Tick(summaryInterval); ctx.Err() == nil; {
			select {
			case pass := <-c.passes:
				c.Observe(pass)
			case <-due:
				c.logSummary("comparison so far")
			case <-ctx.Done():
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
		c.purchases.settle()
		c.publish()
		c.logSummary("final comparison")
	}
}

// Observe takes in the next pass.
func (c *Comparison) Observe(pass engine.Pass) {
	if pass.Plan == nil {
		return
	}
	c.ledger.advance(pass.Input.Now, pass.Plan)
	c.purchases.observe(pass.Input, pass.Plan)
	c.removals.observe(pass.Input, pass.Plan, c.purchases.last)
	c.publish()
}

func (c *Comparison) publish() {
	l := &c.ledger
	s := Summary{Since: l.since.UTC(), Others: []string{}, Purchases: l.purchases, Drains: l.drains, Counts: maps.Clone(l.counts),
		Hourly: round(l.hourly), Total: round(l.total), Estimated: l.estimated, Differences: make([]Difference, 0, len(l.recent))}
	for _, d := range slices.Backward(l.recent) {
		s.Differences = append(s.Differences, *d)
	}
	for _, r := range c.config.Rivals() {
		s.Others = append(s.Others, r.Name)
	}
	for _, name := range s.Others {
		if !slices.Contains(c.Summary().Others, name) {
			c.config.Log.Info("comparing with " + name)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.summary = s
}

// Summary may be called from any goroutine. Its result must not be changed.
func (c *Comparison) Summary() Summary {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.summary
}

func (c *Comparison) logSummary(message string) {
	s := c.Summary()
	attrs := []any{"agreedPurchases", s.Purchases, "agreedDrains", s.Drains}
	for _, kind := range Kinds {
		attrs = append(attrs, string(kind), s.Counts[kind])
	}
	c.config.Log.Info(message, append(attrs, "extraHourlyCost", s.Hourly, "extraCost", s.Total, "estimated", s.Estimated)...)
}

// round also turns a negative zero into a plain one.
func round(price float64) float64 { return math.Round(price*1e4)/1e4 + 0 }

func nodes(n int) string {
	if n == 1 {
		return "1 node"
	}
	return fmt.Sprintf("%d nodes", n)
}
