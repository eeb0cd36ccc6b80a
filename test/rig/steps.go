package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/davit/davit/internal/kubetest"
)

// step is something that happens while the autoscaler runs, some time after the step before it.
type step struct {
	After   metav1.Duration `json:"after"`
	Run     string          `json:"run"`
	Reclaim string          `json:"reclaim"`
}

// script takes steps in order, and stops at the first that fails.
type script struct {
	steps []step
	cloud *cloud
	env   []string

	ended chan struct{}
	err   error
}

func newScript(t *session, steps []step, cluster *kubetest.Cluster, c *cloud) *script {
	s := &script{steps: steps, cloud: c, ended: make(chan struct{})}
	if slices.ContainsFunc(steps, func(s step) bool { return s.Run != "" }) {
		path := os.Getenv("PATH") + string(os.PathListSeparator) + filepath.Dir(kubetest.Tool(t, "kubectl"))
		s.env = append(os.Environ(), "PATH="+path, "KUBECONFIG="+cluster.Kubeconfig, "KUBECACHEDIR="+filepath.Join(t.TempDir(), "kubectl"))
	}
	return s
}

func (s *script) start(t *session) {
	t.Cleanup(func() { <-s.ended })
	go func() {
		defer close(s.ended)
		s.err = s.play(t.Context())
	}()
}

// result says whether the script has ended, and why if it failed.
func (s *script) result() (ended bool, err error) {
	select {
	case <-s.ended:
		return true, s.err
	default:
		return false, nil
	}
}

func (s *script) play(ctx context.Context) error {
	for _, step := range s.steps {
		if err := sleep(ctx, step.After.Duration); err != nil {
			return err
		}
		if step.Reclaim != "" {
			s.cloud.reclaim(step.Reclaim)
		}
		if step.Run == "" {
			continue
		}
		if err := s.shell(ctx, step.Run); err != nil {
			return fmt.Errorf("step %q failed: %w", strings.TrimSpace(step.Run), err)
		}
	}
	return nil
}

// shell runs a command in a process group, so that what it starts ends with it.
func (s *script) shell(ctx context.Context, command string) error {
	var output strings.Builder
	cmd := exec.Command("sh", "-ec", command)
	cmd.Env = s.env
	cmd.Stdout, cmd.Stderr = &output, &output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.WaitDelay = time.Second // A child in the background may hold the output open.
	if err := cmd.Start(); err != nil {
		return err
	}
	kill := func() { _ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	defer kill()
	stop := context.AfterFunc(ctx, kill)
	defer stop()
	if err := cmd.Wait(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		return fmt.Errorf("%w: %s", err, strings.TrimSpace(output.String()))
	}
	return nil
}
