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

// A baseSnapshot is a booted VM that belongs to no sandbox yet. Every guest of one guestKind starts from it, and a
// sandbox's saved memory holds only what differs from it.
//
// For a driver with a guest kernel, its directory holds the memory and the VMM's state. For gVisor it holds the agent's
// binary and perhaps a state. On disk and in stored formats, a base snapshot is called a seed.
type baseSnapshot struct {
	// ID is random, since no two boots leave the same memory.
	ID    string    `json:"id"`
	Image string    `json:"image"`
	Key   string    `json:"key"`
	Shape vmm.Shape `json:"shape"`
	// Mounted says that the guest had mounted a volume. The files of that volume are in baseTreeFile.
	Mounted bool `json:"mounted,omitempty"`
	// ListedWorkspace says that the guest had listed /workspace, and so has cached that listing.
	ListedWorkspace bool `json:"listedWorkspace,omitempty"`
	// HasApplication says that a template's application is frozen in the guest.
	HasApplication bool `json:"hot,omitempty"`

	scope, dir, root string
}

// baseDescriptionFile holds a baseSnapshot as JSON, in that snapshot's directory.
const baseDescriptionFile = "seed.json"

// baseTreeFile holds the files that the snapshot's guest had written.
const baseTreeFile = "files"

func (s *baseSnapshot) file(name string) string { return filepath.Join(s.dir, name) }

// memoryFile returns the path of the snapshot's memory, or "" if it has none.
func (s *baseSnapshot) memoryFile() string {
	if _, err := os.Stat(s.file(vmm.Memory)); err != nil {
		return ""
	}
	return s.file(vmm.Memory)
}

// vmmSpec describes a guest that starts from the snapshot and keeps its own files in dir.
func (s *baseSnapshot) vmmSpec(dir string) vmm.Spec {
	if s.Mounted || s.memoryFile() != "" {
		return vmm.Spec{Dir: dir, From: s.dir}
	}
	return vmm.Spec{Dir: dir}
}

// baseByID loads a base snapshot, and first fetches it from the cluster if this node lacks it.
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

// imageRoot returns the path of an image's file system. It first fetches or builds an image that this node lacks.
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

// baseIsMounted reports whether the base snapshot for a kind has already mounted a volume and run a command. That makes
// a new sandbox start faster. A sandbox that has its own system files must mount those itself.
func (p *Pool) baseIsMounted(k guestKind) bool {
	return k.preloaded != "" || p.driver.Traits().Kernel && !k.hasFiles
}

// baseFor returns this node's base snapshot for a kind of guest, and makes it on first use.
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

// installDir syncs the files in a directory and then renames it, so that a crash leaves all of it or none.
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

// bootSpec describes a guest that boots from nothing in dir, with the image and the shape of a base snapshot.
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

// bootBase boots a guest from nothing, and captures it as the base snapshot.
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
			err = preloadInterpreter(ctx, g, p.cfg.Preloaded[k.preloaded])
		}
		if err != nil {
			return fmt.Errorf("run a command: %w", err)
		}
	}
	return s.capture(g, g.baseTree)
}

// capture ends a guest, and stores its memory, its state and its tree in the snapshot's directory.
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
	// The memory is copied, so that pages of zeros become holes and no VMM has ever owned the file.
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
	return errors.Join(tree.WriteBaseSnapshot(f), f.Close())
}

// copyBaseMemory copies the base snapshot's memory into the guest's directory, unless the guest already has its own
// memory file. A save writes the changed pages into that copy.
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

// A guestKind identifies guests that are interchangeable until a sandbox claims them.
type guestKind struct {
	scope, image, size string
	// applicationBase is the ID of a base snapshot in which the template's application already runs.
	applicationBase string
	// preloaded names the template if Config.Preloaded has an interpreter for it.
	preloaded string
	// hasFiles is set for a sandbox that has had a guest before.
	hasFiles bool
}

// shape returns the guest's memory and processors. A guest may burst to four times its size, if the host has that many
// processors.
func (k guestKind) shape() vmm.Shape {
	size := sandbox.Sizes[k.size]
	cpus := min(int(4*size.MilliCPU/1000), runtime.NumCPU())
	return vmm.Shape{CPUs: max(cpus&^1, 1), MemoryMB: size.MemoryMB}
}
