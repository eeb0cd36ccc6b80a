package e2e

import (
	"context"
	"fmt"
	"maps"
	"net"
	"path"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc"
	"github.com/davit/davit/provider/providertest"
)

const groupLabel = "example.com/group"

// The stock protocol's methods that tests meddle with.
const (
	increase      = "NodeGroupIncreaseSize"
	decrease      = "NodeGroupDecreaseTargetSize"
	deleteNodes   = "NodeGroupDeleteNodes"
	listInstances = "NodeGroupNodes"
	getTarget     = "NodeGroupTargetSize"
	getTemplate   = "NodeGroupTemplateNodeInfo"
	getOptions    = "NodeGroupGetOptions"
	getPrice      = "PricingNodePrice"
	anyMethod     = ""
)

// group has machines of 4 CPUs at 0.2 an hour. Those that it begins with are the nodes ID-0, ID-1 and so on.
func group(id string, size int) provider.Group {
	g := providertest.FakeGroup(id, size)
	g.Template.Labels = map[string]string{groupLabel: id}
	g.Template.Status.Capacity = g.Template.Status.Allocatable
	return g
}

func priced(g provider.Group, cpu string, hourly float64) provider.Group {
	g.Template.Status.Allocatable[corev1.ResourceCPU], g.Price.Hourly = resource.MustParse(cpu), hourly
	return g
}

// cloud is a provider whose machines register as Nodes, and whose Nodes go when their machines do.
type cloud struct {
	provider.Provider
	fake    *providertest.Fake
	t       *testing.T
	client  kubernetes.Interface
	address string
	server  *grpc.Server
	// timeout is the deadline that davit is told to give each call.
	timeout time.Duration

	mu     sync.Mutex
	faults map[string]fault
	boot   boot
	veto   string
	// orders has a group's id for each machine ordered from it, and removals the nodes of each deletion.
	orders   []string
	removals [][]string
	calls    map[string]int
	writing  map[string]context.Context
	// nodes are the names of the Nodes that have been made, by instance id.
	nodes map[string]string
}

// fault stands between a call and the cloud, which answers if it calls serve.
type fault func(ctx context.Context, request any, serve func() (any, error)) (any, error)

// boot may change a machine's Node before it registers, and says whether it may yet.
type boot func(*corev1.Node) bool

func never(*corev1.Node) bool { return false }

// unready registers nodes that stay not ready until [world.makeReady].
func unready(n *corev1.Node) bool {
	metav1.SetMetaDataAnnotation(&n.ObjectMeta, kubetest.Manual, "")
	return true
}

func startCloud(t *testing.T, client kubernetes.Interface, groups []provider.Group) *cloud {
	fake := providertest.NewFake(groups...)
	c := &cloud{Provider: fake, fake: fake, t: t, client: client, address: kubetest.FreeAddress(t), timeout: time.Minute,
		faults: map[string]fault{}, calls: map[string]int{}, writing: map[string]context.Context{}, nodes: map[string]string{}}
	c.serve((*externalgrpc.Server).RegisterStock)
	var machines sync.WaitGroup
	machines.Go(func() { wait.UntilWithContext(t.Context(), c.reconcile, 50*time.Millisecond) })
	t.Cleanup(func() {
		c.server.Stop()
		machines.Wait()
	})
	return c
}

// serve brings the cloud's server up, with the services that register adds.
func (c *cloud) serve(register func(*externalgrpc.Server, grpc.ServiceRegistrar)) {
	listener, err := net.Listen("tcp", c.address)
	check(c.t, err)
	server := grpc.NewServer(grpc.UnaryInterceptor(c.intercept), grpc.WaitForHandlers(true))
	register(externalgrpc.NewServer(c), server)
	c.server = server
	go func() { _ = server.Serve(listener) }()
}

func (c *cloud) config() string {
	return fmt.Sprintf("address: %s\ngrpc_timeout: %v\n", c.address, c.timeout)
}

