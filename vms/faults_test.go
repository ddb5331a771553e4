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
	"github.com/sandbar-edge/sandbar/internal/volume"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/image"
	"github.com/sandbar-edge/sandbar/vms/internal/sparse"
	"github.com/sandbar-edge/sandbar/vms/internal/vmm"
)

// A host is a pool of real guests, in a cluster and on a disk that can be made to fail.
type host struct {
	*Pool
	sharedDir      string
	lapsed, shares atomic.Bool
	free           atomic.Int64
}

func (h *host) Valid() bool       { return !h.lapsed.Load() }
func (h *host) Lacks(string) bool { return h.shares.Load() }

func (h *host) SetCapabilities(context.Context, []string) error { return nil }

func (h *host) Current() bool                                { return true }
func (h *host) TemplateUsing(string) *sandbox.StoredTemplate { return nil }

func (h *host) Share(_ context.Context, name string, content io.Reader) error {
	f, err := os.Create(filepath.Join(h.sharedDir, name))
	if err == nil {
		_, err = io.Copy(f, content)
	}
	return errors.Join(err, f.Close())
}

func (h *host) Fetch(_ context.Context, name string, content io.Writer) error {
	f, err := os.Open(filepath.Join(h.sharedDir, name))
	if err != nil {
		return sandbox.FileNotFound.Errorf("%v", err)
	}
	defer f.Close()
	_, err = io.Copy(content, f)
	return err
}

func newHost(t *testing.T, cfg Config, sharedDir string) *host {
	h := &host{sharedDir: sharedDir}
	h.free.Store(1 << 40)
	cfg.OpenBaseSnapshot = storage.OpenBaseSnapshot
	cfg.Dir = t.TempDir()
	cfg.MemoryLimit = 512 << 20
	cfg.DiskFree = h.free.Load
	cfg.Log = slog.New(slog.NewTextHandler(t.Output(), nil))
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
	// applyFails, if set, is the answer to each of a guest's changes.
	applyFails atomic.Pointer[error]
}

var errBroken = sandbox.DiskFull.Errorf("the tree is broken")

func (f *flakyTree) unless(diff sandbox.Diff) sandbox.Diff {
	if f.broken.Load() {
		return func(func(sandbox.DiffPart) error) error { return errBroken }
	}
	return diff
}

func (f *flakyTree) KeepMachine(p sandbox.Diff) error { return f.Tree.KeepMachine(f.unless(p)) }

func (f *flakyTree) Volume(diskBytes int64, changed func(sandbox.Change)) volume.Volume {
	return flakyVolume{f.Tree.Volume(diskBytes, changed), f}
}

type flakyVolume struct {
	volume.Volume
	tree *flakyTree
}

func (v flakyVolume) Apply(ops []volume.Op, checked bool) (volume.Space, error) {
	if err := v.tree.applyFails.Load(); err != nil {
		return volume.Space{}, *err
	}
	return v.Volume.Apply(ops, checked)
}

