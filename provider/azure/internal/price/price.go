// Package price looks up hourly prices in Azure's retail price list. The list is slow, so it is
// read in the background: a price is unknown until its answer has come.
package price

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/davit/davit/provider"
)

const (
	refreshAfter    = 12 * time.Hour
	retryAfter      = 10 * time.Minute
	parallelQueries = 4
	mostPages       = 20
)

// Offer is something that has a price.
type Offer struct {
	Region, Size  string
	Spot, Windows bool
}

// query is what one call asks about. Its answer holds every offer of that size.
type query struct{ region, size string }

type answer struct {
	hourly map[Offer]float64
	next   time.Time
	done   chan struct{}
}

// List is a cache of the price list.
type List struct {
	lifetime context.Context
	client   *http.Client
	endpoint string
	log      *slog.Logger
	slots    chan struct{}
	warnOnce sync.Once

	mu      sync.Mutex
	answers map[query]*answer
}

// NewList returns a list that stops reading when ctx ends. With no endpoint it knows no prices.
func NewList(ctx context.Context, client *http.Client, endpoint string, log *slog.Logger) *List {
	return &List{
		lifetime: ctx, client: client, endpoint: endpoint, log: log,
		slots: make(chan struct{}, parallelQueries), answers: map[query]*answer{},
	}
}

// Of returns a price in US dollars, or nil if it is not known. It never waits.
func (l *List) Of(offer Offer) *provider.Price {
	if l.endpoint == "" {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	q := query{offer.Region, offer.Size}
	a := l.answers[q]
	if a == nil {
		a = &answer{}
		l.answers[q] = a
	}
	if time.Now().After(a.next) {
		a.next, a.done = time.Now().Add(refreshAfter), make(chan struct{})
		go l.refresh(q, a, a.done)
	}
	hourly, ok := a.hourly[offer]
	switch {
	case !ok:
		return nil
	case offer.Spot:
		return &provider.Price{Hourly: hourly, Source: "Azure retail prices (spot)"}
	}
	return &provider.Price{Hourly: hourly, Source: "Azure retail prices"}
}

// Await waits for the answers that are on their way, but no longer than limit.
func (l *List) Await(ctx context.Context, limit time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var pending []chan struct{}
	l.mu.Lock()
	for _, a := range l.answers {
		pending = append(pending, a.done)
	}
	l.mu.Unlock()
	for _, done := range pending {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
}

func (l *List) refresh(q query, a *answer, done chan struct{}) {
	defer close(done)
	l.slots <- struct{}{}
	hourly, err := l.fetch(q)
	<-l.slots
	l.mu.Lock()
	defer l.mu.Unlock()
	if err == nil {
		a.hourly = hourly
		return
	}
	a.next = time.Now().Add(retryAfter)
	if l.lifetime.Err() == nil {
		l.warnOnce.Do(func() { l.log.Warn("Azure's retail prices cannot be read, so prices are estimated", "error", err) })
	}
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

func (l *List) fetch(q query) (map[Offer]float64, error) {
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
	filter := "serviceName eq 'Virtual Machines' and armRegionName eq " + quote(q.region) + " and armSkuName eq " + quote(q.size)
	link := l.endpoint + "?" + url.Values{"$filter": {filter}}.Encode()
	hourly, since := map[Offer]float64{}, map[Offer]time.Time{}
	for range mostPages {
		p, err := l.get(link)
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

func (l *List) get(link string) (p page, err error) {
	request, err := http.NewRequestWithContext(l.lifetime, http.MethodGet, link, nil)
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
