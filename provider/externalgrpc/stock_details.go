package externalgrpc

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// groupMemory is what the stock client keeps about a group between refreshes.
type groupMemory struct {
	template detail[template]
	options  detail[provider.Options]
	price    detail[*provider.Price]
	target   atomic.Pointer[int]
	removed  removals
}

type template struct {
	node *corev1.Node
	// identity keeps the name and provider id, by which a server may look up the price.
	identity *stockpb.Node
}

// readDetails fills in the answers to the optional calls. One that was never given leaves the
// default in place, except that nonsense fails the group, and unknown options stop removals.
func (c *stockClient) readDetails(ctx context.Context, p *pass, g *provider.Group) error {
	memory := c.remembered(g.ID)
	t, err := recall(ctx, p, &memory.template, g.ID, "template", func() (template, error) { return c.template(ctx, g.ID) })
	if malformed(err) {
		return err
	}
	g.Template = t.node

	g.Options, err = recall(ctx, p, &memory.options, g.ID, "options", func() (provider.Options, error) { return c.options(ctx, g.ID) })
	if malformed(err) {
		return err
	}
	// Servers built on upstream's sample say "no options" with a plain error.
	if err != nil && status.Code(err) != codes.Unknown {
		g.NoRemoval = fmt.Sprintf("its options are not known yet (%v)", err)
	}

	if t.node != nil {
		g.Price, err = recall(ctx, p, &memory.price, g.ID, "price", func() (*provider.Price, error) { return c.price(ctx, t.identity) })
		if malformed(err) {
			return err
		}
	}
	return ctx.Err()
}

func (c *stockClient) template(ctx context.Context, id string) (template, error) {
	reply, err := c.api.NodeGroupTemplateNodeInfo(ctx, &stockpb.NodeGroupTemplateNodeInfoRequest{Id: id})
	if err != nil {
		return template{}, err
	}
	node, err := decodeTemplate(newest(reply.GetNode(), reply.GetOldNode()))
	if node == nil {
		return template{}, err
	}
	identity := provider.Node{Name: node.Name, ProviderID: node.Spec.ProviderID, Labels: node.Labels, Annotations: node.Annotations}
	return template{node: anonymous(node), identity: stockNode(identity)}, nil
}

func newest(current, old []byte) []byte {
	if len(current) > 0 {
		return current
	}
	return old
}

func (c *stockClient) options(ctx context.Context, id string) (provider.Options, error) {
	sent := traceable(c.defaults)
	reply, err := c.api.NodeGroupGetOptions(ctx, &stockpb.NodeGroupGetOptionsRequest{Id: id, Defaults: encodeSettings(sent)})
	if err != nil {
		return provider.Options{}, err
	}
	options := decodeOptions(reply.GetOptions())
	if sent != c.defaults {
		dropEcho(&options, sent.ScaleDownGPUUtilizationThreshold)
	}
	// This is how a server's unset field looks. Believing it would delete every new machine.
	if d := options.MaxNodeProvisionTime; d != nil && *d == 0 {
		options.MaxNodeProvisionTime = nil
		c.notices.Warn("the provider sent a provision time of 0, so the flag's value holds", "group", id)
	}
	return options, nil
}

func (c *stockClient) price(ctx context.Context, node *stockpb.Node) (*provider.Price, error) {
	start := c.now().Truncate(time.Second)
	end := start.Add(time.Hour)
	reply, err := c.api.PricingNodePrice(ctx, &stockpb.PricingNodePriceRequest{
		Node:  node,
		Start: timestamppb.New(start), OldStart: &stockpb.OldTime{Seconds: start.Unix()},
		End: timestamppb.New(end), OldEnd: &stockpb.OldTime{Seconds: end.Unix()},
	})
	// A price of zero cannot be told from an empty reply.
	if err != nil || reply.GetPrice() == 0 {
		return nil, err
	}
	return &provider.Price{Hourly: reply.GetPrice(), Source: "the gRPC provider"}, screenPrice(reply.GetPrice())
}
