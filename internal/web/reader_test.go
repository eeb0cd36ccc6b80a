package web

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/browsertest"
	"github.com/davit/davit/internal/plan"
)

func (s *scene) expectFocus(text string) {
	s.Expect(fmt.Sprintf(`document.activeElement.textContent === %q`, text))
}

// keepsPlace wants an element to be where it was on the screen after a change.
func (s *scene) keepsPlace(selector string, change func()) {
	top := fmt.Sprintf("$(%q).getBoundingClientRect().top", selector)
	var before float64
	s.Eval(top, &before)
	change()
	s.Expect(fmt.Sprintf("Math.abs(%s - %v) < 2", top, before))
}

func keyboardKeepsItsPlace(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "")
	s.Press("Tab", "Tab", "Tab", "Tab") // past the one cause, to the third tab
	s.keepsPlace("#tabs", func() {
		s.Press("Enter")
		s.AwaitText("1–50 of 120")
	})
	s.expectFocus("Nodes")
	s.Press(slices.Repeat([]string{"Tab"}, 3+21)...)
	s.expectFocus("node-120")
	s.keepsPlace(row("node-120"), func() {
		s.Press("Enter")
		s.AwaitSight("Node node-120 stays")
		s.addNodes(0, 3)
		s.scan()
		s.awaitNodes(123)
		s.Press("Escape")
		s.Await(`!location.hash.includes("explain")`)
	})
	s.expectFocus("node-120")

	// The row itself moves to the end of the list.
	s.Go(s.url + "#list=nodes&sort=emptiest&q=node-12")
	s.AwaitText("1–10 of 10")
	s.addPod("more", "node-120", 1)
	s.scan()
	s.Await(`$("tbody tr:last-child a").textContent === "node-120"`)
	s.expectFocus("node-120")

	// And then it is on another page.
	s.Go(s.url + "#list=nodes&sort=emptiest")
	s.AwaitText("1–50 of 123")
	s.Expect(`document.activeElement.id === "rows"`)
}

func closedExplanationStaysClosed(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	s.Click(row("node-100") + " a")
	s.AwaitSight("Node node-100 stays")
	// The page hears of a dialog's closing only with the next frame. Here an answer comes first.
	s.Eval(`addEventListener("close", (event) => event.stopPropagation(), { capture: true, once: true })`, nil)
	s.Press("Escape")
	s.addNodes(0, 1)
	s.scan()
	s.awaitNodes(121)
	s.Expect(`!$("dialog").open`)
	s.Expect(`$$("#kept a").every((link) => !link.hash.includes("explain"))`)
}

func rowsStayUnderTheReader(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	s.Scroll(1200)
	s.keepsPlace(row("node-120"), func() {
		s.addNodes(0, 5)
		s.groups[1].Err = errors.New("a notice appears at the top")
		s.scan()
		s.awaitNodes(125)
	})
	s.groups[1].Err = nil
	s.keepsPlace(row("node-120"), func() {
		s.answerWith(stopped)
		s.awaitStale("cannot be reached")
	})
	s.mend()
	s.Select(row("node-120") + " .words")
	s.keepsPlace(row("node-120"), func() {
		s.addNodes(5, 10)
		s.scan()
		s.awaitNodes(130)
	})
	s.Expect(`getSelection().toString().includes("above the threshold")`)

	s.Click("#next")
	s.AwaitSight("51–100 of 130", "node-140")
	s.Scroll(900)
	s.Press("Enter")
	s.AwaitSight("101–130 of 130", "node-190")
	s.Press("Enter")
	s.expectFocus("Next")
	s.Expect(`location.hash === "#list=nodes&offset=100"`)

	// A short list does not pull the page down.
	s.keepsPlace("#tabs", func() {
		s.Click("#tabs a:nth-child(2)")
		s.AwaitSight("No pod is waiting")
	})
}

