package vms

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A baseSnapshot is what the guests of one kind start from, and what their snapshots differ from. It
// has either a guest's memory and state or, for gVisor, the agent and perhaps a state.
type baseSnapshot struct {
	// ID is random, since no two boots leave the same memory.
	ID    string    `json:"id"`
	Image string    `json:"image"`
	Key   string    `json:"key"`
	Shape vmm.Shape `json:"shape"`
	// Mounted says that its guest has mounted a volume, which the seed then has as seedFiles.
	Mounted bool `json:"mounted,omitempty"`
	// ListedWorkspace says that its guest has read that directory of the volume.
	ListedWorkspace bool `json:"listedWorkspace,omitempty"`
	// HasApplication says that its guest has a template's application, frozen.
	HasApplication bool `json:"hot,omitempty"`

	scope, dir, root string
}

// baseDescriptionFile describes the seed whose directory it is in.
const baseDescriptionFile = "seed.json"

// baseTreeFile is what Tree.WriteSeed wrote.
const baseTreeFile = "files"

func (s *baseSnapshot) file(name string) string { return filepath.Join(s.dir, name) }

// memoryFile is empty for a seed that has none.
func (s *baseSnapshot) memoryFile() string {
	if _, err := os.Stat(s.file(vmm.Memory)); err != nil {
		return ""
	}
	return s.file(vmm.Memory)
}

// vmmSpec is for a guest that starts from the seed, in a directory.
func (s *baseSnapshot) vmmSpec(dir string) vmm.Spec {
	if s.Mounted || s.memoryFile() != "" {
		return vmm.Spec{Dir: dir, From: s.dir}
	}
	return vmm.Spec{Dir: dir}
}

// baseByID finds one here, or else in the cluster.
func (p *Pool) baseByID(ctx context.Context, scope, id string) (*baseSnapshot, error) {
	s := &baseSnapshot{scope: scope, dir: p.scopedPath(scope, "seeds", id)}
	if err := p.fetchIfMissing(ctx, scope, "seeds", id); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(s.file(baseDescriptionFile))
	if err == nil {
		err = json.Unmarshal(text, s)
	}
	if err == nil {
		s.root, err = p.imageRoot(ctx, scope, s.Image)
	}
	return s, err
}

// imageRoot returns an image's file system, once that is here.
func (p *Pool) imageRoot(ctx context.Context, scope, id string) (string, error) {
	own := p.scopedPath(scope, "images", id, image.Root)
	installed := filepath.Join(image.Dir(p.cfg.home, id), image.Root)
	if scope != "" {
		return own, p.buildRoot(ctx, scope, id)
	}
	if _, err := os.Stat(installed); err == nil {
		return installed, nil
	}
	return own, p.fetchIfMissing(ctx, "", "images", id)
}

func (p *Pool) baseIsMounted(k guestKind) bool {
	return k.preloaded != "" || p.driver.Traits().Kernel && !k.hasFiles
}

// baseFor returns this node's own seed for a kind, and makes it the first time.
func (p *Pool) baseFor(ctx context.Context, k guestKind) (*baseSnapshot, error) {
	if k.applicationBase != "" {
		return p.baseByID(ctx, k.scope, k.applicationBase)
	}
	link := p.scopedPath(k.scope, "seeds", "for-"+digest(k.image, p.kernelImage(), k.shape(), p.baseIsMounted(k),
		p.agentHash, p.driver.Traits().Key, p.cfg.Preloaded[k.preloaded]))
	if _, err := os.Stat(link); err != nil {
		err := p.doOnce(ctx, link, func(ctx context.Context) error {
			id, err := p.makeBase(ctx, k)
			os.Remove(link)
			if err != nil {
				return err
			}
			return os.Symlink(id, link)
		})
		if err != nil {
			return nil, err
		}
	}
	id, err := os.Readlink(link)
	if err != nil {
		return nil, err
	}
	return p.baseByID(ctx, k.scope, id)
}

func (p *Pool) makeBase(ctx context.Context, k guestKind) (id string, err error) {
	s := &baseSnapshot{
		ID:      digest(rand.Text()),
		Image:   k.image,
		Key:     p.driver.Traits().Key,
		Shape:   k.shape(),
		Mounted: p.baseIsMounted(k),
		scope:   k.scope,
	}
	if s.root, err = p.imageRoot(ctx, k.scope, k.image); err != nil {
		return "", err
	}
	if s.dir, err = p.newDir(); err != nil {
		return "", err
	}
	defer os.RemoveAll(s.dir)
	kernel := p.driver.Traits().Kernel
	if !kernel {
		err = s.copyAgent(p.cfg.Agent)
	}
	if err == nil && (kernel || s.Mounted) {
		err = p.bootBase(ctx, s, k)
	}
	if err == nil {
		err = s.writeDescription()
	}
	if err != nil {
		return "", err
	}
	return s.ID, installDir(s.dir, p.scopedPath(k.scope, "seeds", s.ID))
}

func (s *baseSnapshot) writeDescription() error {
	description, _ := json.Marshal(s)
	return os.WriteFile(s.file(baseDescriptionFile), description, 0o600)
}

