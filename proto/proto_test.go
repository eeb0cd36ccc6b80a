// Package proto_test guards the protocols in this folder.
package proto_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/descriptorpb"

	_ "github.com/davit/davit/internal/grpcexpander/expanderpb"
	"github.com/davit/davit/internal/kubetest"
	_ "github.com/davit/davit/provider/externalgrpc/batchpb"
	_ "github.com/davit/davit/provider/externalgrpc/stockpb"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// buf works on a copy of this folder. Reading it here also tells Go's test cache of every file.
func buf(t *testing.T, edit func(dir string), args ...string) ([]byte, error) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(".")))
	if edit != nil {
		edit(dir)
	}
	command := exec.CommandContext(t.Context(), kubetest.Tool(t, "buf"), args...)
	command.Dir = dir
	return command.CombinedOutput()
}

func TestBufPasses(t *testing.T) {
	for _, args := range []string{"lint", "format --diff --exit-code", "breaking --against baseline.binpb"} {
		if out, err := buf(t, nil, strings.Fields(args)...); err != nil {
			t.Errorf("buf %s: %v\n%s", args, err, out)
		}
	}
}

func TestARenumberedFieldIsCaught(t *testing.T) {
	out, err := buf(t, func(dir string) {
		path := filepath.Join(dir, "davit", "provider", "v1", "provider.proto")
		source, err := os.ReadFile(path)
		check(t, err)
		check(t, os.WriteFile(path, []byte(strings.Replace(string(source), "int32 target = 5;", "int32 target = 50;", 1)), 0o600))
	}, "breaking", "--against", "baseline.binpb")
	if err == nil || !strings.Contains(string(out), "target") {
		t.Errorf("got %v\n%s", err, out)
	}
}

func TestTheGeneratedCodeIsCurrent(t *testing.T) {
	image, err := buf(t, nil, "build", "--exclude-imports", "--exclude-source-info", "--as-file-descriptor-set", "--output", "-")
	check(t, err)
	var sources descriptorpb.FileDescriptorSet
	check(t, proto.Unmarshal(image, &sources))
	if len(sources.GetFile()) == 0 {
		t.Fatal("buf found no files")
	}
	for _, source := range sources.GetFile() {
		generated, err := protoregistry.GlobalFiles.FindFileByPath(source.GetName())
		check(t, err)
		if diff := cmp.Diff(source, protodesc.ToFileDescriptorProto(generated), protocmp.Transform()); diff != "" {
			t.Errorf("run \"buf generate\" in proto/; %s differs:\n%s", source.GetName(), diff)
		}
	}
}
