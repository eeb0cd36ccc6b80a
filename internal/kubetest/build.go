package kubetest

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// Root returns the top folder of the repository.
func Root(t TB) string {
	t.Helper()
	root, err := findRoot()
	check(t, err)
	return root
}

var findRoot = sync.OnceValues(func() (string, error) {
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if exists(filepath.Join(dir, "internal", "kubetest")) {
			return dir, nil
		}
		if dir == filepath.Dir(dir) {
			return "", errors.New("the tests must run inside the repository")
		}
	}
})

// startDir is read before any test can change the working folder.
var startDir, _ = os.Getwd()

var builds sync.Map // package folder -> func() (string, error)

// Build compiles the main package in a folder of the repository, such as "./cmd/davit", and returns
// the program's path. The folder may be in any of the repository's modules. Programs of one parent
// folder lie side by side, and stay there so that Go links again only after a change.
func Build(t TB, folder string) string {
	t.Helper()
	root := Root(t)
	once, _ := builds.LoadOrStore(filepath.Clean(folder), sync.OnceValues(func() (string, error) {
		output := filepath.Join(root, ".tools", "build", folder)
		unlock, err := lock(output + ".lock")
		if err != nil {
			return "", err
		}
		defer unlock()
		if err := finish(exec.Command("go", "build", "-C", filepath.Join(root, folder), "-buildvcs=false", "-o", output, ".")); err != nil {
			return "", fmt.Errorf("%s %w", folder, err)
		}
		return output, nil
	}))
	path, err := once.(func() (string, error))()
	check(t, err)
	return path
}
