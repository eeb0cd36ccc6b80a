package cli_test

import (
	"bytes"
	"encoding/json"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"

	"github.com/davit/davit/internal/cli"
	"github.com/davit/davit/internal/flags"
	"github.com/davit/davit/internal/report"
	"github.com/davit/davit/internal/simulate"
)

func simulateDrains(t *testing.T, args ...string) *simulate.Result {
	var out bytes.Buffer
	args = append([]string{"simulate", "-f", "testdata/drains.yaml", "--duration=2h", "--max-bulk-soft-taint-count=0", "-o", "json"}, args...)
	if code := cli.Execute(t.Context(), args, nil, &out, t.Output()); code != 0 {
		t.Fatalf("exit code %d", code)
	}
	var result report.Simulation
	if err := json.Unmarshal(out.Bytes(), &result); err != nil {
		t.Fatal(err)
	}
	result.Runs[0].Name = ""
	return result.Runs[0]
}

func TestFlagsThatChangeTheControllerChangeASimulation(t *testing.T) {
	values := map[string]string{
		"max-graceful-termination-sec": "1", "drain-priority-config": "0:1", "max-pod-eviction-time": "1s",
		"cordon-node-before-terminating": "false", "daemonset-eviction-for-empty-nodes": "true", "daemonset-eviction-for-occupied-nodes": "false",
		"node-delete-delay-after-taint": "1m", "node-deletion-delay-timeout": "5s", "node-deletion-batcher-interval": "1m",
		"max-bulk-soft-taint-count": "10", "scan-interval": "7m", "kube-client-qps": "0.1", "dry-run": "true",
	}
	draining := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.AddOnly(draining, flags.Draining)
	draining.VisitAll(func(f *pflag.Flag) {
		if !f.Hidden && values[f.Name] == "" {
			t.Errorf("--%s is not tried", f.Name)
		}
	})
	base := simulateDrains(t)
	if !cmp.Equal(base, simulateDrains(t, "--address=:1")) {
		t.Fatal("a flag with no bearing changes the result")
	}
	for name, value := range values {
		if cmp.Equal(base, simulateDrains(t, "--"+name+"="+value)) {
			t.Errorf("--%s=%s changes nothing", name, value)
		}
	}
}
