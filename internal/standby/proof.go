package standby

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/davit/davit/internal/controller"
	"github.com/davit/davit/internal/telemetry"
	"github.com/davit/davit/provider"
)

// prover keeps its provider open between proofs, as a first list costs far more calls than the next.
type prover struct {
	Config
	cloud    provider.Provider
	endCloud context.CancelFunc
	// opened is the time at which the file that cloud was opened from was last changed.
	opened time.Time
}

func (p *prover) prove(ctx context.Context) *telemetry.Obstacle {
	missing, err := controller.Missing(ctx, p.Client, p.Permissions)
	if err != nil {
		return &telemetry.Obstacle{Source: telemetry.APIServer, Err: err}
	}
	if err := controller.Refusal(missing); err != nil {
		return &telemetry.Obstacle{Source: telemetry.SetUp, Err: err}
	}
	err = p.open(ctx)
	if err != nil && !passing(err) {
		return &telemetry.Obstacle{Source: telemetry.SetUp, Err: err}
	}
	if err == nil {
		err = p.readGroups(ctx)
	}
	if err != nil {
		return &telemetry.Obstacle{Source: telemetry.Cloud, Err: err}
	}
	return nil
}

// open follows the file, since a leader would open what it holds now.
func (p *prover) open(ctx context.Context) error {
	var changed time.Time
	if file, err := os.Stat(p.CloudConfig); err == nil {
		changed = file.ModTime()
	}
	if p.cloud != nil && changed.Equal(p.opened) {
		return nil
	}
	p.close()
	life, end := context.WithCancel(ctx)
	cloud, err := p.Open(life)
	if err != nil {
		end()
		return err
	}
	p.cloud, p.endCloud, p.opened = cloud, end, changed
	return nil
}

func (p *prover) close() {
	if p.cloud == nil {
		return
	}
	if closer, ok := p.cloud.(io.Closer); ok {
		_ = closer.Close() // it has written nothing
	}
	p.endCloud()
	p.cloud = nil
}

// passing recognises a failure to open that is the far end's. A [net.Error] could be a missing file.
func passing(err error) bool {
	_, network := errors.AsType[*net.OpError](err)
	_, request := errors.AsType[*url.Error](err)
	return network || request || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, provider.ErrNoAnswer) || errors.Is(err, provider.ErrThrottled) ||
		apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsInternalError(err) || apierrors.IsTimeout(err)
}

func (p *prover) readGroups(ctx context.Context) error {
	list, cancel := context.WithTimeout(ctx, controller.ReadTimeout)
	defer cancel()
	groups, err := p.cloud.Groups(list)
	switch {
	case err != nil:
		return fmt.Errorf("listing the node groups: %w", err)
	case len(groups) == 0 && p.LeaderHasGroups(ctx):
		return errors.New("the provider lists no node groups, and the status ConfigMap has some; check --nodes and --node-group-auto-discovery")
	}
	return telemetry.Unreadable(groups)
}
