// Package price keeps EC2's on-demand and Spot prices, which it reads in the background.
package price

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/pricing"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/aws/internal/account"
)

const (
	onDemandLife = 12 * time.Hour
	spotLife     = time.Hour
	retryAfter   = 5 * time.Minute
	// Only the first quote waits, so that a command that lists groups once has prices too.
	firstWait = 3 * time.Second
)

// Order describes a group's next machine, which may be of any of the types in any of the zones.
type Order struct {
	Types, Zones []string
	SpotShare    float64
	Windows      bool
}

// Book holds the prices that have been asked for.
type Book struct {
	// life bounds the background reads, which outlast the calls that start them.
	life    context.Context
	region  string
	list    *pricing.Client
	ec2     *ec2.Client
	notices *account.Notices
	slots   chan struct{}
	first   sync.Once

	mu       sync.Mutex
	listings map[product]*listing
	// paused holds, for Spot and on-demand, when it is next worth asking.
	paused map[bool]time.Time
}

type product struct {
	instanceType  string
	spot, windows bool
}

type listing struct {
	// byZone has one price, under "", for an on-demand product.
	byZone  map[string]float64
	expires time.Time
	read    chan struct{}
}

// Open makes a Book that reads until ctx ends.
func Open(ctx context.Context, acct *account.Account, machines *ec2.Client, notices *account.Notices) *Book {
	b := &Book{
		life: ctx, region: acct.Region(), ec2: machines, notices: notices,
		slots: make(chan struct{}, 4), listings: map[product]*listing{}, paused: map[bool]time.Time{},
	}
	b.list = pricing.NewFromConfig(acct.Config(account.Pricing), func(o *pricing.Options) {
		if o.BaseEndpoint == nil {
			o.Region = priceListRegion(b.region)
		}
	})
	never := time.Now().AddDate(100, 0, 0)
	switch ownEndpoint := b.list.Options().BaseEndpoint != nil; {
	case strings.HasPrefix(b.region, "cn-"), strings.HasPrefix(b.region, "eusc-"):
		notices.Warn("Prices are estimated, as AWS does not give this region's in US dollars")
		b.paused[true], b.paused[false] = never, never
	case !ownEndpoint && (strings.Contains(b.region, "-gov-") || strings.Contains(b.region, "-iso")):
		notices.Warn("On-demand prices are estimated, as this partition has no price list API")
		b.paused[false] = never
	case !ownEndpoint && machines.Options().BaseEndpoint != nil:
		notices.Warn("On-demand prices are estimated, as EC2's endpoint is overridden and the price list's is not")
		b.paused[false] = never
	}
	return b
}

// priceListRegion is the nearest region that serves the price list.
func priceListRegion(region string) string {
	switch area, _, _ := strings.Cut(region, "-"); area {
	case "eu":
		return "eu-central-1"
	case "ap":
		return "ap-south-1"
	}
	return "us-east-1"
}

// Quote prices each order from what is known, with nil for the rest, and starts to read the rest.
func (b *Book) Quote(ctx context.Context, orders []Order) []*provider.Price {
	reads := b.request(orders)
	if len(reads) > 0 {
		b.first.Do(func() {
			ctx, cancel := context.WithTimeout(ctx, firstWait)
			defer cancel()
			for _, read := range reads {
				select {
				case <-read:
				case <-ctx.Done():
				}
			}
		})
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	quotes := make([]*provider.Price, len(orders))
	for i, order := range orders {
		quotes[i] = b.quote(order)
	}
	return quotes
}

func (o Order) share(spot bool) float64 {
	if spot {
		return o.SpotShare
	}
	return 1 - o.SpotShare
}

func (o Order) products(spot bool) []product {
	var products []product
	for _, name := range o.Types {
		if o.share(spot) > 0 {
			products = append(products, product{name, spot, o.Windows})
		}
	}
	return products
}

func (b *Book) quote(order Order) *provider.Price {
	var hourly float64
	var sources []string
	for _, spot := range []bool{false, true} {
		if order.share(spot) == 0 {
			continue
		}
		zones, source := []string{""}, "AWS price list"
		if spot {
			zones, source = order.Zones, "AWS Spot price history"
		}
		var sum, count float64
		for _, p := range order.products(spot) {
			for _, zone := range zones {
				if price := b.listings[p].byZone[zone]; price > 0 {
					sum, count = sum+price, count+1
				}
			}
		}
		if count == 0 {
			return nil
		}
		hourly += order.share(spot) * sum / count
		sources = append(sources, source)
	}
	return &provider.Price{Hourly: hourly, Source: strings.Join(sources, " and ")}
}

// request starts a read for each product that is due, and returns channels that close when they end.
func (b *Book) request(orders []Order) []chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	var reads []chan struct{}
	for _, order := range orders {
		for _, p := range append(order.products(false), order.products(true)...) {
			if b.listings[p] == nil {
				b.listings[p] = &listing{}
			}
			if l, now := b.listings[p], time.Now(); l.read == nil && now.After(l.expires) && now.After(b.paused[p.spot]) {
				l.read = make(chan struct{})
				reads = append(reads, l.read)
				go b.renew(p, l)
			}
		}
	}
	return reads
}

func (b *Book) renew(p product, l *listing) {
	b.slots <- struct{}{}
	defer func() { <-b.slots }()
	read, life, permission := b.readOnDemand, onDemandLife, "pricing:GetProducts"
	if p.spot {
		read, life, permission = b.readSpot, spotLife, "ec2:DescribeSpotPriceHistory"
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	defer func() { close(l.read); l.read = nil }()
	if time.Now().Before(b.paused[p.spot]) {
		return
	}
	b.mu.Unlock()
	byZone, err := read(b.life, p)
	b.mu.Lock()
	switch {
	case err == nil:
		l.byZone, l.expires = byZone, time.Now().Add(life)
	case account.Denied(err):
		b.notices.Warn("Without an optional permission, prices are estimated from machine sizes, so the cheapest group may be missed", "permission", permission)
		b.paused[p.spot] = time.Now().Add(life)
	case b.life.Err() == nil:
		b.notices.Warn("Cannot read prices; while that lasts they are estimated from machine sizes", "call", permission, "error", err)
		b.paused[p.spot] = time.Now().Add(retryAfter)
	}
}
