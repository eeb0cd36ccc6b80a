package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

// This file turns scrapes of a running davit into Prometheus's rule tests. A scene of a second or
// two is stretched over many minutes: what moved in it goes on moving, and the rest stands still.

// scrape has the value of each series.
type scrape map[string]float64

// scene is a replica at two moments, with passes between them if it makes any.
type scene struct{ before, after scrape }

const (
	lastPass     = `cluster_autoscaler_last_activity{activity="main"}`
	lastGoodPass = `cluster_autoscaler_last_activity{activity="mainSuccessful"}`
	processStart = "process_start_time_seconds"
)

func (d *davit) scrape() scrape {
	var page string
	d.until("the metrics", func() (served bool) {
		var status int
		status, page = d.request(http.MethodGet, "/metrics")
		return status == http.StatusOK
	})
	values := scrape{}
	for line := range strings.Lines(page) {
		if cut := strings.LastIndexByte(line, ' '); cut > 0 && line[0] != '#' {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[cut:]), 64)
			check(d.w, err)
			values[line[:cut]] = value
		}
	}
	return values
}

// record waits until each of the series is above zero, and records what follows.
func (d *davit) record(series ...string) scene {
	d.w.Helper()
	for _, name := range series {
		d.until(name, func() bool { return d.metric(name) > 0 })
	}
	s := scene{before: d.scrape()}
	// A replica that makes no passes may still count errors. A scrape may catch either half reported,
	// so a second one has to follow it.
	pulse := lastPass
	if s.before[pulse] == 0 && slices.Contains(series, cloudErrors) {
		pulse = cloudErrors
	}
	for i := 0; i < 2 && s.before[pulse] > 0; i++ {
		last := d.metric(pulse)
		d.until(pulse+" to rise", func() bool { return d.metric(pulse) > last })
	}
	s.after = d.scrape()
	return s
}

// span is so many minutes of a target's life.
type span struct {
	scene
	minutes int
	// up is the value of the series of that name.
	up string
}

func (s scene) lasting(minutes int) span { return span{s, minutes, "1"} }

// down is a target that does not answer, and unlisted one that Prometheus does not know of.
func down(minutes int) span     { return span{minutes: minutes, up: "0"} }
func unlisted(minutes int) span { return span{minutes: minutes, up: "stale"} }

// crashLoop has the lives take turns for a minute each, with the kubelet's longest wait between two.
func crashLoop(lives ...scene) (spans []span) {
	for i := range storyLength / 6 {
		spans = append(spans, lives[i%len(lives)].lasting(1), down(5))
	}
	return spans
}

// storyLength is in minutes. A target's last span goes on until then.
const storyLength = 90

// target is a pod of the release "davit" in a namespace.
type target struct {
	namespace string
	spans     []span
}

const home, elsewhere = "home", "elsewhere"

func replica(spans ...span) target { return target{home, spans} }

// firing has, for each alert that may fire, the minutes throughout which it must. One that is not
// for the install at home begins with its namespace, as in "elsewhere/DavitAbsent".
type firing map[string]period

// period must be over at the story's end, unless it lasts until then.
type period struct{ from, to int }

func from(minute int) period { return period{minute, storyLength} }

// story is what one Prometheus scrapes, and what it must make of it.
type story struct {
	targets []target
	want    firing
	// values are the chart's, if not [monitored].
	values string
}

func targets(all ...target) []target { return all }

var timestampPattern = regexp.MustCompile(`^(cluster_autoscaler_last_activity|process_start_time_seconds|\w+_timestamp_seconds)\b`)

// stretch gives a series' value for each minute. dates has the story's time for each real one, which
// is when it was first seen, so that a time which outlasts a restart does so here too.
func (t target) stretch(series string, dates map[float64]float64) (values []string) {
	var grown, process float64
	for i, s := range t.spans {
		if i == len(t.spans)-1 {
			s.minutes = storyLength + 1 - len(values)
		}
		if s.after[processStart] != process {
			grown, process = 0, s.after[processStart]
		}
		scraped, present := s.after[series]
		for range s.minutes {
			value, now := scraped, float64(60*len(values)+1)
			switch timestamp := timestampPattern.MatchString(series); {
			case series == "up":
				values = append(values, s.up)
				continue
			case !present:
				values = append(values, "stale")
				continue
			case timestamp && scraped != s.before[series]:
				value = now
			case timestamp && scraped != 0:
				if dates[scraped] == 0 {
					dates[scraped] = now
				}
				value = dates[scraped]
			case timestamp:
			case strings.Contains(series, "_total"):
				grown += scraped - s.before[series]
				value += grown
			}
			values = append(values, strconv.FormatFloat(value, 'f', -1, 64))
		}
	}
	return values
}

