package asg

import (
	"slices"
	"strconv"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// davit counts machines, and AWS capacity units. With weights, a group's target is its machines
// plus as many of its lightest type as would fill the rest, since that type is what a template
// promises. A heavier machine then fills several places at once.

func weightOf(text *string) int {
	weight, _ := strconv.Atoi(aws.ToString(text))
	return max(weight, 1)
}

// weights are those of the lightest and the heaviest type that the group may launch.
func (g group) weights() (lightest, heaviest int) {
	var all []int
	for _, o := range g.overrides() {
		all = append(all, weightOf(o.WeightedCapacity))
	}
	if len(all) == 0 {
		return 1, 1
	}
	return slices.Min(all), slices.Max(all)
}

// weighted counts instances too, as they keep their weights when their type is taken off the list.
func (g group) weighted() bool {
	_, heaviest := g.weights()
	return heaviest > 1 || g.held() > len(g.live())
}

func capacityOf(instances []types.Instance) (units int) {
	for _, in := range instances {
		units += weightOf(in.WeightedCapacity)
	}
	return units
}

// held is the capacity that has instances, and unfilled what is desired beyond it.
func (g group) held() int     { return capacityOf(g.live()) }
func (g group) unfilled() int { return max(g.desired-g.held(), 0) }

// size is the capacity that the group has or is getting. With weights, that may be more than is desired.
func (g group) size() int {
	if g.weighted() {
		return max(g.desired, g.held())
	}
	return g.desired
}

func (g group) target() int {
	if !g.weighted() {
		return g.desired
	}
	lightest, _ := g.weights()
	return len(g.live()) + (g.unfilled()+lightest-1)/lightest
}

// desiredFor is the capacity that would give a target, which is no less than the live instances.
func (g group) desiredFor(target int) int {
	lightest, _ := g.weights()
	return max(g.size()+(target-g.target())*lightest, min(g.held(), g.size()), min(g.floor, g.size()))
}

// limits are in machines, and hold whichever of them go and whichever types come.
func (g group) limits() (least, most int) {
	if !g.weighted() {
		return g.floor, g.ceiling
	}
	lightest, heaviest := g.weights()
	// The last machine may overshoot. AWS would terminate a lighter one, unless the desired capacity can follow.
	ceiling := min(g.ceiling, int(aws.ToInt32(g.MaxSize))-(heaviest-lightest))
	if g.size() == 0 {
		// A first machine has no lighter one to push out.
		ceiling = max(ceiling, min(g.ceiling, lightest))
	}
	most = g.target() + max(ceiling-g.size(), 0)/lightest

	live := g.live()
	slices.SortFunc(live, func(a, b types.Instance) int { return weightOf(a.WeightedCapacity) - weightOf(b.WeightedCapacity) })
	for units := 0; units < g.floor; least++ {
		if least < len(live) {
			units += weightOf(live[least].WeightedCapacity)
		} else {
			units += lightest
		}
	}
	return min(least, most), most
}
