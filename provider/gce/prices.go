package gce

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"google.golang.org/api/cloudbilling/v1"

	"github.com/davit/davit/provider"
)

const (
	computeEngineService = "services/6F81-5844-456A"

	priceLifetime = 12 * time.Hour
	priceRetry    = 5 * time.Minute
	// previewPatience is how long after its start a read-only command waits for prices, so that
	// what it shows is what the controller would do.
	previewPatience = 20 * time.Second
)

// priceList keeps Cloud Billing's catalogue up to date in the background.
type priceList struct {
	service *cloudbilling.APIService
	log     *slog.Logger
	current atomic.Pointer[catalogue]
	// awaited ends when quotes need wait no longer for the first download.
	awaited context.Context
}

func startPriceList(ctx context.Context, client *http.Client, endpoint string, config provider.Config) (*priceList, error) {
	service, err := cloudbilling.NewService(ctx, clientOptions(client, endpoint)...)
	if err != nil {
		return nil, err
	}
	service.UserAgent = config.UserAgent
	awaited, arrived := context.WithTimeout(ctx, previewPatience)
	if !config.ReadOnly {
		arrived()
	}
	l := &priceList{service: service, log: config.Log, awaited: awaited}
	go l.maintain(ctx, arrived)
	return l, nil
}

func (l *priceList) maintain(ctx context.Context, arrived func()) {
	for warned := false; ; {
		fresh, err := l.download(ctx)
		wait := priceLifetime
		switch {
		case err == nil:
			l.current.Store(&fresh)
		case !errors.Is(err, provider.ErrRefused):
			wait = priceRetry
		}
		if err != nil && !warned && ctx.Err() == nil {
			warned = true
			l.log.Warn("the Cloud Billing catalogue cannot be read; without it, prices that no price file gives are estimated from machine sizes, "+
				"and spot groups look no cheaper. It needs the Cloud Billing API turned on, and the cloud-platform scope", "cause", err)
		}
		arrived()
		if pause(ctx, wait) != nil {
			return
		}
	}
}

func (l *priceList) download(ctx context.Context) (catalogue, error) {
	policy := retryPolicy{attempts: 1, pause: time.Second, timeout: 5 * time.Minute}
	return read(ctx, policy, func(ctx context.Context) (catalogue, error) {
		c := catalogue{}
		err := l.service.Services.Skus.List(computeEngineService).CurrencyCode("USD").
			Fields("nextPageToken", "skus(description,serviceRegions,pricingInfo/pricingExpression(usageUnit,tieredRates))").
			Pages(ctx, func(page *cloudbilling.ListSkusResponse) error {
				for _, sku := range page.Skus {
					c.add(sku)
				}
				return nil
			})
		return c, err
	})
}

// quote is the price of the dearest machine type that the group tries first, or nil if any part of
// it is unknown.
func (l *priceList) quote(ctx context.Context, b blueprint) *provider.Price {
	select {
	case <-l.awaited.Done():
	case <-ctx.Done():
	}
	c := l.current.Load()
	if c == nil {
		return nil
	}
	price := &provider.Price{Source: "Cloud Billing catalogue, on demand"}
	if b.spot() {
		price.Source = "Cloud Billing catalogue, spot"
	}
	for _, shape := range b.preferred {
		hourly, known := c.hourly(b, shape)
		if !known {
			return nil
		}
		price.Hourly = max(price.Hourly, hourly)
	}
	return price
}
