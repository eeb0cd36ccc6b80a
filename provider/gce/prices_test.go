package gce

import (
	"fmt"
	"math"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/api/cloudbilling/v1"
	"google.golang.org/api/compute/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/kubetest"
)

func sku(description, unit string, dollars float64) *cloudbilling.Sku {
	rates := []*cloudbilling.TierRate{{UnitPrice: &cloudbilling.Money{}}, {UnitPrice: &cloudbilling.Money{Units: int64(dollars), Nanos: int64(math.Round(math.Mod(dollars, 1) * 1e9))}}}
	return &cloudbilling.Sku{
		Description: description, ServiceRegions: []string{"us-east1", "us-central1"},
		PricingInfo: []*cloudbilling.PricingInfo{{PricingExpression: &cloudbilling.PricingExpression{UsageUnit: unit, TieredRates: rates}}},
	}
}

// The figures are made up, to be easy to add.
var testSKUs = []*cloudbilling.Sku{
	sku("Commitment v1: E2 Cpu in Americas for 1 Year", "h", 9),
	sku("E2 Instance Core running in Americas", "h", 0.02),
	sku("E2 Instance Ram running in Americas", "GiBy.h", 0.003),
	sku("Spot Preemptible E2 Instance Core running in Americas", "h", 0.01),
	sku("Spot Preemptible E2 Instance Ram running in Americas", "GiBy.h", 0.001),
	sku("Custom Instance Core running in Americas", "h", 0.04),
	sku("Custom Instance Ram running in Americas", "GiBy.h", 0.005),
	sku("G2 Instance Core running in Americas", "h", 0.025),
	sku("G2 Instance Ram running in Americas", "GiBy.h", 0.0025),
	sku("Nvidia L4 GPU running in Americas", "h", 1.5),
	sku("SSD backed Local Storage", "GiBy.mo", 0.073),
}

func TestPrices(t *testing.T) {
	c := newCloud(t)
	c.pageSize, c.skus = 4, testSKUs
	spot, withSSD, withT4 := plain(), plain(), plain()
	spot.Scheduling = &compute.Scheduling{ProvisioningModel: "SPOT"}
	withSSD.Disks = append(withSSD.Disks, &compute.AttachedDisk{Type: "SCRATCH"})
	withT4.GuestAccelerators = []*compute.AcceleratorConfig{{AcceleratorType: "nvidia-tesla-t4", AcceleratorCount: 1}}
	for name, template := range map[string]*compute.InstanceProperties{
		"plain": plain(), "spot": spot, "ssd": withSSD, "unlisted-gpu": withT4, "gpu": properties("g2-standard-4", ""),
		"custom": properties("custom-2-4096", ""), "extended": properties("custom-2-40960-ext", ""), "unlisted": properties("n2-highcpu-8", ""),
	} {
		c.add(zoneA, "pool-"+name, 0, template)
	}
	preview := everything
	preview.ReadOnly = true
	p := c.open(t, preview)
	// A read-only command has prices in its first list.
	groups, got := p.list(), map[string]float64{}
	for name, g := range groups {
		if g.Price != nil {
			got[name] = math.Round(g.Price.Hourly*1e6) / 1e6
		}
	}
	same(t, "prices", got, map[string]float64{"pool-plain": 0.128, "pool-spot": 0.056, "pool-ssd": 0.1655, "pool-gpu": 1.64, "pool-custom": 0.1})
	same(t, "source", groups["pool-spot"].Price.Source, "Cloud Billing catalogue, spot")
}

func TestRefreshesDoNotWaitForPrices(t *testing.T) {
	c := newCloud(t)
	c.skus = testSKUs
	g := c.add(zoneA, "pool-a", 0, plain())
	release := make(chan struct{})
	c.inject("skus", func(w http.ResponseWriter, serve func(http.ResponseWriter)) {
		select {
		case <-release:
		case <-t.Context().Done():
		}
		serve(w)
	})
	p := c.open(t, everything)
	same(t, "price while the catalogue is on its way", p.read(g).Price, nil)
	close(release)
	kubetest.Eventually(t, "a price", func() bool { return p.read(g).Price != nil })
}

