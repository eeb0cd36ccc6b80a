package telemetry

import (
	"fmt"
	"io"
	"log/slog"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// BenchmarkReports measures each kind of report on 5,000 unneeded nodes in 50 groups, at --v=4.
func BenchmarkReports(b *testing.B) {
	store, groups := cluster.NewStore(), make([]provider.Group, 50)
	for i := range 5000 {
		g, name := &groups[i%len(groups)], fmt.Sprint("node-", i)
		g.ID, g.Max, g.Target, g.Instances = fmt.Sprint("group-", i%len(groups)), 100, g.Target+1, append(g.Instances, provider.Instance{ID: name})
		store.Set(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.NodeSpec{ProviderID: name}, Status: corev1.NodeStatus{
			Allocatable: corev1.ResourceList{"cpu": resource.MustParse("4")}, Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}})
	}
	config := testConfig(io.Discard)
	config.Log = slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: levelDetail}))
	in := plan.Input{Now: epoch, Cluster: store.Snapshot(), Cloud: fleet.Cloud{Groups: groups}}
	r, pass := New(config), engine.Pass{Input: in, Plan: plan.Make(in, config.Plan)}
	r.Planned(pass)
	for _, c := range []struct {
		name   string
		report func()
	}{
		{"on the loop", func() { r.Planned(pass) }},
		{"review", func() { r.review(r.latest.Load()) }},
		{"status", func() {
			r.status.last = newStatus(r.latest.Load(), r.status.last, epoch)
			_ = r.status.fill(&corev1.ConfigMap{}, r.latest.Load())
		}},
		{"scrape", func() { get(r, "/metrics") }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				c.report()
			}
		})
	}
}
