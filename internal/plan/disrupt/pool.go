package disrupt

import (
	"fmt"
	"unique"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/trend"
)

// pool is nodes that no pod tells apart, but by their room. The soft taint outranks what pods
// prefer, so it only ever sends them to another node of the same pool.
type pool struct {
	// spare is the room that would be left, were all its pods on the nodes that stay.
	spare           cluster.Resources
	staying, losing int
}

func (p *pool) gain(free, freed *cluster.Resources) {
	p.spare.Add(free, 1)
	p.spare.Add(freed, 1)
	p.staying++
}

func (p *pool) lose(room *cluster.Resources) {
	p.spare.Add(room, -1)
	p.staying--
	p.losing++
}

// spares keeps half of the nodes, for pods to be spread over.
func (p *pool) spares(room *cluster.Resources) bool {
	return p.losing+1 < p.staying && p.spare.CPU >= room.CPU && p.spare.Memory >= room.Memory && p.spare.GPU().Value >= room.GPU().Value
}

type pools struct {
	// keys are those of the labels that pods go by.
	keys      []string
	byTraits  map[string]*pool
	byProfile map[profile]*pool
}

type profile struct {
	unique.Handle[string]
	gpu corev1.ResourceName
}

func newPools(t trend.Trend) pools {
	keys := sets.New(corev1.LabelTopologyZone)
	for spec := range t.Specs {
		keys.Insert(spec.NodeKeys()...).Insert(spec.Preferences.Keys...)
	}
	return pools{sets.List(keys.Delete(corev1.LabelHostname)), map[string]*pool{}, map[profile]*pool{}}
}

func (p pools) of(n *fleet.Node) *pool {
	like := profile{n.Profile, n.Allocatable.GPU().Name}
	if known := p.byProfile[like]; known != nil {
		return known
	}
	traits := []string{string(like.gpu)}
	for _, key := range p.keys {
		value, set := n.Object.Labels[key]
		traits = append(traits, fmt.Sprint(set, value))
	}
	for _, taint := range n.Object.Spec.Taints {
		if taint.Key != cluster.CandidateTaint {
			traits = append(traits, taint.ToString())
		}
	}
	key := fmt.Sprintf("%q", traits)
	if p.byTraits[key] == nil {
		p.byTraits[key] = &pool{}
	}
	p.byProfile[like] = p.byTraits[key]
	return p.byTraits[key]
}
