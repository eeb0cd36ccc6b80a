package azuretest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
)

// network holds resources by their lower-case ids.
type network struct {
	balancers map[string]*armnetwork.LoadBalancer
	ips       map[string]*armnetwork.PublicIPAddress
	groups    map[string]*armnetwork.SecurityGroup
	tables    map[string]*armnetwork.RouteTable
	subnets   map[string]*armnetwork.Subnet
	links     map[string]*armnetwork.PrivateLinkService
}

func newNetwork() network {
	return network{
		map[string]*armnetwork.LoadBalancer{}, map[string]*armnetwork.PublicIPAddress{},
		map[string]*armnetwork.SecurityGroup{}, map[string]*armnetwork.RouteTable{},
		map[string]*armnetwork.Subnet{}, map[string]*armnetwork.PrivateLinkService{},
	}
}

// NetworkID is the id of a network resource, such as NetworkID(Group, "loadBalancers/kubernetes").
func NetworkID(group, path string) string {
	return "/subscriptions/" + Subscription + "/resourceGroups/" + group + "/providers/Microsoft.Network/" + path
}

func (c *Cloud) direct(method, id, body string) (answer reply) {
	r := httptest.NewRequest(method, id, nil)
	r.Header.Set("Authorization", "Bearer "+token)
	c.locked(func() { answer = c.answer(request{r, strings.ToLower(id), []byte(body)}) })
	return answer
}

// Put writes a resource as somebody else would. It is not counted among the calls.
func (c *Cloud) Put(t testing.TB, id, body string) {
	t.Helper()
	if answer := c.direct(http.MethodPut, id, body); answer.status >= http.StatusBadRequest {
		t.Errorf("writing %s: %s", id, answer.body)
	}
}

// Get returns a copy of a resource, or nil. It is not counted among the calls.
func Get[T any](c *Cloud, id string) *T {
	answer, resource := c.direct(http.MethodGet, id, ""), new(T)
	if answer.status != http.StatusOK || json.Unmarshal(encode(answer.body), resource) != nil {
		return nil
	}
	return resource
}

// Inventory names every load balancer, public address, Private Link service and security rule, as "kind/name" in order.
func (c *Cloud) Inventory() (names []string) {
	c.locked(func() {
		for _, lb := range c.network.balancers {
			names = append(names, "loadBalancers/"+*lb.Name)
		}
		for _, ip := range c.network.ips {
			names = append(names, "publicIPAddresses/"+*ip.Name)
		}
		for _, link := range c.network.links {
			names = append(names, "privateLinkServices/"+*link.Name)
		}
		for _, group := range c.network.groups {
			for _, rule := range group.Properties.SecurityRules {
				names = append(names, "securityRules/"+*rule.Name)
			}
		}
	})
	slices.Sort(names)
	return names
}

// PoolMembers returns the sorted Node names of the machines in a backend pool of either kind.
func (c *Cloud) PoolMembers(balancer, pool string) (names []string) {
	id := strings.ToLower(NetworkID(Group, "loadBalancers/"+balancer+"/backendAddressPools/"+pool))
	c.locked(func() {
		for _, m := range c.members(id) {
			names = append(names, m.NodeName)
		}
		if _, found := c.findPool(id); found != nil {
			for _, entry := range found.Properties.LoadBalancerBackendAddresses {
				names = append(names, *entry.Name)
			}
		}
	})
	slices.Sort(names)
	return names
}

// Routes returns the next hop of each range in the table "pods".
func (c *Cloud) Routes() map[string]string {
	hops := map[string]string{}
	if table := Get[armnetwork.RouteTable](c, NetworkID(Group, "routeTables/pods")); table != nil {
		for _, route := range table.Properties.Routes {
			hops[*route.Properties.AddressPrefix] = client.Value(route.Properties.NextHopIPAddress)
		}
	}
	return hops
}

// serveNetwork takes an empty group for the whole subscription.
func (c *Cloud) serveNetwork(r request, group string, parts []string) reply {
	standalone := func(m *Machine) bool { return !m.uniform() && strings.EqualFold(m.Group, group) }
	switch kind := parts[0]; {
	case len(parts) == 1 && kind == "publicipaddresses":
		ips := c.publicIPs(group)
		for _, m := range c.selected(func(m *Machine) bool { return standalone(m) && m.PublicIP != "" }) {
			ips = append(ips, encode(m.publicIPJSON()))
		}
		return page(c, r, ips)
	case len(parts) == 1 && kind == "networkinterfaces":
		return c.list(r, standalone, (*Machine).interfaceJSON)
	case kind == "networkinterfaces":
		return c.serveInterface(r)
	case len(parts) == 4 && parts[2] == "backendaddresspools":
		return c.servePool(r)
	case kind == "loadbalancers":
		return serve(c, r, c.network.balancers, c.checkBalancer, c.showBalancer)
	case kind == "publicipaddresses":
		return serve(c, r, c.network.ips, c.checkIP, c.showIP)
	case kind == "networksecuritygroups":
		return serve(c, r, c.network.groups, checkSecurityGroup, nil)
	case kind == "privatelinkservices":
		return c.serveLinks(r, group, parts[1:])
	case len(parts) == 4 && parts[2] == "subnets":
		return c.serveSubnet(r)
	case kind == "routetables":
		return serve(c, r, c.network.tables, checkRouteTable, nil)
	}
	return notFound(r)
}

