package price

import (
	"cmp"

	"github.com/davit/davit/provider/aws/internal/instancetype"
)

// spotFactor is about the usual discount.
const spotFactor = 0.35

// Factor guesses, from the types' names alone, how the order's price compares with that of an
// on-demand, general-purpose Intel machine with the same cores, memory and GPUs. It is 0 if the
// order tells nothing.
func (o Order) Factor() float64 {
	market := o.share(false) + spotFactor*o.share(true)
	switch {
	case len(o.Types) == 0 && o.SpotShare == 0:
		return 0
	case len(o.Types) == 0:
		return market
	}
	var sum float64
	for _, name := range o.Types {
		sum += typeFactor(name)
	}
	return market * sum / float64(len(o.Types))
}

// seriesFactors are for hardware that a machine's size does not show.
var seriesFactors = map[string]float64{"i": 1.3, "im": 1.3, "is": 1.3, "d": 1.7, "h": 1.2, "z": 1.25, "inf": 3, "trn": 3, "dl": 3, "f": 3, "vt": 2}

func typeFactor(name string) float64 {
	n, ok := instancetype.Parse(name)
	switch {
	case !ok:
		return 1
	case n.Series == "p", n.Series == "g", n.Series == "gr":
		return gpuFactor(n)
	case n.Series == "t":
		return processorFactor(n) * burstableFactor(n.Size())
	case n.Series == "c", n.Series == "m", n.Series == "r":
		return processorFactor(n) * generationFactor(n) * optionsFactor(n)
	}
	return processorFactor(n) * cmp.Or(seriesFactors[n.Series], 1)
}

func processorFactor(n instancetype.Name) float64 {
	switch {
	case n.Processor == instancetype.Graviton:
		return 0.8
	case n.Processor == instancetype.AMD && n.Generation >= 7:
		// Each of these cores is a whole one, not a thread.
		return 1.15
	case n.Processor == instancetype.AMD:
		return 0.9
	}
	return 1
}

// generationFactor is lowest for the fifth and sixth.
func generationFactor(n instancetype.Name) float64 {
	return 1 + 0.05*float64(max(n.Generation-6, 0)) + 0.1*float64(max(5-n.Generation, 0))
}

var optionFactors = map[rune]float64{'d': 1.18, 'b': 1.18, 'n': 1.25, 'z': 1.35}

func optionsFactor(n instancetype.Name) float64 {
	factor := 1.0
	for _, option := range n.Options {
		factor *= cmp.Or(optionFactors[option], 1)
	}
	if n.Flex {
		factor *= 0.95
	}
	return factor
}

// burstableFactor follows from a price that goes by memory alone, where two thirds of a
// general-purpose machine's are for its cores.
func burstableFactor(size instancetype.Size) float64 {
	const discount = 0.87
	if size.CPUs == 0 {
		return discount
	}
	memory := float64(size.MemoryMiB) / float64(size.CPUs*4096)
	return discount * memory / ((2 + memory) / 3)
}

// gpuFactor compares with a GPU for graphics and inference of the fifth generation or later.
func gpuFactor(n instancetype.Name) float64 {
	switch {
	case n.Series == "p":
		return 2.2
	case n.Generation < 5, n.Processor == instancetype.Graviton:
		return 0.5
	case n.Has('f'):
		// A fraction of a GPU shows as one.
		return 0.3
	case n.Has('e'):
		return 1.6
	}
	return 0.85
}
