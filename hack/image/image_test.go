package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/elf"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"github.com/google/go-containerregistry/pkg/v1/validate"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// makeImage runs "make image" in a new copy of the release tools, where davit is a tiny program.
func makeImage(t *testing.T, umask string, variables ...string) (dir, output string, err error) {
	dir = filepath.Join(t.TempDir(), "a folder")
	must(0, os.MkdirAll(filepath.Join(dir, "hack"), 0o700))
	must(0, os.MkdirAll(filepath.Join(dir, "cmd", "davit"), 0o700))
	must(0, os.Symlink(must(os.Getwd()), filepath.Join(dir, "hack", "image")))
	for file, mode := range map[string]os.FileMode{"Makefile": 0o600, "LICENSE": 0o600, "hack/release": 0o700} {
		must(0, os.WriteFile(filepath.Join(dir, file), must(os.ReadFile("../../"+file)), mode))
	}
	must(0, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module tiny\n\ngo 1.26\n"), 0o600))
	must(0, os.WriteFile(filepath.Join(dir, "cmd", "davit", "main.go"), []byte("package main\n\nfunc main() {}\n"), 0o600))
	cmd := exec.Command("sh", append([]string{"-c", `umask "$0" && exec make --silent image VERSION=v1.2.3 PROGRAMS=davit "$@"`, umask}, variables...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "DOCKER_CONFIG="+dir, "REGISTRY_AUTH_FILE=", "MAKEFLAGS=")
	must(0, os.WriteFile(filepath.Join(dir, "config.json"), []byte("{}"), 0o600))
	out, err := cmd.CombinedOutput()
	return dir, string(out), err
}

// contents lists an image's files, and returns what is in them.
func contents(image v1.Image) (listing []string, files map[string][]byte) {
	stream := mutate.Extract(image)
	defer stream.Close()
	files = map[string][]byte{}
	for r := tar.NewReader(stream); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return listing, files
		}
		must(0, err)
		listing = append(listing, strings.TrimSpace(fmt.Sprintf("%o %d %s %s", header.Mode, header.Uid, filepath.Clean(header.Name), header.Linkname)))
		files[header.Name] = must(io.ReadAll(r))
	}
}

func TestMakeImageGivesOneIndexInAFileAndInARegistry(t *testing.T) {
	dir, out, err := makeImage(t, "022")
	if err != nil {
		t.Fatal(err, out)
	}
	unpacked := t.TempDir()
	must(0, exec.Command("tar", "-xf", filepath.Join(dir, "dist", "davit_v1.2.3_image.tar"), "-C", unpacked).Run())
	top := must(layout.ImageIndexFromPath(unpacked))
	entry := must(top.IndexManifest()).Manifests[0]
	if entry.Annotations["org.opencontainers.image.ref.name"] != "v1.2.3" || !strings.Contains(out, entry.Digest.String()) {
		t.Errorf("the archive has %+v, and the output is %s", entry, out)
	}
	must(0, validate.Index(must(top.ImageIndex(entry.Digest))))

	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	reference := server.Listener.Addr().String() + "/davit:v1.2.3"
	if _, out, err := makeImage(t, "077", "PUSH="+reference); err != nil {
		t.Fatal(err, out)
	}
	index := must(remote.Index(must(name.ParseReference(reference))))
	if digest := must(index.Digest()); digest != entry.Digest {
		t.Errorf("a build in another folder, with another umask, is %s and not %s", digest, entry.Digest)
	}

	machines := map[string]elf.Machine{"linux/amd64": elf.EM_X86_64, "linux/arm64": elf.EM_AARCH64}
	manifests := must(index.IndexManifest()).Manifests
	if len(manifests) != len(machines) || must(index.MediaType()) != types.OCIImageIndex {
		t.Fatalf("the index has %v", manifests)
	}
	for _, manifest := range manifests {
		image := must(index.Image(manifest.Digest))
		listing, files := contents(image)
		if want := []string{"644 0 LICENSE", "755 0 cluster-autoscaler davit", "755 0 davit", "755 0 etc", "755 0 etc/ssl", "755 0 etc/ssl/certs",
			"644 0 etc/ssl/certs/ca-certificates.crt"}; !slices.Equal(listing, want) {
			t.Errorf("%s has %q", manifest.Platform, listing)
		}
		config := must(image.ConfigFile())
		if machine := must(elf.NewFile(bytes.NewReader(files["davit"]))).Machine; machine != machines[manifest.Platform.String()] ||
			!config.Platform().Equals(*manifest.Platform) || manifest.MediaType != types.OCIManifestSchema1 || config.Config.User != settings.User {
			t.Errorf("%s has a program for %s, and the configuration %+v", manifest.Platform, machine, config)
		}
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"])
		subjects := bytes.Join(roots.Subjects(), nil) //nolint:staticcheck // It is only wrong for the system's pool.
		for _, root := range []string{"Amazon Root CA 1", "DigiCert Global Root G2", "GTS Root R1"} {
			if !bytes.Contains(subjects, []byte(root)) {
				t.Errorf("%s does not trust %s", manifest.Platform, root)
			}
		}
	}
}

func TestTheDockerfileHasTheSameContentsAndSettings(t *testing.T) {
	build, last, _ := strings.Cut(string(must(os.ReadFile("../../Dockerfile"))), "FROM scratch\n")
	want := []string{"COPY --from=build /image /", "USER " + settings.User, "WORKDIR " + settings.WorkingDir, "ENV " + strings.Join(settings.Env, " ")}
	for port := range settings.ExposedPorts {
		want = append(want, "EXPOSE "+strings.TrimSuffix(port, "/tcp"))
	}
	want = append(want, "CMD "+string(must(json.Marshal(settings.Cmd))))
	got := slices.DeleteFunc(strings.Split(last, "\n"), func(line string) bool { return line == "" || line[0] == '#' })
	if !slices.Equal(got, want) || !strings.Contains(build, `hack/release "$VERSION" --image /image`) {
		t.Errorf("the last stage is %q, want %q", got, want)
	}
}

func TestBadArgumentsAreRefused(t *testing.T) {
	dir := t.TempDir()
	file := filepath.Join(t.TempDir(), "image.tar")
	for want, args := range map[string][]string{
		"usage":                        {"write", file, "v1.2.3"},
		"is not linux/ARCHITECTURE":    {"write", file, "v1.2.3", "darwin/arm64=" + dir},
		"no such file":                 {"write", file, "v1.2.3", "linux/arm64=" + filepath.Join(dir, "missing")},
		"want REGISTRY/REPOSITORY:TAG": {"push", "No Such Name", "v1.2.3", "linux/arm64=" + dir},
	} {
		if err := run(args, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", args, err, want)
		}
	}
}
