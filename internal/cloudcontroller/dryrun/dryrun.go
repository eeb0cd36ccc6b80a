// Package dryrun shows what the cloud controller manager would change. A pass copies the Nodes and
// Services, and runs the library's own controllers on the copy, one after another and each until it
// has seen everything once. Their writes reach only the copy, where the next controller finds them.
package dryrun

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	cloudprovider "k8s.io/cloud-provider"
	managerconfig "k8s.io/cloud-provider/config"
	"k8s.io/controller-manager/pkg/features"
	"k8s.io/klog/v2"
)

// Run is a dry run's settings.
type Run struct {
	Kube     *rest.Config
	Settings managerconfig.CloudControllerManagerConfiguration
	// Enabled reports whether --controllers selects one of the library's controllers.
	Enabled func(controller string) bool
	// NewCloud builds a cloud that sends no write, and describes each to tell. Every pass has its own.
	NewCloud func(ctx context.Context, kube func() (*rest.Config, error), tell func(ctx context.Context, change string)) (cloudprovider.Interface, error)
	// Controllers are those beside the library's that are selected.
	Controllers []Preview
	Out         io.Writer
	Log         *slog.Logger
}

// Preview returns what a controller does for one Node, as a call that ends when that is done. The
// informers are filled, and call no event handler.
type Preview func(kube kubernetes.Interface, informers informers.SharedInformerFactory) func(context.Context, *corev1.Node) error

// ChangesError is the outcome of a pass that judged everything, and found changes.
type ChangesError struct{ count int }

func (e ChangesError) Error() string { return "a real run would make " + count(e.count, "change") }

// CommandExitCode tells this outcome from a failure.
func (ChangesError) CommandExitCode() int { return 3 }

// Once makes one pass. It returns nil only if everything could be judged, and nothing would change.
func (r Run) Once(ctx context.Context) error {
	if err := prepareProcess(); err != nil {
		return err
	}
	found, err := r.pass(ctx)
	if err != nil {
		return err
	}
	if err := found.print(r.Out, nil); err != nil {
		return err
	}
	if n := found.count(failure); n > 0 {
		return fmt.Errorf("the dry run is incomplete, as it met %s", count(n, "error"))
	}
	if n := found.count(change); n > 0 {
		return ChangesError{n}
	}
	return nil
}

// Repeat makes passes until ctx ends, and prints what the one before did not find.
func (r Run) Repeat(ctx context.Context, pause time.Duration) error {
	if err := prepareProcess(); err != nil {
		return err
	}
	var known sets.Set[finding]
	for first := true; ; first = false {
		found, err := r.pass(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && first:
			return err
		case err != nil:
			r.Log.Warn("A pass failed", "error", err)
		default:
			if err := found.print(r.Out, known); err != nil {
				return err
			}
			known = sets.New(found.list()...)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
	}
}

var prepareProcess = sync.OnceValue(func() error {
	klog.SetLogFilter(logMark{})
	// The gate changes when routes are compared, not how. A pass needs them compared again at once.
	gate := string(features.CloudControllerManagerWatchBasedRoutesReconciliation)
	return utilfeature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{gate: false})
})

// logMark keeps the library's lines, such as "Deleted route", from being taken for the truth.
type logMark struct{}

const mark = "(dry run) "

func (logMark) Filter(args []any) []any                           { return append([]any{mark}, args...) }
func (logMark) FilterF(format string, args []any) (string, []any) { return mark + format, args }
func (logMark) FilterS(text string, pairs []any) (string, []any)  { return mark + text, pairs }

var errPassOver = errors.New("this part of the dry run is over")
