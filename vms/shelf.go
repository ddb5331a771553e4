package vms

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
)

// The shelf is the seeds and images that a node has. A snapshot holds only what differs from
// them, so they are shared with the cluster before another node may need them.
//
// One travels as a sequence of CBOR items: parcelVersion, and the pieces of its files.
type shelf struct {
	work singleflight.Group

	mu     sync.Mutex
	closed bool
}

const parcelVersion = 1

// once has one goroutine do what several need. It goes on without them.
func (p *Pool) once(ctx context.Context, key string, do func(context.Context) error) error {
	if p.cluster == nil { // a driver is being tried, and nothing may go on using it once it has been given up
		return do(ctx)
	}
	select {
	case result := <-p.shelf.work.DoChan(key, func() (any, error) {
		p.shelf.mu.Lock()
		if p.shelf.closed {
			defer p.shelf.mu.Unlock()
			return nil, sandbox.ErrShuttingDown
		}
		p.tasks.Add(1)
		p.shelf.mu.Unlock()
		defer p.tasks.Done()
		return nil, do(p.ctx)
	}):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// errNowhere is part of the error for a seed or an image that is lost for good.
var errNowhere = errors.New("the cluster has no copy")

// obtain fetches a seed or an image, unless it is here.
func (p *Pool) obtain(ctx context.Context, scope, class, id string) error {
	dir := p.own(scope, class, id)
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if p.cluster == nil || !image.IDPattern.MatchString(id) {
		return errNowhere
	}
	return p.once(ctx, dir, func(ctx context.Context) error {
		work, err := p.newDir()
		if _, missing := os.Stat(dir); err != nil || missing == nil {
			return errors.Join(err, os.Remove(work))
		}
		defer os.RemoveAll(work)
		r, w := io.Pipe()
		defer r.Close()
		go func() { w.CloseWithError(p.cluster.Fetch(ctx, path.Join(scope, class+"-"+id), w)) }()
		err = unpack(r, work)
		if errors.Is(err, sandbox.SandboxNotFound) || errors.Is(err, sandbox.FileNotFound) {
			return errNowhere
		}
		if err != nil {
			return err
		}
		return errors.Join(install(work, dir), os.WriteFile(dir+".shared", nil, 0o600))
	})
}

func unpack(r io.Reader, dir string) error {
	in := codec.NewDecoder(r)
	version := 0
	if err := in.Decode(&version); err != nil {
		return err
	}
	if version != parcelVersion {
		return fmt.Errorf(
			"a seed or an image has format %d and this build reads format %d; upgrade sandbar",
			version,
			parcelVersion,
		)
	}
	var next sandbox.Piece
	advance := func() error {
		next = sandbox.Piece{}
		return in.Decode(&next)
	}
	end := advance()
	for end == nil && next.Entry != nil {
		name := filepath.Join(dir, filepath.Base(next.Entry.Path))
		err := sparse.Write(name, "", func(take func(sandbox.Piece) error) error {
			for more := true; more; more = end == nil && next.Entry == nil {
				if err := take(next); err != nil {
					return err
				}
				end = advance()
			}
			return nil
		})
		if err := errors.Join(err, os.Chmod(name, 0o755)); err != nil {
			return err
		}
	}
	if end == io.EOF {
		return nil
	}
	return errors.Join(end, errors.New("a seed or an image came incomplete"))
}

func pack(w io.Writer, dir string) error {
	out := codec.NewEncoder(w)
	entries, err := os.ReadDir(dir)
	if err == nil {
		err = out.Encode(parcelVersion)
	}
	for _, entry := range entries {
		if err == nil {
			err = sparse.Read(filepath.Join(dir, entry.Name()), "", entry.Name())(func(p sandbox.Piece) error {
				return out.Encode(p)
			})
		}
	}
	return err
}

func (p *Pool) share(ctx context.Context, scope, class, id, dir string) error {
	marker := p.own(scope, class, id+".shared")
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	return p.once(ctx, marker, func(ctx context.Context) error {
		r, w := io.Pipe()
		defer r.Close()
		go func() { w.CloseWithError(pack(w, dir)) }()
		if err := p.cluster.Share(ctx, path.Join(scope, class+"-"+id), r); err != nil {
			return err
		}
		return os.WriteFile(marker, nil, 0o600)
	})
}

// noteUsed records that a sandbox depends on a seed.
func (p *Pool) noteUsed(s *seed) error { return os.WriteFile(s.dir+".used", nil, 0o600) }

// shareSeed does nothing until a seed, or its image, is wanted elsewhere.
func (p *Pool) shareSeed(ctx context.Context, s *seed, wanted func(capability string) bool) (err error) {
	if wanted("seed:" + s.ID) {
		err = p.share(ctx, s.scope, "seeds", s.ID, s.dir)
	}
	if err == nil && s.scope == "" && wanted(hasImage(s.Image)) {
		err = p.share(ctx, "", "images", s.Image, filepath.Dir(s.root))
	}
	return err
}

// ShareAll gives the cluster every seed and image that a sandbox has used here, as a backup needs.
func (p *Pool) ShareAll(ctx context.Context) error {
	if p.absent() != nil {
		return nil
	}
	return p.shareUsed(ctx, func(string) bool { return true })
}

// shareLacking gives it those that another node lacks.
func (p *Pool) shareLacking() {
	if p.cluster.Valid() {
		if err := p.shareUsed(p.ctx, p.cluster.Lacks); err != nil && p.ctx.Err() == nil {
			p.cfg.Log.Debug("cannot share a seed yet", "error", err)
		}
	}
}

func (p *Pool) shareUsed(ctx context.Context, wanted func(capability string) bool) (failures error) {
	for _, scope := range append(p.scopes(), "") {
		markers, _ := filepath.Glob(p.own(scope, "seeds", "*.used"))
		for _, marker := range markers {
			s := &seed{scope: scope, dir: strings.TrimSuffix(marker, ".used")}
			s.ID = filepath.Base(s.dir)
			var err error
			if scope == "" { // for its image. Another's is made from its layers.
				s, err = p.seedByID(ctx, "", s.ID)
			}
			if err == nil {
				err = p.shareSeed(ctx, s, wanted)
			}
			if !errors.Is(err, sandbox.NotFound) { // or else its template has been deleted
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}
