package web

import (
	"flag"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/davit/davit/internal/kubetest"
)

var screenshots = flag.String("screenshots", "", "a folder to save a picture of each view in")

// render returns the page as Chromium has it once the script has run.
func render(t *testing.T, url string, more ...string) string {
	args := append([]string{"--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
		"--disable-component-update", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--user-data-dir=" + t.TempDir(), "--virtual-time-budget=2000", "--window-size=1280,1000", "--hide-scrollbars", "--dump-dom"}, more...)
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	if *screenshots != "" {
		args = append(args, "--screenshot="+filepath.Join(*screenshots, filepath.Base(t.Name())+".png"))
	}
	var complaints strings.Builder
	browser := exec.CommandContext(t.Context(), kubetest.Tool(t, "chromium"), append(args, url)...)
	browser.Stderr = &complaints
	dom, err := browser.Output()
	if err != nil {
		t.Fatalf("%v\n%s", err, &complaints)
	}
	shown, _, _ := strings.Cut(string(dom), "<script")
	return shown
}

func TestInBrowser(t *testing.T) {
	server := httptest.NewServer(largePage())
	defer server.Close()
	const dark = "--blink-settings=preferredColorScheme=0"
	for name, view := range map[string]struct {
		place string
		flags []string
		want  []string
	}{
		"groups":    {"", nil, []string{"2,500.00", "1,000 of 1,000", "Group unreadable", "1–5 of 5"}},
		"nodes":     {"#list=nodes&offset=50&sort=emptiest", []string{dark}, []string{"51–100 of 5,000", "has no controller"}},
		"pods":      {"#list=pods", nil, []string{"Unplaced", "needs 99 CPU; the node has 16", "3 more groups"}},
		"decisions": {"#list=decisions&explain=group/spot", nil, []string{"Grow spot from 998 to 1000", "throttled", "Group spot can grow", "node selector needs gpu=true"}},
	} {
		t.Run(name, func(t *testing.T) {
			dom := render(t, server.URL+"/"+view.place, view.flags...)
			for _, want := range append(view.want, "&lt;img src=x", "<title>davit</title>") {
				if !strings.Contains(dom, want) {
					t.Errorf("the page lacks %q", want)
				}
			}
			if strings.Contains(dom, "<img") {
				t.Error("a name became markup")
			}
		})
	}
}
