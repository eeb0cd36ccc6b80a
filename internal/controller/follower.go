package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/davit/davit/internal/engine"
)

// patience holds the times that tell a silent API server from a quiet cluster.
type patience struct {
	// A watch is asked to last for a round, or for a trial after trouble. Both are whole seconds.
	round, trial time.Duration
	// answer is how long a probe, or the opening of a watch, may take. A busy server queues them for 15 s.
	answer time.Duration
	// grace is how long a watch may stand still past its end.
	grace time.Duration
	// lag is how long a watch may stand still behind a fresh read, or be turned away.
	lag time.Duration
	// quiet is how long a watch may stand still before a probe.
	quiet time.Duration
	// load is how long the first plan waits for a kind that it can do without.
	load time.Duration
}

var usualPatience = patience{round: 20 * time.Second, trial: 2 * time.Second, answer: 20 * time.Second,
	grace: 10 * time.Second, lag: 8 * time.Second, quiet: 8 * time.Second, load: 10 * time.Second}

var (
	errOverdue = fmt.Errorf("%w: the watch is overdue", engine.ErrStalled)
	errBehind  = fmt.Errorf("%w: the watch has not brought what a fresh read shows", engine.ErrStalled)
	errCutOff  = errors.New("the watch was closed at once")
	errRewound = errors.New("the cluster's versions have gone back, as after a restore of etcd")
	errSlow    = errors.New("the first list is taking long")
	// errLostPlace is a watch that cannot go on from its version, as when that is too old.
	errLostPlace = errors.New("the watch failed")
)

// follower keeps a feed current, and knows when it is not.
//
// Bookmarks are no heartbeat: the API server sends none while its version stands still. The end of
// a watch is one, so watches are short and each goes on from the last. client-go's reflector has no
// way to do that, nor to say when it has caught up.
type follower struct {
	*feed
	patience
	// changed is called when err has a new answer.
	changed func()
	// reached is the version up to which all is delivered.
	reached atomic.Uint64
	// era is shared by all followers, and goes up when versions go back. listedIn is that of the last list.
	era      *atomic.Int64
	listedIn atomic.Int64

	mu sync.Mutex
	// broken is trouble with the lists and watches, and doubt is the failure of the last probe.
	broken, doubt error
	// owed is the version of a fresh read that the watch fell behind.
	owed uint64
	// hangUp ends the present watch.
	hangUp context.CancelCauseFunc
}

func newFollower(f *feed, p patience, era *atomic.Int64, changed func()) *follower {
	return &follower{feed: f, patience: p, era: era, changed: changed, broken: engine.ErrLoading, hangUp: func(error) {}}
}

// err says why what the feed has delivered cannot be relied on, or is nil.
func (f *follower) err() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := cmp.Or(f.broken, f.doubt); err != nil {
		return fmt.Errorf("watching %s: %w", f.resource, err)
	}
	return nil
}

// update changes the fields that the lock guards.
func (f *follower) update(change func()) {
	f.mu.Lock()
	before := cmp.Or(f.broken, f.doubt)
	change()
	after := cmp.Or(f.broken, f.doubt)
	f.mu.Unlock()
	if !errors.Is(before, after) {
		f.changed()
	}
}

// replace sets the trouble to next if it is old.
func (f *follower) replace(old, next error) {
	f.update(func() {
		if errors.Is(f.broken, old) {
			f.broken = next
		}
	})
}

