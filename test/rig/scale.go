package main

import (
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

const (
	scaleGroups  = 50
	nodeMilliCPU = 32000
	poolLabel    = "pool"
	reactions    = 5
)

// scaleReport is the outcome of -scale. docs/rig.md describes the fields.
type scaleReport struct {
	Nodes                int       `json:"nodes"`
	Pods                 int       `json:"pods"`
	Stuck                int       `json:"stuckPods,omitempty"`
	ChurnPerSecond       float64   `json:"churnPerSecond,omitempty"`
	HeartbeatsPerSecond  float64   `json:"heartbeatsPerSecond,omitempty"`
	StartSeconds         float64   `json:"startSeconds"`
	IdleCPUPerMinute     float64   `json:"idleCPUSecondsPerMinute"`
	IdleCallsPerMinute   int       `json:"idleCallsPerMinute"`
	ReactionSeconds      []float64 `json:"reactionSeconds"`
	MedianReaction       float64   `json:"medianReactionSeconds"`
	BurstSeconds         float64   `json:"burstSeconds"`
	BurstCreationSeconds float64   `json:"burstCreationSeconds"`
	PeakMiB              float64   `json:"peakMiB"`
	Misses               []string  `json:"misses"`
}

func (r *scaleReport) misses() []string { return r.Misses }

// scaleRun measures the autoscaler on a large, full cluster. No scheduler runs: the rig marks
// pods unschedulable itself, and the machines that it is asked for stay booting.
type scaleRun struct {
	t          *session
	cluster    *kubetest.Cluster
	cloud      *cloud
	autoscaler *autoscaler
	// wanted is how many machines the pods made so far need.
	wanted int
	report scaleReport
}

func runScale(t *session, o options) *scaleReport {
	s := scaleScenario(o.scale)
	r := &scaleRun{t: t, cloud: newCloud(t, s), report: scaleReport{Nodes: o.scale, Pods: o.scale * podsPerNode, Stuck: o.stuck}}
	var loaded population
	r.cluster = kubetest.Start(t, kubetest.Options{EtcdFlags: etcdFlags, Preload: func(etcdURL string) {
		loaded = populate(newPreloader(t, etcdURL), r.cloud, o.scale)
	}})
	r.cloud.client = r.cluster.Client
	r.autoscaler = newAutoscaler(t, r.cluster, serve(t, r.cloud), s, o)
	t.await("the API server's pod cache", 10*time.Minute, func() bool {
		_, err := r.cluster.Client.CoreV1().Pods(metav1.NamespaceAll).List(t.Context(), metav1.ListOptions{ResourceVersion: "0", LabelSelector: "app=none"})
		return err == nil
	})
	r.makeStuck(o.stuck)

	r.measureStart()
	var churning *churn
	if o.churn > 0 {
		churning = startChurn(t.Context(), r.cluster.Client, loaded, o.churn)
	}
	t.sleep(20 * time.Second)
	r.measureIdle()
	r.measureReactions()
	r.measureBurst()
	t.sleep(15 * time.Second) // A second purchase for the same pods would come now.

	out := &r.report
	out.PeakMiB = r.autoscaler.usage().peakMiB
	if churning != nil {
		churning.stop(out)
	}
	record := r.cloud.read()
	out.Misses = append(out.Misses, record.faults...)
	if record.launched != r.wanted {
		out.Misses = append(out.Misses, fmt.Sprintf("%d nodes requested, want %d", record.launched, r.wanted))
	}
	return out
}

func scaleScenario(nodes int) *scenario {
	s := &scenario{Flags: []string{"--max-node-provision-time=2h"}}
	s.Cloud.Latency.Duration = time.Millisecond
	s.Cloud.BootTime.Duration = time.Hour
	for i := range scaleGroups {
		g := &nodeGroup{ObjectMeta: metav1.ObjectMeta{Name: poolName(i)}}
		// A small cluster's groups still need room for the burst.
		g.Spec.MaxSize = max(nodes, 100)
		g.Spec.HourlyPrice = 1.536
		g.Spec.Template.Labels = map[string]string{poolLabel: g.Name, corev1.LabelTopologyZone: fmt.Sprintf("zone-%d", i%3)}
		g.Spec.Template.Status.Allocatable = resources(nodeMilliCPU, "128Gi")
		g.Spec.Template.Status.Allocatable[corev1.ResourcePods] = resource.MustParse("110")
		s.groups = append(s.groups, g)
	}
	return s
}

func poolName(i int) string { return fmt.Sprintf("g%02d", i) }

func (r *scaleRun) measureStart() {
	r.markUnschedulable(r.demand("first", onePod))
	began := time.Now()
	r.autoscaler.start()
	r.report.StartSeconds = r.awaitScaleUp("the first pod", began)
}

func (r *scaleRun) measureIdle() {
	cpu, calls := r.autoscaler.usage().cpuSeconds, r.cloud.read().calls
	r.t.sleep(time.Minute)
	r.report.IdleCPUPerMinute = r.autoscaler.usage().cpuSeconds - cpu
	r.report.IdleCallsPerMinute = r.cloud.read().calls - calls
}

func (r *scaleRun) measureReactions() {
	for i := range reactions {
		pods := r.demand(fmt.Sprint("single", i), onePod)
		began := time.Now()
		r.markUnschedulable(pods)
		r.report.ReactionSeconds = append(r.report.ReactionSeconds, r.awaitScaleUp("a single pod", began))
		// Uneven pauses meet an autoscaler that scans at different points of its period.
		r.t.sleep(time.Duration(3+i) * time.Second)
	}
	r.report.MedianReaction = slices.Sorted(slices.Values(r.report.ReactionSeconds))[reactions/2]
}

func (r *scaleRun) measureBurst() {
	pods := r.demand("burst", burst)
	began := time.Now()
	r.markUnschedulable(pods)
	r.report.BurstCreationSeconds = time.Since(began).Seconds()
	r.report.BurstSeconds = r.awaitScaleUp("the burst", began)
}

// awaitScaleUp returns the seconds from began until the last machine wanted was requested.
func (r *scaleRun) awaitScaleUp(what string, began time.Time) float64 {
	r.t.await("a scale-up for "+what, 30*time.Minute, func() bool {
		if r.autoscaler.Exited() {
			r.t.Fatalf("the autoscaler exited before a scale-up for %s: %s", what, r.autoscaler.lastWords())
		}
		return r.cloud.read().launched >= r.wanted
	})
	return r.cloud.read().lastIncrease.Sub(began).Seconds()
}
