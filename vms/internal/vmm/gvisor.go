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
	"strings"
	"sync"

	specs "github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

type gvisor struct {
	path    string
	traits  Traits
	cgroups *cgroup.Group

	mu     sync.Mutex
	images map[string]loop // one each, so that guests share the page cache
}

// GVisor returns that driver, with the runsc at a path. The host mounts each guest's disk, so it
// needs root.
func GVisor(cgroups *cgroup.Group, runsc string) (Driver, error) {
	path, version, err := find(runsc, `run "make setup", or "sandbar setup"`)
	if err != nil {
		return nil, err
	} else if os.Geteuid() != 0 || cgroups == nil {
		return nil, errors.New("it needs root and cgroups, to mount a guest's disk and to limit its memory; run the node as root")
	}
	return &gvisor{path: path, cgroups: cgroups, images: map[string]loop{}, traits: Traits{Name: "gvisor", Key: key(version, hostKey())}}, nil
}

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
	if image, attached := d.images[root]; attached {
		image.Close()
		delete(d.images, root)
	}
}

func (d *gvisor) image(root string) (_ string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	image, attached := d.images[root]
	if !attached {
		if image, err = attach(root, true); err != nil {
			return "", err
		}
		d.images[root] = image
	}
	return image.Name(), nil
}

type gvisorGuest struct {
	process
	spec    Spec
	runsc   []string
	channel net.Conn
}

const (
	// sentryMemory is allowed for gVisor's own processes beside the guest's.
	sentryMemory = 64 << 20
	// Each of a guest's threads takes up to two of the host's.
	tasksPerMB = 4
	checkpoint = "checkpoint.img"
)

// rootsCapabilities have effect only inside gVisor's kernel.
var rootsCapabilities = strings.Fields(`CAP_CHOWN CAP_DAC_OVERRIDE CAP_DAC_READ_SEARCH CAP_FOWNER CAP_FSETID CAP_KILL CAP_SETGID CAP_SETUID CAP_SETPCAP CAP_SETFCAP
	CAP_NET_BIND_SERVICE CAP_NET_ADMIN CAP_NET_RAW CAP_SYS_CHROOT CAP_SYS_PTRACE CAP_SYS_ADMIN CAP_SYS_NICE CAP_SYS_RESOURCE CAP_MKNOD CAP_AUDIT_WRITE`)

func containerSpec(s Spec) *specs.Spec {
	const init = "/.sandbar/init"
	bind := func(source, destination, access string) specs.Mount {
		return specs.Mount{Type: "bind", Source: source, Destination: destination, Options: []string{"bind", access}}
	}
	agent, caps := filepath.Join(s.Seed, Agent), rootsCapabilities
	return &specs.Spec{
		Version: "1.0.2", Hostname: layout.Hostname, Root: &specs.Root{Path: s.file("root")},
		Process: &specs.Process{
			Args: []string{init}, Env: []string{channel.Variable + "=" + channel.OverStdin}, Cwd: "/",
			Capabilities: &specs.LinuxCapabilities{Bounding: caps, Effective: caps, Permitted: caps},
			Rlimits:      []specs.POSIXRlimit{{Type: "RLIMIT_NOFILE", Soft: 1024, Hard: 65536}},
		},
		Mounts: []specs.Mount{
			{Type: "tmpfs", Destination: "/tmp", Options: []string{"mode=1777"}},
			{Type: "tmpfs", Destination: "/dev/shm", Options: []string{"mode=1777"}},
			bind(s.file("own/"+layout.Workspace), sandbox.Root, "rw"), bind(agent, init, "ro"), bind(agent, layout.StandIns+"/sudo", "ro"),
		},
		Linux: &specs.Linux{Namespaces: []specs.LinuxNamespace{{Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace, Path: "/proc/self/ns/net"}, {Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace}}},
	}
}

func (d *gvisor) Start(_ context.Context, s Spec) (Guest, error) {
	// Its network is a copy of the launcher's, which is a loopback and nothing else. The agent
	// needs a raw socket to redirect that.
	//
	// The default platform, systrap, halves the cost of a system call. But it wakes every
	// millisecond while its guest is idle, so some thirty of those fill a processor.
	g := &gvisorGuest{spec: s, runsc: []string{d.path, "--root", s.file("runsc"), "--platform=ptrace", "--network=sandbox", "--net-raw", "--ignore-cgroups", "--file-access-mounts=exclusive", "--overlay2=none"}}
	config, _ := json.Marshal(containerSpec(s))
	image, err := d.image(s.Root)
	if err = errors.Join(err, os.RemoveAll(s.file("runsc")), os.WriteFile(s.file("config.json"), config, 0o600)); err != nil {
		return nil, err
	}
	command := []string{"run"}
	if s.From != "" {
		command = []string{"restore", "--image-path", s.Dir}
		if err := errors.Join(os.RemoveAll(s.file(checkpoint)), os.Link(filepath.Join(s.From, State), s.file(checkpoint))); err != nil {
			return nil, err
		}
	}
	disk, err := attach(s.file(Disk), false)
	if err != nil {
		return nil, err
	}
	var theirs *os.File
	if g.channel, theirs, err = socketPair(); err != nil {
		disk.Close()
		return nil, err
	}
	g.closers = []io.Closer{unmounting{disk}, g.channel}
	l := launch{Argv: g.command(append(command, "--bundle", s.Dir)...), Image: image, Disk: disk.Name()}
	if err := g.start(s, l, d.cgroups, sentryMemory, s.MemoryMB*tasksPerMB, theirs); err != nil {
		return nil, err
	}
	return g, nil
}

func (g *gvisorGuest) command(args ...string) []string {
	return append(append(append([]string{}, g.runsc...), args...), filepath.Base(g.spec.Dir))
}

func (g *gvisorGuest) control(ctx context.Context, args ...string) error {
	argv := g.command(args...)
	if out, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("runsc %s: %w: %.1000s", args[0], err, out)
	}
	return nil
}

func (g *gvisorGuest) Dial(context.Context) (io.ReadWriter, error) { return g.channel, nil }
func (g *gvisorGuest) Pause(ctx context.Context) error             { return g.control(ctx, "pause") }
func (g *gvisorGuest) Resume(ctx context.Context) error            { return g.control(ctx, "resume") }

// Save ends the guest even if it fails.
func (g *gvisorGuest) Save(ctx context.Context) error {
	os.Remove(g.spec.file(checkpoint))
	// Without compression, which is the default since April 2026, memory goes to other files.
	err := g.control(ctx, "checkpoint", "--compression=flate-best-speed", "--image-path", g.spec.Dir)
	if g.Stop(); err != nil {
		return err
	}
	return os.Rename(g.spec.file(checkpoint), g.spec.file(State))
}
