package plan

import (
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/provider"
)

// Input is all that a plan depends on, settings aside. [Make] changes none of it.
type Input struct {
	Now     time.Time
	Cluster *cluster.Snapshot
	Cloud   Cloud
	// Memory is that of the last plan, or nil for the first.
	Memory *Memory
	// Failures are the actions that went wrong since the last plan.
	Failures []Failure
	// Removing names the nodes whose removal is under way in this process. The value is true once
	// it is past calling off.
	Removing map[string]bool
	// Proposal is a consolidation step from [Propose], to be checked against this input. It may be nil.
	Proposal *Proposal

	// Priorities feed the priority expander.
	Priorities Priorities
	// Advisor stands for the gRPC expander, and is the one input that is not a value. It returns
	// the groups to keep.
	Advisor func([]Option) []string

	// GrowOnly skips the search for nodes to remove. Their timers keep running.
	GrowOnly bool
	// HoldPurchases plans everything but new orders, while pods are still arriving.
	HoldPurchases bool
	// Preview shows what would happen once every timer had run out, and adds a lower bound.
	Preview bool
}

// Cloud is what the provider said. Its functions are pure, and any may be nil.
type Cloud struct {
	// Groups that failed their last read keep their last good state, with Err set.
	Groups []provider.Group
	// Busy names the groups with a write in flight or in doubt. Their targets assume that it lands.
	Busy map[string]bool
	// Claimed gives the group of nodes that match no instance, where the provider named one.
	Claimed map[string]string
	Labels  provider.Labels

	InstanceID      func(provider.Node) string
	ProcessTemplate func(group string, node *corev1.Node) (reason string)
}

// Failure is an action that did not work.
type Failure struct {
	Group string
	// Node is set if it was a removal; otherwise the group failed to grow.
	Node string
	// Code and Message say why.
	Code, Message string
	// Transient marks a purchase that met throttling or an outage, and is soon tried again.
	Transient bool
	// Harmless marks a removal that was called off before anything was evicted.
	Harmless bool
}
