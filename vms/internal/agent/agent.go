// Package agent is init in a guest. It runs commands and keeps their logs, and makes the node's changes
// to files while the guest runs. In a microVM the same program also serves the volume.
//
// It must not import net, os/user or archive/tar, which would link it to the C library.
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

// newsPause gathers changes, so that a busy guest sends few messages.
const newsPause = 25 * time.Millisecond

type agent struct {
	// kernel says that the guest has a Linux kernel of its own, as opposed to gVisor's.
	kernel     bool
	news       chan struct{}
	processes  *processes
	outside    *outside
	freezer    freezer
	syncMarker syncMarker
}

// Main runs the agent, or its stand-in for sudo, and exits.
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
	os.Exit(1) // which stops the guest
}

func run(over string) error {
	// Caught, not ignored, since children would inherit that.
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
	a := &agent{kernel: over != channel.OverStdin, news: make(chan struct{}, 1), outside: newOutside()}
	a.freezer = (&stopper{})
	if a.kernel {
		a.freezer = cgroupFreezer{}
	}
	a.processes = newProcesses(a.announce)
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

func plain(do func() error) func(context.Context, channel.Nothing) (channel.Nothing, error) {
	return func(context.Context, channel.Nothing) (channel.Nothing, error) { return channel.Nothing{}, do() }
}

func with[In any](do func(In) error) func(context.Context, In) (channel.Nothing, error) {
	return func(_ context.Context, in In) (channel.Nothing, error) { return channel.Nothing{}, do(in) }
}

func (a *agent) handlers() channel.Handlers {
	h := channel.Handlers{}
	channel.Hello.Answer(h, a.hello)
	channel.Mount.Answer(h, with(a.mount))
	channel.Freeze.Answer(h, plain(a.freeze))
	channel.Thaw.Answer(h, with(a.thaw))
	channel.Prepare.Answer(h, a.prepare)
	channel.KillLargest.Answer(h, plain(killLargest))
	channel.ShareHome.Answer(h, plain(shareHome))
	channel.ApplyTemplate.Answer(h, furnish)
	channel.WatchStatus.Handle(h, a.follow)
	a.processes.serve(h)
	channel.Dial.Handle(h, dial)
	channel.Accept.Handle(h, a.outside.next)
	channel.AddCertificates.Answer(h, with(trust))
	channel.File.Answer(h, doFile)
	channel.Pull.Handle(h, pull)
	channel.Place.Answer(h, with(a.place))
	channel.WriteMapped.Answer(h, plain(a.writeMapped))
	return h
}

// hello has less to mend under gVisor, whose clock and random numbers are the host's. But that
// restores a guest without its redirection.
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
	if time.Until(g.Now) > time.Second { // never back, since the greeting may be late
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
		standIns, err = layout.StandIns+":", errors.Join(a.processes.serveSudo(), hideAttributes())
		unix.Unmount("/tmp", unix.MNT_DETACH) // runsc puts an empty one in memory, from where no file could be renamed
		removeReplaced()
	}
	if err != nil {
		return err
	}
	// A full disk, or a kernel that cannot redirect, leaves a guest that is still of use.
	if err := errors.Join(a.outside.start(), nameResolver()); err != nil {
		fmt.Fprintln(os.Stderr, "sandbar-guest: no network:", err)
	}
	return nil
}

func (a *agent) freeze() error {
	err := a.freezer.freeze()
	if err == nil && !a.kernel {
		settleHandshakes()
	}
	a.outside.reset()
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

func (a *agent) announce() {
	select {
	case a.news <- struct{}{}:
	default:
	}
}

func (a *agent) follow(_ channel.Nothing, stream *channel.Stream) error {
	for {
		news := channel.Status{KeepAwake: a.processes.keepAwake(), Processes: hasProcesses()}
		if err := stream.Send(news); err != nil {
			return err
		}
		select {
		case <-a.news:
			time.Sleep(newsPause)
		case <-stream.Context().Done():
		}
		if stream.Context().Err() != nil {
			a.announce() // for the next session's
			return nil
		}
	}
}
