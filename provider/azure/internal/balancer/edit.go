package balancer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/runtime"
	"github.com/Azure/azure-sdk-for-go/sdk/resourcemanager/network/armnetwork/v9"

	"github.com/davit/davit/provider/azure/internal/client"
)

const internalSuffix = "-internal"

func (b *Balancer) name(internal bool) string {
	name := cmp.Or(b.config.LoadBalancerName, b.cluster)
	if internal {
		return name + internalSuffix
	}
	return name
}

func (b *Balancer) resourceID(internal bool) string {
	return b.client.NetworkID(b.config.LoadBalancerResourceGroup, "loadBalancers", b.name(internal))
}

// read returns an empty model if the load balancer does not exist.
func (b *Balancer) read(ctx context.Context, internal bool) (*model, error) {
	got, err := b.client.Balancers.Get(ctx, b.config.LoadBalancerResourceGroup, b.name(internal), nil)
	if client.IsNotFound(err) {
		got.LoadBalancer, err = armnetwork.LoadBalancer{
			Name: new(b.name(internal)), Location: new(b.config.Location),
			SKU: &armnetwork.LoadBalancerSKU{Name: new(armnetwork.LoadBalancerSKUNameStandard)},
		}, nil
	}
	return newModel(b.resourceID(internal), got.LoadBalancer), client.Wrap(err, "reading load balancer %s", b.name(internal))
}

func newModel(id string, resource armnetwork.LoadBalancer) *model {
	resource.Properties = cmp.Or(resource.Properties, &armnetwork.LoadBalancerPropertiesFormat{})
	return &model{LoadBalancerPropertiesFormat: resource.Properties, resource: resource, id: id}
}

// edited is a load balancer after an edit, with the Service's frontends from before it.
type edited struct {
	*model
	former []*frontend
	kept   parts
}

// edit makes one load balancer serve a Service on the wanted frontends, or with none, not at all.
func (b *Balancer) edit(ctx context.Context, svc *service, internal bool, wanted []*frontend) (e edited, err error) {
	err = client.Redo(func() error {
		m, err := b.read(ctx, internal)
		if err != nil {
			return err
		}
		e = edited{model: m, former: m.frontendsOf(svc)}
		closing, err := b.securityOf(ctx, svc, m)
		if err != nil {
			return err
		}
		if e.kept, err = b.arrange(svc, m, wanted, e.former); err != nil || !m.changed {
			return err
		}
		if err := svc.checkWrite(); err != nil {
			return err
		}
		for _, f := range e.former {
			if slices.Contains(m.FrontendIPConfigurations, f) {
				continue
			}
			if err := b.deleteLink(ctx, svc, client.Value(f.ID)); err != nil {
				return err
			}
		}
		if m.spent(b.cluster) {
			if _, err := b.closeUnused(ctx, m, closing); err != nil {
				return err
			}
			return b.delete(ctx, m, svc, internal)
		}
		e.model, err = b.write(ctx, m, closing)
		return err
	})
	return e, err
}

// write first closes what an edited load balancer no longer serves. If Azure refuses the edit, that
// is opened again, and the retries write first, so as not to cut the Service off each time.
func (b *Balancer) write(ctx context.Context, m *model, closing securityChange) (_ *model, err error) {
	svc, name := closing.svc, path.Base(m.id)
	writeFirst := svc.rejected
	var closed secured
	if !writeFirst {
		if closed, err = b.closeUnused(ctx, m, closing); err != nil {
			return nil, err
		}
	}
	got, err := client.Put(ctx, m.resource.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.LoadBalancersClientCreateOrUpdateResponse], error) {
		return b.client.Balancers.BeginCreateOrUpdate(ctx, b.config.LoadBalancerResourceGroup, name, m.resource, nil)
	})
	svc.rejected = slices.Contains([]int{http.StatusBadRequest, http.StatusForbidden, http.StatusNotFound, http.StatusConflict}, client.Value(client.Answer(err)).Status)
	err = client.Wrap(err, "writing load balancer %s", name)
	switch {
	case svc.rejected:
		err = errors.Join(err, b.undo(ctx, closed))
	case err == nil && writeFirst:
		_, err = b.closeUnused(ctx, m, closing)
	}
	return newModel(m.id, got.LoadBalancer), err
}

// arrange makes the edit in memory.
func (b *Balancer) arrange(svc *service, m *model, wanted, former []*frontend) (kept parts, err error) {
	if len(wanted) > 0 && client.Value(client.Value(m.resource.SKU).Name) != armnetwork.LoadBalancerSKUNameStandard {
		return kept, fmt.Errorf("load balancer %s is not of the Standard SKU", client.Value(m.resource.Name))
	}
	rulesBefore := len(m.LoadBalancingRules)
	for i, want := range wanted {
		front, err := m.placeFrontend(svc, want)
		if err == nil {
			err = m.addRules(b, svc, svc.families[i], front, &kept)
		}
		if err != nil {
			return kept, err
		}
	}
	m.prune(svc, former, kept)
	if rules := len(m.LoadBalancingRules); rules > max(b.config.MaxRules, rulesBefore) {
		return kept, fmt.Errorf("the load balancer would have %d rules, and maximumLoadBalancerRuleCount is %d", rules, b.config.MaxRules)
	}
	if len(wanted) > 0 && (addTags(&m.resource.Tags, b.config.Tags()) || failed(m.ProvisioningState)) {
		m.changed = true
	}
	return kept, nil
}

// delete removes a load balancer whose last Service is leaving.
func (b *Balancer) delete(ctx context.Context, m *model, svc *service, internal bool) error {
	for _, p := range m.pools(b.cluster) {
		if err := b.emptyPool(ctx, p); err != nil {
			return err
		}
	}
	// Emptying the pools has changed the etag, and has taken long enough for others to add things.
	m, err := b.read(ctx, internal)
	if err != nil || !m.exists() {
		return err
	}
	if m.prune(svc, m.frontendsOf(svc), parts{}); !m.spent(b.cluster) {
		return fmt.Errorf("load balancer %s came into use while it was being deleted", b.name(internal))
	}
	_, err = client.Write(ctx, m.resource.Etag, func(ctx context.Context) (*runtime.Poller[armnetwork.LoadBalancersClientDeleteResponse], error) {
		return b.client.Balancers.BeginDelete(ctx, b.config.LoadBalancerResourceGroup, b.name(internal), nil)
	})
	return client.Wrap(err, "deleting load balancer %s", b.name(internal))
}
