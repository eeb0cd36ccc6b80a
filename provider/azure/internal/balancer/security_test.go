package balancer

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

const (
	isInternal = "azure-load-balancer-internal=true"
	fromOffice = "azure-allowed-ip-ranges=192.0.2.0/24"
)

func TestANewInternalServicesRangesShutOutTheVirtualNetwork(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80, isInternal, fromOffice)
	address := f.ensure(s)[0]
	deny := "Deny [*] [" + address + "] [*]"
	before := []string{"Allow [192.0.2.0/24] [" + address + "] [80]", deny}
	f.equal("security", f.security(), before)

	s.Spec.Ports[0].Port = 81
	f.Fail(func(c azuretest.Call) bool { return c.Write() && strings.Contains(c.Path, "loadbalancers") }, azuretest.Fault{Status: http.StatusBadRequest, Code: "Cut"})
	f.refused(s, "Cut")
	f.equal("security half way through a change", f.security(), before)
	f.Intercept(nil)
	f.restart()
	f.ensure(s)
	allow := "Allow [192.0.2.0/24] [" + address + "] [81]"
	f.equal("security after the change", f.security(), []string{allow, deny})

	s.Annotations[annotationPrefix+denyAll] = "false"
	f.ensure(s)
	f.equal("security when told not to deny", f.security(), []string{allow})
}

func TestAnAdoptedInternalServiceStaysOpenToTheVirtualNetwork(t *testing.T) {
	t.Parallel()
	f, l := adoptions["source ranges"].start(t, kind{internal: true})
	l.service.Spec.Ports = l.service.Spec.Ports[:1]
	f.ensure(l.service)
	f.equal("security", f.security(), []string{"Allow [192.0.2.0/24] [10.9.1.1] [80]"})
	f.warned(denyAll)
}

func TestANewServiceDoesNotShutAnAddressThatIsShared(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	address := f.ensure(newService("first", 80, isInternal))[0]
	f.ensure(newService("second", 81, isInternal, fromOffice, "azure-load-balancer-ipv4="+address))
	f.equal("security", f.security(), []string{"Allow [192.0.2.0/24] [" + address + "] [81]"})
}

func TestAServiceLeavesTheAdoptedRulesOfOthersOnItsAddress(t *testing.T) {
	t.Parallel()
	f, l := adoptions["a port with no rule"].start(t, kind{})
	second := newService("second", 81, "azure-load-balancer-ipv4=20.0.0.1")
	f.ensure(second)
	f.must(f.remove(second))
	f.equal("security", f.security(), []string{"Allow [192.0.2.0/24] [20.0.0.1] [443 80]"})

	l.service.Annotations[annotationPrefix+"azure-allowed-ip-ranges"] = "198.51.100.0/24"
	f.ensure(l.service)
	f.equal("security after a change", f.security(), []string{"Allow [198.51.100.0/24] [20.0.0.1] [80]"})
}

func TestAnAdoptedRuleThatAlsoNamesAnotherServicesPortGoesWithItsOwn(t *testing.T) {
	t.Parallel()
	f, l := adoptions["a port with no rule"].start(t, kind{})
	f.ensure(newService("second", 443, "azure-load-balancer-ipv4=20.0.0.1"))
	l.service.Spec.Ports[0].Port = 81
	f.ensure(l.service)
	f.equal("security", f.security(), []string{"Allow [192.0.2.0/24] [20.0.0.1] [81]", "Allow [Internet] [20.0.0.1] [443]"})
}

func TestAdditionalAddressesComeAndGo(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	s := newService("web", 80, "azure-additional-public-ips=20.7.0.1,20.7.0.2")
	addresses := f.ensure(s)
	f.equal("additional addresses", addresses[1:], []string{"20.7.0.1", "20.7.0.2"})
	other := newService("other", 443, "azure-additional-public-ips=20.7.0.1")
	kept := "Allow [Internet] [" + f.ensure(other)[0] + " 20.7.0.1] [443]"

	s.Annotations[annotationPrefix+"azure-additional-public-ips"] = "20.7.0.3"
	f.ensure(s)
	f.equal("security", f.security(), []string{"Allow [Internet] [" + addresses[0] + " 20.7.0.3] [80]", kept})
	f.must(f.remove(s))
	f.equal("security at the end", f.security(), []string{kept})
}

func TestARefusedServicesDenialOfTheNodesOutlastsOtherServices(t *testing.T) {
	t.Parallel()
	f, l := adoptions["deny all with no floating IP"].start(t, kind{internal: true, byIP: true})
	before := f.security()
	other := newService("other", 81, noFloating)
	f.ensure(other)
	f.must(f.remove(other))
	f.equal("security", f.security(), before)

	delete(l.service.Annotations, annotationPrefix+denyAll)
	f.ensure(l.service)
	f.equal("security once the annotation has gone", f.security(), before[:1])
}

func TestAPortIsNotMistakenForAnotherServicesNodePort(t *testing.T) {
	for name, annotations := range map[string][]string{
		"on the other load balancer": {isInternal},
		"with HA ports":              {isInternal, haPorts},
		"with an additional address": {"azure-additional-public-ips=20.7.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setUp(t, byPoolType("nodeIP"))
			other := newService("other", 1, append(annotations, fromOffice)...)
			other.Spec.Ports[0].Port = 30080
			f.ensure(other)
			before := f.security()
			s := newService("web", 80, noFloating)
			_, err := f.try(s)
			f.must(err)
			f.equal("its rules beside the Service's", only(f.security(), before), before)
			f.must(f.remove(s))
			f.equal("its rules after the Service", f.security(), before)
		})
	}
}

func TestADefaultDenialDoesNotShutOutAServiceThatComesToShareTheAddress(t *testing.T) {
	t.Parallel()
	f := setUp(t, nil)
	first := newService("first", 80, isInternal, fromOffice)
	address := f.ensure(first)[0]
	before := f.security()
	second := newService("second", 81, isInternal, "azure-load-balancer-ipv4="+address)
	for _, port := range []int32{81, 82} {
		second.Spec.Ports[0].Port = port
		f.ensure(second)
		f.ensure(first)
		f.equal("security", f.security(), []string{before[0], fmt.Sprintf("Allow [VirtualNetwork] [%s] [%d]", address, port), before[1]})
	}

	first.Annotations[annotationPrefix+denyAll] = "true"
	f.ensure(first)
	f.ensure(second)
	f.equal("security once the denial is asked for", slices.Compact(f.security()), before)
	f.warned("another Service")
	f.must(f.remove(first))
	f.ensure(second)
	f.equal("security when it is alone", f.security(), []string{})
}
