// Package agent is init in a guest. It runs commands, keeps their logs, and tracks the
// workspace for the node.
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

// newsPause gathers changes, so that a busy workspace sends few messages.
const newsPause = 25 * time.Millisecond

type agent struct {
	// kernel says that the guest has a Linux kernel of its own, as opposed to gVisor's.
	kernel    bool
	news      chan struct{}
	processes *processes
	workspace *workspace
	outside   *outside
	freezer   freezer
}

// Main runs the agent, or its stand-in for sudo, and exits.
func Main() {
	if filepath.Base(os.Args[0]) == "sudo" {
		os.Exit(sudo(os.Args[1:]))
	} else if os.Getpid() != 1 {
		fmt.Fprintln(os.Stderr, "sandbar-guest runs only as init in a microVM; keep it beside sandbar")
		os.Exit(2)
	}
	fmt.Fprintln(os.Stderr, "sandbar-guest:", run(os.Getenv(channel.Variable)))
	os.Exit(1) // which stops the guest
}

func run(over string) error {
	// Caught, not ignored, since children would inherit that.
	signal.Notify(make(chan os.Signal, 1), unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
	debug.SetGCPercent(50)
	unix.Umask(0o022)
	a := &agent{kernel: over != channel.OverStdin, news: make(chan struct{}, 1), outside: newOutside()}
	if a.freezer = (&stopper{}); a.kernel {
		a.freezer, steadyCtime = cgroupFreezer{}, true
		if err := boot(); err != nil {
			return err
		}
	}
	a.processes, a.workspace = newProcesses(a.announce), newWorkspace(a.announce)
	connect, err := listen(over)
	for handlers := a.handlers(); err == nil; {
		var conn *os.File
		if conn, err = connect(); err != nil {
			break
		}
		// Any other end means that the node has gone, and the guest should not outlive it.
		if err = channel.New(conn, handlers).Run(); errors.Is(err, channel.ErrParked) {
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
	channel.Mount.Answer(h, plain(a.mount))
	channel.Adopt.Answer(h, with(a.workspace.adopt))
	channel.Freeze.Answer(h, plain(a.freeze))
	channel.Thaw.Answer(h, with(a.thaw))
	channel.Flush.Answer(h, with(a.flush))
	channel.ShareHome.Answer(h, plain(shareHome))
	channel.Furnish.Answer(h, a.workspace.furnish)
	channel.Follow.Handle(h, a.follow)
	a.processes.serve(h)
	channel.Dial.Handle(h, dial)
	channel.Accept.Handle(h, a.outside.next)
	channel.Trust.Answer(h, with(trust))
	channel.File.Answer(h, doFile)
	channel.Pull.Handle(h, a.workspace.pull)
	channel.Push.Handle(h, a.workspace.push)
	return h
}

// hello has less to mend under gVisor, whose clock and random numbers are the host's. But that
// restores a guest without its redirection.
func (a *agent) hello(_ context.Context, g channel.Greeting) (int, error) {
	if !a.kernel && len(g.Entropy) > 0 {
		return channel.Version, redirect()
	} else if !a.kernel {
		return channel.Version, nil
	} else if len(g.Entropy) > 0 {
		return channel.Version, errors.Join(setClock(g.Now), reseed(g.Entropy))
	} else if time.Until(g.Now) > time.Second { // never back, since the greeting may be late
		return channel.Version, setClock(g.Now)
	}
	return channel.Version, nil
}

func (a *agent) mount() (err error) {
	if a.kernel {
		if err = mountDisk(); err == nil {
			a.processes.cgroup, err = openCgroup()
		}
	} else {
		standIns, err = layout.StandIns+":", errors.Join(a.processes.serveSudo(), hideAttributes())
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
	a.outside.reset()
	a.workspace.setAlone(err == nil)
	return err
}

func (a *agent) thaw(orphans bool) error {
	if orphans {
		a.processes.forgetForeground()
	}
	a.workspace.setAlone(false)
	return a.freezer.thaw()
}

func (a *agent) flush(memory bool) error {
	if unix.Sync(); memory && !a.kernel {
		return checkOpenFiles()
	}
	return nil
}

func (a *agent) announce() {
	select {
	case a.news <- struct{}{}:
	default:
	}
}

func (a *agent) follow(_ channel.Nothing, stream *channel.Stream) error {
	for {
		news := channel.News{KeepAwake: a.processes.keepAwake()}
		news.Changes, news.Dirty = a.workspace.watcher.takeChanges()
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
