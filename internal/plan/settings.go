package plan

import (
	"time"

	"github.com/davit/davit/internal/fit"
	"github.com/davit/davit/provider"
)

// Settings are the user's choices that bear on a plan.
type Settings struct {
	// Group holds the values that a provider may override for each group.
	Group         provider.Settings
	Demand        DemandSettings
	Templates     TemplateSettings
	Grow          GrowSettings
	Balance       BalanceSettings
	Shrink        ShrinkSettings
	Consolidation ConsolidationSettings
	Headroom      []Headroom
	Limits        Limits
	Health        HealthSettings
	Scheduler     SchedulerSettings
	// Prices override the provider's.
	Prices Prices
}

// DemandSettings say which pods nodes are bought for.
type DemandSettings struct {
	// MinAge is how old a pod must be.
	MinAge time.Duration
	// PriorityCutoff is the lowest priority that is not expendable.
	PriorityCutoff int32
	// BypassedSchedulers' pods are demand before they have a verdict.
	BypassedSchedulers []string
	// AllowedSchedulers, if any, are the only ones whose pods are demand.
	AllowedSchedulers []string
	// Proactive counts replicas that are not yet created, while all pods number under ProactiveLimit.
	Proactive      bool
	ProactiveLimit int
}

// TemplateSettings shape what is expected of a new node.
type TemplateSettings struct {
	StartupTaints, StartupTaintPrefixes, StatusTaints []string
	// Uncordon lets a cordoned node serve as a template, without its cordon.
	Uncordon bool
	// Remember is how long a template outlives the node that it came from.
	Remember time.Duration
}

// GrowSettings steer purchases.
type GrowSettings struct {
	// Expanders narrow the choice of group in turn. Cost decides among what they leave.
	Expanders      []Expander
	EnforceMinSize bool
	// FromZero allows a purchase while the cluster has no ready node.
	FromZero bool
	// MaxNodes caps one decision. Zero is no cap.
	MaxNodes int
	// Hints says that pods will be steered to the nodes bought for them.
	Hints bool
}

// BalanceSettings keep similar groups even.
type BalanceSettings struct {
	Enabled bool
	// OnlyLabels, if any, replace the whole comparison.
	IgnoredLabels, OnlyLabels                []string
	MemoryRatio, AllocatableRatio, FreeRatio float64
}

// ShrinkSettings steer removals.
type ShrinkSettings struct {
	Enabled, UnreadyEnabled                          bool
	DelayAfterAdd, DelayAfterDelete, DelayAfterError time.Duration
	// DelayPerGroup confines those pauses to the group concerned.
	DelayPerGroup    bool
	IgnoreMirrorPods bool

	SkipSystemPods, SkipLocalStorage, SkipCustomControllers bool
	// SystemPodTimeout is the age at which a kube-system pod stops blocking.
	SystemPodTimeout time.Duration
	MinReplicas      int

	MaxRemovals, MaxDrains int
	// CandidateTTL is how old a soft taint may be, at start, and still seed a node's timer.
	CandidateTTL time.Duration
}

// ConsolidationSettings steer repacking.
type ConsolidationSettings struct {
	Enabled bool
	// MinSaving is the share of the replaced nodes' price that a step must save. It counts for
	// more the more pods those nodes hold.
	MinSaving float64
	// MaxShare is the share of all nodes that one step may disturb. A step may always take two.
	MaxShare float64
	// Windows, if any, are when a step may begin.
	Windows []Window
}

// Limits bound the whole cluster.
type Limits struct {
	// MaxNodes is zero for no limit.
	MaxNodes int
	// Cores is in cores and Memory in bytes, both of node capacity.
	Cores, Memory Range
	// GPUs is keyed by the value of the provider's GPU label.
	GPUs map[string]Range
}

// Range is a minimum and a maximum.
type Range struct{ Min, Max int64 }

// HealthSettings say when davit stops trusting the cluster or a group.
type HealthSettings struct {
	MaxUnreadyPercent float64
	OKUnready         int

	InitialBackoff, MaxBackoff, BackoffReset time.Duration
	// ForceDeleteUnregistered and ForceDeleteFailed allow it below a group's minimum.
	ForceDeleteUnregistered, ForceDeleteFailed bool
}

// SchedulerSettings describe the scheduler that will place the pods.
type SchedulerSettings struct {
	Fit fit.Options
	// Packs is set if it scores by MostAllocated.
	Packs bool
}

// Prices are hourly. A group's own beats that of its instance type.
type Prices struct {
	Groups, InstanceTypes map[string]float64
}

// Defaults are Cluster Autoscaler's, except that cost takes the place of an expander.
func Defaults() Settings {
	return Settings{
		Group:     provider.DefaultSettings(),
		Demand:    DemandSettings{PriorityCutoff: -10, ProactiveLimit: 5000},
		Templates: TemplateSettings{Remember: 87600 * time.Hour},
		Grow:      GrowSettings{FromZero: true, MaxNodes: 1000},
		Balance:   BalanceSettings{MemoryRatio: 0.015, AllocatableRatio: 0.05, FreeRatio: 0.05},
		Shrink: ShrinkSettings{Enabled: true, UnreadyEnabled: true, DelayAfterAdd: 10 * time.Minute, DelayAfterError: 3 * time.Minute,
			SkipSystemPods: true, SkipLocalStorage: true, SkipCustomControllers: true, SystemPodTimeout: time.Hour, MaxRemovals: 10, MaxDrains: 1},
		Consolidation: ConsolidationSettings{MinSaving: 0.05, MaxShare: 0.1},
		Limits:        Limits{Cores: Range{Max: 320000}, Memory: Range{Max: 6400000 << 30}},
		Health: HealthSettings{MaxUnreadyPercent: 45, OKUnready: 3,
			InitialBackoff: 5 * time.Minute, MaxBackoff: 30 * time.Minute, BackoffReset: 3 * time.Hour},
	}
}
