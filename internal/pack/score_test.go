package pack

import "testing"

func TestScores(t *testing.T) {
	node, used, pod := [2]int64{4000, 10000}, [2]int64{1000, 0}, [2]int64{1000, 5000}
	for _, c := range []struct {
		scheduler Scheduler
		want      int
	}{{Scheduler{}, 50 + 100}, {Scheduler{BalanceByChange: true}, 50 + 81}} {
		if got := c.scheduler.Score(node, used, pod); got != c.want {
			t.Errorf("%+v: score = %d, want %d", c.scheduler, got, c.want)
		}
	}
	if packs := (Scheduler{Packs: true}); packs.Score(node, used, pod) <= packs.Score(node, [2]int64{}, pod) {
		t.Error("MostAllocated does not prefer the fuller node")
	}
	if s := NewSpreading(50, 0, 1); s.Score(0) != 200 || s.Score(1) != 66 {
		t.Errorf("spreading scores = %d and %d, want 200 and 66", s.Score(0), s.Score(1))
	}
}
