package telemetry

import (
	"io"
	"testing"
	"time"
)

func TestProbesOfAStandby(t *testing.T) {
	cloud, setUp, api := &Obstacle{Cloud, io.EOF}, &Obstacle{SetUp, io.EOF}, &Obstacle{APIServer, io.EOF}
	for name, c := range map[string]struct {
		// proofs are ten minutes apart, and the probes come so many minutes after the first.
		proofs          []*Obstacle
		minute, passing int
	}{
		"before any proof":                    {nil, 0, 1},
		"a slow first proof":                  {nil, 1, 2},
		"a faulty set-up":                     {[]*Obstacle{setUp}, 1, 1},
		"a first proof that hangs":            {nil, 21, 0},
		"never able":                          {[]*Obstacle{cloud, cloud}, 19, 2},
		"never able, past the startup time":   {[]*Obstacle{cloud, cloud, cloud}, 21, 0},
		"able at last":                        {[]*Obstacle{setUp, nil}, 999, 3},
		"a fault that may pass":               {[]*Obstacle{nil, cloud, api}, 24, 2},
		"one that lasts":                      {[]*Obstacle{nil, cloud, api}, 26, 0},
		"a fault after another has passed":    {[]*Obstacle{nil, cloud, nil, cloud}, 40, 2},
		"a permission that has been taken":    {[]*Obstacle{nil, setUp}, 10, 1},
		"a permission that has been restored": {[]*Obstacle{nil, setUp, nil}, 99, 3},
	} {
		h := newHealth(DefaultSettings(), epoch)
		for i, obstacle := range c.proofs {
			h.proved(epoch.Add(time.Duration(i)*10*time.Minute), obstacle)
		}
		for p := liveness; p <= readiness; p++ {
			if err := h.check(epoch.Add(time.Duration(c.minute)*time.Minute), p); (err == nil) != (int(p) < c.passing) {
				t.Errorf("%s: probe %d got %v", name, p, err)
			}
		}
	}
}
