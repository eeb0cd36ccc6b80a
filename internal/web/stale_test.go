package web

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/davit/davit/internal/browsertest"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/kubetest"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

// wrongClock sets the reader's clock off by window.skew, at first so many hours.
func wrongClock(hours int) string {
	return fmt.Sprintf(`{ const Real = Date; window.skew = %d * 3600e3; window.Date = class extends Real {
		constructor(...given) { super(...(given.length ? given : [Date.now()])); }
		static now() { return Real.now() + skew; } }; }`, hours)
}

func stopped(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// hang leaves a refresh unanswered until the page gives it up. Later ones wait for the scene to be mended.
func (s *scene) hang(t *testing.T) {
	var asked atomic.Bool
	s.answerWith(func(w http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		for s.instead.Load() != nil && r.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		s.page.ServeHTTP(w, r)
	})
	kubetest.Eventually(t, "a refresh", asked.Load)
	s.Eval("loseHope()", nil)
}

func (s *scene) awaitStale(why string) {
	s.AwaitSight("Stale: this is", why)
	s.Expect(`!inSight("Healthy") && document.title.startsWith("Stale")`)
}

func (s *scene) mend() {
	s.instead.Store(nil)
	s.scan()
	s.Await(`$("#health").textContent === "Healthy" && !document.body.innerText.includes("Stale")`)
}

func staleWhateverTheFault(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes", wrongClock(-30))
	s.Scroll(1200)
	s.Select(row("node-120") + " .words")
	for why, fault := range map[string]func(){
		"cannot be reached": func() { s.answerWith(stopped) },
		"has not answered":  func() { s.hang(t) },
		"status 502: <h1>": func() {
			s.answerWith(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, "<h1>Bad gateway</h1>", http.StatusBadGateway)
			})
		},
		"is not the leader":      func() { s.answerWith(New(Config{}).ServeHTTP) },
		"has made no newer plan": func() { s.scan(func(in *plan.Input) { in.Now = in.Now.Add(-3 * time.Hour) }) },
		"the watch broke":        func() { s.page.Planned(engine.Pass{Err: errors.New("the watch broke")}) },
	} {
		fault()
		s.awaitStale(why)
		s.mend()
	}
	s.Expect(`getSelection().toString().includes("above the threshold")`)
}

func staleWhereverTheReaderIs(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	for _, width := range []int{1280, 390} {
		s.Resize(width, 420)
		s.Click(row("node-130") + " a")
		s.AwaitText("Node node-130 stays")
		if width < 600 {
			s.Scroll(500)
		}
		s.answerWith(stopped)
		s.awaitStale("cannot be reached")
		s.AwaitText("Node node-130 stays")
		s.Press("Escape")
		s.Await(`!$("dialog").open && document.activeElement.textContent === "node-130"`)
		s.awaitStale("cannot be reached")
		s.ExpectReadable()
		s.mend()
	}
	// What cannot be loaded is not made up from what was there before.
	s.answerWith(stopped)
	s.awaitStale("cannot be reached")
	s.Click("#tabs a")
	s.AwaitText("This list could not be loaded")
	s.Go(s.url + "#explain=node/node-100")
	s.AwaitSight("This could not be loaded")
	s.mend()
	s.AwaitSight("Node node-100 stays")
}

// cache repeats the first answer to each address.
func cache(page http.Handler) http.HandlerFunc {
	var answers sync.Map
	return func(w http.ResponseWriter, r *http.Request) {
		fresh := httptest.NewRecorder()
		page.ServeHTTP(fresh, r)
		first, _ := answers.LoadOrStore(r.URL.String(), fresh)
		maps.Copy(w.Header(), first.(*httptest.ResponseRecorder).Header())
		_, _ = w.Write(first.(*httptest.ResponseRecorder).Body.Bytes())
	}
}

func agesGoByDavitsClock(t *testing.T, b *browsertest.Browser) {
	s := newScene(t)
	s.addPod("huge", "", 100)
	s.scan()
	s.answerWith(cache(s.page))
	s.open(t, b, "#list=pods", wrongClock(30))
	s.Expect(`/^6\d\smin$/.test($("td.number").textContent)`)
	// The reader's computer sleeps for three hours, and a cache goes on answering.
	s.Eval("skew += 3 * 3600e3", nil)
	s.awaitStale("No newer plan has arrived")
	s.AwaitSight("3\u00a0h old")
	s.mend()
}

func onlyAWorkingLeaderIsHealthy(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "#list=nodes")
	s.Scroll(1200)
	s.scan(func(in *plan.Input) { in.Gaps.Removals = errors.New("budgets are forbidden") })
	s.AwaitSight("Degraded")
	s.mend()
	s.groups[1].Err = errors.New("access denied")
	s.scan()
	s.AwaitSight("Degraded")
	s.page.Planned(engine.Pass{CloudErr: errors.New("throttled")})
	s.AwaitSight("Unhealthy")

	s.Tab = b.Open(t, serve(t, New(Config{})))
	s.AwaitSight("Standby", "is not the leader")
	s.Go(serve(t, New(Config{Check: func() error { return errors.New("no such region") }})))
	s.AwaitSight("Not ready", "The readiness probe fails: no such region")
}

func manyNoticesAreFolded(t *testing.T, b *browsertest.Browser) {
	s := newScene(t).open(t, b, "")
	s.Resize(390, 800)
	for i := range 50 {
		s.groups = append(s.groups, provider.Group{ID: fmt.Sprint("zone-", i), Err: errors.New("access denied")})
	}
	s.scan()
	s.AwaitSight("Degraded", "46 more", "Hourly cost")
	s.Screenshot("notices-390")
	s.Click("#problems summary")
	s.addNodes(0, 1)
	s.scan()
	s.awaitNodes(121)
	s.Expect(`$$(".notice").filter((notice) => notice.checkVisibility()).length === 50`)
}

func TestAnOldPlanIsNotHealthy(t *testing.T) {
	s := newScene(t)
	if o := get[Overview](t, s.page, "/api/overview"); !o.Healthy || o.Stale != "" || len(o.Problems) > 0 {
		t.Errorf("with a new plan: %+v", o)
	}
	s.scan(func(in *plan.Input) { in.Now = in.Now.Add(-3 * time.Hour) })
	if o := get[Overview](t, s.page, "/api/overview"); o.Healthy || o.Stale == "" || len(o.Problems) != 1 {
		t.Errorf("with an old plan: %+v", o)
	}
}
