package oci

import (
	"archive/tar"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Files opens a file of an OCI layout, or of the output of docker save. It fails with sandbox.FileNotFound if the file
// is missing.
type Files func(name string) (io.ReadCloser, error)

// maxMembers bounds an archive's own files, which are a few for each layer.
const maxMembers = 100_000

// Archive returns the files in a tar archive, which may be compressed. It opens the archive by calling file("").
func (s *Spool) Archive(ctx context.Context, file Files) (Files, error) {
	f, err := file("")
	if err != nil {
		return nil, err
	}
	defer f.Close()
	archive, err := s.inflate(ctx, f, 0, io.Discard)
	if err != nil {
		return nil, err
	}
	return inTar(archive)
}

func inTar(archive *io.SectionReader) (Files, error) {
	members := map[string]*io.SectionReader{}
	links := map[string]string{}
	for in, count := tar.NewReader(archive), 0; ; count++ {
		header, err := in.Next()
		if err == io.EOF {
			break
		}
		if err != nil {
			return nil, fmt.Errorf("it is not a whole tar archive: %w", err)
		}
		if count > maxMembers || len(header.Name)+len(header.Linkname) > 1024 {
			return nil, errors.New("it is not an image's archive: it has too many files, or their names are too long")
		}
		offset, _ := archive.Seek(0, io.SeekCurrent)
		// docker save writes a symbolic link for a layer that appears twice.
		if member := path.Clean(header.Name); header.Typeflag == tar.TypeSymlink {
			links[member] = path.Join(path.Dir(member), header.Linkname)
		} else {
			members[member] = io.NewSectionReader(archive, offset, header.Size)
		}
	}
	return func(name string) (io.ReadCloser, error) {
		name = path.Clean(name)
		if links[name] != "" {
			name = links[name]
		}
		if member := members[name]; member != nil {
			return io.NopCloser(io.NewSectionReader(member, 0, member.Size())), nil
		}
		return nil, sandbox.FileNotFound
	}, nil
}

func (files Files) open(name string) (io.ReadCloser, error) {
	f, err := files(path.Clean("/" + name)[1:])
	if errors.Is(err, sandbox.FileNotFound) {
		return nil, fmt.Errorf("it has no file %.200q (%w)", name, errMissing)
	}
	return f, err
}

var errMissing = errors.New("give an OCI layout, or what docker save wrote, and check that it is whole")

// read checks the file against its digest, if it has one.
func (files Files) read(name string, digest v1.Hash) ([]byte, error) {
	f, err := files.open(name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxDocument+1))
	if got, _, _ := v1.SHA256(bytes.NewReader(data)); err == nil && len(data) > maxDocument {
		err = fmt.Errorf("%.200s is over the limit of %d bytes", name, maxDocument)
	} else if err == nil && digest != (v1.Hash{}) && got != digest {
		err = fmt.Errorf("%s has the wrong digest, %s", name, got)
	}
	return data, err
}

func (files Files) decode(name string, digest v1.Hash, into any) error {
	data, err := files.read(name, digest)
	if err == nil && json.Unmarshal(data, into) != nil {
		return fmt.Errorf("%s is malformed: %w", name, json.Unmarshal(data, into))
	}
	return err
}

func (files Files) blob(name string, digest v1.Hash) blob {
	return blob{digest, func() (io.ReadCloser, error) { return files.open(name) }}
}

func blobName(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// Load reads an image from files. If the files hold several images, tag chooses among them.
func Load(files Files, tag string) (*Image, error) {
	var saved tarball.Manifest
	if err := files.decode("manifest.json", v1.Hash{}, &saved); errors.Is(err, errMissing) {
		return loadLayout(files, tag)
	} else if err != nil {
		return nil, err
	}
	chosen, err := choose(saved, tag, func(d tarball.Descriptor) []string { return d.RepoTags })
	if err != nil {
		return nil, err
	}
	var blobs []blob
	for _, layer := range chosen.Layers {
		blobs = append(blobs, files.blob(layer, v1.Hash{}))
	}
	// The configuration's file is usually named after its digest, which can then be verified.
	digest, _ := v1.NewHash(
		"sha256:" + strings.TrimPrefix(strings.TrimSuffix(path.Base(chosen.Config), ".json"), "sha256:"),
	)
	if len(digest.Hex) != 64 {
		digest = v1.Hash{}
	}
	config, err := files.read(chosen.Config, digest)
	if err != nil {
		return nil, err
	}
	return newImage(config, blobs)
}

func sameTag(a, b string) bool {
	one, err := name.NewTag(a)
	other, failure := name.NewTag(b)
	return a == b || err == nil && failure == nil && one.Name() == other.Name()
}

func choose[T any](all []T, tag string, tagsOf func(T) []string) (chosen T, _ error) {
	var tags []string
	all = slices.DeleteFunc(all, func(one T) bool {
		tags = append(tags, tagsOf(one)...)
		return tag != "" && !slices.ContainsFunc(tagsOf(one), func(has string) bool { return sameTag(has, tag) })
	})
	if len(all) == 0 || len(all) > 1 && tag == "" {
		return chosen, fmt.Errorf(
			"choose one of its images by its tag; it has these: %.500s",
			strings.Join(strings.Fields(strings.Join(tags, " ")), ", "),
		)
	}
	return all[0], nil
}

func loadLayout(files Files, tag string) (*Image, error) {
	described := v1.Descriptor{}
	for file, depth := "index.json", 0; depth == 0 || described.MediaType.IsIndex(); file, depth,
		tag = blobName(described.Digest), depth+1, "" {
		var index v1.IndexManifest
		if err := files.decode(file, described.Digest, &index); err != nil {
			return nil, err
		}
		ours := slices.DeleteFunc(index.Manifests, func(d v1.Descriptor) bool {
			return d.Platform != nil && !d.Platform.Satisfies(platform)
		})
		if len(ours) == 0 || depth > 4 {
			return nil, fmt.Errorf(
				"it has no image for %[1]s, which this node runs; build it with --platform %[1]s",
				platform,
			)
		}
		if depth > 0 {
			// Any further manifests are variants for newer processors.
			ours = ours[:1]
		}
		var err error
		if described, err = choose(ours, tag, func(d v1.Descriptor) []string {
			return []string{
				d.Annotations["org.opencontainers.image.ref.name"],
				d.Annotations["io.containerd.image.name"],
			}
		}); err != nil {
			return nil, err
		}
	}
	var manifest v1.Manifest
	if err := files.decode(blobName(described.Digest), described.Digest, &manifest); err != nil {
		return nil, err
	}
	config, err := files.read(blobName(manifest.Config.Digest), manifest.Config.Digest)
	if err != nil {
		return nil, err
	}
	var blobs []blob
	for _, layer := range manifest.Layers {
		blobs = append(blobs, files.blob(blobName(layer.Digest), layer.Digest))
	}
	return newImage(config, blobs)
}
