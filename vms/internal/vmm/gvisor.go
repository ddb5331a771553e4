package vmm

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

type gvisor struct {
	path    string
	traits  Traits
	cgroups *cgroup.Group
	mended  bool

	mu     sync.Mutex
	images map[string]*os.File // one mount of each image, shared by its guests
}

// GVisor returns the gVisor driver, for the runsc at the given path. It needs root, because the host mounts each
// guest's files.
func GVisor(cgroups *cgroup.Group, runsc string) (Driver, error) {
	path, version, err := find(runsc, `run "make setup", or "sandbar setup"`)
	if err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 || cgroups == nil {
		return nil, errors.New("it needs root and cgroups, to mount a guest's files and to limit its memory; " +
			"run the node as root")
	}
	d := &gvisor{path: path, cgroups: cgroups, images: map[string]*os.File{}, mended: savesDeletedFiles(version)}
	d.traits = Traits{Name: "gvisor", SavesDeleted: d.mended, Key: key(version, hostKey())}
	return d, nil
}

var releaseDate = regexp.MustCompile(`20\d{6}`)

// savesDeletedFiles reports whether a release of runsc can save deleted files. The idle guests of such a release also
// cost nothing.
func savesDeletedFiles(version string) bool { return releaseDate.FindString(version) >= "20260622" }

func (d *gvisor) Traits() Traits { return d.traits }

func (d *gvisor) Close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, image := range d.images {
		image.Close()
	}
}

func (d *gvisor) Forget(root string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if image, mounted := d.images[root]; mounted {
		image.Close()
		delete(d.images, root)
	}
}

func (d *gvisor) OpenImage(root string) (_ *os.File, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	mount := d.images[root]
	if mount == nil {
		if mount, err = mountImage(root); err != nil {
			return nil, fmt.Errorf("mount the image: %w", err)
		}
		d.images[root] = mount
	}
	top, err := unix.Openat(int(mount.Fd()), ".", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the image: %w", err)
	}
	return os.NewFile(uintptr(top), root), nil
}

type gvisorGuest struct {
	process
	*idler
	spec    Spec
	runsc   []string
	channel net.Conn
}

const (
	// SentryMemory is allowed for gVisor's own processes beside the guest's.
	SentryMemory = 64 << 20
	// A guest may exceed its size by graceMemory plus a quarter of that size before the host kills all of it. That
	// leaves time to kill only its largest process.
	graceMemory = 256 << 20
	// Each of a guest's threads takes up to two of the host's.
	tasksPerMB = 4
	checkpoint = "checkpoint.img"
	// pidFile holds the PID of gVisor's kernel.
	pidFile = "kernel.pid"
)

// rootCapabilities have effect only inside gVisor's kernel.
var rootCapabilities = strings.Fields(
	`CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID CAP_SETUID CAP_SETPCAP CAP_SETFCAP
	CAP_NET_BIND_SERVICE CAP_NET_ADMIN CAP_NET_RAW CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_ADMIN CAP_SYS_NICE CAP_SYS_RESOURCE CAP_MKNOD CAP_AUDIT_WRITE`,
)

func containerSpec(s Spec) *specs.Spec {
	const init = "/.sandbar/init"
	bind := func(source, destination, access string) specs.Mount {
		return specs.Mount{Type: "bind", Source: source, Destination: destination, Options: []string{"bind", access}}
	}
	agent := filepath.Join(s.BaseDir, Agent)
	caps := rootCapabilities
	return &specs.Spec{
		Version:  "1.0.2",
		Hostname: layout.Hostname,
		Root:     &specs.Root{Path: s.file("root")},
		Process: &specs.Process{
			Args: []string{init}, Env: []string{channel.TransportVariable + "=" + channel.OverStdin}, Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1024, Hard: 65536}},
		},
		Mounts: []specs.Mount{
			{Type: "tmpfs", Destination: "/dev/shm",
				Options: []string{"mode=1777", fmt.Sprint("size=", s.MemoryMB<<20/2)}},
			bind(agent, init, "ro"), bind(agent, layout.Shims+"/sudo", "ro"),
		},
		Linux: &specs.Linux{
			Namespaces: []specs.LinuxNamespace{
				{Type: specs.PIDNamespace},
				{Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"},
				{Type: specs.IPCNamespace},
				{Type: specs.UTSNamespace},
				{Type: specs.MountNamespace},
			},
		},
	}
}

