package externalgrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/batchpb"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
	"github.com/davit/davit/provider/internal/kit"
)

// Server offers a provider over gRPC. However many clients it has, it makes one write to a group
// at a time.
type Server struct {
	// Log gets the server's warnings. Replace it, if at all, before registering.
	Log *slog.Logger

	provider provider.Provider
	listing  kit.Fresh[struct{}, *snapshot]

	mu sync.Mutex
	// stale is the time of the last write or Refresh. No listing begun before it is served.
	stale   time.Time
	writing map[string]chan struct{} // closed when the group's write ends
}

// NewServer returns a server for p. Closing p is left to the caller.
func NewServer(p provider.Provider) *Server {
	return &Server{Log: slog.Default(), provider: p, writing: map[string]chan struct{}{}}
}

// Register adds both services to a gRPC server.
func (s *Server) Register(r grpc.ServiceRegistrar) {
	s.RegisterStock(r)
	batchpb.RegisterProviderServiceServer(r, &batchServer{Server: s})
}

// RegisterStock adds only Cluster Autoscaler's service, in both of its generations.
func (s *Server) RegisterStock(r grpc.ServiceRegistrar) {
	stockpb.RegisterCloudProviderServer(r, newStockServer(s))
}

// snapshot is one listing of the provider.
type snapshot struct {
	groups []provider.Group
	// owners gives the group of each instance id.
	owners func() map[string]string
}

func (s *Server) invalidate() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stale = time.Now()
}

func (s *Server) fresh(ctx context.Context) (*snapshot, error) {
	s.invalidate()
	return s.recent(ctx)
}

func (s *Server) recent(ctx context.Context) (*snapshot, error) {
	s.mu.Lock()
	stale := s.stale
	s.mu.Unlock()
	listing := s.listing.Since(ctx, struct{}{}, stale, func(kit.Reading[*snapshot]) (*snapshot, error) {
		groups, err := s.provider.Groups(ctx)
		groups = slices.Clone(groups)
		for i := range groups {
			s.process(&groups[i])
		}
		return &snapshot{groups: groups, owners: sync.OnceValue(func() map[string]string {
			owners := map[string]string{}
			for _, g := range groups {
				for _, instance := range g.Instances {
					owners[instance.ID] = g.ID
				}
			}
			return owners
		})}, err
	})
	return listing.Value, listing.Err
}

// process runs the provider's template processor here, as no client can.
func (s *Server) process(g *provider.Group) {
	if processor, ok := s.provider.(provider.TemplateProcessor); ok && g.Template != nil {
		g.Template = g.Template.DeepCopy()
		processor.ProcessTemplate(g.ID, g.Template)
	}
}

// group reads one group afresh.
func (s *Server) group(ctx context.Context, id string) (provider.Group, error) {
	reader, ok := s.provider.(provider.GroupReader)
	if !ok {
		listing, err := s.fresh(ctx)
		if err != nil {
			return provider.Group{}, err
		}
		return pick(listing.groups, id)
	}
	g, err := reader.Group(ctx, id)
	s.process(&g)
	return g, errors.Join(err, g.Err)
}

// instanceID returns "" for a Node that the provider must never touch.
func (s *Server) instanceID(node provider.Node) string {
	if mapper, ok := s.provider.(provider.IDMapper); ok {
		return mapper.InstanceID(node)
	}
	return node.ProviderID
}

func (s *Server) offLimits(node provider.Node) bool {
	return node.Name != "" && node.ProviderID != "" && s.instanceID(node) == ""
}

// resolve finds a Node's group and instance id. A Node that is off limits has no group, but its
// instance is named, or the client would delete that as unregistered.
func (s *Server) resolve(ctx context.Context, node provider.Node) (group, instanceID string, err error) {
	listing, err := s.recent(ctx)
	if err != nil {
		return "", "", err
	}
	if s.offLimits(node) {
		return "", s.instanceID(provider.Node{ProviderID: node.ProviderID}), nil
	}
	instanceID = s.instanceID(node)
	if group := listing.owners()[instanceID]; group != "" && instanceID != "" {
		return group, instanceID, nil
	}
	if resolver, ok := s.provider.(provider.NodeResolver); ok {
		group, err = resolver.GroupOf(ctx, node)
	}
	return group, instanceID, err
}

func (s *Server) veto(ctx context.Context, group string, node provider.Node) (string, error) {
	if processor, ok := s.provider.(provider.RemovalProcessor); ok {
		return processor.VetoRemoval(ctx, group, node)
	}
	return "", nil
}

// removable applies the provider's objections at the moment of deletion.
func (s *Server) removable(ctx context.Context, group string, m provider.Machine) error {
	node := *cmp.Or(m.Node, &provider.Node{ProviderID: m.ID})
	if s.offLimits(node) {
		return fmt.Errorf("%w: node %q is not this provider's", provider.ErrRefused, node.Name)
	}
	reason, err := s.veto(ctx, group, node)
	if err == nil && reason != "" {
		return fmt.Errorf("%w: machine %q must stay: %s", provider.ErrRefused, cmp.Or(node.Name, m.ID), reason)
	}
	return err
}

func (s *Server) labels() provider.Labels {
	if labeller, ok := s.provider.(provider.Labeller); ok {
		return labeller.Labels()
	}
	return provider.Labels{}
}

// write runs change once no other write to the group is running.
func (s *Server) write(ctx context.Context, group string, change func() error) error {
	done := make(chan struct{})
	for {
		s.mu.Lock()
		other, busy := s.writing[group]
		if !busy {
			s.writing[group] = done
		}
		s.mu.Unlock()
		if !busy {
			break
		}
		select {
		case <-other:
		case <-ctx.Done():
			return fmt.Errorf("waiting for another write to the group: %w", ctx.Err())
		}
	}
	defer func() {
		s.invalidate()
		s.mu.Lock()
		delete(s.writing, group)
		s.mu.Unlock()
		close(done)
	}()
	return change()
}

// statusOf never passes on a code from inside the provider: a client would take a cloud's
// Unimplemented for this server's.
func statusOf(err error) error {
	if err == nil {
		return nil
	}
	code := codes.Internal
	if errors.Is(err, context.DeadlineExceeded) {
		code = codes.DeadlineExceeded
	}
	for _, r := range rejections {
		if errors.Is(err, r.err) {
			code = r.code
		}
	}
	return status.Error(code, clip(err.Error()))
}
