package instance

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestParseID(t *testing.T) {
	for text, want := range map[string]string{
		"aws:///eu-west-1a/i-0ab":                "aws:///eu-west-1a/i-0ab",
		"AWS:///EU-WEST-1A/I-0AB":                "aws:///eu-west-1a/i-0ab",
		"aws://eu-west-1a/i-0ab":                 "aws:///eu-west-1a/i-0ab",
		"aws:////i-0ab":                          "aws:////i-0ab",
		"aws:///i-0ab":                           "aws:////i-0ab",
		"i-0ab":                                  "aws:////i-0ab",
		"aws:///eu-west-1a/ab/fargate-ip-10-0-1": "not EC2",
		"eks-hybrid:///eu-west-1/c/i-0ab":        "not EC2",
		"gce://project/zone/i-0ab":               "unreadable",
		"aws:///eu-west-1a/i-*":                  "unreadable",
		"aws:///a/b/i-0ab":                       "unreadable",
		"":                                       "unreadable",
	} {
		id, err := ParseID(text)
		got := id.String()
		if errors.Is(err, ErrNotEC2) {
			got = "not EC2"
		} else if err != nil {
			got = "unreadable"
		}
		if got != want {
			t.Errorf("%q: got %s, want %s", text, got, want)
		}
	}
}

func FuzzParseID(f *testing.F) {
	f.Add("aws:///eu-west-1a/i-0ab")
	f.Add("aws://///")
	f.Fuzz(func(t *testing.T, text string) {
		if id, err := ParseID(text); err == nil {
			if again, err := ParseID(id.String()); err != nil || again != id {
				t.Errorf("%q reads as %v, and then as %v (%v)", text, id, again, err)
			}
		}
	})
}

// counted is a Batch of 200 in which every key exists, unless fault is set.
type counted struct {
	*Batch[int, int]
	calls int
	fault error
}

func newCounted() *counted {
	c := &counted{}
	c.Batch = NewBatch(200, func(_ context.Context, keys []int) (map[int]*int, error) {
		c.calls++
		time.Sleep(300 * time.Millisecond)
		found := map[int]*int{}
		for _, key := range keys {
			if c.fault == nil {
				found[key] = &key
			}
		}
		return found, c.fault
	})
	return c
}

func upTo(n int) (keys []int) {
	for i := range n {
		keys = append(keys, i)
	}
	return keys
}

func TestQuestionsOneByOneShareCalls(t *testing.T) {
	for name, c := range map[string]struct {
		fault error
		want  int
	}{"when all is well": {nil, 25}, "and an error does not become a call for each": {errors.New("throttled"), 1}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				b := newCounted()
				b.fault = c.fault
				for key := range 5000 {
					if value, err := b.Get(t.Context(), key, 3*time.Second, func() []int { return upTo(5000) }); !errors.Is(err, c.fault) || err == nil && *value != key {
						t.Fatalf("key %d: %v, %v", key, value, err)
					}
				}
				if b.calls != c.want {
					t.Errorf("%d calls, want %d", b.calls, c.want)
				}
			})
		})
	}
}

func TestAStreamOfNewKeysGathers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, start := newCounted(), time.Now()
		const gap = 100 * time.Millisecond
		arrived := func() []int { return upTo(min(int(time.Since(start)/gap)+1, 1000)) }
		var askers sync.WaitGroup
		for key := range 1000 {
			askers.Go(func() {
				if value, err := b.Get(t.Context(), key, time.Hour, arrived); err != nil || *value != key {
					t.Errorf("key %d: %v, %v", key, value, err)
				}
			})
			time.Sleep(gap)
		}
		if askers.Wait(); b.calls >= 100 {
			t.Errorf("%d calls for 1,000 keys over 100 s", b.calls)
		}
	})
}

func TestAnAbsenceIsSoonAskedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var found map[int]*int
		b := NewBatch(1, func(context.Context, []int) (map[int]*int, error) { return found, nil })
		for _, exists := range []bool{false, true} {
			if value, _ := b.Get(t.Context(), 1, time.Hour, func() []int { return nil }); (value != nil) != exists {
				t.Errorf("got %v when exists is %v", value, exists)
			}
			found = map[int]*int{1: new(1)}
			time.Sleep(5 * time.Second)
		}
	})
}
