package disrupt

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/reason"
)

// Step is a command that replaces nodes. It outlasts the plan that began it, and the process too:
// its JSON form is the record on each of its nodes. The replacements are not part of it, since
// every plan finds them again among the nodes that exist or are on their way.
type Step struct {
	Version int          `json:"version"`
	Cause   reason.Cause `json:"cause"`
	Message string       `json:"message"`
	Nodes   []string     `json:"nodes"`
	Saving  float64      `json:"hourlySaving"`
	Since   time.Time    `json:"since"`
	// Expires ends the wait for the replacements, and the step with it.
	Expires time.Time `json:"expires"`

	record string
	// avoid are other nodes that the pods should not move to, or they would have to move twice.
	avoid []string
	// inherited is set if an earlier process began it, and tainted once its nodes are handed over for removal.
	inherited, tainted bool
}

const recordVersion = 1

func (s *Step) begin(c *command, f *fleet.Fleet) {
	var patience time.Duration
	for _, g := range f.Groups {
		patience = max(patience, g.Settings.MaxNodeProvisionTime+g.Settings.MaxNodeStartupTime)
	}
	c.since = f.Now
	s.Version, s.Cause, s.Message, s.Nodes = recordVersion, c.cause, c.why.Text, names(c.nodes)
	s.Since, s.Expires = f.Now.UTC(), f.Now.Add(patience).UTC()
	record, _ := json.Marshal(s) // its numbers are finite
	s.record = string(record)
}

func names(nodes []*fleet.Node) (all []string) {
	for _, n := range nodes {
		all = append(all, n.Name)
	}
	return all
}

// readRecords finds the steps of an earlier process. A record counts only if every node that it
// names bears it, or is past that and draining.
func readRecords(f *fleet.Fleet) (steps []Step) {
	for _, n := range f.Nodes {
		record := n.Object.Annotations[cluster.CommandAnnotation]
		if record == "" || slices.ContainsFunc(steps, func(known Step) bool { return known.record == record }) {
			continue
		}
		s := Step{record: record, inherited: true}
		err := json.Unmarshal([]byte(record), &s)
		lacks := func(name string) bool {
			m := f.NodeByName[name]
			return m == nil || m.State != fleet.StateDraining && m.Object.Annotations[cluster.CommandAnnotation] != record
		}
		distinct := len(slices.Compact(slices.Sorted(slices.Values(s.Nodes)))) == len(s.Nodes)
		if err == nil && s.Version == recordVersion && distinct && slices.Contains(s.Nodes, n.Name) && !slices.ContainsFunc(s.Nodes, lacks) {
			steps = append(steps, s)
		}
	}
	return steps
}

// resume makes a command of the step's nodes that do not drain yet, unless the step is over.
func (p *Planner) resume(s Step) {
	i := slices.IndexFunc(methods, func(m method) bool { return m.policy().cause == s.Cause && m.policy().replaces })
	if i < 0 || !s.tainted && !s.Expires.After(p.Now) {
		return
	}
	c := &command{policy: methods[i].policy(), why: reason.Reason{Code: s.Cause, Text: s.Message}, phase: waiting, since: s.Since, step: s}
	gone := 0
	for _, name := range s.Nodes {
		switch n := p.NodeByName[name]; {
		case n == nil || n.State == fleet.StateDeleted:
			gone++
		case n.State == fleet.StateDraining:
		case s.tainted || n.Group == nil || !methods[i].applies(p, n):
			return
		default:
			c.nodes = append(c.nodes, n)
		}
	}
	if gone == len(s.Nodes) || gone > 0 && !s.tainted {
		return
	}
	p.steps = append(p.steps, c)
	for _, n := range c.nodes {
		p.leaving[n] = true
	}
}