// serve reads, writes or deletes one resource. check completes a write, or names Azure's objection;
// its new resource is nil for a deletion. show fills in what other resources determine.
func serve[T any](c *Cloud, r request, store map[string]*T, check func(old, next *T) string, show func(*T)) reply {
	old := store[r.path]
	if old != nil && show != nil {
		show(old)
	}
	switch {
	case r.Method == http.MethodGet && old == nil:
		return notFound(r)
	case r.Method == http.MethodGet:
		return ok(old)
	case r.Method == http.MethodDelete && old == nil:
		return reply{status: http.StatusNoContent}
	}
	var current struct{ Etag string }
	_ = json.Unmarshal(encode(old), &current) // It is our own encoding.
	if conflict := r.conflict(current.Etag); conflict != nil {
		return *conflict
	}
	var next *T
	if r.Method == http.MethodPut {
		fields := Settings{"properties": Settings{}}
		err := json.Unmarshal(r.body, &fields)
		fields["id"], fields["name"], fields["etag"] = r.URL.Path, path.Base(r.URL.Path), c.etag()
		if err = cmp.Or(err, json.Unmarshal(encode(fields), &next)); err != nil {
			return refuse(http.StatusBadRequest, "InvalidRequestContent", "%v", err)
		}
	}
	if code := check(old, next); code != "" {
		return refuse(http.StatusBadRequest, code, "%s %s is refused", r.Method, r.path)
	}
	if next == nil {
		delete(store, r.path)
		return reply{status: http.StatusAccepted, operation: &operation{done: true}}
	}
	store[r.path] = next
	return reply{http.StatusCreated, Settings{"properties": Settings{"provisioningState": "Updating"}}, &operation{done: true}}
}

func (c *Cloud) serveInterface(r request) reply {
	owners := c.selected(func(m *Machine) bool { return strings.EqualFold(m.interfaceID(), r.path) })
	var write computeWrite
	switch {
	case len(owners) == 0:
		return notFound(r)
	case r.Method == http.MethodGet:
		return ok(owners[0].interfaceJSON())
	case json.Unmarshal(r.body, &write) != nil:
		return refuse(http.StatusBadRequest, "InvalidRequestContent", "the body is not JSON")
	}
	return c.setPools(r, &owners[0].etag, &owners[0].pools, write.Properties.pools(), owners[0].interfaceJSON)
}

func (c *Cloud) publicIPs(group string) (ips []json.RawMessage) {
	for _, id := range slices.Sorted(maps.Keys(c.network.ips)) {
		if group == "" || strings.Contains(id, "/resourcegroups/"+group+"/") {
			c.showIP(c.network.ips[id])
			ips = append(ips, encode(c.network.ips[id]))
		}
	}
	return ips
}

func (c *Cloud) showIP(ip *armnetwork.PublicIPAddress) {
	ip.Properties.IPConfiguration = nil
	for _, lb := range c.network.balancers {
		for _, f := range lb.Properties.FrontendIPConfigurations {
			if client.Same(client.Value(f.Properties.PublicIPAddress).ID, *ip.ID) {
				ip.Properties.IPConfiguration = &armnetwork.IPConfiguration{ID: f.ID}
			}
		}
	}
}

func (c *Cloud) checkIP(old, next *armnetwork.PublicIPAddress) string {
	switch {
	case next == nil && old.Properties.IPConfiguration != nil:
		return "PublicIPAddressCannotBeDeleted"
	case next == nil:
	case old != nil:
		next.Properties.IPAddress = old.Properties.IPAddress
	case next.Properties.IPAddress == nil:
		next.Properties.IPAddress = c.address("20.1", "2001:db8", next.Properties.PublicIPAddressVersion)
	}
	return ""
}

func (c *Cloud) address(four, six string, version *armnetwork.IPVersion) *string {
	n := c.next()
	if client.Value(version) == armnetwork.IPVersionIPv6 {
		return new(fmt.Sprintf("%s::%x", six, n))
	}
	return new(fmt.Sprintf("%s.%d.%d", four, n/256, n%256))
}

// unique reports whether no two items have the same key.
func unique[T any, K comparable](items []T, key func(T) K) bool {
	seen := map[K]bool{}
	for _, item := range items {
		seen[key(item)] = true
	}
	return len(seen) == len(items)
}

func checkSecurityGroup(_, next *armnetwork.SecurityGroup) string {
	rules := next.Properties.SecurityRules
	if !unique(rules, func(r *armnetwork.SecurityRule) int32 { return *r.Properties.Priority }) ||
		!unique(rules, func(r *armnetwork.SecurityRule) string { return *r.Name }) {
		return "SecurityRuleConflict"
	}
	for _, rule := range rules {
		if p := rule.Properties; (p.DestinationAddressPrefix == nil) == (len(p.DestinationAddressPrefixes) == 0) {
			return "SecurityRuleParametersMissing"
		}
	}
	return ""
}

func checkRouteTable(_, next *armnetwork.RouteTable) string {
	if !unique(next.Properties.Routes, func(r *armnetwork.Route) string { return *r.Properties.AddressPrefix }) {
		return "RouteConflict"
	}
	return ""
}
