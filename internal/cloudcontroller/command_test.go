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
		PodRanges:   true,
		Controllers: []Controller{{Name: "tagging-controller", Alias: "tagging", OptIn: true}},
	})
	if err != nil {
		t.Fatal(err)
	}
	return m, m.parse(strings.Fields(args))
}

func TestFlags(t *testing.T) {
	const ranges = "--allocate-node-cidrs --cluster-cidr=10.244.0.0/16"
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
		"one pass is only for a dry run": {"--once", "--once needs --dry-run"},
		"a dry run may make one pass":    {"--dry-run --once", ""},
		"pod ranges need a cluster CIDR": {"--allocate-node-cidrs", "needs --cluster-cidr"},
		"unless node-ipam is off":        {"--allocate-node-cidrs --controllers=*,-node-ipam", ""},
		"pod ranges of both families":    {ranges + ",fd00::/48 --service-cluster-ip-range=10.0.0.0/16,fd01::/108 --node-cidr-mask-size-ipv6=80", ""},
		"two ranges of one family":       {ranges + ",10.245.0.0/16", "more than one range of a family"},
		"a bad range of Services":        {ranges + " --service-cluster-ip-range=10.0.0.0", "--service-cluster-ip-range: invalid CIDR"},
		"a Node larger than the cluster": {ranges + " --node-cidr-mask-size-ipv4=15", "/15 does not fit --cluster-cidr 10.244.0.0/16"},
		"an unknown allocator":           {ranges + " --cidr-allocator-type=IPAMFromCloud", "is not RangeAllocator or CloudAllocator"},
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
		"node-ipam waits for its flag": {"--cluster-cidr=10.0.0.0/8", "node-ipam", false},
		"and then runs":                {"--cluster-cidr=10.0.0.0/8 --allocate-node-cidrs", "node-ipam", true},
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
	for _, flag := range []string{"--cloud-config", "--tags", "--logging-format", "--dry-run", "--node-cidr-mask-size-ipv4"} {
		if !strings.Contains(help.String(), flag) {
			t.Errorf("the help lacks %s", flag)
		}
	}
}

func TestNoGlobalFlagReachesTheProgramsOtherCommands(t *testing.T) {
	pflag.CommandLine.VisitAll(func(f *pflag.Flag) { t.Errorf("--%s is global", f.Name) })
}
