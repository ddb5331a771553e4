package vmm

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	sdk "github.com/firecracker-microvm/firecracker-go-sdk"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

type firecracker struct {
	path, jailer string
	traits       Traits
	cgroups      *cgroup.Group
}

// Firecracker returns the Firecracker driver, which always uses the jailer. It looks for both programs in dir, and then
// on the PATH.
func Firecracker(cgroups *cgroup.Group, dir string) (Driver, error) {
	const remedy = `run "sandbar setup --firecracker download"`
	if _, err := os.Stat(dir); err != nil {
		dir = ""
	}
	path, version, err := find(filepath.Join(dir, "firecracker"), remedy)
	if err != nil {
		return nil, errors.Join(err, CheckKVM())
	}
	if !isSupportedFirecracker(version) {
		return nil, fmt.Errorf("%s is %q, and 1.15 or later is needed, other than 1.16.0; %s", path, version, remedy)
	}
	d := &firecracker{path: path, cgroups: cgroups}
	d.traits = Traits{Name: "firecracker", Kernel: true, SavesDeleted: true, Hardware: true}
	d.traits.Key = key(version, hostKey(), kernelRelease())
	if d.jailer, _, err = find(filepath.Join(dir, "jailer"), remedy); err != nil {
		return nil, err
	}
	if os.Geteuid() != 0 || cgroups == nil {
		return nil, errors.New("its jailer needs root and cgroups; run the node as root")
	}
	return d, CheckKVM()
}

// isSupportedFirecracker refuses the releases before 1.15, some of which saved a large guest's memory wrongly, and
// 1.16.0, whose vsock can hang after a restore.
func isSupportedFirecracker(version string) bool {
	var major, minor, patch int
	fmt.Sscanf(version, "Firecracker v%d.%d.%d", &major, &minor, &patch)
	release := major*100 + minor
	return release >= 115 && (release != 116 || patch > 0)
}

func (d *firecracker) Traits() Traits { return d.traits }
func (d *firecracker) Forget(string)  {}
func (d *firecracker) Close()         {}

type firecrackerGuest struct {
	process
	alwaysRunning
	spec Spec
	uid  int
	// jail is the VMM's root directory. Its sockets are reached through this descriptor, because a socket's path may
	// have only 107 bytes.
	jail *os.File
	api  *sdk.Client

	mu       sync.Mutex
	channels map[channel.Port]net.Conn
}

func (g *firecrackerGuest) socket(name string) string {
	return fmt.Sprintf("/proc/self/fd/%d/%s", g.jail.Fd(), name)
}

// linkIntoJail makes one of the guest's files available in the jail. The node keeps using its own path for the file, so
// nothing that happens in the jail can redirect the node to another file.
func (g *firecrackerGuest) linkIntoJail(name string) error {
	inJail := filepath.Join(g.jail.Name(), name)
	return errors.Join(
		os.Chown(g.spec.file(name), g.uid, g.uid),
		os.RemoveAll(inJail),
		os.Link(g.spec.file(name), inJail),
	)
}