func (c *cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// inject sets the fault of a method. Nil heals it.
func (c *cloud) inject(method string, f fault) { c.locked(func() { c.faults[method] = f }) }

// setBoot says how machines register from now on. Nil is at once.
func (c *cloud) setBoot(b boot) { c.locked(func() { c.boot = b }) }

func (c *cloud) called(method string) (n int) {
	c.locked(func() { n = c.calls[method] })
	return n
}

func (c *cloud) ordered() (groups []string) {
	c.locked(func() { groups = slices.Clone(c.orders) })
	return groups
}

func (c *cloud) removed() (calls [][]string) {
	c.locked(func() { calls = slices.Clone(c.removals) })
	return calls
}

func (c *cloud) bought() int { return len(c.ordered()) }

func (c *cloud) groups() []provider.Group {
	groups, _ := c.fake.Groups(background) // a fake never fails
	return groups
}

func (c *cloud) total() (n int) {
	for _, g := range c.groups() {
		n += g.Target
	}
	return n
}

func (c *cloud) edit(id string, change func(*provider.Group)) {
	if err := c.fake.Edit(id, func(g *provider.Group) error { change(g); return nil }); err != nil {
		c.t.Error(err)
	}
}

func groupOf(request any) string {
	if r, ok := request.(interface{ GetId() string }); ok {
		return r.GetId()
	}
	return ""
}

func (c *cloud) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	method, id := path.Base(info.FullMethod), groupOf(request)
	c.mu.Lock()
	c.calls[method]++
	c.calls[anyMethod]++
	f := c.faults[method]
	if f == nil {
		f = c.faults[anyMethod]
	}
	if method == increase || method == decrease || method == deleteNodes {
		if earlier := c.writing[id]; earlier != nil && earlier.Err() == nil {
			c.t.Errorf("%s came while another write to group %s was under way", method, id)
		}
		var answered context.CancelFunc
		c.writing[id], answered = context.WithCancel(ctx)
		defer answered()
	}
	c.mu.Unlock()
	if f == nil {
		return handle(ctx, request)
	}
	// A real cloud does not stop because its caller has gone.
	return f(ctx, request, func() (any, error) { return handle(context.WithoutCancel(ctx), request) })
}

func (c *cloud) Grow(ctx context.Context, id string, from, to int) (err error) {
	c.locked(func() {
		if err = c.fake.Grow(ctx, id, from, to); err == nil {
			c.orders = append(c.orders, slices.Repeat([]string{id}, to-from)...)
		}
	})
	return err
}

// Remove fails the test if a machine still has a pod, even one that is stopping.
func (c *cloud) Remove(ctx context.Context, id string, machines []provider.Machine) error {
	var names []string
	for _, m := range machines {
		name := nodeName(m.ID)
		names = append(names, name)
		pods, err := c.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + name})
		for i := 0; err == nil && i < len(pods.Items); i++ {
			if owner := metav1.GetControllerOf(&pods.Items[i]); owner == nil || owner.Kind != "DaemonSet" {
				c.t.Errorf("node %s was removed under pod %s", name, pods.Items[i].Name)
			}
		}
	}
	slices.Sort(names)
	c.locked(func() { c.removals = append(c.removals, names) })
	return c.fake.Remove(ctx, id, machines)
}

func (c *cloud) VetoRemoval(context.Context, string, provider.Node) (reason string, _ error) {
	c.locked(func() { reason = c.veto })
	return reason, nil
}

func nodeName(instanceID string) string {
	return strings.ReplaceAll(strings.TrimPrefix(instanceID, "fake://"), "/", "-")
}

// reconcile does the work of new kubelets and of a cloud controller. What fails is tried again next time.
func (c *cloud) reconcile(ctx context.Context) {
	var gone map[string]string
	var admit boot
	c.locked(func() { gone, admit = maps.Clone(c.nodes), c.boot })
	for _, g := range c.groups() {
		for _, instance := range g.Instances {
			if gone[instance.ID] == "" && instance.Failure == nil {
				c.register(ctx, g, instance.ID, admit)
			}
			delete(gone, instance.ID)
		}
	}
	for id, name := range gone {
		if err := c.client.CoreV1().Nodes().Delete(ctx, name, metav1.DeleteOptions{}); err == nil || apierrors.IsNotFound(err) {
			c.locked(func() { delete(c.nodes, id) })
		}
	}
}

func (c *cloud) register(ctx context.Context, g provider.Group, id string, admit boot) {
	node := g.Template.DeepCopy()
	node.Name, node.Spec.ProviderID = nodeName(id), id
	if node.Labels[corev1.LabelHostname] = node.Name; admit != nil && !admit(node) {
		return
	}
	c.edit(g.ID, func(g *provider.Group) {
		if i := slices.IndexFunc(g.Instances, func(i provider.Instance) bool { return i.ID == id }); i >= 0 {
			g.Instances[i].State = provider.Running
		}
	})
	if _, err := c.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{}); err == nil || apierrors.IsAlreadyExists(err) {
		c.locked(func() { c.nodes[id] = node.Name })
	}
}
