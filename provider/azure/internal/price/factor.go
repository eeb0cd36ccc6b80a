package price

import (
	"regexp"
	"strings"
)

// sizeName has a size's family, any number of cores that it is constrained to, and its features.
var sizeName = regexp.MustCompile(`^standard_([a-z]+)\d+(-\d+)?([a-z]*)`)

// Factor guesses an offer's price from its name and priority, as a multiple of what its cores,
// memory and GPUs would cost in an on-demand, general-purpose x86 Linux machine.
func Factor(offer Offer) float64 {
	name := strings.ToLower(offer.Size)
	var family, constraint, features string
	if parts := sizeName.FindStringSubmatch(name); parts != nil {
		family, constraint, features = parts[1], parts[2], parts[3]
	}
	accelerated := strings.HasPrefix(family, "n")
	has := func(feature string) bool { return !accelerated && strings.Contains(features, feature) }
	factor := 1.0
	for _, rule := range []struct {
		applies bool
		factor  float64
	}{
		{offer.Spot, 0.35},
		{offer.Windows && !accelerated, 1.9}, // The licence costs about as much as the cores.
		{has("p"), 0.8},                      // Arm
		{has("a"), 0.9},                      // AMD
		{has("d"), 1.15},                     // a local disk
		{family == "b", 0.85},                // burstable
		{family == "l", 1.3},                 // large local disks
		{constraint != "", 1.5},              // The cores that are turned off are paid for.
		{accelerated && strings.Contains(name, "_t4_"), 0.5},
		{family == "nd" || accelerated && strings.Contains(name, "100_"), 2}, // GPUs for training
	} {
		if rule.applies {
			factor *= rule.factor
		}
	}
	return factor
}
