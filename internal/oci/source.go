// Package oci turns a container image into the root file system of a VM. It trusts nothing in the image, runs nothing,
// and writes none of the image's files to the host's file system.
//
// Pull reads an Image from a registry, and Load reads an Image from an archive. Image.Layers decompresses and verifies
// the layers into a Spool. Flatten merges the layers into a Tree in memory, and Tree.WriteTar writes the result as one
// tar archive.
package oci

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"runtime"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// maxDocument bounds a manifest or a configuration, as registries do.
	maxDocument = 4 << 20
	// maxLayers is Docker's own limit.
	maxLayers = 127
)

var platform = v1.Platform{OS: "linux", Architecture: runtime.GOARCH}

// An Image is an image's configuration, and the means to fetch its layers.
type Image struct {
	v1.Config
	// Digest is the digest of the image's configuration.
	Digest  string
	diffIDs []v1.Hash
	blobs   []blob
}

// A blob is a layer as it is stored, usually compressed. If it has no digest, only its decompressed content is
// verified.
type blob struct {
	digest v1.Hash
	open   func() (io.ReadCloser, error)
}

func newImage(config []byte, blobs []blob) (*Image, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(config))
	switch {
	case err != nil:
		return nil, fmt.Errorf("its configuration is malformed: %w", err)
	case file.OS != platform.OS || file.Architecture != platform.Architecture:
		return nil, fmt.Errorf(
			"it is for %.20s/%.20s, and this node runs %[3]s; build it with --platform %[3]s",
			file.OS,
			file.Architecture,
			platform,
		)
	case len(blobs) != len(file.RootFS.DiffIDs):
		return nil, fmt.Errorf(
			"its manifest has %d layers, and its configuration %d",
			len(blobs),
			len(file.RootFS.DiffIDs),
		)
	case len(blobs) > maxLayers:
		return nil, fmt.Errorf("it has %d layers, over the limit of %d", len(blobs), maxLayers)
	}
	digest, _, err := v1.SHA256(bytes.NewReader(config))
	return &Image{file.Config, digest.String(), file.RootFS.DiffIDs, blobs}, err
}

// Variables returns the image's ENV.
func (i *Image) Variables() map[string]string {
	env := map[string]string{}
	for _, pair := range i.Env {
		if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
			env[name] = value
		}
	}
	return env
}

// Blame turns an error into a failed build that names the image. It keeps an error of the node's own files, and an
// error that is already fit for users.
func Blame(image string, err error) error {
	public, isPublic := errors.AsType[*sandbox.Error](err)
	switch {
	case err == nil || errors.As(err, new(*fs.PathError)):
		return err
	case isPublic && public.Code != sandbox.Unreachable:
		return public
	}
	return sandbox.BuildFailed.Errorf("the image %.200s cannot be used: %.2000v", image, err)
}
