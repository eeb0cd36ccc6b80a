package azuretest

import (
	"regexp"
	"strconv"
)

const pricesPath = "/api/retail/prices"

type size struct {
	name                   string
	cpus, available, gpus  int
	memoryGB, arch         string
	hourly, spot, windowed float64
}

var catalogue = []size{
	{"Standard_D2s_v5", 2, 2, 0, "8", "x64", 0.1, 0.01, 0.2},
	{"Standard_D4s_v5", 4, 4, 0, "16", "x64", 0.2, 0.02, 0.4},
	{"Standard_D4ps_v5", 4, 4, 0, "16", "Arm64", 0.16, 0.016, 0.32},
	{"Standard_E8-2s_v5", 8, 2, 0, "64", "x64", 0.6, 0.06, 1.2},
	{"Standard_NC4as_T4_v3", 4, 4, 1, "28", "x64", 0.7, 0.07, 1.4},
	{"Standard_NV4as_v4", 4, 4, 1, "14", "x64", 0.3, 0.03, 0.6},
}

func sizes() []Settings {
	skus := []Settings{{"resourceType": "disks", "name": "Premium_LRS"}}
	for _, s := range catalogue {
		var capabilities []Settings
		for name, value := range map[string]string{
			"vCPUs": strconv.Itoa(s.cpus), "vCPUsAvailable": strconv.Itoa(s.available), "GPUs": strconv.Itoa(s.gpus),
			"MemoryGB": s.memoryGB, "CpuArchitectureType": s.arch, "PremiumIO": "True",
		} {
			capabilities = append(capabilities, Settings{"name": name, "value": value})
		}
		skus = append(skus, Settings{"resourceType": "virtualMachines", "name": s.name, "capabilities": capabilities})
	}
	return skus
}

func zoneMappings() reply {
	return ok(Settings{"resourceTypes": []Settings{{
		"resourceType": "virtualMachines",
		"zoneMappings": []Settings{{"location": "West US", "zones": []string{}}, {"location": "West Europe", "zones": []string{"2", "3", "1"}}},
	}}})
}

var sizeFilter = regexp.MustCompile(`armRegionName eq '` + Region + `' and armSkuName eq '([^']*)'`)

// prices puts the meters that must be passed over on the second page, where they would win.
func (c *Cloud) prices(r request) reply {
	asked := sizeFilter.FindStringSubmatch(r.URL.Query().Get("$filter"))
	for _, s := range catalogue {
		if asked == nil || asked[1] != s.name {
			continue
		}
		item := func(price float64, sku, product, kind string) Settings {
			return Settings{
				"retailPrice": price, "skuName": s.name + sku, "productName": "Virtual Machines Series" + product,
				"type": kind, "unitOfMeasure": "1 Hour", "effectiveStartDate": "2024-01-01T00:00:00Z",
			}
		}
		if !r.URL.Query().Has("$skip") {
			return ok(Settings{
				"Items":        []Settings{item(s.hourly, "", "", "Consumption"), item(s.windowed, "", " Windows", "Consumption")},
				"NextPageLink": c.URL + r.URL.RequestURI() + "&$skip=2",
			})
		}
		return ok(Settings{"NextPageLink": nil, "Items": []Settings{
			item(s.spot, " Spot", "", "Consumption"), item(9, " Low Priority", "", "Consumption"), item(900, "", "", "Reservation"),
			item(9, "", " Windows", "DevTestConsumption"), item(9, "", " Cloud Services", "Consumption"),
		}})
	}
	return ok(Settings{"Items": []Settings{}})
}
