// Package agent is the guest agent: the program that runs as init inside each VM.
//
// The node opens a channel session to the agent, and calls the methods that the function handlers lists. The agent
// starts commands and keeps their logs (processes.go, process.go). It performs the file API's operations while the
// guest runs (files.go, place.go). It redirects outgoing connections and DNS queries to the node (redirect.go,
// egress.go, dns.go). It also freezes the guest's processes for a snapshot (freeze.go, checkpoint.go).
//
// In a guest with a kernel, the same binary first runs as the FUSE server for the root (fileserver.go), and starts the
// agent as its child. Under gVisor the node serves the files, and the agent makes up for what gVisor lacks, such as
// sudo and parts of the terminal driver.
//
// The package must not import net, os/user or archive/tar, which would link the binary to the C library.
package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// statusPause batches changes of status, so that a busy guest sends few messages.
const statusPause = 25 * time.Millisecond

type agent struct {
	// kernel says that the guest has a Linux kernel of its own, as opposed to gVisor's.
	kernel        bool
	statusChanged chan struct{}
	processes     *processes
	egress        *egress
	freezer       freezer
	syncMarker    syncMarker
}

// Main runs the binary in the role that its name selects: sudo, the module loader, the file server or the agent. It
// never returns.
func Main() {
	if filepath.Base(os.Args[0]) == "sudo" {
		os.Exit(sudo(os.Args[1:]))
	} else if os.Args[0] == moduleLoader {
		fmt.Fprintln(os.Stderr, "sandbar-guest:", loadForKernel())
		os.Exit(1)
	} else if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "sandbar-guest runs only as init in a microVM; keep it beside sandbar")
		os.Exit(2)
	}
	over := os.Getenv(channel.TransportVariable)
	role := run
	if over != channel.OverStdin && os.Args[0] != agentName {
		role = serveFiles
	}
	fmt.Fprintln(os.Stderr, "sandbar-guest:", role(over))
	os.Exit(1) // the exit of init stops the guest
}

func run(over string) error {
	// These signals are caught and not ignored, because children would inherit an ignored signal.
	signal.Notify(
		make(chan os.Signal, 1),
		unix.SIGHUP,
		unix.SIGINT,
		unix.SIGQUIT,
		unix.SIGTERM,
		unix.SIGABRT,
		unix.SIGPIPE,
	)
	debug.SetGCPercent(50)
	unix.Umask(0o022)
	a := &agent{kernel: over != channel.OverStdin, statusChanged: make(chan struct{}, 1), egress: newEgress()}
	a.freezer = &signalFreezer{}
	if a.kernel {
		a.freezer = cgroupFreezer{}
	}
	a.processes = newProcesses(a.notifyStatus)
	return serve(over, channel.AgentPort, a.handlers())
}

// serve answers the node on a port, one session after another.
func serve(over string, port channel.Port, handlers channel.Handlers) error {
	connect, err := listen(over, port)
	for err == nil {
		var conn *os.File
		if conn, err = connect(); err != nil {
			break
		}
		// Any other end means that the node has gone, and the guest should not outlive it.
		err = channel.New(conn, handlers).Run()
		if errors.Is(err, channel.ErrParked) {
			err = nil
		}
	}
	return err
}

// noArgument adapts a function to a method that has neither an argument nor a result.
func noArgument(do func() error) func(context.Context, channel.Nothing) (channel.Nothing, error) {
	return func(context.Context, channel.Nothing) (channel.Nothing, error) { return channel.Nothing{}, do() }
}

// noResult adapts a function to a method that has no result.
func noResult[In any](do func(In) error) func(context.Context, In) (channel.Nothing, error) {
	return func(_ context.Context, in In) (channel.Nothing, error) { return channel.Nothing{}, do(in) }
}

func (a *agent) handlers() channel.Handlers {
	h := channel.Handlers{}
	channel.Hello.Answer(h, a.hello)
	channel.Mount.Answer(h, noResult(a.mount))
	channel.Freeze.Answer(h, noArgument(a.freeze))
	channel.Thaw.Answer(h, noResult(a.thaw))
	channel.Prepare.Answer(h, a.prepare)
	channel.KillLargest.Answer(h, noArgument(killLargest))
	channel.ShareHome.Answer(h, noArgument(shareHome))
	channel.ApplyTemplate.Answer(h, applyTemplate)
	channel.WatchStatus.Handle(h, a.watchStatus)
	a.processes.serve(h)
	channel.Dial.Handle(h, dial)
	channel.Accept.Handle(h, a.egress.next)
	channel.AddCertificates.Answer(h, noResult(addCertificates))
	channel.File.Answer(h, doFile)
	channel.Pull.Handle(h, pull)
	channel.Place.Answer(h, noResult(a.place))
	channel.WriteMapped.Answer(h, noArgument(a.writeMapped))
	return h
}

// hello corrects what a restore from a snapshot got wrong. A guest with a kernel needs the time and new entropy. gVisor
// uses the host's clock and random numbers, but it loses its NAT table.
func (a *agent) hello(_ context.Context, g channel.Greeting) (int, error) {
	if !a.kernel && len(g.Entropy) > 0 {
		return channel.Version, redirect()
	}
	if !a.kernel {
		return channel.Version, nil
	}
	if len(g.Entropy) > 0 {
		return channel.Version, errors.Join(setClock(g.Now), reseed(g.Entropy))
	}
	if time.Until(g.Now) > time.Second { // never set the clock back, because the greeting may be late
		return channel.Version, setClock(g.Now)
	}
	return channel.Version, nil
}

func (a *agent) mount(recovering bool) (err error) {
	if a.kernel && hasOldDisk() {
		return layout.ImportOldDisk(disk(false), rootDir, recovering)
	}
	if a.kernel {
		if err = mountRoot(); err == nil {
			a.processes.cgroup, err = openCgroup()
		}
	} else {
		shimPath = layout.Shims + ":"
		err = errors.Join(a.processes.serveSudo(), hideAttributes())
		unix.Unmount("/tmp", unix.MNT_DETACH) // runsc puts an empty one in memory, from where no file could be renamed
		removeReplaced()
	}
	if err != nil {
		return err
	}
	// A guest without a network is still useful, so a full disk or a kernel that cannot redirect is not fatal.
	if err := errors.Join(a.egress.start(), writeResolvConf()); err != nil {
		fmt.Fprintln(os.Stderr, "sandbar-guest: no network:", err)
	}
	return nil
}

func (a *agent) freeze() error {
	err := a.freezer.freeze()
	if err == nil && !a.kernel {
		settleHandshakes()
	}
	a.egress.reset()
	return err
}

func (a *agent) thaw(orphans bool) error {
	if orphans {
		a.processes.forgetForeground()
	}
	if !a.kernel {
		a.syncMarker.open()
	}
	return a.freezer.thaw()
}

func (a *agent) notifyStatus() {
	select {
	case a.statusChanged <- struct{}{}:
	default:
	}
}

func (a *agent) watchStatus(_ channel.Nothing, stream *channel.Stream) error {
	for {
		status := channel.Status{KeepAwake: a.processes.keepAwake(), Processes: hasProcesses()}
		if err := stream.Send(status); err != nil {
			return err
		}
		select {
		case <-a.statusChanged:
			time.Sleep(statusPause)
		case <-stream.Context().Done():
		}
		if stream.Context().Err() != nil {
			a.notifyStatus() // pass the notification on to the next session's stream
			return nil
		}
	}
}
