package externalgrpc

import (
	"bytes"
	"errors"
	"math"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

const (
	getOptions  = "NodeGroupGetOptions"
	getTemplate = "NodeGroupTemplateNodeInfo"
	getPrice    = "PricingNodePrice"
	getNodes    = "NodeGroupNodes"
	getTarget   = "NodeGroupTargetSize"
)

func TestOptionsOfEveryGeneration(t *testing.T) {
	flags := provider.DefaultSettings()
	flags.ScaleDownGPUUtilizationThreshold, flags.IgnoreDaemonSetsUtilization = 0.9, true
	minute, seconds := integer(1, int64(time.Minute)), integer(1, 30)
	echo := func(change func(*stockpb.Options)) handler {
		return func(data []byte) ([]byte, error) {
			var request stockpb.NodeGroupGetOptionsRequest
			err := proto.Unmarshal(data, &request)
			change(request.GetDefaults())
			return nested(1, must(proto.Marshal(request.GetDefaults()))), err
		}
	}
	keep := func(*provider.Settings) {}
	// Upstream's .proto leaves a zero or a false off the wire.
	zeroed := func(change func(*provider.Settings)) func(*provider.Settings) {
		return func(s *provider.Settings) {
			s.ScaleDownUtilizationThreshold, s.ScaleDownGPUUtilizationThreshold, s.IgnoreDaemonSetsUtilization = 0, 0, false
			change(s)
		}
	}
	for name, c := range map[string]struct {
		answer handler
		want   func(*provider.Settings)
	}{
		"Unimplemented keeps the flags":          {fail(codes.Unimplemented), keep},
		"the sample's plain error keeps them":    {fail(codes.Unknown), keep},
		"no message keeps them":                  {reply(), keep},
		"an empty message keeps them":            {reply(nested(1)), keep},
		"an echo keeps them, startup time too":   {echo(func(*stockpb.Options) {}), keep},
		"the GPU threshold echoed as the other":  {echo(func(o *stockpb.Options) { o.UtilizationThreshold = o.GpuUtilizationThreshold }), keep},
		"durations that were never set are zero": {reply(nested(1, nested(3), nested(4), nested(5))), zeroed(keep)},
		"a threshold of 10 is out of range":      {reply(nested(1, double(1, 10), double(2, 10), integer(7, 1))), keep},
		"an absent threshold is 0, and an absent flag false": {echo(func(o *stockpb.Options) {
			o.UtilizationThreshold, o.GpuUtilizationThreshold, o.IgnoreDaemonSetsUtilization = nil, nil, nil
		}), zeroed(keep)},
		"a threshold that equals the GPU flag": {reply(nested(1, double(1, 0.9))), zeroed(func(s *provider.Settings) { s.ScaleDownUtilizationThreshold = 0.9 })},
		"an unneeded time of zero is meant":    {reply(nested(1, nested(8))), zeroed(func(s *provider.Settings) { s.ScaleDownUnneededTime = 0 })},
		"a server from before provision times": {reply(nested(1, double(1, 0.3), double(2, 0.4), nested(3, minute), nested(4, minute))), zeroed(func(s *provider.Settings) {
			s.ScaleDownUtilizationThreshold, s.ScaleDownGPUUtilizationThreshold = 0.3, 0.4
			s.ScaleDownUnneededTime, s.ScaleDownUnreadyTime = time.Minute, time.Minute
		})},
		"new fields win over old": {reply(nested(1, nested(3, minute), nested(5, minute), integer(6, 1), nested(8, seconds), nested(9, seconds))), zeroed(func(s *provider.Settings) {
			s.ScaleDownUnneededTime, s.ScaleDownUnreadyTime = 30*time.Second, 30*time.Second
			s.MaxNodeProvisionTime, s.ZeroOrMaxNodeScaling = time.Minute, true
		})},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.dial(t, Endpoint{Address: p.address}, flags)
			p.on(getOptions, c.answer)
			g, want := p.after(t, 0)[0], flags
			c.want(&want)
			got, _ := g.Options.Over(flags)
			if diff := cmp.Diff(want, got); diff != "" || g.Err != nil || g.NoRemoval != "" {
				t.Errorf("error %v, no removal %q, settings:\n%s", g.Err, g.NoRemoval, diff)
			}
		})
	}
}

func TestAProvisionTimeOfZeroWarnsOnce(t *testing.T) {
	p := newPeer(t)
	p.on(getOptions, reply(nested(1, nested(10))))
	for range 3 {
		if d := p.after(t, time.Hour)[0].Options.MaxNodeProvisionTime; d != nil {
			t.Errorf("the provision time is %v", *d)
		}
	}
	if n := p.logged("provision time of 0"); n != 1 {
		t.Errorf("%d warnings, want 1", n)
	}
}

