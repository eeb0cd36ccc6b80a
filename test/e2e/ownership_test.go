package e2e

import (
	"slices"
	"testing"

	"github.com/davit/davit/provider"
	"github.com/davit/davit/provider/externalgrpc/stockpb"
)

// disown keeps a machine on its group's list, while NodeGroupForNode says that it is in no group.
func (c *cloud) disown(id string) {
	asksAbout := func(request any) bool {
		return request.(*stockpb.NodeGroupForNodeRequest).GetNode().GetProviderId() == id
	}
	c.inject("NodeGroupForNode", when(asksAbout, answerWith(&stockpb.NodeGroupForNodeResponse{})))
}

func TestANodeThatTheServerDisownsIsKept(t *testing.T) {
	w := newWorld(t, group("a", 2))
	w.cloud.disown("fake://a/0")
	d := w.start()
	d.says("is in no group")
	d.finish(outcome{sizes: sizes{"a": 1}})
	if removed := slices.Concat(w.cloud.removed()...); !slices.Equal(removed, []string{"a-1"}) {
		t.Errorf("removed %v, want a-1 alone", removed)
	}
}

func TestAMachineWithNoNodeThatTheServerDisownsIsKept(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(never)
	w.cloud.edit("a", func(g *provider.Group) {
		g.Target, g.Instances = 2, []provider.Instance{{ID: "fake://a/0"}, {ID: "fake://a/1"}}
	})
	w.cloud.disown("fake://a/0")
	d := w.start("--max-node-provision-time=1s")
	d.until("a machine to be deleted", func() bool { return w.cloud.total() < 2 })
	d.ponder()
	if removed := slices.Concat(w.cloud.removed()...); !slices.Equal(removed, []string{"a-1"}) {
		t.Errorf("removed %v, want a-1 alone", removed)
	}
}

func TestAServerThatGoesByLabelsIsClearedOfMachinesThatWillNotRun(t *testing.T) {
	w := newWorld(t, group("a", 0))
	w.cloud.setBoot(never)
	w.cloud.edit("a", func(g *provider.Group) {
		g.Target, g.Instances = 2, []provider.Instance{
			{ID: "fake://a/0", State: provider.Creating, Failure: &provider.Failure{Code: "Stockout", OutOfCapacity: true}},
			{ID: "fake://a/1", State: provider.Creating},
		}
	})
	w.cloud.inject("NodeGroupForNode", answerWith(&stockpb.NodeGroupForNodeResponse{}))
	d := w.start("--max-node-provision-time=1s")
	d.until("the group to be empty", func() bool { return w.cloud.total() == 0 })
	if removed := slices.Concat(w.cloud.removed()...); !slices.Equal(removed, []string{"a-0"}) {
		t.Errorf("deleted %v, want the failed launch alone", removed)
	}
}
