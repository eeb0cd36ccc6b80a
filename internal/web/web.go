// Package web serves a read-only page about the controller's decisions, and the same data as JSON.
//
// Observing costs the controller a pointer swap. All else is done when a request asks for it.
package web

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"

	"github.com/davit/davit/internal/engine"
	"github.com/davit/davit/internal/explain"
	"github.com/davit/davit/internal/plan"
)

var (
	//go:embed assets/page.html
	markup string
	//go:embed assets/page.css
	style string
	//go:embed assets/page.js
	script string
)

// Page is a [engine.Observer] and an [http.Handler] for "/" and "/api/".
type Page struct {
	mux              *http.ServeMux
	document, policy string

	mu        sync.Mutex
	state     state
	decisions []Decision // oldest first
}

// state is what the controller last said. Its views are empty until the first plan.
type state struct {
	// latest is the last plan, and full the last that looked for nodes to remove.
	latest, full  explain.View
	err, cloudErr error
}

var _ engine.Observer = (*Page)(nil)

// New returns a page that has seen no plan yet.
func New() *Page {
	// Browsers hash the text after they have normalised its line ends.
	css, js := strings.ReplaceAll(style, "\r", ""), strings.ReplaceAll(script, "\r", "")
	p := &Page{mux: http.NewServeMux(), document: strings.NewReplacer("/*style*/", css, "/*script*/", js).Replace(markup),
		policy: "default-src 'none'; style-src " + digest(css) + "; script-src " + digest(js) + "; connect-src 'self'; img-src data:; " +
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"}
	p.mux.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		_, _ = io.WriteString(w, p.document)
	})
	p.route("overview", func(s state, _ query) (any, error) { return s.overview(), nil })
	p.route("groups", func(s state, q query) (any, error) { return list(s.groups(), q), nil })
	p.route("pods", func(s state, q query) (any, error) { return s.pods(q), nil })
	p.route("nodes", func(s state, q query) (any, error) { return list(s.nodes(q), q), nil })
	p.route("decisions", func(_ state, q query) (any, error) { return list(p.recent(), q), nil })
	p.route("explain", state.explain)
	return p
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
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

func (p *Page) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	h := w.Header()
	h.Set("Content-Security-Policy", p.policy)
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Referrer-Policy", "no-referrer")
	h.Set("Cache-Control", "no-store")
	p.mux.ServeHTTP(w, r)
}

// refusal is an error with its HTTP status.
type refusal struct {
	status  int
	Message string `json:"error"`
}

func (r *refusal) Error() string { return r.Message }

func (p *Page) route(name string, answer func(state, query) (any, error)) {
	p.mux.HandleFunc("GET /api/"+name, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		body, err := p.answer(r, answer)
		if err != nil {
			w.WriteHeader(statusOf(err))
			body = refusal{Message: err.Error()}
		}
		_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
	})
}

func (p *Page) answer(r *http.Request, answer func(state, query) (any, error)) (any, error) {
	q, err := parseQuery(r.URL.Query())
	if err != nil {
		return nil, err
	}
	p.mu.Lock()
	s := p.state
	p.mu.Unlock()
	if s.latest.Plan == nil {
		why := "There is no plan yet: this replica is starting, or is not the leader."
		if s.err != nil {
			why = "There is no plan yet: " + s.err.Error()
		}
		return nil, &refusal{http.StatusServiceUnavailable, why}
	}
	if s.full.Plan == nil {
		s.full.Plan = &plan.Plan{}
	}
	return answer(s, q)
}
