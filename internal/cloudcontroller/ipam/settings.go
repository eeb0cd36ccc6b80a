// Package ipam is the node-ipam controller: it gives each Node its ranges of pod addresses.
package ipam

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/pflag"
)

// Sizes are the prefix lengths of a Node's ranges. Zero stands for the default.
type Sizes struct{ IPv4, IPv6 int }

func (s Sizes) within(cluster netip.Prefix) int {
	if cluster.Addr().Is4() {
		return cmp.Or(s.IPv4, 24)
	}
	return cmp.Or(s.IPv6, 64)
}

func (s Sizes) check(clusters []netip.Prefix) error {
	for _, cluster := range clusters {
		if size := s.within(cluster); size < cluster.Bits() || size > cluster.Addr().BitLen() {
			return fmt.Errorf("a range of /%d does not fit --cluster-cidr %s", size, cluster)
		}
	}
	return nil
}

// Flags are the controller's own, with cloud-provider-azure's names.
type Flags struct {
	services string
	size     int
	sizes    Sizes
}

// Add registers the flags.
func (f *Flags) Add(flags *pflag.FlagSet) {
	flags.StringVar(&f.services, "service-cluster-ip-range", "", "The ranges of Services' addresses, which no Node is given.")
	flags.IntVar(&f.size, "node-cidr-mask-size", 0, "Has no effect, as in cloud-provider-azure. Use the flag of each family.")
	flags.IntVar(&f.sizes.IPv4, "node-cidr-mask-size-ipv4", 0, "Prefix length of a Node's IPv4 range. 0 means 24.")
	flags.IntVar(&f.sizes.IPv6, "node-cidr-mask-size-ipv6", 0, "Prefix length of a Node's IPv6 range. 0 means 64.")
}

// Settings are the flags, checked.
type Settings struct {
	// clusters has at most one range of each family. A Node's ranges are in the same order.
	clusters, services []netip.Prefix
	// sizes count unless fromCloud is set.
	sizes     Sizes
	fromCloud bool
	// unread is --node-cidr-mask-size.
	unread int
	// headStart is how long every new Node is left to kube-controller-manager. If that hands out
	// ranges too, it thereby gives the newest, also on a new cluster and after it has been down.
	headStart time.Duration
}

// Settings joins the flags to the library's --cluster-cidr and --cidr-allocator-type.
func (f *Flags) Settings(clusterCIDR, allocatorType string) (s Settings, err error) {
	s = Settings{sizes: f.sizes, fromCloud: allocatorType == "CloudAllocator", unread: f.size, headStart: 3 * time.Second}
	if !s.fromCloud && allocatorType != "RangeAllocator" {
		return s, fmt.Errorf("--cidr-allocator-type=%s is not RangeAllocator or CloudAllocator", allocatorType)
	}
	if s.clusters, err = parseRanges(clusterCIDR); err != nil {
		return s, fmt.Errorf("--cluster-cidr: %w", err)
	}
	if len(s.clusters) == 0 {
		return s, errors.New("--allocate-node-cidrs needs --cluster-cidr")
	}
	if s.services, err = parseRanges(f.services); err != nil {
		return s, fmt.Errorf("--service-cluster-ip-range: %w", err)
	}
	if err := s.sizes.check(s.clusters); err != nil && !s.fromCloud {
		return s, fmt.Errorf("--node-cidr-mask-size-ipv4 or -ipv6: %w", err)
	}
	return s, nil
}

// LogUnused warns of the flags that were given and change nothing.
func (s Settings) LogUnused(log *slog.Logger) {
	if s.fromCloud && (s.sizes != Sizes{} || s.unread != 0) {
		log.Warn("The --node-cidr-mask-size flags have no effect with CloudAllocator, which reads sizes from the cloud")
	} else if used := s.sizes.within(s.clusters[0]); s.unread != 0 && s.unread != used {
		log.Warn("--node-cidr-mask-size has no effect, as in cloud-provider-azure; use --node-cidr-mask-size-ipv4 or -ipv6", "given", s.unread, "used", used)
	}
}

func parseRanges(list string) (ranges []netip.Prefix, err error) {
	if strings.TrimSpace(list) == "" {
		return nil, nil
	}
	for text := range strings.SplitSeq(list, ",") {
		parsed, err := parseRange(strings.TrimSpace(text))
		if err != nil {
			return nil, err
		}
		ranges = append(ranges, parsed)
	}
	if len(ranges) > 2 || len(ranges) == 2 && ranges[0].Addr().Is4() == ranges[1].Addr().Is4() {
		return nil, fmt.Errorf("%q has more than one range of a family", list)
	}
	return ranges, nil
}
