package template

import (
	"cmp"
	"context"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/compute/armcompute/v7"

	"github.com/davit/davit/provider/azure/internal/client"
	"github.com/davit/davit/provider/internal/kit"
)

const catalogueTTL = 24 * time.Hour

// shape is what a machine size offers.
type shape struct {
	cpus, gpus, memoryMiB int64
	arch                  string
}

// Sizes knows machine sizes from Azure's Resource SKUs API.
type Sizes struct {
	client  *client.Client
	notices *kit.Notices
	regions kit.Memo[string, map[string]shape]
}

// NewSizes returns a catalogue that reads each region when it is first asked about.
func NewSizes(c *client.Client, notices *kit.Notices) *Sizes {
	return &Sizes{client: c, notices: notices}
}

func (s *Sizes) shape(ctx context.Context, region, size string) (shape, bool) {
	shapes, err := s.regions.Get(ctx, region, catalogueTTL, func() (map[string]shape, error) { return s.read(ctx, region) })
	if err != nil && ctx.Err() == nil {
		s.notices.Warn("Machine sizes cannot be read, so only the D, E and F series can grow from zero", "error", err)
	}
	if found, ok := shapes[strings.ToLower(size)]; ok {
		return found, true
	}
	return shapeFromName(size)
}

func (s *Sizes) read(ctx context.Context, region string) (map[string]shape, error) {
	pager := s.client.SKUs.NewListPager(&armcompute.ResourceSKUsClientListOptions{Filter: new("location eq '" + region + "'")})
	skus, err := client.All(ctx, pager, func(page armcompute.ResourceSKUsClientListResponse) []*armcompute.ResourceSKU { return page.Value })
	shapes := map[string]shape{}
	for _, sku := range skus {
		if found := shapeOf(sku); client.Same(sku.ResourceType, "virtualMachines") && found.cpus > 0 && found.memoryMiB > 0 {
			shapes[strings.ToLower(client.Value(sku.Name))] = found
		}
	}
	return shapes, client.Wrap(err, "listing the machine sizes of %s", region)
}

func shapeOf(sku *armcompute.ResourceSKU) shape {
	numbers, arch := map[string]float64{}, "amd64"
	for _, c := range sku.Capabilities {
		numbers[client.Value(c.Name)], _ = strconv.ParseFloat(client.Value(c.Value), 64) // Many are not numbers.
		if client.Same(c.Name, "CpuArchitectureType") && client.Same(c.Value, "Arm64") {
			arch = "arm64"
		}
	}
	// Constrained sizes, such as E8-2s_v5, have fewer CPUs available than they count.
	cpus := cmp.Or(numbers["vCPUsAvailable"], numbers["vCPUs"])
	return shape{cpus: int64(cpus), gpus: int64(numbers["GPUs"]), memoryMiB: int64(numbers["MemoryGB"] * 1024), arch: arch}
}

var regularSize = regexp.MustCompile(`^standard_([def])([1-9]\d?)([adlps]*)_v([2-6])$`)

// shapeFromName serves a role that may not list sizes. It covers the series and sizes whose memory
// is a fixed multiple of their CPUs.
func shapeFromName(size string) (shape, bool) {
	parts := regularSize.FindStringSubmatch(strings.ToLower(size))
	if parts == nil {
		return shape{}, false
	}
	series, features, generation := parts[1], parts[3], parts[4]
	cpus, _ := strconv.ParseInt(parts[2], 10, 64)
	var gibPerCPU int64
	switch {
	case series == "f" && generation == "2", series == "d" && generation != "2" && strings.Contains(features, "l"):
		gibPerCPU = 2
	case series == "d" && generation != "2":
		gibPerCPU = 4
	case series == "e" && cpus < 32:
		gibPerCPU = 8
	}
	found := shape{cpus: cpus, memoryMiB: cpus * gibPerCPU * 1024, arch: "amd64"}
	if strings.Contains(features, "p") {
		found.arch = "arm64"
	}
	return found, gibPerCPU > 0 && cpus <= 48
}
