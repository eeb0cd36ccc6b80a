package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/davit/davit/internal/kubetest"
)

// autoscaler is the program being measured.
type autoscaler struct {
	*kubetest.Process
	t         *session
	binary    string
	args, env []string
	started   time.Time
}

// newAutoscaler prepares the role and the flags that Cluster Autoscaler would be given.
func newAutoscaler(t *session, cluster *kubetest.Cluster, cloudAddress string, s *scenario, o options) *autoscaler {
	a := &autoscaler{t: t, binary: o.binary}
	if o.bare {
		a.args = o.flags
		a.env = []string{"KUBECONFIG=" + cluster.Kubeconfig}
		return a
	}
	const read = "get list watch"
	const capacity = "provisioningrequests provisioningrequests/status capacitybuffers capacitybuffers/status capacityquotas capacityquotas/status"
	rules := append(slices.Clone(s.ExtraRules), kubetest.Rule("autoscaling.x-k8s.io", capacity, read+" update patch delete"))
	for _, resource := range s.ExtraReads {
		rules = append(rules, kubetest.Rule("", resource, read))
	}
	config := filepath.Join(t.TempDir(), "cloud.yaml")
	t.check(os.WriteFile(config, fmt.Appendf(nil, "address: %q\n", cloudAddress), 0o600))
	usual := []string{
		"--cloud-provider=externalgrpc", "--cloud-config=" + config, "--kubeconfig=" + cluster.StockKubeconfig(t, rules...),
		"--leader-elect=false", "--address=" + kubetest.FreeAddress(t),
	}
	a.args = slices.Concat(usual, s.Flags, o.flags)
	return a
}

func (a *autoscaler) start() {
	cmd := exec.Command(a.binary, a.args...)
	cmd.Env = append(os.Environ(), a.env...)
	a.Process = kubetest.RunCommand(a.t, cmd)
	a.started = time.Now()
}

// usage is what the process has used since it last started.
type usage struct{ cpuSeconds, peakMiB float64 }

func (a *autoscaler) usage() usage {
	process, err := procfs.NewProc(a.PID())
	if err != nil {
		a.t.Fatalf("%v; the autoscaler's log ends: %s", err, a.lastWords())
	}
	stat, err := process.Stat()
	a.t.check(err)
	status, err := process.NewStatus()
	a.t.check(err)
	return usage{cpuSeconds: stat.CPUTime(), peakMiB: float64(status.VmHWM) / (1 << 20)}
}

func (a *autoscaler) lastWords() string {
	output := strings.TrimSpace(a.Output())
	return output[strings.LastIndexByte(output, '\n')+1:]
}
