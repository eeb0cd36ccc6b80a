package davit_test

import (
	"syscall"
	"testing"

	"github.com/davit/davit/internal/browsertest"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/provider/providertest"
)

func testPageFollowsDavit(t *testing.T, c *kubetest.Cluster, as roles) {
	s := newStage(t, c, providertest.FakeGroup("general", 1))
	s.addNode("full", "fake://general/0")
	s.addPod("big", "3", "full")
	flags := []string{"--dashboard", "--consolidation", "--scale-down-delay-after-add=0s"}
	leader := s.start(as.stock, flags...)
	leader.awaitPage("/api/overview", `"healthy":true`)
	standby := s.start(as.stock, flags...)
	standby.awaitPage("/api/overview", "Standby")

	tab := browsertest.Start(t).Open(t, "http://"+standby.address+"/")
	tab.AwaitSight("Standby")
	standby.stop()
	tab.Go("http://" + leader.address + "/#list=nodes")
	tab.AwaitSight("Healthy")
	tab.Eval(`$("#rows a").focus()`, nil) // a click could miss, should a notice appear
	tab.Press("Enter")
	tab.AwaitSight("Node full stays", "no cheaper place for its pods")
	leader.Signal(syscall.SIGSTOP)
	tab.AwaitSight("Stale: this is", "has not answered")
	leader.Kill()
	tab.AwaitSight("Stale: this is", "cannot be reached", "Node full stays")
}
