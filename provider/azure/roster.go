package azure

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/azure/internal/vm"
)

// claimLife is how long a Node that is no longer asked about still counts. Every plan asks about
// every Node, and nothing else tells that one was deleted.
const claimLife = time.Hour

// roster ties Nodes to machines, by computer name where the provider id does not. It does no I/O.
type roster struct {
	mu sync.Mutex
	// sets, listed and named hold the machines: by scale set, by instance id and by computer name.
	sets   map[setName][]vm.Machine
	listed map[string]bool
	named  map[string][]string
	// claims are by Node name, and claimants give that name by provider id.
	claims    map[string]claim
	claimants map[string]string
}

// claim is a Node's hold on the machines that it may be on.
type claim struct {
	providerID string
	instances  []string
	// stranger marks a Node that does not count as theirs. Any other has only opted out of scale-down.
	stranger bool
	seen     time.Time
}

func newRoster() *roster {
	return &roster{
		sets: map[setName][]vm.Machine{}, listed: map[string]bool{}, named: map[string][]string{},
		claims: map[string]claim{}, claimants: map[string]string{},
	}
}

// learn replaces the machines of a scale set.
func (r *roster) learn(set setName, machines []vm.Machine) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, m := range r.sets[set] {
		id := m.ID.Key()
		delete(r.listed, id)
		for _, host := range m.Hosts() {
			r.named[host] = slices.DeleteFunc(r.named[host], func(other string) bool { return other == id })
			if len(r.named[host]) == 0 {
				delete(r.named, host)
			}
		}
	}
	r.sets[set] = machines
	for _, m := range machines {
		id := m.ID.Key()
		r.listed[id] = true
		for _, host := range m.Hosts() {
			r.named[host] = append(r.named[host], id)
		}
	}
	maps.DeleteFunc(r.claims, func(_ string, c claim) bool { return time.Since(c.seen) > claimLife })
	maps.DeleteFunc(r.claimants, func(providerID, node string) bool { return r.claims[node].providerID != providerID })
}

// identify is [provider.IDMapper.InstanceID]. Given a provider id alone, it names the machine
// that the Node with that id is on, even if the Node is off limits.
func (r *roster) identify(node provider.Node) string {
	var id string
	if parsed, err := vm.Parse(node.ProviderID); err == nil {
		id = parsed.Key()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if node.Name == "" && len(node.Labels) == 0 {
		if c := r.claims[r.claimants[node.ProviderID]]; c.stranger && c.providerID == node.ProviderID && !r.listed[id] {
			return c.instances[0]
		}
		return id
	}
	c := claim{providerID: node.ProviderID, stranger: vm.Unmanaged(node.ProviderID, node.Labels), seen: time.Now()}
	switch namesakes := r.named[vm.Host(node.Name)]; {
	case !r.listed[id] && len(namesakes) > 0:
		c.instances, c.stranger = slices.Clone(namesakes), true
	case id != "" && (c.stranger || optsOut(node)):
		c.instances = []string{id}
	default:
		delete(r.claims, node.Name)
		return id
	}
	r.claims[node.Name], r.claimants[node.ProviderID] = c, node.Name
	if c.stranger {
		return ""
	}
	return id
}

func optsOut(node provider.Node) bool {
	says := func(key string) bool {
		return node.Annotations[key] != "" && !strings.EqualFold(node.Annotations[key], "false")
	}
	return says("cluster-autoscaler.kubernetes.io/scale-down-disabled") || says("karpenter.sh/do-not-disrupt")
}

// disowned says why a machine is not davit's to delete, or is "".
func (r *roster) disowned(id string) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, c := range r.claims {
		if c.stranger && slices.Contains(c.instances, id) {
			return fmt.Sprintf("node %s is on it, and is unmanaged or has another provider id (%q)", node, c.providerID)
		}
	}
	return ""
}

// claimed reports whether a machine is disowned, or its Node has opted out of scale-down.
func (r *roster) claimed(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.claims {
		if slices.Contains(c.instances, id) {
			return true
		}
	}
	return false
}
