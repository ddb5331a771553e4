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

// sharedWork tracks the builds, uploads and downloads of images and base snapshots, so that each happens once however
// many guests wait for it.
type sharedWork struct {
	flights singleflight.Group

	mu     sync.Mutex
	closed bool
}

// Saved memory holds only what differs from its base snapshot and image, so a node shares both before another node may
// need them. Each travels as an archive: a sequence of CBOR items that has archiveVersion and then the sandbox.DiffPart
// values of the files.
const archiveVersion = 1

// doOnce calls do once for all concurrent callers with the same key. The work continues if a caller's ctx ends.
func (p *Pool) doOnce(ctx context.Context, key string, do func(context.Context) error) error {
	if p.cluster == nil { // Open is trying a driver, and no work may outlive a driver that is given up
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

// errNoCopy reports a base snapshot or an image that is lost for good.
var errNoCopy = errors.New("the cluster has no copy")

// fetchIfMissing fetches a base snapshot or an image, unless this node has it. The class is "seeds" or "images".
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
			"a base snapshot or an image has format %d and this build reads format %d; upgrade sandbar",
			version,
			archiveVersion,
		)
	}
	var next sandbox.DiffPart
	advance := func() error {
		next = sandbox.DiffPart{}
		return in.Decode(&next)
	}
	end := advance()
	for end == nil && next.Entry != nil {
		name := filepath.Join(dir, filepath.Base(next.Entry.Path))
		err := sparse.Write(name, "", func(take func(sandbox.DiffPart) error) error {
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
	return errors.Join(end, errors.New("a base snapshot or an image came incomplete"))
}

func writeArchive(w io.Writer, dir string) error {
	out := codec.NewEncoder(w)
	entries, err := os.ReadDir(dir)
	if err == nil {
		err = out.Encode(archiveVersion)
	}
	for _, entry := range entries {
		if err == nil {
			err = sparse.Read(filepath.Join(dir, entry.Name()), "", entry.Name())(func(p sandbox.DiffPart) error {
				return out.Encode(p)
			})
		}
	}
	return err
}

// upload shares the base snapshot or the image in dir, unless a marker file says that it has been shared.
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

// markUsed records that a sandbox depends on a base snapshot, which must therefore be shared.
func (p *Pool) markUsed(s *baseSnapshot) error { return os.WriteFile(s.dir+".used", nil, 0o600) }

// shareBase uploads a base snapshot and its built-in image, each only if wanted reports that another node needs it.
func (p *Pool) shareBase(ctx context.Context, s *baseSnapshot, wanted func(capability string) bool) (err error) {
	if wanted("seed:" + s.ID) {
		err = p.upload(ctx, s.scope, "seeds", s.ID, s.dir)
	}
	if err == nil && s.scope == "" && wanted(hasImage(s.Image)) {
		err = p.upload(ctx, "", "images", s.Image, filepath.Dir(s.root))
	}
	return err
}

// ShareAll uploads every base snapshot and image that a sandbox has used on this node. A backup needs them all.
func (p *Pool) ShareAll(ctx context.Context) error {
	if p.unavailable() != nil {
		return nil
	}
	return p.shareUsed(ctx, func(string) bool { return true })
}

// shareMissing uploads the used base snapshots and images that another node lacks.
func (p *Pool) shareMissing() {
	if p.cluster.Valid() {
		if err := p.shareUsed(p.ctx, p.cluster.Lacks); err != nil && p.ctx.Err() == nil {
			p.cfg.Log.Debug("cannot share a base snapshot yet", "error", err)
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
			if scope == "" { // only a built-in image is shared; any other is rebuilt from its layers
				s, err = p.baseByID(ctx, "", s.ID)
			}
			if err == nil {
				err = p.shareBase(ctx, s, wanted)
			}
			if !errors.Is(err, sandbox.NotFound) { // NotFound means that the template has been deleted
				failures = errors.Join(failures, err)
			}
		}
	}
	return failures
}