func (s *baseSnapshot) copyAgent(from string) error {
	return errors.Join(sparse.Copy(from, s.file(vmm.Agent)), os.Chmod(s.file(vmm.Agent), 0o755))
}

// installDir renames a directory once its files are durable.
func installDir(from, to string) error {
	entries, err := os.ReadDir(from)
	for _, entry := range entries {
		fd, failure := unix.Open(filepath.Join(from, entry.Name()), unix.O_RDONLY|unix.O_CLOEXEC, 0)
		err = errors.Join(err, failure, unix.Fsync(fd), unix.Close(fd))
	}
	if err := errors.Join(err, os.MkdirAll(filepath.Dir(to), 0o700)); err != nil {
		return err
	}
	return os.Rename(from, to)
}

// bootSpec is for a guest of a seed's image and shape that starts from nothing, in a directory.
func (p *Pool) bootSpec(s *baseSnapshot, dir string) (vmm.Spec, error) {
	spec := vmm.Spec{Dir: dir}
	if !p.driver.Traits().Kernel {
		return spec, nil
	}
	images := filepath.Dir(s.root)
	memory := filepath.Join(dir, vmm.Memory)
	if s.scope != "" || !image.HasFUSE(images) {
		images = image.Dir(p.cfg.home, p.kernelImage())
	}
	spec.Kernel = filepath.Join(images, image.Kernel)
	spec.Initrd = filepath.Join(dir, "initrd")
	return spec, errors.Join(
		image.WriteInitrd(spec.Initrd, images, p.cfg.Agent), os.Chmod(spec.Initrd, 0o644),
		os.WriteFile(memory, nil, 0o600), os.Truncate(memory, s.Shape.MemoryMB<<20),
	)
}

func (p *Pool) bootBase(ctx context.Context, s *baseSnapshot, k guestKind) error {
	started := time.Now()
	g, err := p.inNewDir(func(dir string) (*guest, error) {
		spec, err := p.bootSpec(s, dir)
		if err != nil {
			return nil, err
		}
		return p.launchUnclaimed(ctx, s, k.size, spec, "")
	})
	if err != nil {
		return fmt.Errorf("boot a guest: %w", err)
	}
	defer g.discard()
	if s.Mounted {
		if err = g.mount(ctx); err == nil {
			err = g.runTestCommand(ctx)
		}
		if p.driver.Traits().Kernel {
			p.lastBoot.Store(time.Since(started).Milliseconds())
		}
		if err == nil && k.preloaded != "" {
			err = p.preload(ctx, g, p.cfg.Preloaded[k.preloaded])
		}
		if err != nil {
			return fmt.Errorf("run a command: %w", err)
		}
	}
	return s.capture(g, g.baseTree)
}

// capture ends a guest, and keeps its memory and the tree that it was on.
func (s *baseSnapshot) capture(g *guest, tree sandbox.Tree) (err error) {
	if s.Mounted {
		if obstacle, err := g.prepareSnapshot(false); err != nil {
			return err
		} else if obstacle != "" {
			return sandbox.CannotSave.Errorf("gVisor cannot save a process that holds a deleted file, and %s", obstacle)
		}
	}
	if err := g.save(); err != nil {
		return fmt.Errorf("save a guest: %w", err)
	}
	// A copy has holes for the pages of zeros, and is not a file that the VMM owned.
	if g.pool.driver.Traits().Kernel {
		err = sparse.Write(s.file(vmm.Memory), "", sparse.Read(g.file(vmm.Memory), "", ""))
	}
	if s.Mounted {
		s.ListedWorkspace = g.volume.listedWorkspace.Load()
		err = errors.Join(err, s.writeTree(tree))
	}
	return errors.Join(err, sparse.Copy(g.file(vmm.State), s.file(vmm.State)), os.Chmod(s.file(vmm.State), 0o644))
}

func (s *baseSnapshot) writeTree(tree sandbox.Tree) error {
	f, err := os.OpenFile(s.file(baseTreeFile), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(tree.WriteSeed(f), f.Close())
}

// copyBaseMemory gives a guest that still maps its seed's a copy for its own pages to be saved in.
func (g *guest) copyBaseMemory() error {
	if _, err := os.Stat(g.file(vmm.Memory)); err == nil || g.base.memoryFile() == "" {
		return nil
	}
	err := sparse.Copy(g.base.memoryFile(), g.file(vmm.Memory))
	if err != nil {
		os.Remove(g.file(vmm.Memory))
	}
	return err
}

// A guestKind is what guests that are interchangeable have in common.
type guestKind struct {
	scope, image, size string
	// applicationBase is the ID of a seed in which its template's application runs.
	applicationBase string
	// preloaded is the template, if that has an interpreter running in its seed.
	preloaded string
	// hasFiles is set for a sandbox that has had a guest before.
	hasFiles bool
}

// shape gives it as many processors as it may burst to, if the host has them.
func (k guestKind) shape() vmm.Shape {
	size := sandbox.Sizes[k.size]
	cpus := min(int(4*size.MilliCPU/1000), runtime.NumCPU())
	return vmm.Shape{CPUs: max(cpus&^1, 1), MemoryMB: size.MemoryMB}
}
