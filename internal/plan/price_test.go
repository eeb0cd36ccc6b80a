package plan_test

import (
	"math"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAGuessedPriceKnowsTheKindOfMachine(t *testing.T) {
	for _, c := range []struct {
		name   string
		factor float64
		labels []string
		want   string
	}{
		{"the provider's factor", 0.9, nil, "b+1"},
		{"a dearer family", 1.2, nil, "a+1"},
		{"spot, by its label", 0, []string{"eks.amazonaws.com/capacityType", "SPOT"}, "b+1"},
		{"a label with no value", 0, []string{"cluster.x-k8s.io/interruptible", ""}, "b+1"},
		{"on demand", 0, []string{"eks.amazonaws.com/capacityType", "ON_DEMAND"}, "a+1"},
		{"Arm", 0, []string{corev1.LabelArchStable, "arm64"}, "b+1"},
		{"the factor has the labels in it already", 1, []string{corev1.LabelArchStable, "arm64"}, "a+1"},
		{"a factor that is no number", math.NaN(), nil, "a+1"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScene(t)
			// By size alone, b is a little dearer.
			a, b := s.group("a", "4", 0), s.group("b", "4500m", 0, c.labels...)
			a.Price, b.Price, b.PriceFactor = nil, nil, c.factor
			s.pod("web", "3")
			if !s.decide(0).want(c.want).plan.Cost.Estimated {
				t.Error("the plan does not say that it guessed")
			}
		})
	}
}
