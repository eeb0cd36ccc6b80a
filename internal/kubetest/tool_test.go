package kubetest

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// withPath leaves only these shell scripts on PATH, and empties the cache.
func withPath(t *testing.T, scripts map[string]string) {
	dir := t.TempDir()
	for name, script := range scripts {
		check(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\nPATH=/bin:/usr/bin\n"+script), 0o755))
	}
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, dir)
	}
}

func TestAProgramComesFromTheFirstSourceThatHasIt(t *testing.T) {
	const (
		installs = `mkdir -p "$5/bin" && printf conda >"$5/bin/helm"`
		breaks   = installs + "; exit 1"
		builds   = `mkdir -p "$GOBIN" && printf go >"$GOBIN/helm"`
	)
	for name, c := range map[string]struct {
		scripts map[string]string
		want    string
	}{
		"conda-forge before a build":      {map[string]string{"micromamba": installs, "go": builds}, "conda"},
		"a build with no micromamba":      {map[string]string{"go": builds}, "go"},
		"a build after a partial install": {map[string]string{"micromamba": breaks, "go": builds}, "go"},
	} {
		t.Run(name, func(t *testing.T) {
			withPath(t, c.scripts)
			path := Tool(t, "helm")
			if text, err := os.ReadFile(path); string(text) != c.want {
				t.Errorf("%s holds %q (%v), want %q", path, text, err, c.want)
			}
			t.Setenv("PATH", t.TempDir())
			if again := Tool(t, "helm"); again != path {
				t.Errorf("the second time gave %s, want the cached %s", again, path)
			}
		})
	}
}

func TestOnlyWhatGoCannotBuildIsUnavailable(t *testing.T) {
	withPath(t, map[string]string{"go": "exit 1"})
	for name, want := range map[string]bool{"moto_server": true, "chromium": true, "buf": false, "misspelt": false} {
		if _, err := findTool(name); err == nil || errors.Is(err, errUnavailable) != want {
			t.Errorf("%s: got %v, want an error that allows a skip: %v", name, err, want)
		}
	}
}

func TestPackagesArePinnedAsInCI(t *testing.T) {
	script, err := os.ReadFile(filepath.Join(Root(t), ".ci", "run"))
	check(t, err)
	words := strings.Fields(string(script))
	for name, from := range sources {
		for _, spec := range from.packages {
			if !strings.Contains(spec, "=") || !slices.Contains(words, spec) {
				t.Errorf("%s comes from %s, which is not a version that .ci/run pins", name, spec)
			}
		}
	}
}