func (f *flakyTree) MachineFile(name string) sandbox.Diff {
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
		ID: t.Name(), Gate: noGate{}, Owned: t.Context(), Confirm: func(context.Context) error {
			return nil
		}, Starting: func() error { return nil }, Changed: func(sandbox.Change) {}, Lost: func() {},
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

func TestAGuestThatIsGivenUpWhileItsDriverIsTriedLeavesNothingRunning(t *testing.T) {
	cfg := Config{
		Driver:           "qemu",
		Agent:            rig.Agent(t),
		Dir:              t.TempDir(),
		MemoryLimit:      512 << 20,
		OpenBaseSnapshot: storage.OpenBaseSnapshot,
		DiskFree:         func() int64 { return 1 << 40 },
		Log:              slog.New(slog.DiscardHandler),
	}
	p, err := newPool(cfg)
	if err == nil {
		err = p.prepareHost()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer p.Close()
	ctx, giveUp := context.WithCancel(t.Context())
	go func() {
		for p.Guests() == 0 && sandbox.Pause(ctx, time.Millisecond) {
		}
		giveUp()
	}()
	if err := p.chooseDriver(ctx); err == nil || p.Guests() > 0 {
		t.Errorf("%d guests are left after %v", p.Guests(), err)
	}
}

func TestAGuestSurvivesItsNodesFaults(t *testing.T) {
	rig.EachDriver(t, func(t *testing.T, driver, agent string) {
		if !rig.Full() && driver == "qemu" && os.Geteuid() == 0 {
			t.Skip("emulation takes minutes, and gVisor runs the same cases")
		}
		t.Parallel()
		cfg := Config{Driver: driver, Agent: agent}
		h := newHost(t, cfg, t.TempDir())
		t.Run("ALapsedLeasePausesIt", h.lapse)
		t.Run("AFailedSnapshotOrRestoreLosesNothing", h.failedSaves)
		t.Run("NoWriterIsToldThatALostWriteIsKept", h.lostWrites)
		t.Run("AWriteWaitsOutAnOutage", h.outage)
		t.Run("OutputWaitsForWhatWasSynced", h.confirms)
		t.Run("OneThatDoesNotWakeBootsFromItsFiles", h.failedWakes)
		// Only an old gVisor is stopped while idle. Package vmm tests the timing with a fake clock.
		if !h.driver.Traits().SavesDeleted && rig.Full() {
			t.Run("AnIdleOneIsStoppedAndItsTimersStillFire", h.idles)
		}
		t.Run("OneThatKeepsTheNodeWaitingIsEnded", h.stall)
		t.Run("ALookAtATerminalTakesNoOutputFromItsReader", h.look)
		t.Run("TheHostsMemoryAndDiskAreGuarded", h.guards)
		t.Run("AWarmOneHasCopiedItsCertificatesAlready", h.warmCertificates)
		if driver == "qemu" {
			t.Run("ItsVMMCannotWriteTheMemoryThatGuestsShare", h.sharedMemory)
		}
		if rig.Full() {
			t.Run("ANodeWithAnotherImageFetchesItsOwn", func(t *testing.T) { h.otherImage(t, cfg) })
		}
	})
}

func (h *host) sharedMemory(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, "echo started", "started")
	memory := m.running.Load().base.memoryFile()
	if info, err := os.Stat(memory); err != nil || info.Mode()&0o022 != 0 {
		t.Errorf("other users may write %s: %v, %v", memory, info.Mode(), err)
	}
	readers := 0
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		if target, _ := os.Readlink(descriptor); target != memory {
			continue
		}
		readers++
		// The link's own mode says how the file was opened.
		if link, err := os.Lstat(descriptor); err == nil && link.Mode()&0o200 != 0 {
			t.Errorf("%s has the base snapshot's memory open for writing", descriptor)
		}
	}
	if readers == 0 {
		t.Error("no process has the base snapshot's memory open")
	}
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
	prints(t, m, checkDaemon, "kept\nkept")
	if h.lapsed.Load() {
		t.Error("a command ran without the lease")
	}
}

