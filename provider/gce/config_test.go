package gce

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/davit/davit/provider"
)

func TestConfigFile(t *testing.T) {
	tests := map[string]struct {
		text       string
		want       configFile
		said, fail string
	}{
		"the cloud controller's keys pass in silence": {
			text: "[global]\nproject-id = acme\nnode-tags = a\nnode-tags = b\nmultizone = true\ntoken-url = nil\n", want: configFile{ProjectID: "acme"},
		},
		"a file saved on Windows": {text: "\ufeff[Global]\r\nProject-ID = \"acme\" ; ours\r\n", want: configFile{ProjectID: "acme"}},
		"an old endpoint":         {text: "[global]\napi-endpoint = https://c.example/compute/v1/projects/", want: configFile{APIEndpoint: "https://c.example/compute/v1/"}},
		"a pasted no-break space": {text: "[global]\nproject-id =\u00a0acme\n", fail: `project-id: "\u00a0acme" may hold only`},
		"a project with a domain": {text: "[global]\nproject-id = example.com:shop\n", want: configFile{ProjectID: "example.com:shop"}},
		"a misspelt key":          {text: "[global]\nprojectid = acme\n", said: "projectid"},
		"a misspelt section":      {text: "[globe]\nproject-id = acme\n", said: "globe"},
		"a key outside a section": {text: "\nproject-id = acme\n", fail: "gce.conf: 2:1"},
		"an endpoint of no kind":  {text: "[global]\napi-endpoint = compute.example\n", fail: `gce.conf: api-endpoint: "compute.example" is not`},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			var log strings.Builder
			got, err := readConfig(writeFile(t, "gce.conf", test.text), slog.New(slog.NewTextHandler(&log, nil)))
			if (err != nil) != (test.fail != "") || !strings.Contains(fmt.Sprint(err), test.fail) {
				t.Fatalf("got error %v, want %q", err, test.fail)
			}
			same(t, "settings", got, test.want)
			if (log.Len() > 0) != (test.said != "") || !strings.Contains(log.String(), test.said) {
				t.Errorf("the log has %q, want %q", &log, test.said)
			}
		})
	}
}

func TestHome(t *testing.T) {
	onGCE := func(context.Context) (location, error) { return location{project: "host", name: "europe-west4-b"}, nil }
	elsewhere := func(context.Context) (location, error) { return location{}, errors.New("not on GCE") }
	for _, test := range []struct {
		file     configFile
		regional bool
		machine  func(context.Context) (location, error)
		want     string
	}{
		{configFile{ProjectID: "acme", LocalZone: "us-central1-a"}, false, elsewhere, zoneA},
		{configFile{ProjectID: "acme", LocalZone: "us-central1"}, true, elsewhere, region},
		{configFile{ProjectID: "acme"}, false, onGCE, "projects/acme/zones/europe-west4-b"},
		{configFile{}, true, onGCE, "projects/host/regions/europe-west4"},
		{configFile{ProjectID: "acme"}, false, elsewhere, "discovery needs project-id and local-zone in --cloud-config: not on GCE"},
		{configFile{LocalZone: "us-central1"}, false, onGCE, `local-zone "us-central1" is not a zone; to search a region, add --regional`},
	} {
		home, err := test.file.home(t.Context(), test.regional, test.machine)
		got := home.String()
		if err != nil {
			got = err.Error()
		}
		same(t, "home", got, test.want)
	}
}

func TestTokenURL(t *testing.T) {
	c := newCloud(t)
	c.bearer = "cluster-token"
	g := c.add(zoneA, "pool-a", 1, plain())
	config := everything
	config.CloudConfig = c.configFile(t, "token-url = "+c.url+"/exchange\n"+`token-body = "{\"cluster\":\"c\"}"`)
	same(t, "target", c.open(t, config).read(g).Target, 1)

	config.CloudConfig = c.configFile(t, "token-url = "+c.url+"/exchange\n")
	if _, err := c.open(t, config).Groups(t.Context()); !strings.Contains(fmt.Sprint(err), "token-url: ") {
		t.Errorf("a refused exchange gave %v", err)
	}
}

var badPatterns = map[string]string{
	"asg:tag=a":                                  `must start with "mig:"`,
	"mig:namePrefix=a":                           "a max that is at least 1",
	"mig:namePrefix=a,min=3,max=2":               "at least min",
	"mig:max=2":                                  "needs a namePrefix",
	"mig:namePrefix=(,max=2":                     "namePrefix: error parsing regexp",
	"mig:namePrefix=a,max=two":                   "max: ",
	"mig:namePrefix=a,max=2,zone=b":              "zone: the keys are",
	"mig:namePrefix=,max=2":                      "it needs a namePrefix",
	"mig:namePrefix=a,max=2,regionalGroups=true": "regionalGroups needs --regional",
}

func TestBadFlags(t *testing.T) {
	configs := map[string]provider.Config{
		"no node groups":                     {},
		`--nodes: "pool" is not of the form`: {Nodes: []provider.StaticGroup{{Name: "pool"}}},
	}
	for flag, want := range badPatterns {
		configs[want] = provider.Config{AutoDiscovery: []string{flag}}
	}
	for want, config := range configs {
		if _, err := parseSelection(config); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%+v gave %v, want %s", config, err, want)
		}
	}
}

func FuzzFlags(f *testing.F) {
	for flag := range badPatterns {
		f.Add(flag)
	}
	f.Add("mig:namePrefix=a,min=1,max=2")
	f.Add("https://x/" + region + "/instanceGroupManagers/a")
	f.Fuzz(func(t *testing.T, text string) {
		if p, err := parsePattern(text); err == nil && (p.low < 0 || p.high < max(1, p.low)) {
			t.Errorf("limits %+v", p.limits)
		}
		if m, err := parseMIG(text); err == nil {
			if again, err := parseMIG(m.id()); err != nil || again != m {
				t.Errorf("%+v reads back as %+v, %v", m, again, err)
			}
		}
	})
}
