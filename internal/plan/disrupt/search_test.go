package disrupt

import (
	"testing"

	"github.com/davit/davit/internal/fleet"
)

func TestASearchTriesFewSetsHoweverLargeTheCluster(t *testing.T) {
	groups, f := make([]fleet.Group, 100), &fleet.Fleet{}
	for i := range 5000 {
		f.Nodes = append(f.Nodes, &fleet.Node{Index: i, Group: &groups[i%len(groups)]})
	}
	s := &search{Fleet: f, planner: &Planner{settings: &Settings{Consolidation: ConsolidationSettings{MaxShare: 1}}}}
	if sets := len(s.sets(f.Nodes, 1000)); sets > 150 {
		t.Errorf("%d sets are tried", sets)
	}
}
