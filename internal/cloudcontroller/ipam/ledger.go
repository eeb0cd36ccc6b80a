package ipam

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	netutils "k8s.io/utils/net"
)

// parseRange reads a range as Kubernetes does, which allows leading zeros and host bits.
func parseRange(text string) (netip.Prefix, error) {
	_, network, err := netutils.ParseCIDRSloppy(text)
	if err != nil {
		return netip.Prefix{}, err
	}
	return netip.ParsePrefix(network.String())
}

// ledger knows which ranges are taken. A range is taken from the moment that it is offered to a
// Node, whatever becomes of the write, until that Node is gone or is seen to have another.
type ledger struct {
	clusters, services []netip.Prefix

	mu    sync.Mutex
	taken map[types.UID][]netip.Prefix
	// latest are the last ranges offered. The search goes on from there, so that a range rests for as
	// long as can be while its old Node's route and pods go.
	latest []netip.Prefix
}

func newLedger(s Settings) *ledger {
	return &ledger{clusters: s.clusters, services: s.services, taken: map[types.UID][]netip.Prefix{}}
}

// observe records a Node's ranges, which never change once they are set.
func (l *ledger) observe(node *corev1.Node) {
	var ranges []netip.Prefix
	for _, text := range node.Spec.PodCIDRs {
		if parsed, err := parseRange(text); err == nil { // The API server has checked it.
			ranges = append(ranges, parsed)
		}
	}
	if len(ranges) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.taken[node.UID] = ranges
}

func (l *ledger) release(node types.UID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.taken, node)
}

// offer returns a free range of each family, or those that the Node has been offered before.
func (l *ledger) offer(node types.UID, sizes Sizes) ([]netip.Prefix, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	used := slices.Clone(l.services)
	for other, ranges := range l.taken {
		if other != node {
			used = append(used, ranges...)
		}
	}
	// A Node may since have registered with one of them as its own.
	inUse := func(p netip.Prefix) bool { return slices.ContainsFunc(used, p.Overlaps) }
	if ranges, ok := l.taken[node]; ok && !slices.ContainsFunc(ranges, inUse) {
		return ranges, nil
	}
	slices.SortFunc(used, func(a, b netip.Prefix) int { return a.Addr().Compare(b.Addr()) })
	var offered []netip.Prefix
	for i, cluster := range l.clusters {
		size := sizes.within(cluster)
		var free netip.Prefix
		if l.latest != nil {
			free = firstFree(cluster, after(l.latest[i], size), used)
		}
		if !free.IsValid() {
			free = firstFree(cluster, netip.PrefixFrom(cluster.Addr(), size), used)
		}
		if !free.IsValid() {
			return nil, fmt.Errorf("--cluster-cidr %s has no free range of /%d", cluster, size)
		}
		offered = append(offered, free)
	}
	l.taken[node], l.latest = offered, offered
	return offered, nil
}

// firstFree returns the first range, from candidate on and of its size, that overlaps none of the
// used ones, which are sorted. It is not valid if there is none.
func firstFree(cluster, candidate netip.Prefix, used []netip.Prefix) netip.Prefix {
	for _, u := range used {
		if u.Overlaps(candidate) {
			candidate = after(u, candidate.Bits())
		}
	}
	if !cluster.Contains(candidate.Addr()) {
		return netip.Prefix{}
	}
	return candidate
}

// after returns the first range of a size that lies beyond p. It is not valid if the addresses end there.
func after(p netip.Prefix, size int) netip.Prefix {
	bytes := p.Addr().AsSlice()
	for bit := min(p.Bits(), size); bit < len(bytes)*8; bit++ {
		bytes[bit/8] |= 0x80 >> (bit % 8)
	}
	end, _ := netip.AddrFromSlice(bytes)
	return netip.PrefixFrom(end.Next(), size)
}