func (d *firecracker) Start(ctx context.Context, s Spec) (_ Guest, err error) {
	var disk unix.Statfs_t
	if unix.Statfs(s.Dir, &disk) == nil && disk.Flags&unix.ST_NODEV != 0 {
		return nil, errors.New("the jailer makes devices in the data directory, whose file system is " +
			"mounted with nodev; mount it without that, or choose another with --data")
	}
	g := &firecrackerGuest{spec: s, uid: ownUser(), channels: map[channel.Port]net.Conn{}}
	id := filepath.Base(s.Dir)
	jail := filepath.Join(s.file("jail"), filepath.Base(d.path), id, "root")
	if err := errors.Join(os.RemoveAll(s.file("jail")), os.MkdirAll(jail, 0o700)); err != nil {
		return nil, err
	} else if g.jail, err = os.Open(jail); err != nil {
		return nil, err
	}
	g.closers = []io.Closer{g.jail, g}
	sources := map[string]string{"root": s.Root, "kernel": s.Kernel, "initrd": s.Initrd}
	if s.From != "" {
		sources = map[string]string{
			"root":        s.Root,
			"from-state":  filepath.Join(s.From, State),
			"from-memory": filepath.Join(s.From, Memory),
		}
	}
	// The SDK's builder would pin every guest to one NUMA node, in a cgroup outside ours.
	l := launch{Binds: map[string]string{}, Argv: []string{
		d.jailer,
		"--id",
		id,
		"--exec-file",
		d.path,
		"--uid",
		fmt.Sprint(g.uid),
		"--gid",
		fmt.Sprint(g.uid),
		"--chroot-base-dir",
		s.file("jail"),
		"--resource-limit",
		"no-file=256",
		"--",
		"--api-sock",
		"api",
		"--level",
		"Warning",
	}}
	for name, source := range sources {
		l.Binds[filepath.Join(jail, name)] = source
		if strings.HasPrefix(name, "from-") {
			err = errors.Join(err, os.Chmod(source, 0o644)) // its directory is private
		}
	}
	if s.HasOldDisk {
		err = errors.Join(err, g.linkIntoJail(OldDisk))
	}
	if err != nil {
		g.jail.Close()
		return nil, err
	}
	if err := g.start(s, l, d.cgroups, vmmMemory, 256, nil); err != nil {
		return nil, err
	}
	g.api = sdk.NewClient(g.socket("api"), nil, false)
	err = g.retry(ctx, func() error {
		_, err := g.api.GetInstanceInfo(ctx)
		return err
	})
	if err == nil && s.From != "" {
		err = g.put(ctx, "/snapshot/load", map[string]any{
			"snapshot_path":     "from-state",
			"mem_backend":       map[string]string{"backend_type": "File", "backend_path": "from-memory"},
			"track_dirty_pages": true,
			"resume_vm":         true,
		})
	} else if err == nil {
		err = g.boot(ctx)
	}
	if err != nil {
		return nil, g.fail(fmt.Errorf("start Firecracker: %w", err))
	}
	return g, nil
}

// within replaces the SDK's time limit of 500 ms for a request, which a busy host exceeds.
func within[P interface{ SetContext(context.Context) }](ctx context.Context) func(P) {
	return func(params P) { params.SetContext(ctx) }
}

func failure[T any](_ T, err error) error { return err }

func (g *firecrackerGuest) boot(ctx context.Context) error {
	s := g.spec
	args := bootArgs(channel.OverVsock) + " console=ttyS0 reboot=k"
	if runtime.GOARCH == "amd64" {
		// After a restore the processors' cycle counters may differ, and a clock that read them directly could then
		// go backward. KVM's clock cannot.
		args += " clocksource=kvm-clock i8042.noaux i8042.nomux i8042.dumbkbd"
	}
	perSecond := func(n int64) *models.TokenBucket {
		return &models.TokenBucket{Size: &n, RefillTime: new(int64(1000))}
	}
	drive := func(name string, readOnly bool) error {
		bytes, count := s.diskRate()
		drive := &models.Drive{
			DriveID:      &name,
			PathOnHost:   &name,
			IsReadOnly:   &readOnly,
			IsRootDevice: new(false),
			RateLimiter:  &models.RateLimiter{Bandwidth: perSecond(bytes), Ops: perSecond(count)},
		}
		return failure(g.api.PutGuestDriveByID(ctx, name, drive, within[*operations.PutGuestDriveByIDParams](ctx)))
	}
	machine := &models.MachineConfiguration{
		VcpuCount:       new(int64(s.CPUs)),
		MemSizeMib:      &s.MemoryMB,
		TrackDirtyPages: true,
	}
	err := errors.Join(
		failure(g.api.PutMachineConfiguration(ctx, machine, within[*operations.PutMachineConfigurationParams](ctx))),
		failure(
			g.api.PutGuestBootSource(
				ctx,
				&models.BootSource{KernelImagePath: new("kernel"), InitrdPath: "initrd", BootArgs: args},
				within[*operations.PutGuestBootSourceParams](ctx),
			),
		),
		drive("root", true),
		failure(
			g.api.PutGuestVsock(
				ctx,
				&models.Vsock{GuestCid: new(int64(3)), UdsPath: new("vsock")},
				within[*operations.PutGuestVsockParams](ctx),
			),
		),
		// The balloon is never inflated. It only lets the guest return the pages that it frees.
		g.put(ctx, "/balloon", map[string]any{"amount_mib": 0, "deflate_on_oom": true, "free_page_reporting": true}),
	)
	if err == nil && s.HasOldDisk {
		err = drive(OldDisk, false)
	}
	if err != nil {
		return err
	}
	return failure(
		g.api.CreateSyncAction(
			ctx,
			&models.InstanceActionInfo{ActionType: new(models.InstanceActionInfoActionTypeInstanceStart)},
		),
	)
}

