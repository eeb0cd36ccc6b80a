package cloudcontroller

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
	"k8s.io/cloud-provider/names"
)

func parsed(t *testing.T, args string) (*manager, error) {
	t.Helper()
	m, err := newManager(Cloud{
		Name:        "sky",
		Flags:       func(flags *pflag.FlagSet) { flags.String("tags", "", "Tags to add.") },
		Controllers: []Controller{{Name: "tagging-controller", Alias: "tagging", OptIn: true}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return m, m.parse(strings.Fields(args))
}

func TestFlags(t *testing.T) {
	for name, c := range map[string]struct{ args, refusal string }{
		"no flag is needed":              {"", ""},
		"upstream's flags are read":      {"--cloud-provider=sky --v=2 --leader-elect=false --use-service-account-credentials --concurrent-node-syncs=4", ""},
		"the cloud's flags are read":     {"--tags=a=b --controllers=*,tagging", ""},
		"another cloud is refused":       {"--cloud-provider=sea", "only serves --cloud-provider=sky"},
		"an unknown flag is refused":     {"--nonsense", "unknown flag: --nonsense"},
		"an argument is refused":         {"now", "takes no arguments"},
		"an unknown controller":          {"--controllers=ipam", `"ipam" is not in the list`},
		"routes need a cluster CIDR":     {"--configure-cloud-routes=true", "needs --cluster-cidr"},
		"unless their controller is off": {"--configure-cloud-routes=true --controllers=*,-route", ""},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := parsed(t, c.args)
			if (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("got %v, want %q", err, c.refusal)
			}
		})
	}
}

func TestControllerSelection(t *testing.T) {
	for name, c := range map[string]struct {
		args, controller string
		want             bool
	}{
		"the library's run by default": {"", names.ServiceLBController, true},
		"an opt-in one does not":       {"", "tagging-controller", false},
		"an alias turns one on":        {"--controllers=*,tagging", "tagging-controller", true},
		"an alias turns one off":       {"--controllers=*,-service", names.ServiceLBController, false},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := parsed(t, c.args)
			if err != nil {
				t.Fatal(err)
			}
			if got := m.enabled(c.controller); got != c.want {
				t.Errorf("enabled(%s) = %v", c.controller, got)
			}
		})
	}
}

func TestHelpListsEveryKindOfFlag(t *testing.T) {
	m, _ := parsed(t, "")
	var help strings.Builder
	m.printHelp(&help)
	for _, flag := range []string{"--cloud-config", "--tags", "--logging-format"} {
		if !strings.Contains(help.String(), flag) {
			t.Errorf("the help lacks %s", flag)
		}
	}
}

func TestNoGlobalFlagReachesTheProgramsOtherCommands(t *testing.T) {
	pflag.CommandLine.VisitAll(func(f *pflag.Flag) { t.Errorf("--%s is global", f.Name) })
}
