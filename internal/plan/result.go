package plan

import (
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/reason"
	"github.com/davit/davit/provider"
)

// Plan is what to do now, and why everything else stays as it is. Nothing in it may be changed.
type Plan struct {
	// ScaleUps, Cleanups, Removals and Releases are the actions.
	ScaleUps []ScaleUp
	Cleanups []Cleanup
	Removals []Removal
	Releases []Release
	// SoftTainted are the nodes that should bear the soft taint, and since when. It is nil after a
	// GrowOnly pass.
	SoftTainted map[string]time.Time
	// Hints are the new nodes that have registered, with the waiting pods meant for each.
	Hints []Hint

	// Pods tells what becomes of every pod that waits for a node.
	Pods []Outcome
	// Kept tells why each node that is not in Removals stays. It is nil after a GrowOnly pass.
	Kept   []Kept
	Groups []*Group
	// Nodes go with the snapshot's.
	Nodes  []*Node
	Health Health
	Cost   Cost
	// Step is the consolidation step under way, or nil.
	Step *Step
	// LaunchFailures are the failed launches that this plan is the first to see.
	LaunchFailures []LaunchFailure
	// Warnings are faults in the set-up. Each is repeated for as long as it holds.
	Warnings reason.Warnings
	// Paused is set while a scale-down delay is running for any group.
	Paused bool

	// Wake is when a timer next runs out, or zero.
	Wake time.Time
	// Memory goes into the next plan.
	Memory *Memory
}

// ScaleUp grows a group.
type ScaleUp struct {
	Group    string
	From, To int
	// Later is how many more nodes will be ordered once these are in use. Ordered now, they would
	// be taken by pods that they are not meant for. From equals To if all are for later.
	Later  int
	Reason reason.Reason
	// Pods are the real pods that the nodes are for.
	Pods []*cluster.Pod
}

// Cleanup clears capacity that will never be of use. It either removes machines or withdraws.
type Cleanup struct {
	Group string
	// Machines never registered. Reason.Code is FailedLaunch or Unregistered.
	Machines []provider.Machine
	// From and To lower the target if there are no Machines.
	From, To int
	Reason   reason.Reason
}

// Removal drains a node and deletes its machine.
type Removal struct {
	Node    *cluster.Node
	Group   string
	Machine provider.Machine
	// Reason.Code is Empty, Underutilized, Unready or Consolidated.
	Reason reason.Reason
	// Pods must be evicted; daemon and mirror pods are not among them.
	Pods []*cluster.Pod
	// Since is when the node was first not needed.
	Since time.Time
	// Together is set if the group's removals in this plan must reach the provider as one.
	Together bool
}

// Release takes the removal taint off a node that is to stay after all.
type Release struct {
	Node   string
	Reason reason.Reason
}

// Hint names the pods that a new node is for.
type Hint struct {
	Node string
	// Ready is set once nothing but davit's hold keeps pods off the node, and HasDaemons once the
	// DaemonSet pods that can come during the hold are there.
	Ready, HasDaemons bool
	Pods              []*cluster.Pod
	// Price is the node's, by the hour.
	Price float64
}

// Fate is what becomes of a waiting pod.
type Fate string

// The fates of a waiting pod.
const (
	// FitsNode is for a pod that has room on a ready node.
	FitsNode Fate = "fits"
	// AwaitsNode is for one that has room on a node on its way.
	AwaitsNode Fate = "awaits"
	// GetsNode is for one that this plan orders a node for.
	GetsNode Fate = "triggers"
	// Postponed is for one that will be looked at again shortly.
	Postponed Fate = "postponed"
	// Ignored is for one that is not demand, such as an expendable or a gated pod.
	Ignored Fate = "ignored"
	// Unplaced is for one that no group can take.
	Unplaced Fate = "unplaced"
)

// Outcome is the fate of one waiting pod.
type Outcome struct {
	Pod  *cluster.Pod
	Fate Fate
	// Virtual is set for headroom and for replicas that are not yet created.
	Virtual bool
	// Node and Group are where it should go, as far as they are known.
	Node, Group string
	// Reasons, for an unplaced pod, has one entry for each group. Pods that are alike share it.
	Reasons []reason.Reason
}

// Kept is a node that stays.
type Kept struct {
	Node, Group string
	Reason      reason.Reason
	// Unneeded is set if only a timer, a pause or a cap on parallel removals holds the node.
	// Due is then the earliest that it can go.
	Unneeded bool
	Due      time.Time
}

// NodeState is where a node is in its life.
type NodeState string

// The states of a node.
const (
	StateReady     NodeState = "ready"
	StateStarting  NodeState = "notStarted"
	StateUnready   NodeState = "unready"
	StateSuspended NodeState = "suspended"
	// StateDraining has the removal taint; StateDeleted has also lost its machine.
	StateDraining NodeState = "draining"
	StateDeleted  NodeState = "deleted"
)

// Node is a node as the planner sees it.
type Node struct {
	*cluster.Node
	// Group is nil for an unmanaged node.
	Group *Group
	State NodeState
	// Awaits says what keeps a starting or unready node from being ready.
	Awaits string
	// LacksGPU is set if that is its GPUs.
	LacksGPU bool
	// Price is by the hour, and zero for an unmanaged node.
	Price float64

	instance string
	held     bool // starting only because davit holds it
	slot     *slot
}

// Group is a group as the planner sees it.
type Group struct {
	provider.Group
	Settings provider.Settings
	Members  []*Node
	Counts   Counts
	// Upcoming is how many machines are on their way and have not registered.
	Upcoming int
	Healthy  bool
	// Backoff is nil unless the group is in backoff.
	Backoff *Backoff
	// Template is nil if nothing is known of the group's nodes.
	Template *Template
	// Hourly is the price of one node, and PriceSource where it came from.
	Hourly      float64
	PriceSource string
	// Closed is why the group cannot grow now. Its Code is empty if it can.
	Closed reason.Reason
	// Mismatch describes Ready nodes that seem to be the group's but match none of its instances.
	Mismatch string

	groupState
}

// Template is what is expected of a group's next node.
type Template struct {
	// Node holds the daemon and mirror pods that it would get.
	Node    *cluster.Node
	CSINode *storagev1.CSINode
	// Source says where it came from, and Adjusted what the provider changed.
	Source, Adjusted string
}

// Counts sort a group's or the cluster's machines by state.
type Counts struct {
	Registered, Ready, Starting, Unready, Suspended, Deleting int
	// LackingGPU is part of Unready.
	LackingGPU                     int
	Unregistered, LongUnregistered int
}

// Health is the state of the whole cluster.
type Health struct {
	Healthy bool
	Counts  Counts
	// Cores and Memory are the capacity of the registered nodes.
	Cores, Memory int64
}

// Cost is by the hour, over the managed nodes, those on their way included.
type Cost struct {
	// After counts the nodes ordered for later too.
	Before, After float64
	// Purchase is the price of the nodes that the plan adds. In a preview, no set of new nodes
	// that holds the same pods costs less than LowerBound.
	Purchase, LowerBound float64
	// Estimated is set if any price in it is a guess from a machine's size.
	Estimated bool
}

// LaunchFailure is a launch that failed.
type LaunchFailure struct {
	Group string
	// Code is the provider's, or "timeout".
	Code, Message string
	Machines      int
}