// ruleTest is a file for "promtool test rules".
type ruleTest struct {
	RuleFiles []string    `json:"rule_files"`
	Tests     []testGroup `json:"tests"`
}

type testGroup struct {
	Interval string        `json:"interval"`
	Series   []inputSeries `json:"input_series"`
	Queries  []queryTest   `json:"promql_expr_test"`
}

type inputSeries struct {
	Series string `json:"series"`
	Values string `json:"values"`
}

// queryTest wants a query to give nothing.
type queryTest struct {
	Expr string `json:"expr"`
	At   string `json:"eval_time"`
}

// input labels the series as the ServiceMonitor would. It leaves out those that no rule names.
func (s story) input(rules string) (input []inputSeries) {
	dates := map[string]map[float64]float64{}
	for i, t := range s.targets {
		all := scrape{"up": 1}
		for _, span := range t.spans {
			maps.Copy(all, span.after)
		}
		for _, series := range slices.Sorted(maps.Keys(all)) {
			name, labels, _ := strings.Cut(strings.TrimSuffix(series, "}"), "{")
			if !strings.Contains(rules, name) {
				continue
			}
			if dates[series] == nil {
				dates[series] = map[float64]float64{}
			}
			input = append(input, inputSeries{fmt.Sprintf(`%s{namespace=%q,job="davit",instance="pod-%d",%s}`, name, t.namespace, i, labels),
				strings.Join(t.stretch(series, dates[series]), " ")})
		}
	}
	return input
}

// queries each find what is wrong: an alert that does not fire all through its period, one that
// outlasts it, or one that is not wanted at all.
func (s story) queries() (queries []queryTest) {
	ask := func(minute int, format string, a ...any) {
		queries = append(queries, queryTest{fmt.Sprintf(format, a...), fmt.Sprint(minute, "m")})
	}
	unwanted := fmt.Sprintf(`count_over_time(ALERTS{alertstate="firing"}[%dm])`, storyLength)
	for key, p := range s.want {
		namespace, name, found := strings.Cut(key, "/")
		if !found {
			namespace, name = home, key
		}
		alert := fmt.Sprintf(`ALERTS{alertstate="firing",alertname=%q,namespace=%q}`, name, namespace)
		ask(p.to, `count_over_time(absent(%s)[%dm:1m])`, alert, p.to-p.from)
		if p.to < storyLength {
			ask(storyLength, "%s", alert)
		}
		unwanted += fmt.Sprintf(" unless count_over_time(%s[%dm])", alert, storyLength)
	}
	ask(storyLength, "%s", unwanted)
	return queries
}

var renderedRules sync.Map // namespace and values -> rule file

// rulesOf returns the rule file of a release, as the Prometheus operator would write it.
func rulesOf(t testing.TB, namespace, values string) string {
	if rules, known := renderedRules.Load(namespace + values); known {
		return rules.(string)
	}
	out, err := helm(t, values, "template", "davit", "--namespace="+namespace)
	check(t, err)
	rules := string(objects[struct{ Spec json.RawMessage }](t, out, "PrometheusRule")[0].Spec)
	renderedRules.Store(namespace+values, rules)
	return rules
}

// tell runs a story through promtool, with the rules of each release in it.
func (w *world) tell(name string, s story) {
	w.Helper()
	if s.values == "" {
		s.values = monitored
	}
	files := map[string]string{}
	for _, t := range s.targets {
		files[t.namespace] = w.file("rules.yaml", rulesOf(w, t.namespace, s.values))
	}
	test, err := json.Marshal(ruleTest{slices.Sorted(maps.Values(files)), []testGroup{{"1m", s.input(rulesOf(w, home, s.values)), s.queries()}}})
	check(w, err)
	if out, err := exec.Command(kubetest.Tool(w, "promtool"), "test", "rules", w.file("test.yaml", string(test))).CombinedOutput(); err != nil {
		w.Errorf("%s: %v\n%s", name, err, out)
	}
}
