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

// The sharedWork is the seeds and images that a node has. A snapshot holds only what differs from
// them, so they are shared with the cluster before another node may need them.
//
// One travels as a sequence of CBOR items: parcelVersion, and the pieces of its files.
type sharedWork struct {
	flights singleflight.Group

	mu     sync.Mutex
	closed bool
}

const archiveVersion = 1

// doOnce has one goroutine do what several need. It goes on without them.
func (p *Pool) doOnce(ctx context.Context, key string, do func(context.Context) error) error {
	if p.cluster == nil { // a driver is being tried, and nothing may go on using it once it has been given up
		return do(ctx)
	}
	select {
	case result := <-p.sharedWork.flights.DoChan(key, func() (any, error) {
		p.sharedWork.mu.Lock()
		if p.sharedWork.closed {
			defer p.sharedWork.mu.Unlock()
			return nil, sandbox.ErrShuttingDown
		}
		p.tasks.Add(1)
		p.sharedWork.mu.Unlock()
		defer p.tasks.Done()
		return nil, do(p.ctx)
	}):
		return result.Err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// errNoCopy is part of the error for a seed or an image that is lost for good.
var errNoCopy = errors.New("the cluster has no copy")

// fetchIfMissing fetches a seed or an image, unless it is here.
func (p *Pool) fetchIfMissing(ctx context.Context, scope, class, id string) error {
	dir := p.scopedPath(scope, class, id)
	if _, err := os.Stat(dir); err == nil {
		return nil
	}
	if p.cluster == nil || !image.IDPattern.MatchString(id) {
		return errNoCopy
	}
	return p.doOnce(ctx, dir, func(ctx context.Context) error {
		work, err := p.newDir()
		if _, missing := os.Stat(dir); err != nil || missing == nil {
			return errors.Join(err, os.Remove(work))
		}
		defer os.RemoveAll(work)
		r, w := io.Pipe()
		defer r.Close()
		go func() { w.CloseWithError(p.cluster.Fetch(ctx, path.Join(scope, class+"-"+id), w)) }()
		err = extractArchive(r, work)
		if errors.Is(err, sandbox.SandboxNotFound) || errors.Is(err, sandbox.FileNotFound) {
			return errNoCopy
		}
		if err != nil {
			return err
		}
		return errors.Join(installDir(work, dir), os.WriteFile(dir+".shared", nil, 0o600))
	})
}

func extractArchive(r io.Reader, dir string) error {
	in := codec.NewDecoder(r)
	version := 0
	if err := in.Decode(&version); err != nil {
		return err
	}
	if version != archiveVersion {
		return fmt.Errorf(
			"a seed or an image has format %d and this build reads format %d; upgrade sandbar",
			version,
			archiveVersion,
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

func writeArchive(w io.Writer, dir string) error {
	out := codec.NewEncoder(w)
	entries, err := os.ReadDir(dir)
	if err == nil {
		err = out.Encode(archiveVersion)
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

func (p *Pool) upload(ctx context.Context, scope, class, id, dir string) error {
	marker := p.scopedPath(scope, class, id+".shared")
	if _, err := os.Stat(marker); err == nil {
		return nil
	}
	return p.doOnce(ctx, marker, func(ctx context.Context) error {
		r, w := io.Pipe()
		defer r.Close()
		go func() { w.CloseWithError(writeArchive(w, dir)) }()
		if err := p.cluster.Share(ctx, path.Join(scope, class+"-"+id), r); err != nil {
			return err
		}
		return os.WriteFile(marker, nil, 0o600)
	})
}

// markUsed records that a sandbox depends on a seed.
func (p *Pool) markUsed(s *baseSnapshot) error { return os.WriteFile(s.dir+".used", nil, 0o600) }

// shareBase does nothing until a seed, or its image, is wanted elsewhere.
func (p *Pool) shareBase(ctx context.Context, s *baseSnapshot, wanted func(capability string) bool) (err error) {
	if wanted("seed:" + s.ID) {
		err = p.upload(ctx, s.scope, "seeds", s.ID, s.dir)
	}
	if err == nil && s.scope == "" && wanted(hasImage(s.Image)) {
		err = p.upload(ctx, "", "images", s.Image, filepath.Dir(s.root))
	}
	return err
}

// ShareAll gives the cluster every seed and image that a sandbox has used here, as a backup needs.
func (p *Pool) ShareAll(ctx context.Context) error {
	if p.unavailable() != nil {
		return nil
	}
	return p.shareUsed(ctx, func(string) bool { return true })
}

// shareMissing gives it those that another node lacks.
func (p *Pool) shareMissing() {
	if p.cluster.Valid() {
		if err := p.shareUsed(p.ctx, p.cluster.Lacks); err != nil && p.ctx.Err() == nil {
			p.cfg.Log.Debug("cannot share a seed yet", "error", err)
		}
	}
}

func (p *Pool) shareUsed(ctx context.Context, wanted func(capability string) bool) (failures error) {
	for _, scope := range append(p.scopes(), "") {
		markers, _ := filepath.Glob(p.scopedPath(scope, "seeds", "*.used"))
		for _, marker := range markers {
			s := &baseSnapshot{scope: scope, dir: strings.TrimSuffix(marker, ".used")}
			s.ID = filepath.Base(s.dir)
			var err error
			if scope == "" { // for its image. Another's is made from its layers.
				s, err = p.baseByID(ctx, "", s.ID)
			}
			if err == nil {
				err = p.shareBase(ctx, s, wanted)
			}
			if !errors.Is(err, sandbox.NotFound) { // or else its template has been deleted
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}
