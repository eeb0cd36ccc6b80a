// Package web serves a read-only page about the controller's decisions, and the same data as JSON.
//
// Observing costs the controller a pointer swap. All else is done when a request asks for it, in a
// lane that bounds its cost.
package web

import (
	"encoding/json"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/davit/davit/internal/compare"
	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/history"
	"github.com/davit/davit/internal/pause"
	"github.com/davit/davit/internal/plan"
)

// Config is what the page needs to know beyond the passes.
type Config struct {
	// ScanInterval is how often a plan is due.
	ScanInterval time.Duration
	// Plan has the settings that plans are made with.
	Plan plan.Settings
	// Check says what is wrong with this replica, as its probes do. It may be nil.
	Check func() error
	// Pauses returns those that stand, which the latest plan may not know. It may be nil.
	Pauses func() pause.List
	// History has the decisions. Without one, there are none.
	History *history.Recorder
	// Comparison is nil except in a dry run.
	Comparison *compare.Comparison
}

// Page is a [engine.Observer] and an [http.Handler] for "/" and "/api/".
type Page struct {
	config Config
	mux    *http.ServeMux
	policy string

	// Long lists and explanations can be slow, so the rest never waits behind them.
	short, long, explanations *lane

	mu    sync.Mutex
	state state
}

// state is what the controller last said. Its views are empty until the first plan.
type state struct {
	// latest is the last plan, and full the last that looked for nodes to remove.
	latest, full  explain.View
	err, cloudErr error

	// The rest is filled in for each request.
	now        time.Time
	staleAfter time.Duration
	checkErr   error
	pauses     pause.List
	history    *history.Recorder
	settings   plan.Settings
	comparison *compare.Summary
}

var _ engine.Observer = (*Page)(nil)

// New returns a page that has seen no plan yet.
func New(config Config) *Page {
	markup, policy := document()
	p := &Page{config: config, mux: http.NewServeMux(), policy: policy}
	p.short, p.long, p.explanations = newLane(16, p.mux), newLane(4, p.mux), newLane(8, p.mux)
	p.mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = w.Write(markup)
	})
	p.route("overview", func(s state, _ query) (any, error) { return s.overview(), nil })
	p.route("groups", func(s state, q query) (any, error) { return list(s.groups(), q), nil })
	p.route("pods", func(s state, q query) (any, error) { return s.pods(q), nil })
	p.route("nodes", func(s state, q query) (any, error) { return list(s.nodes(q), q), nil })
	p.route("decisions", func(s state, q query) (any, error) { return list(s.decisions(), q), nil })
	p.route("explain", state.explain)
	return p
}

// Planned keeps the pass for later requests.
func (p *Page) Planned(pass engine.Pass) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.err, p.state.cloudErr = pass.Err, pass.CloudErr
	if pass.Plan == nil {
		return
	}
	p.state.latest = explain.View{Input: pass.Input, Plan: pass.Plan, Live: true}
	if !pass.Input.GrowOnly {
		p.state.full = p.state.latest
	}
}

func (p *Page) current() state {
	p.mu.Lock()
	s := p.state
	p.mu.Unlock()
	s.now, s.staleAfter = time.Now(), 2*p.config.ScanInterval+planningTime
	s.settings = p.config.Plan
	s.history = p.config.History
	if p.config.Comparison != nil {
		s.comparison = new(p.config.Comparison.Summary())
	}
	if p.config.Pauses != nil {
		s.pauses = p.config.Pauses()
	}
	if p.config.Check != nil {
		s.checkErr = p.config.Check()
	}
	return s
}

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", p.policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
	p.laneOf(r).ServeHTTP(w, r)
}

// refusal is an error with its HTTP status.
type refusal struct {
	status  int
	Message string `json:"error"`
	// Notice is how the page puts it, if it has nothing else to show.
	Notice Notice `json:"notice,omitzero"`
}

func (r *refusal) Error() string { return r.Message }

func refuse(err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if _, ok := errors.AsType[*explain.NotFound](err); ok {
		return &refusal{status: http.StatusNotFound, Message: err.Error()}
	}
	return &refusal{status: http.StatusBadRequest, Message: err.Error()}
}

// endpoint answers a query, in a state that has a plan.
type endpoint func(state, query) (any, error)

func (p *Page) route(name string, answer endpoint) {
	p.mux.HandleFunc("GET /api/"+name, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, err := p.render(r, answer)
		if err != nil {
			refused := refuse(err)
			w.WriteHeader(refused.status)
			body, _ = json.Marshal(refused) // strings cannot fail
		}
		_, _ = w.Write(append(body, '\n')) // fails only if the client has gone
	})
}

// render takes the state only once its turn has come, and returns bytes, so no reader keeps a plan alive.
func (p *Page) render(r *http.Request, answer endpoint) ([]byte, error) {
	q, err := parseQuery(r.URL.Query())
	if err != nil {
		return nil, err
	}
	done, err := p.laneOf(r).await(r.Context())
	if err != nil {
		return nil, err
	}
	defer done()
	s := p.current()
	if s.latest.Plan == nil {
		why := s.withoutPlan()
		for _, p := range s.pauses {
			why.Text += " · " + pauseText(p)
		}
		return nil, &refusal{http.StatusServiceUnavailable, why.Text, why}
	}
	body, err := answer(s, q)
	if err != nil {
		return nil, err
	}
	return json.Marshal(body)
}
