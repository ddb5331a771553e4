// Command image makes the OCI layout of Sandbar's image: image ROOT.tar ARCHITECTURE VERSION DIRECTORY.
package main

import (
	"encoding/json"
	"log"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	root := os.Args[1]
	architecture := os.Args[2]
	version := os.Args[3]
	dir := os.Args[4]
	const data = "/var/lib/sandbar/node"
	image := must(
		mutate.ConfigFile(
			mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON),
			&v1.ConfigFile{
				OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
				Config: v1.Config{
					User:         "7070:7070",
					Entrypoint:   []string{"/usr/bin/sandbar"},
					Cmd:          []string{"node"},
					Env:          []string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "SANDBAR_DATA=" + data},
					Volumes:      map[string]struct{}{data: {}},
					ExposedPorts: map[string]struct{}{"7070/tcp": {}, "7071/udp": {}},
					Labels: map[string]string{
						"org.opencontainers.image.title":   "Sandbar",
						"org.opencontainers.image.version": version,
					},
				},
			},
		),
	)
	image = must(
		mutate.AppendLayers(
			image,
			must(tarball.LayerFromFile(root, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)),
		),
	)
	tag := "sandbar:" + version
	manifest := must(image.Manifest())
	names := map[string]string{
		"org.opencontainers.image.ref.name": version,
		"io.containerd.image.name":          "docker.io/library/" + tag,
	}
	out := must(layout.Write(dir, empty.Index))
	must(
		0,
		out.AppendImage(
			image,
			layout.WithAnnotations(names),
			layout.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}),
		),
	)
	// "docker load" reads this, and not the index.
	forDocker := tarball.Manifest{
		{
			Config:   "blobs/sha256/" + manifest.Config.Digest.Hex,
			RepoTags: []string{tag},
			Layers:   []string{"blobs/sha256/" + manifest.Layers[0].Digest.Hex},
		},
	}
	must(0, out.WriteFile("manifest.json", must(json.Marshal(forDocker)), 0o644))
}
