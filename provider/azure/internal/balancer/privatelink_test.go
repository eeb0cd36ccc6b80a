package balancer

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/azuretest"
	"github.com/davit/davit/provider/azure/internal/client"
)

func (f *fixture) link(id string) string {
	f.Helper()
	link := azuretest.Get[armnetwork.PrivateLinkService](f.Cloud, id)
	if link == nil {
		f.Fatalf("%s does not exist", id)
	}
	p, nat := link.Properties, []string{}
	for _, ip := range p.IPConfigurations {
		static := *ip.Properties.PrivateIPAllocationMethod == armnetwork.IPAllocationMethodStatic
		nat = append(nat, strings.TrimPrefix(*ip.Properties.Subnet.ID, subnetID(""))+pick(static, ":"+*ip.Properties.PrivateIPAddress, "")+pick(*ip.Properties.Primary, "*", ""))
	}
	return fmt.Sprint(nat, client.Values(p.Fqdns), client.Values(client.Value(p.Visibility).Subscriptions), client.Values(client.Value(p.AutoApproval).Subscriptions),
		" ", client.Value(p.EnableProxyProtocol), " ", *link.Tags["k8s-azure-cluster-name"], " ", *link.Tags["k8s-azure-owner-service"])
}

func TestAPrivateLinkServiceIsCreatedChangedAndDeleted(t *testing.T) {
	t.Parallel()
	f := setUp(t, azuretest.Settings{"privateLinkServiceResourceGroup": "links"})
	s := dualStack(newService("web", 80, isInternal, createLink, "azure-load-balancer-internal-subnet=apps", "azure-pls-visibility=one *", fromOffice))
	id := azuretest.NetworkID("links", "privateLinkServices/pls-"+base(s)+"-apps")
	address := f.ensure(s)[0]
	f.equal("the link", f.link(id), "[apps*] [] [*] [] false kubernetes default/web")
	f.equal("security, which lets in the link's own addresses", f.security(), []string{"Allow [192.0.2.0/24] [" + address + "] [80]"})

	f.Connect(id, "consumer")
	for key, value := range map[string]string{
		"ip-configuration-subnet": "nat", "ip-configuration-ip-address-count": "3", "ip-configuration-ip-address": "10.9.2.2 10.9.2.1",
		"fqdns": "a.example", "visibility": "one two", "auto-approval": "one", "proxy-protocol": "true",
	} {
		s.Annotations[annotationPrefix+"azure-pls-"+key] = value
	}
	f.ensure(s)
	f.equal("the changed link", f.link(id), "[nat:10.9.2.2* nat:10.9.2.1 nat] [a.example] [one two] [one] true kubernetes default/web")

	s.Annotations[annotationPrefix+"azure-pls-name"] = "renamed"
	f.refused(s, "cannot be renamed")
	f.noWrites("for a new name")

	s.Annotations = nil
	f.must(f.remove(s))
	f.equal("resources", f.Inventory(), []string{})
}

func TestServicesShareAPrivateLinkServiceUntilTheLastGoes(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	first := newService("first", 80, isInternal, createLink, "azure-pls-name=shop", "azure-pls-resource-group=links", "azure-pls-visibility=one")
	same := "azure-load-balancer-ipv4=" + f.ensure(first)[0]
	f.refused(newService("second", 81, isInternal, same, createLink, "azure-pls-resource-group=links", "azure-pls-visibility=*"), "default/first")
	f.refused(newService("third", 82, isInternal, createLink, "azure-pls-resource-group=links", "azure-pls-name=shop"), "another frontend")
	f.must(f.remove(newService("third", 82)))

	second := newService("second", 81, isInternal, same, createLink)
	f.ensure(second)
	f.must(f.remove(first))
	f.equal("the link", f.link(azuretest.NetworkID("links", "privateLinkServices/shop")), "[nodes*] [] [one] [] false kubernetes default/first")
	f.must(f.remove(second))
	f.equal("resources", f.Inventory(), []string{})
}

func TestOtherPeoplesPrivateLinkServicesAreNeverTouched(t *testing.T) {
	t.Parallel()
	f, l := adoptions["Private Link"].start(t, kind{internal: true})
	f.put(networkID("privateLinkServices/pls-"+base(l.service)), object{"properties": l.link})
	f.refused(l.service, "not made by this cluster")
	if err := f.remove(l.service); err == nil || !strings.Contains(err.Error(), "not made by this cluster") {
		t.Errorf("deleting: got %v", err)
	}
	f.noWrites("beside their link")
}

func TestDeletionNeedsNoRightToPrivateLink(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	f.Fail(func(c azuretest.Call) bool { return strings.Contains(c.Path, "privatelink") }, azuretest.Fault{Status: http.StatusForbidden, Code: "AuthorizationFailed"})
	s := newService("web", 80, isInternal)
	f.ensure(s)
	f.must(f.remove(s))
	f.equal("resources", f.Inventory(), []string{})
	f.refused(newService("web", 80, isInternal, createLink), "AuthorizationFailed")
}

func TestAnAddressDoesNotMoveFromUnderItsConsumers(t *testing.T) {
	t.Parallel()
	f, l := adoptions["Private Link"].start(t, kind{internal: true})
	f.Connect(networkID("privateLinkServices/pls-"+base(l.service)), "consumer")
	l.service.Annotations[annotationPrefix+"azure-load-balancer-internal-subnet"] = "mistyped"
	f.refused(l.service, "has connections")
	f.noWrites("for another subnet")
}
