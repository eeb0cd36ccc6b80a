package cluster

import (
	"encoding/json"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestAHintTouchesNoCostOfSomeoneElses(t *testing.T) {
	const cost, hint = corev1.PodDeletionCost, DeletionHintAnnotation
	const both, neither = `{"` + cost + `":"-7","` + hint + `":"-7"}`, `{"` + cost + `":null,"` + hint + `":null}`
	for _, c := range []struct {
		has        map[string]string
		set, sweep string
	}{
		{nil, both, "null"},
		{map[string]string{cost: "-7", hint: "-7"}, "null", neither},
		{map[string]string{cost: "-8", hint: "-8"}, both, neither},
		{map[string]string{hint: "-7"}, both, neither},
		{map[string]string{cost: "-7"}, "null", "null"},
		{map[string]string{cost: "0"}, "null", "null"},
		{map[string]string{cost: ""}, "null", "null"},
		{map[string]string{cost: "5", hint: "-7"}, `{"` + hint + `":null}`, `{"` + hint + `":null}`},
	} {
		for value, want := range map[int32]string{-7: c.set, 0: c.sweep} {
			if got, _ := json.Marshal(HintDeletion(c.has, value)); string(got) != want {
				t.Errorf("a hint of %d on %v writes %s, want %s", value, c.has, got, want)
			}
		}
	}
}
