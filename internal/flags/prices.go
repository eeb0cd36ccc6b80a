package flags

import (
	"errors"
	"fmt"
	"math"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/davit/davit/internal/fleet"
)

// maxPrice is far above any machine in any currency, yet safe to add up.
const maxPrice = 1e12

func parsePrices(data []byte) (prices fleet.Prices, err error) {
	document, err := oneDocument(data)
	if err != nil {
		return prices, err
	}
	err = eachEntry(document, func(key, value *yaml.Node) (err error) {
		switch key.Value {
		case "groups":
			prices.Groups, err = parsePriceList(key.Value, value)
		case "instanceTypes":
			prices.InstanceTypes, err = parsePriceList(key.Value, value)
		default:
			err = fmt.Errorf("line %d: unknown field %q; want groups or instanceTypes", key.Line, key.Value)
		}
		return err
	})
	if err == nil && len(prices.Groups)+len(prices.InstanceTypes) == 0 {
		err = errors.New("it holds no prices; want groups or instanceTypes, each with lines such as \"m5.large: 0.096\"")
	}
	return prices, err
}

func parsePriceList(field string, node *yaml.Node) (map[string]float64, error) {
	prices := map[string]float64{}
	return prices, eachEntry(node, func(key, value *yaml.Node) error {
		price, err := strconv.ParseFloat(value.Value, 64)
		if err != nil || math.IsNaN(price) || price <= 0 || price > maxPrice {
			return fmt.Errorf("line %d: %s: %q: want an hourly price above zero, such as 0.096", key.Line, field, key.Value)
		}
		prices[key.Value] = price
		return nil
	})
}
