package cli

import (
	"strings"
	"testing"
)

func TestADumpThatHoldsTheStatusShowsItsPauses(t *testing.T) {
	const dump = `
{apiVersion: v1, kind: ConfigMap, metadata: {namespace: kube-system, name: cluster-autoscaler-status,
  annotations: {davit.dev/pauses: '{"version":1,"pauses":[{"subject":"group/g","reason":"a\u001b[2Jb"}]}'}}}
---
{apiVersion: davit.dev/v1alpha1, kind: NodeGroup, metadata: {name: g}, spec: {maxSize: 3, template: {status: {allocatable: {cpu: 4, memory: 8Gi}}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: c, image: c}]}}
`
	for command, want := range map[string]string{
		"plan":            "Group g is paused: a\\x1b[2Jb\n  To end that, run davit resume group/g\n\nNo nodes to add or remove.",
		"plan -o json":    `"subject": "group/g"`,
		"explain group/g": "Group g cannot grow: group g is paused",
		"explain pod/web": "run davit resume group/g",
	} {
		var out strings.Builder
		code := Execute(t.Context(), strings.Fields(command+" -f -"), strings.NewReader(dump), &out, &out)
		if code != 0 || !strings.Contains(out.String(), want) || strings.Contains(out.String(), "\x1b") {
			t.Errorf("%s exits with %d, and should print %q:\n%s", command, code, want, &out)
		}
	}
}
