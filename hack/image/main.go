// Command image is the part of hack/release that takes a container engine's place. It is a module
// of its own, so that davit does not depend on what it does.
//
//	image certificates                           prints the CA certificates
//	image write FILE VERSION PLATFORM=DIR...     makes an archive in the OCI layout
//	image push REFERENCE VERSION PLATFORM=DIR... pushes to a registry
//
// Each DIR is the root file system for a platform such as linux/arm64.
package main

import (
	"bufio"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"golang.org/x/crypto/x509roots/fallback/bundle"
)

func main() {
	if err := run(os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "image:", err)
		os.Exit(1)
	}
}

func run(args []string, out io.Writer) error {
	if len(args) == 1 && args[0] == "certificates" {
		return printCertificates(out)
	}
	if len(args) < 4 || args[0] != "write" && args[0] != "push" {
		return errors.New("usage: image certificates | image {write FILE | push REFERENCE} VERSION PLATFORM=DIR [PLATFORM=DIR ...]")
	}
	destination, version := args[1], args[2]
	scratch, err := os.MkdirTemp("", "davit-image")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	index, err := buildIndex(scratch, version, args[3:])
	if err != nil {
		return err
	}
	if args[0] == "push" {
		err = push(index, destination)
	} else {
		err = write(index, version, filepath.Join(scratch, "layout"), destination)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", destination, err)
	}
	digest, err := index.Digest()
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(out, destination, digest)
	return err
}

// printCertificates prints Mozilla's roots, as go.mod pins them, so that the builder's own do not get in.
func printCertificates(out io.Writer) error {
	buffer := bufio.NewWriter(out)
	for root := range bundle.Roots() {
		if root.Constraint != nil {
			continue // PEM cannot say that a root is only trusted in part.
		}
		if err := pem.Encode(buffer, &pem.Block{Type: "CERTIFICATE", Bytes: root.Certificate}); err != nil {
			return err
		}
	}
	return buffer.Flush()
}

// push takes no reference without a registry, so that nothing goes to Docker Hub by a slip.
func push(index v1.ImageIndex, reference string) error {
	tag, err := name.NewTag(reference, name.StrictValidation)
	if err != nil {
		return fmt.Errorf("want REGISTRY/REPOSITORY:TAG: %w", err)
	}
	return remote.WriteIndex(tag, index, remote.WithAuthFromKeychain(authn.DefaultKeychain))
}

func write(index v1.ImageIndex, version, scratch, file string) error {
	folder, err := layout.Write(scratch, empty.Index)
	if err != nil {
		return err
	}
	if err := folder.AppendIndex(index, layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": version})); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return err
	}
	return archive(scratch, file)
}
