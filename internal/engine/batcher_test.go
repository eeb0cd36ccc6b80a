package engine

import (
	"testing"
	"time"
)

func TestBatchWindow(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		name      string
		pods      int
		gap, want time.Duration
	}{
		{"a lone pod hardly waits", 1, 0, 65 * ms},
		{"a burst gets a longer silence", 100, ms, 1299 * ms},
		{"a short gap ends a long burst", 200, 10 * ms, 2190 * ms},
		{"a stream that never pauses is cut", 400, 10 * ms, 4000 * ms},
	} {
		t.Run(c.name, func(t *testing.T) {
			var b batcher
			start := time.Unix(1000, 0)
			for i := range c.pods {
				b.trigger(start.Add(time.Duration(i) * c.gap))
			}
			if got := b.end().Sub(start); got != c.want || !b.expire(start.Add(c.want-ms)) || b.expire(start.Add(c.want)) || !b.end().IsZero() {
				t.Errorf("the burst ends after %v, want %v", got, c.want)
			}
		})
	}
}
