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

// maxConverting limits how many images are converted at once. A conversion holds all its file names in memory.
const maxConverting = 2

// An Import describes how to make a version of a template from an OCI image.
type Import struct {
	// Template has every field that does not come from the image.
	Template sandbox.StoredTemplate
	Open     func(*oci.Spool) (*oci.Image, error)
	// Limit bounds the bytes of the unpacked image.
	Limit int64
	Log   io.Writer
	// Record stores the version in the cluster, in the state "building". The layers are shared only afterwards, so that
	// no sweep removes them as unused.
	Record func(*sandbox.StoredTemplate) (*sandbox.StoredTemplate, error)
}

// newSpool returns temporary space for layers. The caller closes it.
func (p *Pool) newSpool(limit int64) (*oci.Spool, error) {
	return &oci.Spool{Dir: p.path("guests"), Limit: limit, Admit: p.checkDiskRoom}, os.MkdirAll(p.path("guests"), 0o700)
}

var errNoRoom = sandbox.DiskFull.Errorf(
	"the node's disk has no room for the template's image; free space there, or add a node",
)

func (p *Pool) checkDiskRoom() error {
	if p.cfg.DiskFree() < lowFreeDisk {
		return errNoRoom
	}
	return nil
}

// Import fetches an image, records it as a version of a template, and shares its layers. It runs no guest, so it works
// without a driver.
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
	if err := applyImageConfig(t, source); err != nil {
		return nil, blame(err)
	}
	for _, layer := range layers {
		id := digest(t.Namespace, t.Jurisdiction, layer.Digest)
		t.Layers = append(t.Layers, sandbox.Layer{ID: id, Bytes: layer.Size()})
		t.Bytes += layer.Size()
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

// applyImageConfig copies an image's ENV, USER, WORKDIR and command into a template, and validates them.
func applyImageConfig(t *sandbox.StoredTemplate, source *oci.Image) error {
	t.Digest = source.Digest
	t.Env = source.Variables()
	t.User = cmp.Or(source.User, "root")
	t.Workdir = path.Join("/", cmp.Or(source.WorkingDir, sandbox.Root))
	if t.Ready != nil && t.Start == nil {
		t.Start = &sandbox.Exec{Argv: slices.Concat(source.Entrypoint, source.Cmd)}
		if len(t.Start.Argv) == 0 {
			return errors.New("it has no ENTRYPOINT or CMD; give a command to start")
		}
	}
	sample := sandbox.Exec{Command: "true", Env: t.Env, Cwd: t.Workdir, User: t.User}
	err := cmp.Or(sample.Check(), t.Application.Check())
	if err == nil && len(t.Workdir) > 4095 {
		err = errors.New("it is too long")
	}
	if err != nil {
		return fmt.Errorf("its ENV, WORKDIR, USER or CMD is refused: %v", err)
	}
	return nil
}

func layerName(t *sandbox.StoredTemplate, i int) string { return t.Scope(t.Layers[i].ID) + "/layer" }

// convert flattens layers into a root file system, and returns the new directory that holds it. Every node gets the
// same result. The function inspect sees the flattened tree before it is written.
func (p *Pool) convert(
	ctx context.Context,
	t *sandbox.StoredTemplate,
	layers []oci.Layer,
	inspect func(*oci.Tree) error,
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
	if err := cmp.Or(tree.MakeWorkdir(t.Workdir), inspect(tree)); err != nil {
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
