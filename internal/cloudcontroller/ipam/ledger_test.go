package ipam

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

func settings(t *testing.T, flags Flags, cluster, allocator string) Settings {
	t.Helper()
	s, err := flags.Settings(cluster, allocator)
	if err != nil {
		t.Fatal(err)
	}
	s.headStart = 0
	return s
}

func TestOffers(t *testing.T) {
	for name, c := range map[string]struct {
		cluster, services, existing string
		want                        []string
	}{
		"the primary family comes first": {cluster: "fd00::/63, 10.0.0.0/16", want: []string{"[fd00::/64 10.0.0.0/24]", "[fd00:0:0:1::/64 10.0.1.0/24]", "fd00::/63 has no free"}},
		"Services' ranges are left out":  {cluster: "10.0.0.0/22", services: "10.0.1.0/23", want: []string{"[10.0.2.0/24]", "[10.0.3.0/24]", "no free"}},
		"a small range blocks a large":   {cluster: "10.0.0.0/23", existing: "10.0.0.128/28", want: []string{"[10.0.1.0/24]", "no free"}},
		"a range from outside is kept":   {cluster: "10.0.0.0/24", existing: "192.168.0.0/24", want: []string{"[10.0.0.0/24]", "no free"}},
		"leading zeros are read":         {cluster: "10.0.0.0/23", existing: "010.000.0.0/24", want: []string{"[10.0.1.0/24]"}},
		"the addresses come to an end":   {cluster: "255.255.255.0/24", want: []string{"[255.255.255.0/24]", "no free"}},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLedger(settings(t, Flags{services: c.services}, c.cluster, "RangeAllocator"))
			l.observe(&corev1.Node{Spec: corev1.NodeSpec{PodCIDRs: strings.Fields(c.existing)}})
			for i, want := range c.want {
				if got := fmt.Sprint(l.offer(types.UID(fmt.Sprint(i)), Sizes{})); !strings.Contains(got, want) {
					t.Errorf("offer %d is %s, want %s", i, got, want)
				}
			}
		})
	}
}

func TestARangeRestsAndAnOfferStandsUntilItIsAnothers(t *testing.T) {
	l := newLedger(settings(t, Flags{}, "10.0.0.0/22", "RangeAllocator"))
	want := func(node types.UID, want string) {
		t.Helper()
		if got, err := l.offer(node, Sizes{}); err != nil || got[0].String() != want {
			t.Errorf("%s is offered %v, %v; want %s", node, got, err, want)
		}
	}
	want("a", "10.0.0.0/24")
	l.release("a")
	want("b", "10.0.1.0/24")
	want("b", "10.0.1.0/24")
	l.observe(&corev1.Node{ObjectMeta: metav1.ObjectMeta{UID: "c"}, Spec: corev1.NodeSpec{PodCIDRs: []string{"10.0.1.0/24"}}})
	want("b", "10.0.2.0/24")
	want("d", "10.0.3.0/24")
	want("e", "10.0.0.0/24")
}

func TestOffersOfMixedSizesNeverOverlapAndFailOnlyWhenFull(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	l := newLedger(settings(t, Flags{services: "10.0.0.64/28"}, "10.0.0.0/24", "RangeAllocator"))
	held := map[types.UID]netip.Prefix{"services": l.services[0]}
	free := func(p netip.Prefix) bool {
		for _, other := range held {
			if other.Overlaps(p) {
				return false
			}
		}
		return true
	}
	for range 5000 {
		node, size := types.UID(fmt.Sprint(random.IntN(30))), 26+random.IntN(5)
		l.release(node)
		delete(held, node)
		var possible []netip.Prefix
		for first := 0; first < 256; first += 1 << (32 - size) {
			if p := netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 0, 0, byte(first)}), size); free(p) {
				possible = append(possible, p)
			}
		}
		got, err := l.offer(node, Sizes{IPv4: size})
		if err != nil && len(possible) > 0 || err == nil && !slices.Contains(possible, got[0]) {
			t.Fatalf("offered %v, %v, where %v are free", got, err, possible)
		}
		if err == nil {
			held[node] = got[0]
		}
	}
}
