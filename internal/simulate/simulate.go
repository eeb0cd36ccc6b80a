// Package simulate runs the real planner against a model cluster and cloud, on a virtual clock.
//
// Everything is an event in one queue, so quiet time costs nothing. Workloads make and delete pods,
// a model scheduler binds them, and a model controller calls [plan.Make] when the real one would
// have something new to see, and carries the plan out on a model cloud. The same scenario, settings
// and seed give the same result.
package simulate

import (
	"context"
	"math/rand/v2"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/plan"
)

// Variant is one set of settings to try.
type Variant struct {
	Name         string
	Plan         plan.Settings
	ScanInterval time.Duration
	// The rest are the controller's drain settings.
	Cordon                    bool
	AfterTaint, EvictionRetry time.Duration
	MaxSoftTaints             int
}

// Options are common to all variants.
type Options struct {
	// Duration is zero to go on until demand has ended and the cluster has settled.
	Duration time.Duration
	Seed     uint64
	// Progress, if set, is told often what share of a variant's run is done.
	Progress func(variant string, done float64)
}

const (
	// A cluster has settled once nothing has happened for settleTime. One that is still changing
	// settleLimit after the scenario's last event is not waited for.
	settleTime  = time.Hour
	settleLimit = 24 * time.Hour
	// margin is how much of the calm a result includes.
	margin = 10 * time.Minute
)

// Run simulates each variant over the same stretch of time. It fails only if ctx ends.
func Run(ctx context.Context, scenario *Scenario, variants []Variant, o Options) ([]*Result, error) {
	runs, end := make([]*run, len(variants)), o.Duration
	for i, v := range variants {
		runs[i] = newRun(scenario, v, o)
		if o.Duration == 0 {
			calm, err := runs[i].settle(ctx)
			if err != nil {
				return nil, err
			}
			end = max(end, calm)
		}
	}
	results := make([]*Result, len(runs))
	for i, r := range runs {
		if err := r.advance(ctx, end); err != nil {
			return nil, err
		}
		results[i] = r.result(end)
	}
	return results, nil
}

// run is the state of one variant's simulation.
type run struct {
	*Scenario
	clock
	variant  Variant
	progress func()
	// boots and lives draw from sources of their own, so that one does not disturb the other.
	boots, lives *rand.Rand

	store      *cluster.Store
	groups     []*group
	groupsByID map[string]*group
	nodes      map[string]*node
	pods       map[cluster.Name]*pod
	claims     map[cluster.Name]*corev1.PersistentVolumeClaim
	budgets    map[string][]*budget // by namespace
	// staleBudgets are those whose status must be counted again.
	staleBudgets []*budget

	scheduler  scheduler
	controller controller
	meter      meter
}

func newRun(s *Scenario, v Variant, o Options) *run {
	source := func(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(o.Seed, stream)) }
	r := &run{Scenario: s, variant: v, boots: source(1), lives: source(2), progress: func() {}, store: cluster.NewStore(),
		groupsByID: map[string]*group{}, nodes: map[string]*node{}, pods: map[cluster.Name]*pod{},
		claims: map[cluster.Name]*corev1.PersistentVolumeClaim{}, budgets: map[string][]*budget{}}
	if length := s.length(); o.Progress != nil {
		if o.Duration > 0 {
			length = o.Duration
		}
		r.progress = func() { o.Progress(v.Name, min(1, r.now.Seconds()/max(length, margin).Seconds())) }
	}
	r.scheduler.ties = source(3)
	r.controller = controller{drains: map[string]*drain{}, prices: map[string]price{}, audit: unaudited{}}
	r.meter.machines = make([]int, len(s.Groups))
	r.load()
	r.changed()
	return r
}

// load sets the stage.
func (r *run) load() {
	var pods []*corev1.Pod
	for _, object := range r.Objects {
		if p, ok := object.(*corev1.Pod); ok {
			pods = append(pods, p)
		} else {
			r.addObject(object)
		}
	}
	r.loadGroups()
	r.loadWorkloads(pods)
	for _, at := range r.Restarts {
		r.at(at, r.restart)
	}
}

func (r *run) time() time.Time { return r.Start.Add(r.now) }

// advance plays every event up to a time.
func (r *run) advance(ctx context.Context, to time.Duration) error {
	for r.step(to) {
		r.meter.record(r.now)
		r.progress()
		if err := ctx.Err(); err != nil {
			return err
		}
	}
	return nil
}

// settle plays the scenario until it has settled, and returns where its result should end.
func (r *run) settle(ctx context.Context) (time.Duration, error) {
	length := r.length()
	limit := length + settleLimit
	for to := length + settleTime; ; to = min(limit, to+margin) {
		if err := r.advance(ctx, to); err != nil {
			return 0, err
		}
		if to == limit {
			return limit, nil
		}
		if to >= r.meter.lastAction+settleTime && !r.controller.expectsMore() {
			return max(length, (r.meter.lastAction + 2*margin - 1).Truncate(margin)), nil
		}
	}
}