func hopelessPodStaysUnplaced(t *testing.T, b *browsertest.Browser) {
	s := newScene(t)
	s.addPod("huge", "", 100)
	s.addPod("web", "", 10)
	s.scan(func(in *plan.Input) { in.GrowOnly, in.HoldPurchases = true, true })
	s.open(t, b, "#list=pods")
	s.AwaitText("1 that no group can take", "more pods are arriving")
	s.Expect(fmt.Sprintf(`/Unplaced.*needs 100 CPU/.test($(%q).textContent)`, row("shop/huge")))
}

func newNodeIsExplained(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	s.addNode("new", time.Now(), corev1.ConditionFalse)
	s.scan(func(in *plan.Input) { in.GrowOnly = true })
	s.Click(row("new") + " a")
	s.AwaitSight("Node new stays: it is starting")
	s.AwaitText("Starting", "Too full")
}

func fullNodeSaysWhyConsolidationLeavesIt(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	s.Click(row("node-100") + " a")
	s.AwaitSight("Consolidation", "no cheaper place for its pods")
	s.Expect(`!$("dialog").innerText.includes("--consolidation")`)
}

func searchFindsWhatIsShown(t *testing.T, b *browsertest.Browser) {
	s := newScene(t)
	s.addPod("huge", "", 100)
	s.addPod("web", "", 10)
	s.addPod("small", "", 1)
	s.addNode("empty", time.Now().Add(-time.Hour), corev1.ConditionTrue)
	s.groups[1].Max = 0
	s.scan()
	s.open(t, b, "#list=pods")
	s.Click("#search")
	s.Type("Dedicated") // a word of the fifth reason
	s.AwaitText("1–1 of 1", "shop/huge", "storage: ")

	for list, place := range map[string]string{"pods": "", "groups": "", "nodes": "&sort=emptiest"} {
		s.Go(s.url + "#list=" + list + place)
		s.Await(fmt.Sprintf(`$("table")?.dataset.key === %q && $$("tbody tr").length > 1`, list))
		var rows map[string]string
		s.Eval(`Object.fromEntries($$("tbody tr").slice(0, 5).map((row) => [row.dataset.key, [...row.cells].filter((cell) => !cell.matches(".number, :has(.meter)"))
			.map((cell) => cell.innerText).join(" ").replace(/→|\d+ more groups|(?<=Not before).*/g, "")]))`, &rows)
		for name, text := range rows {
			type named struct{ Name string }
			if found := get[List[named]](t, s.page, "/api/"+list+"?q="+url.QueryEscape(text)); !slices.Contains(found.Items, named{name}) {
				t.Errorf("%q does not find %s among the %s", text, name, list)
			}
		}
	}
}

func controlsFollowTheAddress(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	s.Click("#search")
	s.Type("node-11")
	s.AwaitText("1–10 of 10")
	s.Eval("history.back()", nil)
	s.AwaitText("1–50 of 120")
	s.Expect(`$("#search").value === "" && document.activeElement.id === "search"`)
	s.Eval("history.forward()", nil)
	s.AwaitText("1–10 of 10")
	s.Expect(`$("#search").value === "node-11"`)

	for _, c := range []struct{ given, taken, rows string }{
		{"#list=nodes&sort=Emptiest", "#list=nodes&sort=emptiest", "1–50 of 120"},
		{"#list=constructor&offset=-1&sort=price", "#list=groups", "1–5 of 5"},
		{"#list=nodes&offset=9999", "#list=nodes&offset=100", "101–120 of 120"},
		{"#list=NODES&offset=1e99&%zz", "#list=nodes", "1–50 of 120"},
	} {
		s.Go(s.url + c.given)
		s.Await(fmt.Sprintf("location.hash === %q", c.taken))
		s.AwaitText(c.rows, "Healthy")
	}
	s.Go(s.url + "#list=nodes&explain=nonsense")
	s.AwaitSight("is not like pod/NAMESPACE/NAME")
	s.Press("Escape")
	s.Await(`location.hash === "#list=nodes" && document.activeElement !== document.body`)
}