func TestRequestsCarryBothGenerations(t *testing.T) {
	p := newPeer(t)
	p.on(getTemplate, reply(nested(2, nodeWith("4"))))
	p.on(getPrice, reply(double(1, 0.25)))
	if price := p.after(t, 0)[0].Price; price == nil || price.Hourly != 0.25 {
		t.Errorf("the price is %v", price)
	}
	old := func(minutes int64) []byte { return integer(1, minutes*60e9) }
	p.received(t, getOptions, text(1, "subject"), double(1, 0.5), double(2, 0.5),
		nested(3, old(10)), nested(4, old(20)), nested(5, old(15)),
		nested(8, integer(1, 600)), nested(9, integer(1, 1200)), nested(10, integer(1, 900)))
	start, end := integer(1, p.now().Unix()), integer(1, p.now().Unix()+3600)
	p.received(t, getPrice, text(2, "template-1"), nested(2, start), nested(3, end), nested(4, start), nested(5, end))
	if got := p.Labels().GPU; got != "gpu" {
		t.Errorf("the GPU label is %q", got)
	}
}

func TestTemplatesOfBothGenerations(t *testing.T) {
	for name, answer := range map[string]handler{
		"old":           reply(nested(1, nodeWith("4"))),
		"new":           reply(nested(2, nodeWith("4"))),
		"new beats old": reply(nested(1, nodeWith("1")), nested(2, nodeWith("4"))),
	} {
		p := newPeer(t)
		p.on(getTemplate, answer)
		if node := p.after(t, 0)[0].Template; node == nil || node.Name != "" || node.Status.Allocatable.Cpu().Value() != 4 {
			t.Errorf("%s: the template is %v", name, node)
		}
	}
}

func TestInstanceStates(t *testing.T) {
	instance := func(id string, state int64, failure ...[]byte) []byte {
		return nested(1, text(1, id), nested(2, integer(1, state), nested(2, failure...)))
	}
	p := newPeer(t)
	p.on(getNodes, reply(
		instance("unspecified", 0, text(1, "Ignored")), instance("running", 1, text(1, "Ignored")), instance("future", 7),
		instance("creating", 2, text(2, "a message with no code")), instance("deleting", 3),
		instance("stock-out", 2, text(1, "Out"), text(2, strings.Repeat("x", 1<<20)), integer(3, 1)),
		instance("faulty", 2, text(1, "Image"), integer(3, 99)),
	))
	want := []provider.Instance{
		{ID: "unspecified"}, {ID: "running"}, {ID: "future"},
		{ID: "creating", State: provider.Creating}, {ID: "deleting", State: provider.Deleting},
		{ID: "stock-out", State: provider.Creating, Failure: &provider.Failure{Code: "Out", Message: strings.Repeat("x", maxTextBytes) + "...", OutOfCapacity: true}},
		{ID: "faulty", State: provider.Creating, Failure: &provider.Failure{Code: "Image"}},
	}
	if diff := cmp.Diff(want, p.after(t, 0)[0].Instances); diff != "" {
		t.Error(diff)
	}
}

func TestABadReplyFailsOnlyItsGroup(t *testing.T) {
	group := nested(1, text(1, "subject"), integer(3, 10))
	sound := nested(1, text(1, "sound"), integer(3, 10))
	for name, c := range map[string]struct {
		method string
		answer handler
	}{
		"an error":                    {getTarget, fail(codes.Internal)},
		"a required call is missing":  {getNodes, fail(codes.Unimplemented)},
		"a negative target":           {getTarget, reply(integer(1, -1))},
		"an absurd target":            {getTarget, reply(integer(1, math.MaxInt32))},
		"a cut-off message":           {getNodes, reply(nested(1, text(1, "vm"))[:3])},
		"a huge list":                 {getNodes, reply(bytes.Repeat(nested(1, text(1, "vm")), 1<<20))},
		"an id that is not UTF-8":     {getNodes, reply(nested(1, text(1, "\xff")))},
		"an overlong id":              {getNodes, reply(nested(1, text(1, strings.Repeat("x", maxIDBytes+1))))},
		"a template that is no Node":  {getTemplate, reply(text(2, "k8s\x00junk"))},
		"a huge template":             {getTemplate, reply(nested(2, nested(1, text(1, strings.Repeat("x", 1<<20)))))},
		"an amount that hangs":        {getTemplate, reply(nested(2, nodeWith("1e-999999999")))},
		"a negative amount":           {getTemplate, reply(nested(2, nodeWith("-1")))},
		"cut-off options":             {getOptions, reply([]byte{0x0a, 0x7f})},
		"a price that is no number":   {getPrice, reply(double(1, math.NaN()))},
		"a doubled group":             {"NodeGroups", reply(group, group, sound, nested(1))},
		"a minimum above the maximum": {"NodeGroups", reply(nested(1, text(1, "subject"), integer(2, 5)), sound)},
	} {
		t.Run(name, func(t *testing.T) {
			p := newPeer(t)
			p.on(getTemplate, reply(nested(2, nodeWith("4"))))
			p.on(c.method, c.answer)
			groups := p.after(t, 0)
			if len(groups) != 2 || groups[0].Err == nil || groups[0].Instances != nil || groups[1].Err != nil || len(groups[1].Instances) != 1 {
				t.Errorf("got %+v", groups)
			}
		})
	}
}

