package vms

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A host is a pool of real guests, in a cluster and on a disk that can be made to fail.
type host struct {
	*Pool
	shelf          string
	lapsed, shares atomic.Bool
	free           atomic.Int64
}

func (h *host) Valid() bool       { return !h.lapsed.Load() }
func (h *host) Lacks(string) bool { return h.shares.Load() }

func (h *host) Current() bool                         { return true }
func (h *host) Holder(string) *sandbox.StoredTemplate { return nil }

func (h *host) Share(_ context.Context, name string, content io.Reader) error {
	f, err := os.Create(filepath.Join(h.shelf, name))
	if err == nil {
		_, err = io.Copy(f, content)
	}
	return errors.Join(err, f.Close())
}

func (h *host) Fetch(_ context.Context, name string, content io.Writer) error {
	f, err := os.Open(filepath.Join(h.shelf, name))
	if err != nil {
		return sandbox.FileNotFound.Errorf("%v", err)
	}
	defer f.Close()
	_, err = io.Copy(content, f)
	return err
}

func newHost(t *testing.T, cfg Config, shelf string) *host {
	h := &host{shelf: shelf}
	h.free.Store(1 << 40)
	cfg.Dir, cfg.MemoryLimit, cfg.DiskFree, cfg.Log = t.TempDir(), 512<<20, h.free.Load, slog.New(slog.NewTextHandler(t.Output(), nil))
	var err error
	if h.Pool, err = Open(t.Context(), cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { h.Close() })
	h.Start(h)
	return h
}

// A flakyTree fails while it is broken.
type flakyTree struct {
	sandbox.Tree
	broken atomic.Bool
}

var errBroken = sandbox.DiskFull.Errorf("the tree is broken")

func (f *flakyTree) unless(pieces sandbox.Pieces) sandbox.Pieces {
	if f.broken.Load() {
		return func(func(sandbox.Piece) error) error { return errBroken }
	}
	return pieces
}

func (f *flakyTree) Absorb(p sandbox.Pieces) error { return f.Tree.Absorb(f.unless(p)) }
func (f *flakyTree) KeepMachine(p sandbox.Pieces, seen bool) error {
	return f.Tree.KeepMachine(f.unless(p), seen)
}

func (f *flakyTree) MachineFile(name string) sandbox.Pieces {
	if name == manifestFile {
		return f.Tree.MachineFile(name)
	}
	return f.unless(f.Tree.MachineFile(name))
}

func newTree() *flakyTree { return &flakyTree{Tree: storage.Scratch()} }

// noGate is for guests that make no connection.
type noGate struct{ Gate }

func (noGate) Authorities() []byte { return nil }

func (h *host) machine(t *testing.T, tree sandbox.Tree, size string) *Machine {
	m := h.NewMachine(Options{
		ID: t.Name(), Gate: noGate{}, Owned: t.Context(), Starting: func() error { return nil }, Changed: func(sandbox.Change) {}, Lost: func() {},
		Spec: func() sandbox.Spec { return sandbox.DefaultSpec().Merge(sandbox.Spec{Size: size}) },
	})
	m.Use(tree)
	t.Cleanup(func() { m.Close(errDiscarded) })
	return m
}

func sh(m *Machine, line string) (string, error) {
	var out sandbox.Capture
	_, err := m.Exec(context.Background(), sandbox.Exec{Command: line}, out.Add)
	return strings.TrimSpace(out.Stdout.String() + out.Stderr.String()), err
}

func prints(t *testing.T, m *Machine, line, want string) {
	t.Helper()
	if got, err := sh(m, line); got != want || err != nil {
		t.Fatalf("%s: %q, %v; want %q", line, got, err, want)
	}
}

func fails(t *testing.T, err error, code sandbox.Code, text string) {
	t.Helper()
	if !errors.Is(err, code) || !strings.Contains(err.Error(), text) {
		t.Fatalf("%v; want %s, with %q", err, code, text)
	}
}