// speedFlags returns the flags of runsc that tune the speed of a guest with the given memory.
func speedFlags(memoryMB int64) []string {
	// Each file that gVisor caches takes about four of its descriptors, and some kilobytes on the host.
	const spareDescriptors, descriptorsPerFile, filesPerMB = 2000, 4, 20
	var descriptors unix.Rlimit
	unix.Getrlimit(unix.RLIMIT_NOFILE, &descriptors)
	cached := min((int64(min(descriptors.Max, 1<<20))-spareDescriptors)/descriptorsPerFile, memoryMB*filesPerMB)
	return []string{"--platform=systrap", "--overlay2=none", fmt.Sprint("--dcache=", max(cached, 500))}
}

func (d *gvisor) Start(_ context.Context, s Spec) (_ Guest, err error) {
	defer s.Volume.Close()
	g := &gvisorGuest{spec: s}
	g.idler = newIdler(g.kernel, g.members)
	g.runsc = append([]string{
		d.path, "--root", s.file("runsc"), "--ignore-cgroups", "--file-access-mounts=exclusive",
		// The guest's network is a copy of the launcher's, which has only a loopback device. The agent needs a raw
		// socket to set up the redirection.
		"--network=sandbox", "--net-raw",
		// Nothing else changes the root. But unless gVisor asks the host at each use, it shows times that differ
		// from the stored ones. Old releases also keep a size for each name of a file, so that an append through
		// one name overwrites what was appended through another.
		"--file-access=shared",
	}, speedFlags(s.MemoryMB)...)
	command, err := g.prepare()
	if err != nil {
		return nil, err
	}
	command = append(command, "--bundle", s.Dir, "--pid-file", s.file(pidFile))
	l := launch{Served: true, Recovering: s.Recovering, Argv: g.command(command...)}
	if s.HasOldDisk {
		disk, err := attach(s.file(OldDisk), false) // writable, because the disk's journal may have to be replayed
		if err != nil {
			return nil, err
		}
		l.OldDisk = disk.Name()
		g.closers = append(g.closers, disk)
	}
	var theirs *os.File
	if g.channel, theirs, err = socketPair(); err != nil {
		closeAll(g.closers, nil)
		return nil, err
	}
	g.closers = append(g.closers, g.channel)
	overhead := SentryMemory + graceMemory + s.MemoryMB<<20/4
	if err := g.start(s, l, d.cgroups, overhead, s.MemoryMB*tasksPerMB, theirs, s.Volume); err != nil {
		return nil, err
	}
	if !d.mended {
		go g.idler.run(g.done)
	}
	return g, nil
}

// prepare writes the guest's bundle, and returns the command of runsc that starts it.
func (g *gvisorGuest) prepare() ([]string, error) {
	s := g.spec
	config, _ := json.Marshal(containerSpec(s))
	err := errors.Join(
		os.RemoveAll(s.file("runsc")), os.RemoveAll(s.file(pidFile)), os.RemoveAll(s.file(checkpoint)),
		os.WriteFile(s.file("config.json"), config, 0o600),
	)
	if err != nil || s.From == "" {
		return []string{"run"}, err
	}
	return []string{"restore", "--image-path", s.Dir}, os.Link(filepath.Join(s.From, State), s.file(checkpoint))
}

// kernel returns the PID of gVisor's kernel, or 0 while the kernel is starting and after it has ended.
func (g *gvisorGuest) kernel() int {
	text, _ := os.ReadFile(g.spec.file(pidFile))
	if pid, _ := strconv.Atoi(string(text)); slices.Contains(g.members(), pid) {
		return pid
	}
	return 0
}

func (g *gvisorGuest) command(args ...string) []string {
	return append(append(append([]string{}, g.runsc...), args...), filepath.Base(g.spec.Dir))
}

func (g *gvisorGuest) control(ctx context.Context, args ...string) error {
	defer g.KeepRunning()()
	argv := g.command(args...)
	if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("runsc %s: %w: %.1000s", args[0], err, out)
	}
	return nil
}

func (g *gvisorGuest) Dial(context.Context, channel.Port) (io.ReadWriter, error) {
	return wakingConn{g.channel, g.idler}, nil
}

func (g *gvisorGuest) Pause(ctx context.Context) error  { return g.control(ctx, "pause") }
func (g *gvisorGuest) Resume(ctx context.Context) error { return g.control(ctx, "resume") }

// Save ends the guest even if it fails.
func (g *gvisorGuest) Save(ctx context.Context) error {
	os.Remove(g.spec.file(checkpoint))
	// Without compression, which is the default since April 2026, memory goes to other files.
	err := g.control(ctx, "checkpoint", "--compression=flate-best-speed", "--image-path", g.spec.Dir)
	g.Stop()
	if err != nil {
		return err
	}
	return os.Rename(g.spec.file(checkpoint), g.spec.file(State))
}
