package externalgrpc

import (
	"context"
	"fmt"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// The stock protocol's writes are relative and unconditional, so each is checked against a fresh read.

func (c *stockClient) Grow(ctx context.Context, id string, from, to int) error {
	g, err := c.find(ctx, id)
	if err != nil {
		return throttled(err)
	}
	if to > g.Max {
		return fmt.Errorf("%w: %d is above the maximum of %d", provider.ErrRefused, to, g.Max)
	}
	if g.Target, err = c.target(ctx, id); err != nil {
		return throttled(err)
	}
	if g.Target != from {
		return fmt.Errorf("%w: the target is %d, not %d", provider.ErrConflict, g.Target, from)
	}
	_, err = c.api.NodeGroupIncreaseSize(ctx, &stockpb.NodeGroupIncreaseSizeRequest{Id: id, Delta: int32(to - from)})
	return writeError(err)
}

func (c *stockClient) Withdraw(ctx context.Context, id string, from, to int) error {
	g, err := c.sized(ctx, id)
	if err != nil {
		return err
	}
	if running := count(g.Instances, provider.Running); g.Target != from || running > to {
		return fmt.Errorf("%w: the target is %d, with %d running", provider.ErrConflict, g.Target, running)
	}
	_, err = c.api.NodeGroupDecreaseTargetSize(ctx, &stockpb.NodeGroupDecreaseTargetSizeRequest{Id: id, Delta: int32(to - from)})
	if err == nil || unanswered(err) {
		return err
	}
	// The server has given its last word. It may have declined because a machine came up meanwhile.
	if g, again := c.sized(ctx, id); again == nil && g.Target == from && count(g.Instances, provider.Running) > to {
		return fmt.Errorf("%w: %w", provider.ErrConflict, err)
	}
	return writeError(err)
}

func (c *stockClient) sized(ctx context.Context, id string) (provider.Group, error) {
	g, err := c.find(ctx, id)
	if err == nil {
		err = c.readSize(ctx, &g)
	}
	return g, throttled(err)
}

// writeError leaves the outcome unknown for every code but one: the protocol does not say that a
// failed write had no effect.
func writeError(err error) error {
	if unimplemented(err) {
		return fmt.Errorf("%w: %w", provider.ErrRefused, err)
	}
	return err
}