const (
	startDaemon = `echo kept | tee f >~/f; sleep 1000 & echo $! >/dev/shm/pid`
	checkDaemon = `kill -0 $(</dev/shm/pid) && cat f ~/f`
)

func TestAGuestSurvivesItsNodesFaults(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver, agent string) {
		t.Parallel()
		cfg := Config{Driver: driver, Agent: agent}
		h := newHost(t, cfg, t.TempDir())
		t.Run("ALapsedLeasePausesIt", h.lapse)
		t.Run("AFailedSnapshotOrRestoreLosesNothing", h.failedSaves)
		t.Run("NoWriterIsToldThatALostWriteIsKept", h.lostWrites)
		t.Run("OneThatKeepsTheNodeWaitingIsEnded", h.stall)
		t.Run("ALookAtATerminalTakesNoOutputFromItsReader", h.look)
		t.Run("TheHostsMemoryAndDiskAreGuarded", h.guards)
		t.Run("AWarmOneHasCopiedItsCertificatesAlready", h.warmCertificates)
		if !testing.Short() {
			t.Run("ANodeWithAnotherImageFetchesItsOwn", func(t *testing.T) { h.otherImage(t, cfg) })
		}
	})
}

func (h *host) lapse(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, startDaemon, "")
	h.lapsed.Store(true)
	g := m.running.Load()
	rig.Eventually(t, "the pause", g.paused.Load)
	g.control.Lock() // which is held until that is done
	time.AfterFunc(2*time.Second, func() { h.lapsed.Store(false) })
	g.control.Unlock()
	if prints(t, m, checkDaemon, "kept\nkept"); h.lapsed.Load() {
		t.Error("a command ran without the lease")
	}
}

func (h *host) failedSaves(t *testing.T) {
	tree := newTree()
	m := h.machine(t, tree, "nano")
	prints(t, m, startDaemon, "")
	s := m.running.Load().seed
	h.free.Store(leastDisk + 1<<20)
	fails(t, m.Sleep(errDiscarded, false), sandbox.DiskFull, "no room")
	h.free.Store(1 << 40)
	fails(t, m.Replace(errDiscarded, func() error { return errBroken }), sandbox.DiskFull, "broken")
	tree.broken.Store(true)
	fails(t, m.Sleep(errDiscarded, false), sandbox.DiskFull, "broken")
	tree.broken.Store(false)
	prints(t, m, checkDaemon, "kept\nkept")
	if err := m.Sleep(errDiscarded, false); err != nil {
		t.Fatal(err)
	}
	if s.memory() != "" {
		own := filepath.Join(t.TempDir(), "own")
		if err := sparse.Write(own, "", tree.MachineFile(vmm.Memory)); err != nil || sparse.Used(own) == 0 || sparse.Used(own) > sparse.Used(s.memory())/2 {
			t.Errorf("a snapshot has %d bytes of memory beside its seed's %d: %v", sparse.Used(own), sparse.Used(s.memory()), err)
		}
	}

	m = h.machine(t, tree, "nano")
	h.free.Store(0)
	fails(t, m.Wake(t.Context()), sandbox.DiskFull, "no room")
	h.free.Store(1 << 40)
	tree.broken.Store(true) // and the node's own copy went with the last try
	fails(t, m.Wake(t.Context()), sandbox.DiskFull, "broken")
	tree.broken.Store(false)
	prints(t, m, checkDaemon, "kept\nkept")
}

