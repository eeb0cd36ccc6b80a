// Package price looks up hourly prices in Azure's retail price list. The list is slow, so it is
// read in the background: a price is unknown until its answer has come.
package price

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/internal/kit"
)

const (
	refreshAfter = 12 * time.Hour
	// patience lets the first purchase, and a one-off plan, use real prices.
	patience  = 2 * time.Second
	mostPages = 20
)

// Offer is something that has a price.
type Offer struct {
	Region, Size  string
	Spot, Windows bool
}

// query is what one call asks about. Its answer holds every offer of that size.
type query struct{ region, size string }

// List is a cache of the price list.
type List struct {
	client   *http.Client
	endpoint string
	answers  *kit.Background[query, map[Offer]float64]
}

// NewList returns a list that stops reading when ctx ends. With no endpoint it knows no prices.
func NewList(ctx context.Context, client *http.Client, endpoint string, notices *kit.Notices) *List {
	l := &List{client: client, endpoint: endpoint}
	l.answers = kit.NewBackground(ctx, kit.Source[query, map[Offer]float64]{
		Read: l.fetch, Life: refreshAfter, Patience: patience,
		Failed: func(_ query, err error) {
			notices.Warn("Azure's retail prices cannot be read, so prices are estimated", "error", err)
		},
	})
	return l
}

// Start begins to read the prices of offers, so that the calls to [List.Of] that follow wait together.
func (l *List) Start(offers []Offer) {
	for _, offer := range offers {
		l.answers.Start(query{offer.Region, offer.Size})
	}
}

// Of returns a price in US dollars, or nil if it is not known.
func (l *List) Of(ctx context.Context, offer Offer) *provider.Price {
	prices, _ := l.answers.Get(ctx, query{offer.Region, offer.Size}) // A failure has been logged.
	hourly, ok := prices[offer]
	switch {
	case !ok:
		return nil
	case offer.Spot:
		return &provider.Price{Hourly: hourly, Source: "Azure retail prices (spot)"}
	}
	return &provider.Price{Hourly: hourly, Source: "Azure retail prices"}
}

type page struct {
	Items        []item
	NextPageLink string
}

type item struct {
	RetailPrice                               float64
	SKUName, ProductName, Type, UnitOfMeasure string
	EffectiveStartDate                        time.Time
}

// forMachines leaves out reservations, dev/test rates and the meters of other services.
func (i item) forMachines() bool {
	return i.Type == "Consumption" && i.UnitOfMeasure == "1 Hour" && i.RetailPrice > 0 &&
		!strings.HasSuffix(i.SKUName, "Low Priority") &&
		!strings.Contains(strings.ReplaceAll(i.ProductName, " ", ""), "CloudServices")
}

func (l *List) fetch(ctx context.Context, q query) (map[Offer]float64, error) {
	if l.endpoint == "" {
		return nil, nil
	}
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
	filter := "serviceName eq 'Virtual Machines' and armRegionName eq " + quote(q.region) + " and armSkuName eq " + quote(q.size)
	link := l.endpoint + "?" + url.Values{"$filter": {filter}}.Encode()
	hourly, since := map[Offer]float64{}, map[Offer]time.Time{}
	for range mostPages {
		p, err := l.get(ctx, link)
		if err != nil {
			return nil, err
		}
		for _, i := range p.Items {
			offer := Offer{q.region, q.size, strings.HasSuffix(i.SKUName, "Spot"), strings.HasSuffix(i.ProductName, "Windows")}
			if start := i.EffectiveStartDate; i.forMachines() && start.Before(time.Now()) && !start.Before(since[offer]) {
				hourly[offer], since[offer] = i.RetailPrice, start
			}
		}
		if link = p.NextPageLink; link == "" {
			return hourly, nil
		}
	}
	return nil, errors.New("the list of prices does not end")
}

func (l *List) get(ctx context.Context, link string) (p page, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, link, nil)
	if err != nil {
		return p, err
	}
	response, err := l.client.Do(request)
	if err != nil {
		return p, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return p, fmt.Errorf("%s answered %s", l.endpoint, response.Status)
	}
	err = json.NewDecoder(response.Body).Decode(&p)
	return p, err
}
