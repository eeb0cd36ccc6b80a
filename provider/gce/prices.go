package gce

import (
	"context"
	"errors"
	"net/http"
	"time"

	"google.golang.org/api/cloudbilling/v1"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/internal/kit"
)

const (
	computeEngineService = "services/6F81-5844-456A"

	priceLifetime   = 12 * time.Hour
	downloadTimeout = 5 * time.Minute
	// previewPatience is how long after its start a read-only command waits for prices, so that
	// what it shows is what the controller would do.
	previewPatience = 20 * time.Second
)

// priceList keeps Cloud Billing's catalogue up to date in the background.
type priceList struct {
	catalogues *kit.Background[string, catalogue]
}

func startPriceList(ctx context.Context, client *http.Client, endpoint string, config provider.Config, notices *kit.Notices) (*priceList, error) {
	billing, err := cloudbilling.NewService(ctx, clientOptions(client, endpoint)...)
	if err != nil {
		return nil, err
	}
	billing.UserAgent = config.UserAgent
	source := kit.Source[string, catalogue]{
		Read: func(ctx context.Context, service string) (catalogue, error) { return download(ctx, billing, service) },
		Life: priceLifetime, Timeout: downloadTimeout,
		Denied: func(err error) bool { return errors.Is(verdict(err), provider.ErrRefused) },
		Failed: func(_ string, err error) {
			notices.Warn("the Cloud Billing catalogue cannot be read, so prices are estimated from each machine's size, family and provisioning model. "+
				"List prices need the Cloud Billing API turned on, and the cloud-platform scope", "cause", err)
		},
	}
	if config.ReadOnly {
		source.Patience = previewPatience
	}
	l := &priceList{kit.NewBackground(ctx, source)}
	l.catalogues.Start(computeEngineService)
	return l, nil
}

func download(ctx context.Context, billing *cloudbilling.APIService, service string) (catalogue, error) {
	c := catalogue{}
	err := billing.Services.Skus.List(service).CurrencyCode("USD").
		Fields("nextPageToken", "skus(description,serviceRegions,pricingInfo/pricingExpression(usageUnit,tieredRates))").
		Pages(ctx, func(page *cloudbilling.ListSkusResponse) error {
			for _, sku := range page.Skus {
				c.add(sku)
			}
			return nil
		})
	return c, err
}

// quote is the price of the dearest machine type that the group tries first, or nil if any part of
// it is unknown.
func (l *priceList) quote(ctx context.Context, b blueprint) *provider.Price {
	c, err := l.catalogues.Get(ctx, computeEngineService)
	if err != nil {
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
