package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"

	"github.com/davit/davit/internal/kubetest"
)

// ociDocument has the fields that are needed of an index, a manifest and a configuration.
type ociDocument struct {
	Manifests, Layers []struct{ Digest string }
	Config            struct {
		Digest, User, WorkingDir string
		Env                      []string
	}
}

// unpack reads an archive of one image with none of the code that wrote it.
func unpack(t *testing.T, archive, root string) (config ociDocument) {
	layout := t.TempDir()
	check(t, exec.Command("tar", "-xf", archive, "-C", layout).Run())
	blob := func(digest string) string {
		return filepath.Join(layout, "blobs", strings.Replace(digest, ":", "/", 1))
	}
	read := func(path string) (document ociDocument) {
		data, err := os.ReadFile(path)
		check(t, err)
		check(t, json.Unmarshal(data, &document))
		return document
	}
	index := read(blob(read(filepath.Join(layout, "index.json")).Manifests[0].Digest))
	manifest := read(blob(index.Manifests[0].Digest))
	for _, layer := range manifest.Layers {
		check(t, exec.Command("tar", "-xzpf", blob(layer.Digest), "-C", root).Run())
	}
	return read(blob(manifest.Config.Digest))
}

// mount copies a file into the root, readable by all.
func mount(t *testing.T, root, from, to string) {
	data, err := os.ReadFile(from)
	check(t, err)
	check(t, os.MkdirAll(filepath.Dir(filepath.Join(root, to)), 0o755))
	check(t, os.WriteFile(filepath.Join(root, to), data, 0o755))
}

// confine returns the command that runs another inside the root as the user, or nil if this machine has none.
func confine(t *testing.T, root string, uid, gid int64) []string {
	for _, way := range []func(root string) []string{
		func(root string) []string { return []string{"chroot", fmt.Sprintf("--userspec=%d:%d", uid, gid), root} },
		func(root string) []string {
			return []string{"unshare", fmt.Sprint("--map-user=", uid), fmt.Sprint("--map-group=", gid), "--root=" + root, "--wd=/"}
		},
	} {
		if trial := append(way("/"), "true"); exec.Command(trial[0], trial[1:]...).Run() == nil {
			t.Logf("running under %s", trial[0])
			return way(root)
		}
	}
	t.Log("neither chroot nor a user namespace is allowed here: running as the test's user, unconfined")
	return nil
}

func TestImageScalesUpAndDownAsTheChartsUser(t *testing.T) {
	w, want := bothWays(t)
	archive, root := filepath.Join(t.TempDir(), "image.tar"), t.TempDir()
	if out, err := release(t, "", "v1.2.3", "--write", archive); err != nil {
		t.Fatal(err, out)
	}
	check(t, os.Chmod(root, 0o755))
	image := unpack(t, archive, root).Config
	user := objects[appsv1.Deployment](t, render(t, "cloudProvider: aws"), "Deployment")[0].Spec.Template.Spec.SecurityContext
	if chart := fmt.Sprintf("%d:%d", *user.RunAsUser, *user.RunAsGroup); image.User != chart || image.WorkingDir != "/" {
		t.Errorf("the image runs as %s in %s, and the chart as %s", image.User, image.WorkingDir, chart)
	}

	// A release is static, but this build keeps Go's default, which the cache holds, and may need the C library.
	libraries, _ := exec.Command("ldd", filepath.Join(root, "davit")).Output()
	for _, library := range regexp.MustCompile(`/\S+`).FindAllString(string(libraries), -1) {
		mount(t, root, library, library)
	}
	mount(t, root, w.stock, "mounted/kubeconfig")
	mount(t, root, w.file("grpc.yaml", w.cloud.config()), "mounted/grpc.yaml")

	address, wrapper := kubetest.FreeAddress(t), confine(t, root, *user.RunAsUser, *user.RunAsGroup)
	args := slices.Concat(wrapper, []string{"./cluster-autoscaler", "--kubeconfig=mounted/kubeconfig", "--namespace=" + w.namespace, "--leader-elect=false",
		"--cloud-provider=externalgrpc", "--cloud-config=mounted/grpc.yaml", "--address=" + address}, hasty)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = root, image.Env
	d := &davit{kubetest.RunCommand(t, cmd), w, address}
	d.finish(want)
}