func (h *host) lostWrites(t *testing.T) {
	tree := newTree()
	m := h.machine(t, tree, "nano")
	prints(t, m, "true", "")
	tree.broken.Store(true)
	first, second := m.Workspace(), m.Workspace()
	first.Mkdir("a", 0, false)
	second.Mkdir("b", 0, false)
	fails(t, first.Commit(t.Context()), sandbox.DiskFull, "broken")
	fails(t, second.Commit(t.Context()), sandbox.DiskFull, "broken")
	rig.Eventually(t, "the notice", func() bool { return strings.Contains(m.Notice(), "not saved") })
	tree.broken.Store(false)
	prints(t, m, "echo *", "a b")
	if _, _, err := tree.Stat("b", false); err != nil || m.Workspace().Commit(t.Context()) != nil || m.Notice() != "" {
		t.Errorf("%v, %q", err, m.Notice())
	}
}

func (h *host) stall(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, "echo kept >f", "")
	g, synced := m.running.Load(), make(chan error, 1)
	if err := g.Pause(t.Context()); err != nil { // of which the pool knows nothing
		t.Fatal(err)
	}
	go func() { synced <- m.Sync(true) }()
	rig.Eventually(t, "its end", func() bool {
		g.countPulse()
		return len(synced) > 0
	})
	fails(t, <-synced, sandbox.GuestFailed, "did not answer")
	prints(t, m, "cat f", "kept")
}

func (h *host) look(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	id, err := m.StartTerminal(t.Context(), sandbox.Exec{Command: "printf x; read"}, sandbox.Window{Cols: 80, Rows: 24})
	if err != nil {
		t.Fatal(err)
	}
	m.Log(t.Context(), id, 0, true)
	m.Log(t.Context(), id, 1, false)
	m.Log(t.Context(), id, math.MaxInt64, false)
	if log, err := m.Log(t.Context(), id, 0, false); err != nil || len(log.Outputs) != 1 || string(log.Outputs[0].Data) != "x" {
		t.Errorf("%+v, %v", log, err)
	}
}

func (h *host) guards(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, "echo kept >f", "")
	fails(t, h.admit(overcommit*h.cfg.MemoryLimit-255<<20), sandbox.Overloaded, "no memory")
	h.free.Store(leastDisk - 1)
	_, err := sh(m, "for i in {1..1000}; do head -c 1M /dev/urandom >>~/log; sync; done")
	fails(t, err, sandbox.GuestFailed, "node's disk is full")
	h.free.Store(1 << 40)
	prints(t, m, "cat f", "kept")
}

// Nothing but the warming writes to the bundle here, since noGate has no authority.
func (h *host) warmCertificates(t *testing.T) {
	const lastLine = "tail -n1 /etc/ssl/certs/ca-certificates.crt"
	prints(t, h.machine(t, newTree(), "nano"), lastLine, "-----END CERTIFICATE-----")
	k := kind{image: h.images["base"], size: "nano"}
	g, err := h.startBlank(t.Context(), k)
	if err != nil {
		t.Fatal(err)
	}
	h.warm.mu.Lock()
	h.warm.ready[k] = append(h.warm.ready[k], g)
	h.warm.mu.Unlock()
	prints(t, h.machine(t, newTree(), "nano"), lastLine, "")
}

func (h *host) otherImage(t *testing.T, cfg Config) {
	const other = "0123456789abcdef01234567"
	cfg.home = t.TempDir()
	err := errors.Join(
		os.Mkdir(cfg.home+"/images", 0o755), os.Symlink(image.Dir(h.cfg.home, h.images["base"]), image.Dir(cfg.home, other)),
		os.Mkdir(cfg.home+"/templates", 0o755), os.WriteFile(cfg.home+"/templates/base", []byte(other), 0o644),
		os.Symlink(h.cfg.home+"/runsc", cfg.home+"/runsc"),
	)
	tree := newTree()
	m := h.machine(t, tree, "nano")
	prints(t, m, startDaemon, "")
	if h.shares.Store(true); errors.Join(err, m.Sleep(errDiscarded, false)) != nil {
		t.Fatal(err, m.Notice())
	}
	prints(t, newHost(t, cfg, h.shelf).machine(t, tree, "nano"), checkDaemon, "kept\nkept")
}
