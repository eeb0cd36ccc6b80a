package telemetry

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/davit/davit/internal/cluster"
	"github.com/davit/davit/internal/fleet"
	"github.com/davit/davit/internal/plan"
	"github.com/davit/davit/provider"
)

func manyTemplates(groups int) fleet.SavedTemplates {
	saved, random := fleet.SavedTemplates{Since: epoch}, rand.New(rand.NewPCG(1, 1))
	for i := range groups {
		name := fmt.Sprintf("workers-%d-%x", i, random.Uint32())
		labels := map[string]string{"pool": name}
		for k := range 30 {
			labels[fmt.Sprint("example.com/label-", k)] = fmt.Sprint("value-", i%(k%4+1))
		}
		size := cluster.Resources{CPU: 4000 << (i % 4), Memory: 16 << 30, Pods: 110}
		saved.Groups = append(saved.Groups, fleet.SavedTemplate{Group: name, Offer: fmt.Sprintf("%x", random.Uint64()), Node: fmt.Sprintf("node-%x", random.Uint32()),
			Created: epoch, Taken: epoch, Jurors: 1, Labels: labels, Taints: []corev1.Taint{{Key: "dedicated"}}, Allocatable: size, Capacity: size})
	}
	return saved
}

func TestSavedTemplatesFitAnAnnotation(t *testing.T) {
	for groups, whole := range map[int]bool{500: true, 2000: false} {
		want, annotations := manyTemplates(groups), map[string]string{}
		check(t, save(plan.Saved{Templates: want}, annotations))
		got, err := load(annotations, 0, epoch)
		check(t, err)
		kept := len(got.Templates.Groups)
		if size := len(annotations[templateAnnotation]); size > maxTemplateBytes || kept < 500 || whole != (kept == groups) {
			t.Errorf("%d of %d groups are kept, in %d bytes", kept, groups, size)
		}
		if diff := cmp.Diff(want.Groups[kept-1], got.Templates.Groups[kept-1]); diff != "" {
			t.Error(diff)
		}
	}
}

func packed(t *testing.T, plain string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, err := w.Write([]byte(plain))
	check(t, err)
	check(t, w.Close())
	text, err := json.Marshal(savedTemplates{current, b.Bytes()})
	check(t, err)
	return string(text)
}

func TestUnreadableTemplatesAreDropped(t *testing.T) {
	for i, bad := range []string{"{", `{"version":1}`, `{"version":1,"gzip":"AAAA"}`, packed(t, `{"groups":[{"group":"g"},7]}`),
		packed(t, `{"groups":[`+strings.Repeat("{},", 1<<17)+"{}]}"), packed(t, `{"groups":[{"taints":[`+strings.Repeat("{},", 1000)+"{}]}]}"),
		packed(t, strings.Repeat(" ", maxTemplateJSON)+"{}"), packed(t, `{"since":"2026-01-01T00:00:00+24:00"}`)} {
		if got, err := decodeTemplates(bad); err == nil || !strings.Contains(err.Error(), templateAnnotation) || len(got.Groups) > 0 {
			t.Errorf("%d gives %d groups and error %v", i, len(got.Groups), err)
		}
	}
}

func TestAbsurdTemplatesLapse(t *testing.T) {
	templates, err := decodeTemplates(packed(t, `{"groups":[{}, {"group":"g","jurors":9999999,"taken":"9999-01-01T00:00:00Z","gone":"9999-01-01T00:00:00Z",
		"taints":[{"key":"x","effect":"NoSchedule"},{}],"allocatable":{"CPU":-1,"Memory":9223372036854775807,"Extra":[{"Name":"z","Value":-4},{"Name":"cpu","Value":1},{}]}}]}`))
	check(t, err)
	in := plan.Input{Now: epoch, Cluster: cluster.NewStore().Snapshot(), Memory: plan.NewMemory(plan.Saved{Templates: templates})}
	in.Cloud.Groups = []provider.Group{{ID: "g"}}
	in.Memory = plan.Make(in, plan.Defaults()).Memory
	in.Now = epoch.AddDate(0, 0, 1)
	if g := plan.Make(in, plan.Defaults()).Memory.Saved().Templates.Groups; len(g) != 1 || g[0].Jurors != 0 {
		t.Errorf("a day later there is still %+v", g)
	}
}
