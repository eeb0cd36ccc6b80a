package manifest

import (
	"fmt"
	"strings"
	"testing"
)

func TestTooManyGroups(t *testing.T) {
	var text strings.Builder
	for i := range maxGroups + 1 {
		fmt.Fprintf(&text, `{"apiVersion": "davit.dev/v1alpha1", "kind": "NodeGroup", "metadata": {"name": "g%d"}, `+
			`"spec": {"template": {"status": {"allocatable": {"cpu": 1, "memory": "1Gi"}}}}}`+"\n", i)
	}
	_, err := read(text.String())
	expectFault(t, err, stdinName+":10001: document 10001 (NodeGroup g10000): the input holds more than the limit of 10000 groups")
}
