package main

import (
	"slices"
	"time"

	"github.com/davit/davit/internal/kubetest"
)

const (
	// startUpTime is what an autoscaler gets to start before pods begin to arrive.
	startUpTime = 15 * time.Second
	// quietTime lets the controllers finish with the first objects, as by making DaemonSets' pods.
	quietTime = 2 * time.Second
)

// etcdFlags make room for a large cluster, written in large transactions.
var etcdFlags = []string{"--max-txn-ops=1000", "--quota-backend-bytes=8000000000"}

// run is a scenario being played.
type run struct {
	t          *session
	scenario   *scenario
	cluster    *kubetest.Cluster
	cloud      *cloud
	scorer     *scorer
	script     *script
	autoscaler *autoscaler

	initialNodes int
	// arrivals are the objects that are created while the autoscaler runs.
	arrivals  []*object
	arrived   int
	killsLeft int

	started, sampled time.Time
	costSeconds      float64
	report           report
}

// runScenario sets the cluster up, lets the scheduler try every pod, starts the autoscaler,
// and waits until nothing changes any more.
func runScenario(t *session, s *scenario, o options) *report {
	r := &run{t: t, scenario: s, cloud: newCloud(t, s), killsLeft: o.kills, report: report{Scenario: s.name}}
	r.cluster = kubetest.Start(t, kubetest.Options{EtcdFlags: etcdFlags})
	r.cloud.client = r.cluster.Client
	r.autoscaler = newAutoscaler(t, r.cluster, serve(t, r.cloud), s, o)
	r.script = newScript(t, s.Steps, r.cluster, r.cloud)
	r.startNodes()
	r.startWorkloads()
	r.begin()
	settled := t.poll(s.Timeout.Duration, r.tick)
	return r.finish(settled)
}

func (r *run) startNodes() {
	for _, g := range r.scenario.groups {
		for range g.initialSize {
			m := r.cloud.addRunning(g)
			r.t.check(r.cloud.register(m))
			r.t.check(r.cloud.publishDevices(m))
			r.initialNodes++
		}
	}
	kubelets := r.cluster.StartKubelets(r.t, kubetest.KubeletOptions{JoinTime: r.scenario.Cloud.JoinTime.Duration})
	r.scorer = startScorer(r.t, kubelets)
	r.t.await("the first nodes", kubetest.Patience, func() bool { return r.scorer.read().nodesJoined == r.initialNodes })
}

// startWorkloads creates the objects before the controllers run, so that none sees half of them.
func (r *run) startWorkloads() {
	want := 0
	for _, o := range r.scenario.objects {
		if r.scenario.Arrival.Duration > 0 && o.replicaSet != nil {
			r.arrivals = append(r.arrivals, o)
			continue
		}
		o.create(r.t, r.cluster)
		want += o.pods
	}
	controllers := append(slices.Clone(kubetest.WorkloadControllers), "resourceclaim-controller")
	r.cluster.StartControllers(r.t, kubetest.Options{Scheduler: true, Controllers: controllers})
	r.t.await("the scheduler to try every pod", 10*time.Minute, func() bool {
		pods := r.scorer.countPods()
		return pods.all >= want && pods.untried == 0
	})
	r.t.sleep(quietTime)
}

// begin starts the autoscaler, the clock and whatever follows the clock.
func (r *run) begin() {
	length := r.scenario.Duration.Duration
	r.started = time.Now()
	r.autoscaler.start()
	if len(r.arrivals) > 0 || length > 0 {
		r.t.sleep(startUpTime)
		r.started = time.Now()
	}
	for _, o := range r.scenario.objects {
		if o.curve != nil {
			go o.curve.follow(r.t.Context(), r.cluster.Client.AppsV1().ReplicaSets(o.namespace()), o.Name, r.started, length)
		}
	}
	r.script.start(r.t)
	r.sampled = time.Now()
}

// tick does what is due, takes a sample, and reports whether the run is over.
func (r *run) tick() (over bool) {
	r.createArrivals()
	lastChange := slices.MaxFunc([]time.Time{r.started, r.cloud.read().lastChange, r.scorer.read().lastChange}, time.Time.Compare)
	if r.killsLeft > 0 && lastChange.After(r.autoscaler.started) {
		r.autoscaler.Kill()
		r.autoscaler.start()
		r.killsLeft--
	}
	r.sample()
	if r.autoscaler.Exited() {
		return true
	}
	s := r.scenario
	if s.Duration.Duration > 0 {
		return time.Since(r.started) > s.Duration.Duration
	}
	played, _ := r.script.result()
	played = played && r.arrived == len(r.arrivals)
	return played && r.report.Pending <= s.Expect.Pending && time.Since(lastChange) > s.Settle.Duration
}

func (r *run) createArrivals() {
	for ; r.arrived < len(r.arrivals); r.arrived++ {
		due := r.scenario.Arrival.Duration * time.Duration(r.arrived) / time.Duration(len(r.arrivals))
		if time.Since(r.started) < due {
			return
		}
		r.arrivals[r.arrived].create(r.t, r.cluster)
	}
}

func (r *run) sample() {
	r.report.countNodes(r.scenario, r.scorer.kubelets.Nodes.List())
	r.report.Pending = r.scorer.countPods().pending
	now := time.Now()
	seconds := now.Sub(r.sampled).Seconds()
	r.report.PodSecondsPending += float64(r.report.Pending) * seconds
	r.costSeconds += r.report.Cost * seconds
	r.sampled = now
}

func (r *run) finish(settled bool) *report {
	s, out := r.scenario, &r.report
	record, score := r.cloud.read(), r.scorer.read()
	// An autoscaler with a cloud of its own registers nodes that this cloud never launched.
	out.Launched = max(record.launched, score.nodesRegistered-r.initialNodes)
	out.Increases = record.increases
	out.Calls = record.calls
	out.Evictions = score.evictions
	out.PodsRun = score.podsRun
	out.LastBoundSeconds = max(0, score.lastBound.Sub(r.started).Seconds())
	out.lowestRunning = r.scorer.lowestRunning()
	out.Misses = slices.Clone(record.faults)
	if s.Duration.Duration > 0 {
		out.Cost = r.costSeconds / r.sampled.Sub(r.started).Seconds()
		out.Pending = 0 // The run ends in mid-action, so pods may be waiting and orders open.
	} else {
		out.Misses = slices.Concat(out.Misses, r.cloud.openOrders(), r.scorer.starvedDaemons())
	}
	if s.LowerBound > 0 {
		out.OverBound = out.Cost / s.LowerBound
	}
	out.judge(s.Expect)
	if _, err := r.script.result(); err != nil {
		out.miss("%v", err)
	}
	if r.autoscaler.Exited() {
		out.miss("the autoscaler exited: %s", r.autoscaler.lastWords())
		return out
	}
	used := r.autoscaler.usage()
	out.CPUSeconds = used.cpuSeconds
	out.PeakMiB = used.peakMiB
	if !settled {
		out.miss("still changing or waiting at the timeout")
	}
	return out
}