func TestAFailedListingIsNotAnEmptyOne(t *testing.T) {
	for _, method := range []string{"Refresh", "NodeGroups"} {
		p := newPeer(t)
		p.on(method, fail(codes.ResourceExhausted))
		if _, err := p.Groups(t.Context()); !errors.Is(err, provider.ErrThrottled) {
			t.Errorf("%s: got %v, want throttled", method, err)
		}
	}
}

func TestUnimplementedIsRemembered(t *testing.T) {
	p := newPeer(t)
	for range 25 {
		if g := p.after(t, time.Minute)[0]; g.Err != nil || g.Template != nil || g.Price != nil || g.NoRemoval != "" {
			t.Fatalf("got %+v", g)
		}
	}
	for method, want := range map[string]int{getTemplate: 2, getOptions: 2, "ListGroups": 1} {
		if got := p.count(method); got != want {
			t.Errorf("%d calls of %s, want %d", got, method, want)
		}
	}
	if err := p.Watch(t.Context(), func() {}); !errors.Is(err, errors.ErrUnsupported) {
		t.Errorf("Watch gave %v", err)
	}
}

func TestUnavailableIsRetried(t *testing.T) {
	p := newPeer(t)
	p.on(getTarget, sequence(fail(codes.Unavailable), reply(integer(1, 1))))
	p.on(getTemplate, fail(codes.Unavailable))
	p.on(getOptions, fail(codes.Unavailable))
	if g := p.after(t, 0)[0]; g.Err != nil || g.Template != nil || g.NoRemoval == "" {
		t.Errorf("with its options unknown, got %+v", g)
	}
	p.on(getTemplate, reply(nested(2, nodeWith("4"))))
	p.on(getOptions, reply(nested(1, integer(6, 1))))
	if g := p.after(t, 10*time.Second)[0]; g.Template == nil || g.NoRemoval != "" || g.Options.ZeroOrMaxNodeScaling == nil {
		t.Errorf("at the next refresh, got %+v", g)
	}
}

func TestAFailedRereadKeepsTheLastAnswer(t *testing.T) {
	p := newPeer(t)
	p.on(getTemplate, sequence(reply(nested(2, nodeWith("4"))), fail(codes.Internal), reply(text(2, "junk")), reply(nested(2, nodeWith("8")))))
	for step, want := range []int64{4, 4, 4, 8} {
		if g := p.after(t, 16*time.Minute)[0]; g.Template == nil || g.Template.Status.Allocatable.Cpu().Value() != want {
			t.Fatalf("step %d: got %+v, want %d CPUs", step, g, want)
		}
	}
}

func TestAResizeBetweenTheTwoCallsIsNotSeenTorn(t *testing.T) {
	p := newPeer(t)
	p.after(t, 0)
	one, two := nested(1, text(1, "a")), nested(1, text(1, "b"))
	p.on(getNodes, sequence(reply(one), reply(one, two)))
	p.on(getTarget, reply(integer(1, 2)))
	if g := p.after(t, 0)[0]; g.Target != 2 || len(g.Instances) != 2 {
		t.Errorf("got %+v", g)
	}
}

func TestGroupsAreReadConcurrently(t *testing.T) {
	const groups = 8
	p := newPeer(t)
	var listing []byte
	for n := range groups {
		listing = append(listing, nested(1, text(1, string(rune('a'+n))), integer(3, 10))...)
	}
	p.on("NodeGroups", reply(listing))
	var together sync.WaitGroup
	together.Add(groups)
	p.on(getTarget, func([]byte) ([]byte, error) {
		together.Done()
		together.Wait()
		return integer(1, 1), nil
	})
	for _, g := range p.after(t, 0) {
		if g.Err != nil {
			t.Error(g.Err)
		}
	}
}

func FuzzTemplate(f *testing.F) {
	for _, cpu := range []string{"4", "100m", "1.5Gi", "1e3", "1e-999999999", "1e999999999", ""} {
		f.Add(nodeWith(cpu))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		node, err := decodeTemplate(data)
		if err != nil && !malformed(err) {
			t.Errorf("an untyped error: %v", err)
		}
		if node != nil {
			for name, amount := range node.Status.Allocatable {
				if v := amount.AsApproximateFloat64(); v < 0 || math.IsInf(v, 0) {
					t.Errorf("%s is %v", name, v)
				}
			}
		}
	})
}
