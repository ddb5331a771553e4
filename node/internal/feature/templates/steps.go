package templates

import (
	"bytes"
	"context"
	"io"
	"path"

	"github.com/sandbar-edge/sandbar/internal/oci"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/vms"
)

// maxImageBytes is what one file in the cluster's shared store can hold.
const maxImageBytes = 10 << 30

type unpackInput struct {
	// Source says where the image is: in a registry, or in an archive among the sandbox's files.
	Source   sandbox.Build
	Template sandbox.StoredTemplate
}

// unpack makes a template's file system from an image, using its sandbox's files or network.
var unpack = op.Define(
	op.Traits{Name: "template.unpack", Scope: auth.Write},
	op.Steps[unpackInput, *sandbox.StoredTemplate]{
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[unpackInput, *sandbox.StoredTemplate]) error {
			ctx, release := s.UntilStop(ctx)
			defer release()
			registry := s.Host.Registry
			return call.AnswerOrFail(s.Host.VMs.Import(ctx, vms.Import{
				Template: call.In.Template,
				Limit:    min(registry.Policies.Get(call.Key.Namespace).WorkspaceMB<<20, maxImageBytes),
				Log: op.WriterFunc(
					func(text []byte) error { return call.Print(sandbox.Output{Data: bytes.Clone(text)}) },
				),
				Open: func(spool *oci.Spool) (*oci.Image, error) { return openImage(ctx, s, call.In.Source, spool) },
				Record: func(t *sandbox.StoredTemplate) (*sandbox.StoredTemplate, error) {
					return registry.Templates.Set(ctx, t)
				},
			}))
		},
	},
)

func openImage(ctx context.Context, s *host.Awake, source sandbox.Build, spool *oci.Spool) (*oci.Image, error) {
	if source.Archive == "" {
		return oci.Pull(ctx, s.Egress.Fetch, source.Image, source.Registries)
	}
	workspace := s.Files(ctx)
	var open oci.Files = func(name string) (io.ReadCloser, error) {
		f, err := workspace.Open(path.Join(source.Archive, name))
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{sandbox.Whole(f), f}, nil
	}
	info, _, err := workspace.Stat(source.Archive, true)
	if err == nil && info.Type != sandbox.TypeDir {
		open, err = spool.Archive(ctx, open)
	}
	if err != nil {
		return nil, err
	}
	return oci.Load(open, source.Image)
}

// bake starts the application of its sandbox's template, waits until that is ready, and takes the hot snapshot.
var bake = op.Define(op.Traits{Name: "template.bake", Scope: auth.Write}, op.Steps[op.None, *sandbox.StoredTemplate]{
	Awake: func(ctx context.Context, s *host.Awake, call *op.Call[op.None, *sandbox.StoredTemplate]) error {
		ctx, release := s.UntilStop(ctx)
		defer release()
		return call.AnswerOrFail(s.Machine.Bake(ctx, call.Print))
	},
})
