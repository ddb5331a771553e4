package vms

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/oci"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
)

// maxConverting images are laid together at once. Each holds the names of all its files.
const maxConverting = 2

// An Import makes a version of a template from an image.
type Import struct {
	// Template has all that does not come from the image.
	Template sandbox.StoredTemplate
	Open     func(*oci.Spool) (*oci.Image, error)
	// Limit bounds the image, unpacked.
	Limit int64
	Log   io.Writer
	// Record gives the cluster the version, which is then building. Its layers are shared afterwards,
	// so that none is taken for litter.
	Record func(*sandbox.StoredTemplate) (*sandbox.StoredTemplate, error)
}

// newSpool must be closed.
func (p *Pool) newSpool(limit int64) (*oci.Spool, error) {
	return &oci.Spool{Dir: p.path("guests"), Limit: limit, Admit: p.checkDiskRoom}, os.MkdirAll(p.path("guests"), 0o700)
}

var errNoRoom = sandbox.DiskFull.Errorf(
	"the node's disk has no room for the template's image; free space there, or add a node",
)

func (p *Pool) checkDiskRoom() error {
	if p.cfg.DiskFree() < lowDisk {
		return errNoRoom
	}
	return nil
}

// Import needs no driver, and runs nothing.
func (p *Pool) Import(ctx context.Context, in Import) (_ *sandbox.StoredTemplate, err error) {
	spool, err := p.newSpool(in.Limit)
	if err != nil {
		return nil, err
	}
	defer spool.Close()
	t := &in.Template
	blame := func(err error) error { return oci.Blame(in.Template.Source, cmp.Or(context.Cause(ctx), err)) }
	source, err := in.Open(spool)
	if err != nil {
		return nil, blame(err)
	}
	layers, err := source.Layers(ctx, spool, in.Log)
	if err != nil {
		return nil, blame(err)
	}
	t.Digest, t.Env, t.User, t.Workdir = source.Digest, source.Variables(), cmp.Or(
		source.User,
		"root",
	), path.Join(
		"/",
		cmp.Or(source.WorkingDir, sandbox.Root),
	)
	if t.Ready != nil && t.Start == nil {
		t.Start = (&sandbox.Exec{Argv: slices.Concat(source.Entrypoint, source.Cmd)})
		if len(t.Start.Argv) == 0 {
			return nil, blame(errors.New("it has no ENTRYPOINT or CMD; give a command to start"))
		}
	}
	if err := cmp.Or(
		(&sandbox.Exec{Command: "true", Env: t.Env, Cwd: t.Workdir, User: t.User}).Check(),
		t.Application.Check(),
	); err != nil ||
		len(t.Workdir) > 4095 {
		return nil, blame(
			fmt.Errorf("its ENV, WORKDIR, USER or CMD is refused: %v", cmp.Or(err, errors.New("it is too long"))),
		)
	}
	for _, layer := range layers {
		t.Layers, t.Bytes = append(
			t.Layers,
			sandbox.Layer{ID: digest(t.Namespace, t.Jurisdiction, layer.Digest), Bytes: layer.Size()},
		), t.Bytes+layer.Size()
	}
	dir, err := p.convert(ctx, t, layers, func(tree *oci.Tree) (err error) {
		t.Owner, err = tree.Owner(t.User)
		return err
	})
	if err != nil {
		return nil, blame(err)
	}
	defer os.RemoveAll(dir)
	if t, err = in.Record(t); err != nil {
		return nil, err
	}
	for i, layer := range layers {
		if err := p.cluster.Share(ctx, layerName(t, i), io.NewSectionReader(layer, 0, layer.Size())); err != nil {
			return nil, err
		}
	}
	if p.unavailable() != nil {
		return t, nil
	}
	return t, installDir(dir, p.scopedPath(t.Scope(t.ID), "images", imageOf(t)))
}

func layerName(t *sandbox.StoredTemplate, i int) string { return t.Scope(t.Layers[i].ID) + "/layer" }

// convert returns a directory with the root that some layers come to. It is the same on every node.
func (p *Pool) convert(
	ctx context.Context,
	t *sandbox.StoredTemplate,
	layers []oci.Layer,
	look func(*oci.Tree) error,
) (dir string, _ error) {
	select {
	case p.converting <- struct{}{}:
		defer func() { <-p.converting }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	tree, err := oci.Flatten(ctx, layers)
	if err != nil {
		return "", err
	}
	tree.ForGuest()
	if err := cmp.Or(tree.MakeWorkdir(t.Workdir), look(tree)); err != nil {
		return "", err
	} else if dir, err = p.newDir(); err != nil {
		return "", err
	}
	err = image.WriteRoot(filepath.Join(dir, image.Root), tree.WriteTar, func() error {
		return cmp.Or(context.Cause(ctx), p.checkDiskRoom())
	})
	if err != nil {
		os.RemoveAll(dir)
	}
	return dir, err
}
