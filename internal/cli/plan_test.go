package cli_test

import (
	"flag"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/davit/davit/internal/cli"
	"github.com/davit/davit/internal/kubetest"
)

var updatePreviews = flag.Bool("update-previews", false, "rewrite the expected output in testdata/preview")

// TestPreviews runs the scripts for plan, explain and simulate. In them "! davit" wants exit code 2,
// and a last argument of "<FILE" is standard input.
func TestPreviews(t *testing.T) {
	examples := filepath.Join(kubetest.Root(t), "examples")
	testscript.Run(t, testscript.Params{
		Dir:           "testdata/preview",
		UpdateScripts: *updatePreviews,
		Setup:         func(env *testscript.Env) error { env.Setenv("EXAMPLES", examples); return nil },
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"davit": func(ts *testscript.TestScript, refused bool, args []string) {
			var stdin string
			if file, piped := strings.CutPrefix(args[len(args)-1], "<"); piped {
				stdin, args = ts.ReadFile(file), args[:len(args)-1]
			}
			code := cli.Execute(t.Context(), args, strings.NewReader(stdin), ts.Stdout(), ts.Stderr())
			if want := map[bool]int{true: 2}[refused]; code != want {
				ts.Fatalf("exit code %d, want %d", code, want)
			}
		}},
	})
}