func TestARoleWithoutPricesIsToldOnce(t *testing.T) {
	c := newCloud(t)
	g := c.add(zoneA, "pool-a", 0, plain())
	c.inject("skus", always(forbidden)...)
	p := c.open(t, everything)
	const cost = "catalogue cannot be read"
	kubetest.Eventually(t, "the warning", func() bool { return p.logged(cost) > 0 })
	same(t, "price", p.read(g).Price, nil)
	same(t, "warnings", p.logged(cost), 1)
}

func TestEstimatesRankMachinesAsListPricesDo(t *testing.T) {
	c := newCloud(t)
	c.inject("skus", always(forbidden)...)
	// From the cheapest to the dearest in us-central1.
	order := []string{
		"e2-medium", "n2-standard-4 spot", "e2-standard-4", "t2a-standard-4", "n2d-standard-4", "c2d-standard-4", "n2-standard-4",
		"n2-custom-4-16384", "c2-standard-4", "n1-standard-4 nvidia-tesla-t4", "n1-standard-4 nvidia-tesla-v100", "a3-standard-4 nvidia-h100-80gb",
	}
	groups := map[string]*fakeGroup{}
	for i, name := range append(order, "n2-standard-4 preemptible") {
		machineType, extra, _ := strings.Cut(name, " ")
		template := properties(machineType, "")
		template.Scheduling = &compute.Scheduling{Preemptible: extra == "preemptible", ProvisioningModel: map[string]string{"spot": "SPOT"}[extra]}
		if strings.HasPrefix(extra, "nvidia-") {
			template.GuestAccelerators = []*compute.AcceleratorConfig{{AcceleratorType: extra, AcceleratorCount: 1}}
		}
		groups[name] = c.add(zoneA, fmt.Sprint("pool-", i), 0, template)
	}
	listed := c.open(t, everything).list()
	factor := func(name string) float64 { return listed[groups[name].manager.Name].PriceFactor }
	hourly := func(name string) float64 {
		size := cluster.NewResources(listed[groups[name].manager.Name].Template.Status.Capacity)
		return factor(name) * fleet.Estimate(&size)
	}
	for i, dearer := range order[1:] {
		if cheaper := order[i]; hourly(cheaper) >= hourly(dearer) {
			t.Errorf("%s is put at %.3f, and %s at %.3f", cheaper, hourly(cheaper), dearer, hourly(dearer))
		}
	}
	same(t, "factor of the general-purpose type", factor("n2-standard-4"), 1)
	same(t, "factor when preemptible", factor("n2-standard-4 preemptible"), factor("n2-standard-4 spot"))
}

func TestSKUDescriptions(t *testing.T) {
	for description, want := range map[string]offer{
		"N1 Predefined Instance Core running in Americas":                         {part: "n1 core"},
		"N2D AMD Custom Instance Ram running in Sao Paulo":                        {part: "n2d custom ram"},
		"Spot Preemptible T2A Arm Instance Core running in Iowa":                  {part: "t2a core", spot: true},
		"Compute optimized Ram running in Americas":                               {part: "c2 ram"},
		"Memory-optimized Instance Core running in Americas":                      {part: "m1 core"},
		"M3 Memory-optimized Instance Ram running in Americas":                    {part: "m3 ram"},
		"Nvidia Tesla T4 GPU attached to Spot Preemptible VMs running in Warsaw":  {part: gpuPart("nvidia-tesla-t4"), spot: true},
		"Nvidia Tesla A100 80GB GPU running in Americas":                          {part: gpuPart("nvidia-a100-80gb")},
		"SSD backed Local Storage attached to Spot Preemptible VMs in Tokyo":      {part: partLocalSSD, spot: true},
		"N2 Custom Extended Instance Ram running in Americas":                     {},
		"Sole Tenancy Instance Core running in Turin":                             {},
		"DWS Defined Duration A2 Core running in Americas":                        {},
		"Nvidia L4 GPU attached to DWS Defined Duration VMs running in Singapore": {},
	} {
		if part, spot := parseSKU(description); (offer{part: part, spot: spot}) != want {
			t.Errorf("%q is %q (spot %t), want %+v", description, part, spot, want)
		}
	}
}