func (h *host) failedSaves(t *testing.T) {
	tree := newTree()
	m := h.machine(t, tree, "nano")
	prints(t, m, startDaemon, "")
	s := m.running.Load().base
	h.free.Store(minFreeDisk + 1<<20)
	fails(t, m.Sleep(errDiscarded, false), sandbox.DiskFull, "no room")
	if !strings.Contains(m.Notice(), "could not be put to sleep") {
		t.Errorf("the notice is %q", m.Notice())
	}
	h.free.Store(1 << 40)
	fails(t, m.Replace(errDiscarded, func() error { return errBroken }), sandbox.DiskFull, "broken")
	tree.broken.Store(true)
	fails(t, m.Sleep(errDiscarded, false), sandbox.DiskFull, "broken")
	tree.broken.Store(false)
	prints(t, m, checkDaemon, "kept\nkept")
	if err := m.Sleep(errDiscarded, false); err != nil {
		t.Fatal(err)
	}
	if s.memoryFile() != "" {
		own := filepath.Join(t.TempDir(), "own")
		err := sparse.Write(own, "", tree.MachineFile(vmm.Memory))
		if err != nil || sparse.Used(own) == 0 ||
			sparse.Used(own) > sparse.Used(s.memoryFile())/2 {
			t.Errorf(
				"a snapshot has %d bytes of memory beside its base snapshot's %d: %v",
				sparse.Used(own),
				sparse.Used(s.memoryFile()),
				err,
			)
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
	prints(t, m, "echo kept >f", "")
	tree.applyFails.Store(&errBroken)
	if _, err := sh(m, "echo lost >f"); !errors.Is(err, sandbox.GuestFailed) {
		t.Error(err)
	}
	rig.Eventually(t, "the notice", func() bool { return strings.Contains(m.Notice(), "could not be kept") })
	tree.applyFails.Store(nil)
	prints(t, m, "cat f", "kept")
}

func (h *host) outage(t *testing.T) {
	tree := newTree()
	m := h.machine(t, tree, "nano")
	prints(t, m, startDaemon, "")
	tree.applyFails.Store(new(sandbox.Unavailable.Errorf("too few replicas")))
	go func() {
		rig.Eventually(t, "the write", func() bool { return m.running.Load().volume.calls.Load() > 0 })
		tree.applyFails.Store(nil)
	}()
	prints(t, m, "echo later >g; cat g; "+checkDaemon, "later\nkept\nkept")
}

func (h *host) confirms(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	var confirmations atomic.Int32
	m.store.confirm = func(context.Context) error {
		confirmations.Add(1)
		return nil
	}
	for line, syncs := range map[string]bool{
		"echo >f": false, "dd of=f conv=fsync status=none": true, "sync .": true, "mkdir d; sync": true,
		"sync -f /": true,
		"echo | dd of=~/f oflag=dsync status=none": true,
	} {
		prints(t, m, "true", "")
		before := confirmations.Load()
		_, err := m.Exec(t.Context(), sandbox.Exec{Command: line + "; echo done"}, func(sandbox.Output) error {
			if confirmed := confirmations.Load() > before; confirmed != syncs {
				t.Errorf("%s: confirmed before its output: %v", line, confirmed)
			}
			return nil
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

// A hanging driver restores a guest, and then keeps that from answering.
type hanging struct{ vmm.Driver }

func (h hanging) Start(ctx context.Context, spec vmm.Spec) (vmm.Guest, error) {
	g, err := h.Driver.Start(ctx, spec)
	if err == nil && spec.From == spec.Dir {
		g = deaf{g}
	}
	return g, err
}

type hangingOnHost struct {
	hanging
	vmm.HostMounter
}

type deaf struct{ vmm.Guest }

func (d deaf) Dial(ctx context.Context, port channel.Port) (io.ReadWriter, error) {
	conn, err := d.Guest.Dial(ctx, port)
	return struct {
		io.Reader
		io.Writer
	}{conn, io.Discard}, err
}

func (h *host) failedWakes(t *testing.T) {
	working := h.driver
	defer func() { h.driver = working }()
	hang := func(*flakyTree) error {
		h.driver = (hanging{working})
		if !working.Traits().Kernel {
			h.driver = hangingOnHost{hanging{working}, working.(vmm.HostMounter)}
		}
		return nil
	}
	damage := func(tree *flakyTree) error {
		h.Forget(t.Name())
		return tree.KeepMachine(sandbox.WriteDiff(vmm.State, []byte("rubbish")))
	}
	change := func(tree *flakyTree) error { return tree.Tree.(sandbox.Workspace).Symlink("f", "new") }
	type fault struct {
		cause func(*flakyTree) error
		why   string
	}
	faults := []fault{{change, "files were changed"}, {damage, "did not wake"}}
	if rig.Full() { // TestOnlyAGuestThatIsBlockedByItselfCountsAsHung covers this with a fake clock
		faults = append(faults, fault{hang, "did not wake"})
	}
	for _, fault := range faults {
		tree := newTree()
		m := h.machine(t, tree, "nano")
		prints(t, m, startDaemon, "")
		if err := errors.Join(m.Sleep(errDiscarded, false), fault.cause(tree)); err != nil {
			t.Fatal(err)
		}
		m = h.machine(t, tree, "nano")
		prints(t, m, "cat f ~/f; pgrep sleep", "kept\nkept")
		if notice := m.Notice(); !strings.Contains(notice, "without its processes") ||
			!strings.Contains(notice, fault.why) {
			t.Errorf("%q; want %q", notice, fault.why)
		}
		m.Close(errDiscarded)
	}
}

func (h *host) idles(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, "true", "")
	g := m.running.Load()
	rig.Eventually(t, "a stop without processes", g.Idle)
	process, err := m.StartProcess(t.Context(), sandbox.Exec{Command: "sleep 8; echo rang"}, sandbox.Background{})
	if err != nil || g.Idle() {
		t.Fatal(err, g.Idle())
	}
	rang := make(chan struct{}, 1)
	go func() {
		if log, _ := m.Log(t.Context(), process.ID, 0, true); len(log.Outputs) > 0 {
			rang <- struct{}{}
		}
	}()
	rig.Eventually(t, "a stop with a process", func() bool { return g.Idle() && len(rang) == 0 })
	rig.Eventually(t, "the timer", func() bool { return len(rang) > 0 })
}

func (h *host) stall(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, "echo kept >f", "")
	g := m.running.Load()
	synced := make(chan error, 1)
	if err := g.Pause(t.Context()); err != nil { // of which the pool knows nothing
		t.Fatal(err)
	}
	go func() {
		files, release := m.Files()
		defer release()
		synced <- files.FlushMapped()
	}()
	rig.Eventually(t, "its end", func() bool {
		g.countHeartbeat()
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
	log, err := m.Log(t.Context(), id, 0, false)
	if err != nil || len(log.Outputs) != 1 || string(log.Outputs[0].Data) != "x" {
		t.Errorf("%+v, %v", log, err)
	}
}

func (h *host) guards(t *testing.T) {
	m := h.machine(t, newTree(), "nano")
	prints(t, m, "echo kept >f", "")
	fails(t, h.reserveMemory(overcommit*h.cfg.MemoryLimit-255<<20), sandbox.Overloaded, "no memory")
	// A scratch tree is full at 64 MiB, and stands for a node's disk.
	result, err := m.Exec(t.Context(), sandbox.Exec{Command: "cat /dev/urandom >~/log"}, new(sandbox.Capture).Add)
	if err != nil || result.ExitCode != 1 || !strings.Contains(result.Reason, "disk is full") {
		t.Errorf("%+v, %v", result, err)
	}
	prints(t, m, "cat f", "kept")
}

// Nothing but the warming writes to the bundle here, since noGate has no authority.
func (h *host) warmCertificates(t *testing.T) {
	const lastLine = "tail -n1 /etc/ssl/certs/ca-certificates.crt"
	prints(t, h.machine(t, newTree(), "nano"), lastLine, "-----END CERTIFICATE-----")
	k := guestKind{image: h.images()["base"], size: "nano"}
	g, err := h.startWarm(t.Context(), k)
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
		os.Mkdir(
			cfg.home+"/images",
			0o755,
		),
		os.Symlink(image.Dir(h.cfg.home, h.images()["base"]), image.Dir(cfg.home, other)),
		os.Mkdir(cfg.home+"/templates", 0o755),
		os.WriteFile(cfg.home+"/templates/base", []byte(other), 0o644),
		os.Symlink(h.cfg.home+"/runsc", cfg.home+"/runsc"),
	)
	tree := newTree()
	m := h.machine(t, tree, "nano")
	prints(t, m, startDaemon, "")
	h.shares.Store(true)
	if errors.Join(err, m.Sleep(errDiscarded, false)) != nil {
		t.Fatal(err, m.Notice())
	}
	prints(t, newHost(t, cfg, h.sharedDir).machine(t, tree, "nano"), checkDaemon, "kept\nkept")
}
