// Package instancetype reads what the name of an EC2 instance type says about it, by AWS's naming
// conventions. It is for when EC2 or the price list cannot be asked.
package instancetype

import (
	"cmp"
	"regexp"
	"strconv"
	"strings"
)

// Processor is the maker that a name gives, which is Intel if it gives none.
type Processor int

// The processors.
const (
	Intel Processor = iota
	AMD
	Graviton
)

// Name is a parsed name. That of c7gd.xlarge is series c, generation 7, Graviton, option d.
type Name struct {
	Series     string
	Generation int
	Processor  Processor
	Options    string
	Flex       bool
	size       string
}

var (
	namePattern = regexp.MustCompile(`^([a-z]+)([0-9]{1,2})([agi]?)([a-z]*)(-[a-z0-9]+)?\.([a-z0-9-]+)$`)
	sizePattern = regexp.MustCompile(`^(?:metal-)?([0-9]{0,3})xl(?:arge)?$`)
)

// Parse reports false for a name that does not follow the conventions.
func Parse(name string) (Name, bool) {
	parts := namePattern.FindStringSubmatch(name)
	if parts == nil {
		return Name{}, false
	}
	n := Name{Series: parts[1], Options: parts[4], Flex: parts[5] == "-flex", size: parts[6]}
	n.Generation, _ = strconv.Atoi(parts[2])
	switch {
	case parts[3] == "g", n.Series == "a", strings.HasPrefix(parts[5], "-gb"):
		n.Processor = Graviton
	case parts[3] == "a":
		n.Processor = AMD
	}
	return n, true
}

// Has reports whether the name has an option, such as d for local disks or n for networking.
func (n Name) Has(option rune) bool {
	return strings.ContainsRune(n.Options, option)
}

// Size is the least that a type has. Its zero value means that the name does not tell.
type Size struct {
	CPUs, MemoryMiB, NvidiaGPUs int64
}

// Sizes go by 32nds of an xlarge, which has 4 cores.
const xlarge = 32

var smallSizes = map[string]int64{"nano": 1, "micro": 2, "small": 4, "medium": 8, "large": 16}

// gibPerCore is the least of each series' generations.
var gibPerCore = map[string]int64{
	"a": 2, "c": 2, "inf": 2,
	"m": 4, "t": 4, "g": 4, "d": 4, "h": 4, "im": 4, "trn": 4,
	"is": 6,
	"r":  8, "i": 8, "z": 8, "p": 8, "gr": 8,
	"x": 16,
}

// Size never promises more than the type has.
func (n Name) Size() Size {
	units, perCore := n.units(), gibPerCore[n.Series]
	if units == 0 || perCore == 0 || n.predatesConventions() {
		return Size{}
	}
	s := Size{CPUs: units * 4 / xlarge, MemoryMiB: units * 4 * perCore * 1024 / xlarge}
	switch {
	case n.Series == "t" && n.Generation == 2 && units < smallSizes["medium"]:
		s.CPUs = 1
	case n.Series == "t":
		s.CPUs = max(s.CPUs, 2)
	case n.Series == "g" && n.Processor == Graviton:
		s.MemoryMiB /= 2
	case n.Generation < 5:
		// The Xen hypervisor's share was left out of many older types' memory.
		s.MemoryMiB = s.MemoryMiB * 15 / 16
	}
	s.NvidiaGPUs = n.nvidiaGPUs(units / xlarge)
	return s
}

func (n Name) predatesConventions() bool {
	first := map[string]int{"t": 2, "c": 3, "m": 3, "g": 3}
	return n.Generation < first[n.Series]
}

func (n Name) units() int64 {
	parts := sizePattern.FindStringSubmatch(n.size)
	if parts == nil {
		return smallSizes[n.size]
	}
	multiple, _ := strconv.ParseInt(cmp.Or(parts[1], "1"), 10, 64)
	return multiple * xlarge
}

func (n Name) nvidiaGPUs(xlarges int64) int64 {
	graphics := n.Series == "g" || n.Series == "gr"
	switch {
	case !graphics && n.Series != "p", n.Processor == AMD:
		return 0
	case n.Processor == Graviton:
		return 1
	case xlarges == 48, !graphics && xlarges >= 16:
		return 8
	case !graphics && xlarges == 8, xlarges == 24, xlarges == 12 && n.Generation < 7:
		return 4
	}
	return 1
}
