package clusterapi

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// A removal is two writes: mark the Machines, then lower the replicas. A mark that is left over
// would steal the next scale-down, but taking it off while the second write can still land would
// let Cluster API pick any Machine. So the mark's value says when that write is past landing.

// markLifetime outlasts any write, even one that the API server carries on after davit gave up.
const markLifetime = 3 * time.Minute

const markFormat = "davit generation=%d time=%s"

func (c *census) newMark() string {
	return fmt.Sprintf(markFormat, c.owner.Generation, c.now.UTC().Format(time.RFC3339))
}

type markState int

const (
	unmarked markState = iota
	// foreign is someone else's mark, which davit never takes off.
	foreign
	// pending is davit's mark, whose write may yet land.
	pending
	// stale is davit's mark, whose write cannot land any more.
	stale
)

// markOn names the annotation that marks a Machine for deletion, if one does.
func (k keys) markOn(m *object) string {
	if k != openShiftKeys {
		if metav1.HasAnnotation(m.ObjectMeta, k.deleteMark()) {
			return k.deleteMark()
		}
		return ""
	}
	// OpenShift wants a value, and still reads an older name.
	for _, key := range []string{k.deleteMark(), string(k) + "/cluster-api-delete-machine"} {
		if m.Annotations[key] != "" {
			return key
		}
	}
	return ""
}

// mark judges a Machine that is not going. For one that is, it returns unmarked.
func (c *census) mark(m *object) markState {
	key := c.keys.markOn(m)
	if key == "" || c.going(m) {
		return unmarked
	}
	var generation int64
	var when string
	if _, err := fmt.Sscanf(m.Annotations[key], markFormat, &generation, &when); err != nil {
		return foreign
	}
	at, err := time.Parse(time.RFC3339, when)
	switch {
	case err != nil:
		return foreign
	case generation < c.owner.Generation || c.now.Sub(at) > markLifetime:
		return stale
	}
	return pending
}

func (c *census) marked(state markState) []*object {
	return slices.DeleteFunc(slices.Clone(c.alive), func(m *object) bool { return c.mark(m) != state })
}

// setMarks writes value as the mark of each Machine; an empty value takes the mark off.
func (p *clusterAPI) setMarks(ctx context.Context, c *census, machines []*object, value string) error {
	var work errgroup.Group
	work.SetLimit(parallelism)
	for _, m := range machines {
		work.Go(func() error {
			if err := p.api.annotate(ctx, c.whole[m.Name], c.keys.deleteMark(), value); err != nil {
				return fmt.Errorf("annotating Machine %s: %w", m.Name, err)
			}
			return nil
		})
	}
	return work.Wait()
}

// unmark takes off davit's stale marks, and its pending ones on the Machines named.
func (p *clusterAPI) unmark(ctx context.Context, r ref, abandoned map[string]bool) {
	defer p.distrustCache(r)
	f, err := p.api.family(ctx, r)
	if err == nil {
		c := takeCensus(f, p.api.keys, time.Now())
		given := slices.DeleteFunc(c.marked(pending), func(m *object) bool { return !abandoned[m.Name] })
		err = p.setMarks(ctx, c, append(c.marked(stale), given...), "")
	}
	if err != nil {
		p.warn(r, "a leftover mark stays until a later refresh", err)
	}
}

// sweep cleans up after a removal that was cut short, by this process or an earlier one.
func (p *clusterAPI) sweep(ctx context.Context, f *family) {
	if p.readOnly || len(takeCensus(f, p.api.keys, time.Now()).marked(stale)) == 0 {
		return
	}
	if writer := p.writer(f.owner.ref()); writer.TryLock() {
		defer writer.Unlock()
		p.unmark(ctx, f.owner.ref(), nil)
	}
}
