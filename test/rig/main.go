// Command rig measures a node autoscaler from outside, against a real Kubernetes control plane
// and a cloud that speaks the stock external gRPC protocol. docs/rig.md describes it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

// The exit codes.
const (
	passed  = 0
	missed  = 1
	misused = 2
)

type options struct {
	binary string
	flags  []string
	bare   bool
	kills  int

	apply     string
	scenarios []string

	scale, churn, stuck int
}

func main() {
	klog.SetLogger(logr.Discard()) // Watches complain when a finished run's API server goes.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	context.AfterFunc(ctx, stop) // A second signal ends the rig at once.
	os.Exit(rig(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func rig(ctx context.Context, args []string, stdout, stderr io.Writer) (exitCode int) {
	o, err := parseOptions(args, stderr)
	if errors.Is(err, flag.ErrHelp) {
		return passed
	}
	if err != nil {
		return misused
	}
	all, err := o.measurements()
	if err != nil {
		fmt.Fprintln(stderr, "rig:", err)
		return misused
	}
	good := 0
	for _, m := range all {
		if m.attempt(ctx, stdout, stderr) {
			good++
		}
		if ctx.Err() != nil {
			return missed
		}
	}
	fmt.Fprintf(stdout, "%d passed, %d failed\n", good, len(all)-good)
	if good < len(all) {
		return missed
	}
	return passed
}

// parseOptions writes its own errors, as the flag package does.
func parseOptions(args []string, stderr io.Writer) (options, error) {
	var o options
	set := flag.NewFlagSet("rig", flag.ContinueOnError)
	set.SetOutput(stderr)
	set.StringVar(&o.binary, "bin", "davit", "the autoscaler to run")
	flags := set.String("flags", "", "more flags for the autoscaler")
	set.BoolVar(&o.bare, "bare", false, "pass only -flags, and an admin KUBECONFIG in the environment")
	set.IntVar(&o.kills, "kills", 0, "kill and restart the autoscaler this many times, each right after something changes")
	set.StringVar(&o.apply, "apply", "", "a file of more objects for each scenario")
	set.IntVar(&o.scale, "scale", 0, "measure speed and memory on this many nodes")
	set.IntVar(&o.churn, "churn", 0, "with -scale, replace this many bound pods a second, and send node heartbeats")
	set.IntVar(&o.stuck, "stuck", 0, "with -scale, keep this many pods pending that fit no group")
	err := set.Parse(args)
	o.flags = strings.Fields(*flags)
	o.scenarios = set.Args()
	return o, err
}

func (o options) validate() error {
	switch {
	case min(o.kills, o.scale, o.churn, o.stuck) < 0:
		return errors.New("-kills, -scale, -churn and -stuck cannot be negative")
	case o.scale == 0 && len(o.scenarios) == 0:
		return errors.New("give scenario files or -scale")
	case o.scale == 0 && o.churn+o.stuck > 0:
		return errors.New("-churn and -stuck need -scale")
	case len(o.scenarios) == 0 && (o.kills > 0 || o.apply != ""):
		return errors.New("-kills and -apply need scenario files")
	}
	if _, err := exec.LookPath(o.binary); err != nil {
		return fmt.Errorf("-bin: %w", err)
	}
	return nil
}

// measurements reads every file first, so that a mistake in the last does not wait for the others' runs.
func (o options) measurements() (all []measurement, err error) {
	if err := o.validate(); err != nil {
		return nil, err
	}
	if o.scale > 0 {
		all = append(all, measurement{"scale", func(t *session) outcome { return runScale(t, o) }})
	}
	for _, path := range o.scenarios {
		s, err := loadScenario(path, o.apply)
		if err != nil {
			return nil, err
		}
		all = append(all, measurement{path, func(t *session) outcome { return runScenario(t, s, o) }})
	}
	return all, nil
}