// put sends a request that has fields which the SDK does not know yet.
func (g *firecrackerGuest) put(ctx context.Context, path string, body any) error {
	data, _ := json.Marshal(body)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPut, "http://firecracker"+path, bytes.NewReader(data))
	response, err := (&http.Transport{DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", g.socket("api"))
		}}).RoundTrip(
		request,
	)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if fault, _ := io.ReadAll(io.LimitReader(response.Body, 4096)); response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("PUT %s: %s", path, fault)
	}
	return nil
}

// Dial retries until the guest listens.
func (g *firecrackerGuest) Dial(ctx context.Context, port channel.Port) (conn io.ReadWriter, _ error) {
	err := g.retry(ctx, func() error {
		g.mu.Lock()
		defer g.mu.Unlock()
		if last := g.channels[port]; last != nil {
			last.Close()
		}
		next, err := net.Dial("unix", g.socket("vsock"))
		if err != nil {
			return err
		}
		g.channels[port] = next
		conn = next
		next.SetDeadline(time.Now().Add(5 * time.Second))
		defer next.SetDeadline(time.Time{})
		fmt.Fprintln(next, "CONNECT", port.Vsock())
		return failure(bufio.NewReaderSize(next, 32).ReadSlice('\n')) // the guest does not speak first
	})
	return conn, err
}

// Close is called when the VMM's process has ended.
func (g *firecrackerGuest) Close() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, conn := range g.channels {
		conn.Close()
	}
	return nil
}

func (g *firecrackerGuest) become(ctx context.Context, state string) error {
	return failure(g.api.PatchVM(ctx, &models.VM{State: &state}, within[*operations.PatchVMParams](ctx)))
}

// Pause stops the VMM's process instead of using the API. When v1.16.1 resumes a guest that it has not saved, its vsock
// waits for ever for the guest to acknowledge a reset that was never sent.
func (g *firecrackerGuest) Pause(context.Context) error { return g.cmd.Process.Signal(syscall.SIGSTOP) }
func (g *firecrackerGuest) Resume(context.Context) error {
	return g.cmd.Process.Signal(syscall.SIGCONT)
}

func (g *firecrackerGuest) Save(ctx context.Context) error {
	err := errors.Join(
		os.WriteFile(g.spec.file(nextState), nil, 0o600),
		g.linkIntoJail(nextState),
		g.linkIntoJail(Memory),
	)
	if err == nil {
		err = g.become(ctx, models.VMStatePaused)
	}
	if err != nil {
		return err
	}
	err = failure(
		g.api.CreateSnapshot(
			ctx,
			&models.SnapshotCreateParams{
				SnapshotType: models.SnapshotCreateParamsSnapshotTypeDiff,
				SnapshotPath: new(nextState),
				MemFilePath:  new(Memory),
			},
		),
	)
	if err == nil {
		return os.Rename(g.spec.file(nextState), g.spec.file(State))
	}
	return errors.Join(err, g.become(ctx, models.VMStateResumed))
}
