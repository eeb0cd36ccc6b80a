package e2e

import (
	"encoding/json"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/davit/davit/internal/cluster"
)

const monitored = "{cloudProvider: aws, serviceMonitor: {enabled: true}, prometheusRule: {enabled: true}, grafanaDashboard: {enabled: true}}"

var (
	selectorPattern = regexp.MustCompile(`\b((?:davit|cluster_autoscaler)_\w+)(?:\{([^}]*)\})?`)
	matcherPattern  = regexp.MustCompile(`(\w+)!?="[^"]*"`)
	groupingPattern = regexp.MustCompile(`by \(([^)]*)\)`)
)

// queries returns those of the dashboard.
func queries(t *testing.T, rendered string) (all []string) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	check(t, json.Unmarshal([]byte(objects[corev1.ConfigMap](t, rendered, "ConfigMap")[0].Data["davit.json"]), &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			all = append(all, target.Expr)
		}
	}
	return all
}

// unanswered returns the queries that name a metric, a label or a value that the page lacks.
func unanswered(queries []string, page string) []string {
	return keep(slices.Clone(queries), func(query string) bool {
		selector := selectorPattern.FindStringSubmatch(query)
		if selector == nil {
			return true
		}
		var wanted []string
		for _, matcher := range matcherPattern.FindAllString(selector[2], -1) {
			wanted = append(wanted, strings.Replace(matcher, "!=", "=", 1))
		}
		if grouping := groupingPattern.FindStringSubmatch(query); grouping != nil {
			for label := range strings.SplitSeq(grouping[1], ", ") {
				wanted = append(wanted, label+"=")
			}
		}
		// Prometheus adds these two.
		wanted = keep(wanted, func(w string) bool { return !strings.HasPrefix(w, "job=") && w != "namespace=" })
		series := regexp.MustCompile(`(?m)^`+selector[1]+`[ {].*$`).FindAllString(page, -1)
		return !slices.ContainsFunc(series, func(line string) bool {
			return !slices.ContainsFunc(wanted, func(w string) bool { return !strings.Contains(line, "{"+w) && !strings.Contains(line, ","+w) })
		})
	})
}

func TestDashboardUsesMetricsThatExist(t *testing.T) {
	w := newWorld(t, group("a", 2))
	all := queries(t, render(t, monitored))
	// A pod that fits nothing and a drain that fails bring out the series that are not always there.
	w.queue(newApp("huge", "100"), 1)
	w.spare("a-0")
	d := w.start("--node-delete-delay-after-taint=1h")
	d.until("the taint", func() bool { return len(w.bearing(cluster.RemovalTaint)) == 1 })
	w.spare("a-1")
	var page string
	var missing []string
	defer func() {
		if len(missing) > 0 {
			t.Errorf("no series answers:\n%s", strings.Join(missing, "\n"))
		}
	}()
	d.until("every query to have a series", func() bool {
		_, page = d.request(http.MethodGet, "/metrics")
		missing = unanswered(all, page)
		return len(missing) == 0
	})
	wrong := []string{"davit_hourly_costs", `davit_groups{state="well"}`, "max by (group) (davit_group_hourly_cost)"}
	if caught := unanswered(wrong, page); len(all) == 0 || !slices.Equal(caught, wrong) {
		t.Errorf("checked %d queries, and of the wrong ones caught only %q", len(all), caught)
	}
	w.scale("huge", 0)
	d.finish(outcome{sizes: sizes{"a": 2}})
}

func TestServiceMonitorFindsTheService(t *testing.T) {
	t.Parallel()
	type monitor struct {
		Spec struct {
			Selector  metav1.LabelSelector
			Endpoints []struct{ Port string }
		}
	}
	out := render(t, monitored)
	spec, service := objects[monitor](t, out, "ServiceMonitor")[0].Spec, objects[corev1.Service](t, out, "Service")[0]
	if !labels.SelectorFromSet(spec.Selector.MatchLabels).Matches(labels.Set(service.Labels)) || spec.Endpoints[0].Port != service.Spec.Ports[0].Name {
		t.Errorf("%+v does not lead to %+v", spec, service)
	}
}
