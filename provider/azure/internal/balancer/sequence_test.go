package balancer

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider/azure/internal/azuretest"
)

// admitted lists every source, destination and port that the security group's own rules let in.
func (f *fixture) admitted() (out []string) {
	for _, rule := range azuretest.Get[armnetwork.SecurityGroup](f.Cloud, securityGroupID).Properties.SecurityRules {
		p := rule.Properties
		if *p.Access == armnetwork.SecurityRuleAccessDeny || either(p.SourceAddressPrefix, p.SourceAddressPrefixes)[0] == "VirtualNetwork" {
			continue
		}
		for _, destination := range either(p.DestinationAddressPrefix, p.DestinationAddressPrefixes) {
			for _, port := range either(p.DestinationPortRange, p.DestinationPortRanges) {
				out = append(out, fmt.Sprint(*p.SourceAddressPrefix, " ", destination, " ", port))
			}
		}
	}
	return sorted(out)
}

// asked is what [fixture.admitted] should have for a Service, going by its spec and status alone.
func (f *fixture) asked(s *corev1.Service) (out []string) {
	set := func(suffix string) bool { return s.Annotations[annotationPrefix+suffix] == "true" }
	for _, ingress := range s.Status.LoadBalancer.Ingress {
		ipv6, source := isSix(ingress.IP), "Internet"
		if ranges := s.Spec.LoadBalancerSourceRanges; len(ranges) > 0 {
			source = pick(ipv6, ranges[1], ranges[0])
		} else if set(internalAnnotation) {
			continue
		}
		for _, port := range s.Spec.Ports {
			if !set(floatingAnnotation) && (!ipv6 || !set(internalAnnotation)) {
				out = append(out, fmt.Sprint(source, " ", ingress.IP, " ", port.Port))
				continue
			}
			for _, node := range f.nodes {
				out = append(out, fmt.Sprint(source, " ", nodeAddress(node, ipv6), " ", port.NodePort))
			}
		}
	}
	return out
}

// randomService has node ports of its own, and ports that may be another's ports or node ports.
func randomService(random *rand.Rand, number int32) *corev1.Service {
	options := []string{isInternal, noFloating, "azure-load-balancer-internal-subnet=apps"}
	annotations := slices.DeleteFunc(options, func(string) bool { return random.IntN(2) == 0 })
	s := newService(fmt.Sprint("web", number), 80, append([]string{"azure-load-balancer-internal=false"}, annotations...)...)
	s.Spec.Ports = nil
	for _, i := range random.Perm(4)[:1+random.IntN(2)] {
		port := []int32{80, 443, 30000, 30011}[i]
		s.Spec.Ports = append(s.Spec.Ports, corev1.ServicePort{Protocol: corev1.ProtocolTCP, Port: port, NodePort: 30000 + 10*number + int32(i)})
	}
	s.Spec.LoadBalancerSourceRanges = [][]string{nil, {"192.0.2.0/24", "fd01::/64"}, {"198.51.100.0/24", "fd02::/64"}}[random.IntN(3)]
	return pick(random.IntN(3) == 0, dualStack(s.DeepCopy()), s)
}

func TestAfterAnyChangeExactlyWhatIsAskedForIsLetIn(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			random, f := rand.New(rand.NewPCG(seed, 0)), setUp(t, byPoolType("nodeIP"))
			services := map[int32]*corev1.Service{}
			for step := range 30 {
				f.step(random, services, step)
				var want []string
				for _, s := range services {
					want = append(want, f.asked(s)...)
				}
				if f.equal(fmt.Sprint("what is let in after step ", step), f.admitted(), sorted(want)); t.Failed() {
					return
				}
			}
			for _, number := range slices.Sorted(maps.Keys(services)) {
				f.must(f.remove(services[number]))
			}
			f.equal("resources", f.Inventory(), []string{})
		})
	}
}

// step replaces a Node, or deletes, makes or changes a Service.
func (f *fixture) step(random *rand.Rand, services map[int32]*corev1.Service, step int) {
	number := random.Int32N(3)
	old := services[number]
	switch choice := random.IntN(6); {
	case choice == 0:
		f.nodes = f.nodes[1:]
		f.join(f.AddMachine(azuretest.Machine{Name: fmt.Sprint("node", step), DualStack: true}))
		f.sync()
	case choice == 1 && old != nil:
		f.must(f.remove(old))
		delete(services, number)
	default:
		s := randomService(random, number)
		if other := services[random.Int32N(3)]; other != nil && random.IntN(2) == 0 {
			s.Annotations[annotationPrefix+internalAnnotation] = other.Annotations[annotationPrefix+internalAnnotation]
			s.Spec.LoadBalancerIP = other.Status.LoadBalancer.Ingress[0].IP
		}
		if old != nil {
			s.Status = old.Status
		}
		addresses, err := f.try(s)
		f.Log(step, s.Name, s.Annotations, s.Spec.LoadBalancerIP, s.Spec.Ports, addresses, err)
		switch {
		case err == nil:
			publish(s, addresses)
			services[number] = s
		case old == nil:
			f.must(f.remove(s))
		default: // The port is taken, or the address cannot move from under another Service.
			_, err = f.try(old)
			f.must(err)
		}
	}
}
