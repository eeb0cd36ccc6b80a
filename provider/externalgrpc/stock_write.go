package externalgrpc

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// standInReason is the annotation on a node that stands in for an instance with no Node.
const standInReason = "k8s.io/cluster-autoscaler/fake-node-reason"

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
	if code := status.Code(err); code == codes.OK || code == codes.Unavailable || code == codes.DeadlineExceeded {
		return err
	}
	// The server has given its last word. It may have declined because a machine came up meanwhile.
	if g, again := c.sized(ctx, id); again == nil && g.Target == from && count(g.Instances, provider.Running) > to {
		return fmt.Errorf("%w: %w", provider.ErrConflict, err)
	}
	return writeError(err)
}

func (c *stockClient) Remove(ctx context.Context, id string, machines []provider.Machine) error {
	g, err := c.sized(ctx, id)
	if err != nil {
		return err
	}
	listed := make(map[string]provider.Instance, len(g.Instances))
	for _, instance := range g.Instances {
		listed[instance.ID] = instance
	}
	var (
		nodes      []*stockpb.Node
		running    []string
		registered bool
		asked      = map[string]bool{}
		removed    = &c.remembered(id).removed
	)
	for _, m := range machines {
		instance, present := listed[m.ID]
		node := deletionNode(m, instance)
		key := cmp.Or(m.ID, "node "+node.GetName())
		if asked[key] || instance.State == provider.Deleting || !present && removed.has(key) {
			continue
		}
		asked[key] = true
		if !present {
			if present, err = c.holdsUnlisted(ctx, g, m, node); err != nil {
				return err
			}
		}
		if present {
			nodes, registered = append(nodes, node), registered || m.Node != nil
			if instance.State == provider.Running {
				running = append(running, key)
			}
		}
	}
	if len(nodes) == 0 {
		return nil
	}
	if registered && g.Target-len(nodes) < g.Min {
		return fmt.Errorf("%w: removing %d of %d would go below the minimum of %d", provider.ErrRefused, len(nodes), g.Target, g.Min)
	}
	if _, err := c.api.NodeGroupDeleteNodes(ctx, &stockpb.NodeGroupDeleteNodesRequest{Id: id, Nodes: nodes}); err != nil {
		return writeError(err)
	}
	removed.add(running, c.now())
	return nil
}

// holdsUnlisted tells a machine that is gone from one that the server knows only by its Node.
func (c *stockClient) holdsUnlisted(ctx context.Context, g provider.Group, m provider.Machine, node *stockpb.Node) (bool, error) {
	owner, err := c.groupOf(ctx, node)
	switch {
	case err != nil && m.Node != nil:
		return false, throttled(err)
	case owner != "" && owner != g.ID:
		return false, fmt.Errorf("%w: machine %q is in group %q", provider.ErrRefused, m.ID, clip(owner))
	}
	return owner == g.ID && m.Node != nil && g.Target > 0, nil
}

func (c *stockClient) sized(ctx context.Context, id string) (provider.Group, error) {
	g, err := c.find(ctx, id)
	if err == nil {
		err = c.readSize(ctx, &g)
	}
	return g, throttled(err)
}

// deletionNode describes a machine as Cluster Autoscaler does, with a stand-in if it has no Node.
func deletionNode(m provider.Machine, instance provider.Instance) *stockpb.Node {
	if m.Node != nil {
		return stockNode(*m.Node)
	}
	reason := "unregistered"
	if instance.Failure != nil {
		reason = "create-error"
	}
	return &stockpb.Node{Name: m.ID, ProviderId: m.ID, Annotations: map[string]string{standInReason: reason}}
}

// writeError leaves the outcome unknown for every code but one: the protocol does not say that a
// failed write had no effect.
func writeError(err error) error {
	if unimplemented(err) {
		return fmt.Errorf("%w: %w", provider.ErrRefused, err)
	}
	return err
}

// removals are the running machines whose deletion the server accepted lately. Many servers go on
// listing them as running, and would lower the target again if asked twice.
type removals struct {
	mu     sync.Mutex
	recent map[string]*removal
}

type removal struct {
	until time.Time
	// left is set once the machine is off the list. If its id comes back, that is a new machine.
	left bool
}

func (r *removals) add(ids []string, now time.Time) {
	const memory = 10 * time.Minute
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.recent == nil {
		r.recent = map[string]*removal{}
	}
	for _, id := range ids {
		r.recent[id] = &removal{until: now.Add(memory)}
	}
}

func (r *removals) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.recent[id] != nil
}

// mark shows the removed machines as Deleting.
func (r *removals) mark(instances []provider.Instance, now time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.recent, func(_ string, removal *removal) bool { return now.After(removal.until) })
	if len(r.recent) == 0 {
		return
	}
	listed := map[string]bool{}
	for i, instance := range instances {
		switch removal := r.recent[instance.ID]; {
		case removal == nil:
		case removal.left || instance.State == provider.Creating:
			delete(r.recent, instance.ID)
		default:
			instances[i].State, listed[instance.ID] = provider.Deleting, true
		}
	}
	for id, removal := range r.recent {
		removal.left = !listed[id]
	}
}
