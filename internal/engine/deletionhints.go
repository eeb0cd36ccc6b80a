package engine

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/davit/davit/internal/plan"
)

const (
	// hintPause keeps the writes of deletion costs under 20 a second.
	hintPause = 60 * time.Millisecond
	// refusalKept is how long a pod whose write has failed is left alone, so that it holds up no other.
	refusalKept = 10 * time.Minute
)

// keepDeletionHints works through those of the latest full plan, until there is a later one.
func keepDeletionHints(t *task) {
	var p *plan.Plan
	var forget time.Time
	refused := map[types.UID]bool{}
	for t.until(func() bool { return t.loop.latestFull != p }) == nil {
		p = t.loop.latestFull
		if t.reached(forget) {
			clear(refused)
		}
		for _, hint := range p.DeletionHints {
			if refused[hint.Pod.UID] {
				continue
			}
			next := t.now.Add(hintPause)
			err := ignoreGone(t.do(&HintDeletion{Hint: hint}))
			if err != nil && len(refused) == 0 {
				t.warn(err, "Could not write a deletion hint", hint.Pod.Node)
				forget = t.now.Add(refusalKept)
			}
			if err != nil && !transient(err) {
				refused[hint.Pod.UID] = true
			}
			if t.sleep(next.Sub(t.now)) != nil || t.loop.latestFull != p || transient(err) {
				break
			}
		}
	}
}