func (f *follower) run(ctx context.Context) {
	if f.probed {
		go f.probe(ctx)
	}
	if f.neededBy != everything {
		defer time.AfterFunc(f.load, func() { f.replace(engine.ErrLoading, errSlow) }).Stop()
	}
	// The usual backoff would keep davit from planning for minutes after an outage.
	first := wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 1, Steps: math.MaxInt, Cap: 4 * time.Second}
	// paused is the sum of the pauses since a watch last ran to its end.
	var paused time.Duration
	for version, pauses := "", first; ; {
		var err error
		afresh := version == "" || f.listedIn.Load() != f.era.Load()
		if afresh {
			version, err = f.relist(ctx)
		}
		if err == nil {
			version, err = f.follow(ctx, version)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			pauses, paused = first, 0
		case errors.Is(err, errLostPlace) && !afresh:
			// That is routine, and only a plan that needs the kind waits for the new list.
			if f.neededBy == everything {
				f.replace(nil, engine.ErrLoading)
			}
		default:
			asked, _ := apierrors.SuggestsClientDelay(err)
			pause := max(pauses.Step(), min(time.Duration(asked)*time.Second, f.round))
			paused += pause
			// A sound server turns a watch away now and then, which only makes it lag.
			if turnedAway := apierrors.IsTooManyRequests(err) || errors.Is(err, errCutOff); !turnedAway || paused > f.lag {
				f.update(func() { f.broken = markSilence(err) })
			}
			sleep(ctx, pause)
		}
	}
}

// relist delivers every object, and returns the version to watch from.
func (f *follower) relist(ctx context.Context) (string, error) {
	era := f.era.Load()
	version, err := f.list(ctx)
	if err == nil {
		f.reached.Store(versionNumber(version))
		f.listedIn.Store(era)
		f.update(func() { f.owed = 0 })
	}
	return version, err
}

// follow runs one watch to its end, and returns the version to go on from, or "" for a new list.
// After trouble the watch is a trial: only its end shows that it works, and has brought what was missed.
func (f *follower) follow(ctx context.Context, version string) (string, error) {
	ctx, hangUp := context.WithCancelCause(ctx)
	defer hangUp(nil)
	length := f.round
	f.update(func() {
		f.hangUp = hangUp
		if f.broken != nil && !errors.Is(f.broken, engine.ErrLoading) {
			length = f.trial
		}
	})
	unanswered := time.AfterFunc(f.answer, func() { hangUp(errOverdue) })
	w, err := f.watch(ctx, version, int64(length/time.Second))
	unanswered.Stop()
	if apierrors.IsResourceExpired(err) || apierrors.IsGone(err) {
		return "", fmt.Errorf("%w: %w", errLostPlace, err)
	} else if err != nil {
		return version, cmp.Or(context.Cause(ctx), err)
	}
	defer w.Stop()
	go func() {
		// Its end may be behind a backlog, so it is overdue only once it stands still.
		sleep(ctx, length)
		for moving := true; moving; {
			moving = f.movesWithin(ctx, f.grace)
		}
		hangUp(errOverdue)
	}()
	f.replace(engine.ErrLoading, nil)

	opened, from := time.Now(), version
	for event := range w.ResultChan() {
		if event.Type == watch.Error {
			err = apierrors.FromObject(event.Object)
			break
		}
		version = f.deliver(event)
		f.reached.Store(versionNumber(version))
	}
	switch {
	case ctx.Err() != nil, apierrors.IsTooManyRequests(err):
		return version, cmp.Or(context.Cause(ctx), err)
	case err != nil:
		return "", fmt.Errorf("%w: %w", errLostPlace, err)
	case version == from && time.Since(opened) < f.trial/4:
		return version, errCutOff
	}
	f.update(func() {
		if f.reached.Load() >= f.owed {
			f.broken = nil
		}
	})
	return version, nil
}

// movesWithin waits, and reports whether the watch has got any further meanwhile.
func (f *follower) movesWithin(ctx context.Context, d time.Duration) bool {
	from := f.reached.Load()
	return sleep(ctx, d) && f.reached.Load() != from
}

// markSilence marks a request that ran out of time as a stall.
func markSilence(err error) error {
	if errors.Is(err, context.DeadlineExceeded) || apierrors.IsTimeout(err) {
		return fmt.Errorf("%w: %w", engine.ErrStalled, err)
	}
	return err
}
