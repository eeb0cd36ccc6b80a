package aws_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
)

func priceList(c call) reply {
	hourly := map[bool]string{true: "0.1000000000", false: "0.3000000000"}[strings.Contains(c.body, `"m5.large"`)]
	return answer(c, fmt.Sprintf(`{"PriceList":[%q]}`, `{"terms":{"OnDemand":{"a":{"priceDimensions":{"b":{"unit":"Hrs","pricePerUnit":{"USD":"`+hourly+`"}}}}}}}`))
}

func TestPrices(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("on-demand", 0)
	s.addGroup("half-spot", 0, mixed(50, ofType("m5.large"), ofType("r5.large")))
	s.on("DescribeSpotPriceHistory", answering(`<spotPriceHistorySet>
		<item><availabilityZone>eu-west-1a</availabilityZone><spotPrice>0.040000</spotPrice></item>
		<item><availabilityZone>eu-west-1b</availabilityZone><spotPrice>9</spotPrice></item></spotPriceHistorySet>`))

	t.Run("a denied price list is asked once and reported once", func(t *testing.T) {
		p := s.provider()
		kubetest.Eventually(t, "the warning", func() bool {
			return must(p.Group(t.Context(), "on-demand")).Price == nil && strings.Contains(s.logs.String(), "pricing:GetProducts")
		})
		must(p.Groups(t.Context()))
		if said := strings.Count(s.logs.String(), "pricing:GetProducts"); said != 1 || s.count("GetProducts") != 1 {
			t.Errorf("%d warnings, %d calls", said, s.count("GetProducts"))
		}
	})
	t.Run("a refresh does not wait for a price list that hangs", func(t *testing.T) {
		release := make(chan struct{})
		s.on("GetProducts", func(c call) reply { <-release; return priceList(c) })
		p := s.provider()
		must(p.Groups(t.Context()))
		close(release)
		for name, want := range map[string]provider.Price{
			"on-demand": {Hourly: 0.1, Source: "AWS price list"},
			"half-spot": {Hourly: 0.12, Source: "AWS price list and AWS Spot price history"},
		} {
			kubetest.Retry(t, "the price of "+name, func() error {
				if got := must(p.Group(t.Context(), name)).Price; got == nil || got.Source != want.Source || math.Abs(got.Hourly-want.Hourly) > 1e-9 {
					return fmt.Errorf("got %v, want %v", got, want)
				}
				return nil
			})
		}
	})
}

func TestGuessedPricesPutCommonTypesInOrder(t *testing.T) {
	t.Parallel()
	// Each line runs from the cheapest up, by list price; a Spot share follows a colon.
	orders := [][]string{
		{"t4g.small", "t3.small", "t3.medium", "c6g.large", "m6g.large", "c5.large", "m5.large", "r5.large", "i3.large", "m5.xlarge"},
		{"t4g.large", "t3a.large", "t3.large", "m5a.large", "m7i-flex.large", "m7i.large", "m5d.large", "m5n.large", "m5dn.large", "m5zn.large"},
		{"m6g.large", "m7g.large", "m6a.large", "m6i.large", "m4.large", "m7a.large"},
		{"m5.xlarge", "g4dn.xlarge", "g5.xlarge", "g6e.xlarge", "p3.2xlarge"},
		{"m5.xlarge", "inf2.xlarge"},
		{"m5.large:100", "m5.large:50", "m6g.large", "m5.large"},
	}
	s := newSky(t)
	s.allow(fullPolicy...)
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(orders...)))) {
		var spot int32
		instanceType, share, _ := strings.Cut(name, ":")
		_, _ = fmt.Sscan(share, &spot)
		s.addGroup(strings.ReplaceAll(name, ":", "_"), 0, mixed(100-spot, ofType(instanceType)))
	}
	guesses := map[string]float64{}
	for _, g := range must(s.provider().Groups(t.Context())) {
		if g.Price != nil {
			t.Errorf("%s has a price, which the role cannot read", g.ID)
		}
		guesses[strings.ReplaceAll(g.ID, "_", ":")] = g.PriceFactor * fleet.Estimate(&cluster.NewNode(g.Template).Capacity)
	}
	for _, order := range orders {
		for i, dearer := range order[1:] {
			if guesses[order[i]] >= guesses[dearer] {
				t.Errorf("%s at %.4f is not below %s at %.4f", order[i], guesses[order[i]], dearer, guesses[dearer])
			}
		}
	}
}
