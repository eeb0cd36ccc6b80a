package gce

import (
	"cmp"
	"regexp"
	"strings"

	"google.golang.org/api/cloudbilling/v1"
	"google.golang.org/api/compute/v1"
)

// catalogue holds hourly list prices in US dollars. Compute Engine bills a machine by its parts.
type catalogue map[offer]float64

type offer struct {
	region string
	spot   bool
	part   part
}

// part is a billed unit: "n2 core", "n2 custom ram" (a GiB), "gpu t4" or "local ssd" (a GiB).
type part string

const partLocalSSD part = "local ssd"

const hoursPerMonth = 730

// A SKU says what it is for only in its description. Commitments, sole tenancy, extended memory
// and the like have other wordings, and match none of these.
var (
	spotWording = regexp.MustCompile(`^(spot )?preemptible | attached to (spot )?preemptible vms`)
	machineSKU  = regexp.MustCompile(`^(?:([a-z]\d[a-z]?|compute optimized|memory-optimized) )?(?:(?:amd|arm|predefined|memory-optimized) )?(custom )?(?:instance )?(core|ram) running in `)
	gpuSKU      = regexp.MustCompile(`^nvidia (.+) gpu running in `)
	localSSDSKU = regexp.MustCompile(`^ssd backed local storage( in |$)`)

	// The oldest families go by a name, or by none.
	familyNames = map[string]string{"": "n1", "compute optimized": "c2", "memory-optimized": "m1"}
	// sharedCores are the shares of a core that the small types are billed for.
	sharedCores = map[string]float64{"micro": 0.25, "small": 0.5, "medium": 1}
)

func parseSKU(description string) (p part, spot bool) {
	lower := strings.ToLower(description)
	plain := spotWording.ReplaceAllString(lower, "")
	if m := machineSKU.FindStringSubmatch(plain); m != nil {
		p = part(cmp.Or(familyNames[m[1]], m[1]) + " " + m[2] + m[3])
	} else if m := gpuSKU.FindStringSubmatch(plain); m != nil {
		p = gpuPart(m[1])
	} else if localSSDSKU.MatchString(plain) {
		p = partLocalSSD
	}
	return p, plain != lower
}

// gpuPart makes one name of the catalogue's "tesla t4" and the API's "nvidia-tesla-t4".
func gpuPart(model string) part {
	model = strings.TrimPrefix(strings.ReplaceAll(model, "-", " "), "nvidia ")
	return part("gpu " + strings.TrimPrefix(model, "tesla "))
}

func (c catalogue) add(sku *cloudbilling.Sku) {
	p, spot := parseSKU(sku.Description)
	if p == "" || len(sku.PricingInfo) == 0 || sku.PricingInfo[0].PricingExpression == nil {
		return
	}
	expression := sku.PricingInfo[0].PricingExpression
	// Lower tiers are free allowances.
	tiers := expression.TieredRates
	if len(tiers) == 0 || tiers[len(tiers)-1].UnitPrice == nil {
		return
	}
	money := tiers[len(tiers)-1].UnitPrice
	rate := float64(money.Units) + float64(money.Nanos)/1e9
	if strings.HasSuffix(expression.UsageUnit, "mo") {
		rate /= hoursPerMonth
	}
	for _, region := range sku.ServiceRegions {
		key := offer{region, spot, p}
		c[key] = max(c[key], rate)
	}
}

func billedCores(shape *compute.MachineType) float64 {
	for word := range strings.SplitSeq(shape.Name, "-") {
		if share, shared := sharedCores[word]; shared {
			return share
		}
	}
	return float64(shape.GuestCpus)
}

// hourly prices a machine's cores, memory, GPUs and local SSDs.
func (c catalogue) hourly(b blueprint, shape *compute.MachineType) (total float64, known bool) {
	family := familyOf(shape.Name)
	if custom := customType.FindStringSubmatch(shape.Name); custom != nil {
		if extendedMemory := custom[4] != ""; extendedMemory {
			return 0, false
		}
		family += " custom"
	}
	if family == "e2 custom" && c[offer{b.region, b.spot(), "e2 custom core"}] == 0 {
		family = "e2"
	}
	type line struct {
		part   part
		amount float64
	}
	bill := []line{{part(family + " core"), billedCores(shape)}, {part(family + " ram"), float64(shape.MemoryMb) / 1024}}
	for model, cards := range b.gpus(shape) {
		bill = append(bill, line{gpuPart(model), float64(cards)})
	}
	if ssds := b.localSSDs(shape); ssds > 0 {
		bill = append(bill, line{partLocalSSD, float64(ssds * localSSDGiB)})
	}
	for _, l := range bill {
		rate := c[offer{b.region, b.spot(), l.part}]
		if rate <= 0 {
			return 0, false
		}
		total += rate * l.amount
	}
	return total, true
}
