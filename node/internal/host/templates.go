package host

import (
	"bytes"
	"context"
	"io"
	"path"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/oci"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/vms"
)

// maxImageBytes is what one file on the shelf can hold.
const maxImageBytes = 10 << 30

// templateOf returns nil for a template that is built in.
func (h *Host) templateOf(record *placement.Record) (*sandbox.StoredTemplate, error) {
	t := h.Registry.TemplateOf(record.Namespace, record.Spec)
	if t == nil && record.Spec.TemplateVersion != 0 {
		return nil, sandbox.StaleOwner.Errorf("the node has yet to hear of the sandbox's template; try again")
	}
	return t, nil
}

// familyOf names a sandbox's authority. The processes of a hot snapshot have read theirs already.
func familyOf(t *sandbox.StoredTemplate, otherwise string) string {
	if t != nil && t.Start != nil {
		return t.ID
	}
	return otherwise
}

type logWriter op.Emit

func (emit logWriter) Write(p []byte) (int, error) {
	return len(p), emit(op.Event{Output: &sandbox.Output{Data: bytes.Clone(p)}})
}

// doTemplate carries out a step of a template's build, with this sandbox's files, network or VM.
func (s *session) doTemplate(ctx context.Context, r op.Request, emit op.Emit) (err error) {
	ctx, release := sandbox.Within(ctx, s.ctx)
	defer release()
	var t *sandbox.StoredTemplate
	if r.Kind == op.Bake {
		t, err = s.machine.Bake(ctx, func(output sandbox.Output) error { return emit(op.Event{Output: &output}) })
	} else {
		t, err = s.h.VMs.Import(ctx, vms.Import{
			Template: *r.Template,
			Limit:    min(s.h.Registry.Policy(r.Key.Namespace).WorkspaceMB<<20, maxImageBytes),
			Log:      logWriter(emit),
			Open:     func(spool *oci.Spool) (*oci.Image, error) { return s.openImage(ctx, r.Build, spool) },
			Record: func(t *sandbox.StoredTemplate) (*sandbox.StoredTemplate, error) {
				return s.h.Registry.SetTemplate(ctx, t)
			},
		})
	}
	if err != nil {
		return err
	}
	return emit(op.Event{Template: t})
}

func (s *session) openImage(ctx context.Context, b *sandbox.Build, spool *oci.Spool) (*oci.Image, error) {
	if b.Archive == "" {
		return oci.Pull(ctx, s.client.Fetch, b.Image, b.Registries)
	}
	workspace := s.reachable(ctx)
	var files oci.Files = func(name string) (io.ReadCloser, error) {
		f, err := workspace.Open(path.Join(b.Archive, name))
		if err != nil {
			return nil, err
		}
		return struct {
			io.Reader
			io.Closer
		}{sandbox.Whole(f), f}, nil
	}
	if info, _, err := workspace.Stat(b.Archive, true); err != nil {
		return nil, err
	} else if info.Type != sandbox.TypeDir {
		if files, err = spool.Archive(ctx, files); err != nil {
			return nil, err
		}
	}
	return oci.Load(files, b.Image)
}

// RegistryRules returns those that let a namespace's build read a registry.
func (h *Host) RegistryRules(ctx context.Context, namespace string, registry sandbox.Registry) ([]sandbox.Rule, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	open := &sandbox.Network{Preset: sandbox.Open}
	client := h.client(
		ctx,
		egress.Subject{
			Key:   sandbox.Key{Namespace: namespace},
			Check: h.Registry.Trusted,
			Network: func() *sandbox.Network {
				return open
			},
		},
	)
	return oci.Rules(ctx, client.Fetch, registry)
}
