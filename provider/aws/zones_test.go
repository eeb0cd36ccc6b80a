package aws_test

import (
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
)

func TestAGroupReportsItsZones(t *testing.T) {
	t.Parallel()
	s := newSky(t)
	s.addGroup("one", 0)
	s.addGroup("two", 0, func(in *autoscaling.CreateAutoScalingGroupInput) {
		in.AvailabilityZones = []string{region + "c", region + "b"}
	})
	p := s.provider()
	for name, want := range map[string][]string{"one": {region + "a"}, "two": {region + "b", region + "c"}} {
		if got := must(p.Group(t.Context(), name)).Zones; !slices.Equal(got, want) {
			t.Errorf("group %s is in %v, want %v", name, got, want)
		}
	}
}
