package gce

import (
	"regexp"
	"strings"

	"google.golang.org/api/compute/v1"
)

// priceFactor is the [provider.Group.PriceFactor] of the dearest type that the group tries first.
// It follows the rules by which Google names and prices machines, so it also serves for new ones.
func (b blueprint) priceFactor() (factor float64) {
	for _, shape := range b.preferred {
		factor = max(factor, b.relativePrice(shape))
	}
	if b.spot() {
		// The discount is between 60% and 91%.
		factor *= 0.35
	}
	return factor
}

// relativePrice weighs the parts of a machine as davit's estimate does.
func (b blueprint) relativePrice(shape *compute.MachineType) float64 {
	const core, gib, gpu = 0.033, 0.004, 0.9
	memory := gib * float64(shape.MemoryMb) / 1024
	plain := core*float64(shape.GuestCpus) + memory
	actual := familyFactor(shape) * (core*billedCores(shape) + memory)
	for model, cards := range b.gpus(shape) {
		plain += gpu * float64(cards)
		actual += gpu * float64(cards) * gpuFactor(model)
	}
	if plain == 0 {
		return 0
	}
	return actual / plain
}

// familyFactor reads a family's first letter as its purpose, and its last as its processor.
func familyFactor(shape *compute.MachineType) float64 {
	factor, family := 1.0, familyOf(shape.Name)
	switch {
	case strings.HasPrefix(family, "e"): // Economy.
		factor = 0.7
	case strings.IndexAny(family, "ch") == 0: // Compute.
		factor = 1.07
	case strings.IndexAny(family, "mxz") == 0: // Memory and storage.
		factor = 1.25
	}
	switch {
	case isArm(shape):
		factor *= 0.8
	case strings.HasSuffix(family, "d"): // AMD.
		factor *= 0.87
	}
	if customType.MatchString(shape.Name) {
		factor *= 1.05
	}
	return factor
}

// NVIDIA numbers its small cards with one digit, and its training cards with three.
var (
	smallGPU    = regexp.MustCompile(`-[a-z]\d(-|$)`)
	trainingGPU = regexp.MustCompile(`-[a-z]+\d{3}(-|$)`)
	// From Hopper on, those cost several times more.
	recentGPU = regexp.MustCompile(`-(h|g?b)\d{3}(-|$)`)
)

func gpuFactor(model string) float64 {
	switch {
	case smallGPU.MatchString(model):
		return 0.55
	case recentGPU.MatchString(model):
		return 10
	case trainingGPU.MatchString(model):
		return 3
	}
	return 1
}
