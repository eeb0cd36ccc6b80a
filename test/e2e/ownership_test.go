package e2e

import (
	"slices"
	"testing"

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
