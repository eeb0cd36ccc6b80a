package flags

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan/placement"
)

const (
	schedulerHead = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n"
	priceList     = "---\ngroups:\n  spot: &low 0.031\n  123: \"2\"\ninstanceTypes:\n  m5.large: *low\n"
)

func TestPriceFileInAnyEncoding(t *testing.T) {
	want := fleet.Prices{Groups: map[string]float64{"spot": 0.031, "123": 2}, InstanceTypes: map[string]float64{"m5.large": 0.031}}
	for name, text := range map[string]string{
		"YAML":         priceList,
		"JSON":         `{"groups": {"spot": 0.031, "123": 2}, "instanceTypes": {"m5.large": 3.1e-2}}`,
		"BOM and CRLF": "\ufeff" + strings.ReplaceAll(priceList, "\n", "\r\n"),
		"UTF-16":       must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(priceList)),
	} {
		if diff := cmp.Diff(want, mustParse(t, "--price-file="+writeFile(t, text)).Plan.Fleet.Prices); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestBadPriceFiles(t *testing.T) {
	for text, want := range map[string]string{
		"":                             "the file is empty",
		"groups:":                      "it holds no prices",
		"- a":                          "line 1: want lines of the form",
		"group:\n  a: 1":               `line 1: unknown field "group"`,
		"groups:\n  a: $1":             `line 2: groups: "a": want an hourly price`,
		"groups:\n  a: 0":              "above zero",
		"groups:\n  a: NaN":            "above zero",
		"groups:\n  a: {b: 1}":         "above zero",
		"groups:\n  a: 1\n  a: 2":      `line 3: "a" is there twice`,
		"groups: {a: 1}\n---\ngroups:": "a second document",
		"groups: {a: 1":                "yaml:",
		strings.Repeat("#\n", 1<<19+1): "larger than 1 MiB",
	} {
		path := writeFile(t, text)
		_, err := Parse([]string{"--price-file=" + path})
		wantError(t, err, "--price-file "+path+": ")
		wantError(t, err, want)
	}
}

const honourableScheduler = schedulerHead + `
healthzBindAddress: 0.0.0.0:10251
clientConnection: {kubeconfig: /etc/kubernetes/scheduler.conf, newerField: 1}
extenders:
- {urlPrefix: "http://localhost", prioritizeVerb: p, managedResources: [{name: example.com/b, ignoredByScheduler: true}, {name: example.com/c}]}
profiles:
- schedulerName: default-scheduler
  plugins:
    multiPoint:
      enabled: [{name: NodeAffinity, weight: 5}]
      disabled: [{name: NodeAffinity}, {name: ImageLocality}]
  pluginConfig:
  - name: NodeResourcesFit
    args:
      ignoredResources: [example.com/a]
      ignoredResourceGroups: [example.org]
      scoringStrategy: {type: MostAllocated}
  - name: PodTopologySpread
    args:
      defaultingType: List
      defaultConstraints: [{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: ScheduleAnyway}]
`

func TestSchedulerConfiguration(t *testing.T) {
	s := mustParse(t, "--scheduler-config-file="+writeFile(t, honourableScheduler))
	want := placement.SchedulerSettings{Packs: true,
		Fit: fit.Options{IgnoredResources: []string{"example.com/b", "example.com/a"}, IgnoredResourceGroups: []string{"example.org"}}}
	if diff := cmp.Diff(want, s.Plan.Placement.Scheduler); diff != "" {
		t.Error(diff)
	}
	if len(s.Notices) != 2 || !strings.Contains(s.Notices[0].Text, "extender") || !strings.Contains(s.Notices[1].Text, "default spread") {
		t.Errorf("want the scoring that is not modelled named, got %q", s.Notices.Texts())
	}
}

func TestScoringThatIsLeftOutIsNamed(t *testing.T) {
	s, err := parseScheduler([]byte("---\n---\n" + schedulerHead + `
profiles:
- plugins: {score: {disabled: [{name: "*"}]}}
  pluginConfig:
  - {name: InterPodAffinity, args: {kind: InterPodAffinityArgs, hardPodAffinityWeight: 2}}
  - {name: VolumeBinding, args: {bindTimeoutSeconds: 60}}
  - {name: NodeAffinity, args: {addedAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 1}]}}}
  - {name: Other, args: {a: 1}}
`))
	want := []string{"the changes to plugins.score", "InterPodAffinity.hardPodAffinityWeight", "NodeAffinity.addedAffinity", `the arguments of plugin "Other"`}
	if diff := cmp.Diff(want, s.unmodelled); err != nil || diff != "" {
		t.Error(err, diff)
	}
}

func TestSchedulerConfigurationsThatFitCannotHonour(t *testing.T) {
	argument := func(plugin, args string) string {
		return "profiles: [{pluginConfig: [{name: " + plugin + ", args: " + args + "}]}]"
	}
	for text, want := range map[string]string{
		"profiles: [{}, {}]":                                                 "line 3: davit cannot honour more than one profile",
		"extenders: [{urlPrefix: x, filterVerb: f}]":                         `the filter of extender "x"`,
		"profiles: [{plugins: {filter: {disabled: [{name: NodePorts}]}}}]":   "disabling plugin NodePorts in filter",
		"profiles: [{plugins: {multiPoint: {disabled: [{name: '*'}]}}}]":     "disabling plugin NodeUnschedulable",
		"profiles: [{plugins: {permit: {enabled: [{name: Coscheduling}]}}}]": `plugin "Coscheduling", enabled in permit`,
		"profiles: [{plugins: {filters: {}}}]":                               `unknown field "filters"`,
		"profile: []":                                                        `unknown field "profile"`,
		"profiles: 3":                                                        "line 3: profiles: must be a list, not 3",
		"profiles: [{plugins: {},\n plugins: {}}]":                           `line 4: "plugins" is there twice`,
		"extenders:\n- urlPrefix: a\n- filterVerb: f":                        "line 5: davit cannot honour the filter",
		argument("NodePorts", "{\n a: 1}"):                                   `line 4: unknown field "a"`,
		argument("NodeResourcesFit", "{\n ignoredResources: a}"):             "line 4: profiles[0].pluginConfig[0].args.ignoredResources: must be a list",
		argument("NodeAffinity", "{addedAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {}}}"): "NodeAffinity.addedAffinity.required",
		argument("PodTopologySpread", "{defaultConstraints: [{whenUnsatisfiable: DoNotSchedule}]}"):       "PodTopologySpread.defaultConstraints",
		argument("NodeResourcesFit", "{ignoredResource: [a]}"):                                            `unknown field "ignoredResource"`,
		argument("NodeResourcesFit", "{scoringStrategy: {type: Most}}"):                                   `unknown scoring strategy "Most"`,
	} {
		_, err := parseScheduler([]byte(schedulerHead + text))
		wantError(t, err, want)
	}
	_, err := parseScheduler([]byte("kind: Pod"))
	wantError(t, err, "want kind KubeSchedulerConfiguration")
}

func FuzzFiles(f *testing.F) {
	f.Add(priceList)
	f.Add(honourableScheduler)
	f.Add("groups: &a {a: *a}")
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = parseScheduler([]byte(text))
		if prices, err := parsePrices([]byte(text)); err == nil {
			for name, price := range prices.Groups {
				if !(price > 0 && price <= maxPrice) {
					t.Errorf("%s costs %v", name, price)
				}
			}
		}
	})
}
