package vms

import (
	"context"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/oci"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
)

// A scope names one version of a namespace's own template. The empty scope stands for the built-in templates. Each
// scope's image and base snapshots are stored apart, both on this node and in the cluster, so that they can be deleted
// with the version.

// rootKeptFor is how long a node keeps a version's unused root file system. The root can be rebuilt from the layers.
const rootKeptFor = 24 * time.Hour

func scopeOf(t *sandbox.StoredTemplate) string {
	if t == nil {
		return ""
	}
	return t.Scope(t.ID)
}

func imageOf(t *sandbox.StoredTemplate) string { return digest(t.ID, oci.Format) }

// scopedPath is like path, for the files that belong to a scope.
func (p *Pool) scopedPath(scope string, names ...string) string {
	if scope == "" {
		return p.path(names...)
	}
	return p.path("templates", strings.Replace(scope, "/", "@", 1), filepath.Join(names...))
}

// scopes lists the scopes for which this node has any files.
func (p *Pool) scopes() (all []string) {
	entries, _ := os.ReadDir(p.path("templates"))
	for _, entry := range entries {
		all = append(all, strings.Replace(entry.Name(), "@", "/", 1))
	}
	return all
}

// buildRoot builds a version's image from its shared layers, unless this node already has the image.
func (p *Pool) buildRoot(ctx context.Context, scope, id string) error {
	dir := p.scopedPath(scope, "images", id)
	t := p.cluster.TemplateUsing(scope)
	if t == nil || imageOf(t) != id {
		return errNoCopy
	}
	if os.Chtimes(dir, time.Time{}, time.Now()) == nil {
		return nil
	}
	return p.doOnce(ctx, dir, func(ctx context.Context) error {
		spool, err := p.newSpool(math.MaxInt64)
		if _, missing := os.Stat(dir); err != nil || missing == nil {
			return err
		}
		defer spool.Close()
		layers := make([]oci.Layer, len(t.Layers))
		for i := range layers {
			if p.cfg.DiskFree() < lowFreeDisk+t.Layers[i].Bytes {
				return errNoRoom
			}
			if layers[i].SectionReader, err = spool.Keep(func(w io.Writer) error {
				return p.cluster.Fetch(ctx, layerName(t, i), w)
			}); err != nil {
				return sandbox.Unavailable.Errorf(
					"a layer of template %q cannot be had now: %v",
					t.Name,
					sandbox.Public(err),
				)
			}
		}
		work, err := p.convert(ctx, t, layers, func(*oci.Tree) error { return nil })
		if err != nil {
			return err
		}
		defer os.RemoveAll(work)
		return installDir(work, dir)
	})
}

// kernelImage returns the ID of the built-in image whose kernel boots the namespaces' own templates.
func (p *Pool) kernelImage() string {
	if base := p.images()[sandbox.DefaultSpec().Template]; base != "" {
		return base
	}
	return p.images()[p.anyTemplate()]
}

// sweepTemplates removes the files of deleted template versions, and the images that have not been used lately.
func (p *Pool) sweepTemplates() {
	for _, scope := range p.scopes() {
		gone := p.cluster.Current() && p.cluster.TemplateUsing(scope) == nil
		if gone {
			p.warm.expire(scope)
		}
		roots, _ := filepath.Glob(p.scopedPath(scope, "images", "*"))
		if slices.ContainsFunc(p.liveGuests(), func(g *guest) bool { return g.base.scope == scope }) {
			for _, dir := range roots {
				os.Chtimes(dir, time.Time{}, time.Now())
			}
			continue
		}
		for _, dir := range roots {
			info, err := os.Stat(dir)
			if err == nil &&
				(gone || time.Since(info.ModTime()) > rootKeptFor ||
					time.Since(info.ModTime()) > startTimeout && p.cfg.DiskFree() < 4*lowFreeDisk) {
				// The rename comes first, so that an image is always either complete or missing.
				if work, err := p.newDir(); err == nil && os.Rename(dir, filepath.Join(work, "gone")) == nil {
					p.driver.Forget(filepath.Join(dir, image.Root))
					os.RemoveAll(work)
				}
			}
		}
		if gone {
			os.RemoveAll(p.scopedPath(scope))
		}
	}
}
