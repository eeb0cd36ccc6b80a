package main

import (
	"fmt"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// settings are those of the Dockerfile's last stage. A test keeps the two alike.
var settings = v1.Config{
	User:         "65532:65532",
	WorkingDir:   "/",
	Env:          []string{"PATH=/"},
	ExposedPorts: map[string]struct{}{"8085/tcp": {}},
	Cmd:          []string{"/davit"},
}

// buildIndex makes an image of each PLATFORM=DIR. Their layers are kept in scratch.
func buildIndex(scratch, version string, roots []string) (v1.ImageIndex, error) {
	var index v1.ImageIndex = empty.Index
	for i, root := range roots {
		text, dir, _ := strings.Cut(root, "=")
		platform, err := v1.ParsePlatform(text)
		if err != nil || platform.OS != "linux" || platform.Architecture == "" || dir == "" {
			return nil, fmt.Errorf("%q is not linux/ARCHITECTURE=DIR", root)
		}
		layer := filepath.Join(scratch, fmt.Sprint(i, ".tar"))
		if err := archive(dir, layer); err != nil {
			return nil, fmt.Errorf("%s: %w", dir, err)
		}
		image, err := buildImage(layer, version, platform)
		if err != nil {
			return nil, err
		}
		index = mutate.AppendManifests(index, mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: platform}})
	}
	return index, nil
}

func buildImage(layerFile, version string, platform *v1.Platform) (v1.Image, error) {
	layer, err := tarball.LayerFromFile(layerFile, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
	if err != nil {
		return nil, err
	}
	config := &v1.ConfigFile{OS: platform.OS, Architecture: platform.Architecture, Variant: platform.Variant,
		Created: v1.Time{Time: epoch}, RootFS: v1.RootFS{Type: "layers"}, Config: settings}
	config.Config.Labels = map[string]string{"org.opencontainers.image.version": version}
	image, err := mutate.ConfigFile(mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON), config)
	if err != nil {
		return nil, err
	}
	return mutate.Append(image, mutate.Addendum{Layer: layer, History: v1.History{Created: config.Created, CreatedBy: "hack/release"}})
}
