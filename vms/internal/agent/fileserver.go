package agent

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/channel"
	"github.com/sandbar-edge/sandbar/vms/internal/fuse"
	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// agentName is the name under which the first process of a microVM starts the agent.
const agentName = "sandbar-agent"

// These are in the initramfs. The served files are at rootDir until they become the root.
const imageDir, rootDir = "/image", "/root"

// serveFiles is the first process of a microVM. It serves the volume, and starts the agent as the first
// process of a PID namespace, where no user can see or signal the server.
//
// The two cannot be one process. While Go starts a program, it can neither use that thread nor collect
// garbage, so a start that had to wait for the server's answer would wait for ever.
func serveFiles(over string) error {
	if err := boot(); err != nil {
		return err
	}
	link := newVolumeLink()
	cfg := fuse.Config{Volume: channel.RemoteVolume(link.exchange), InGuest: true}
	if !hasOldDisk() {
		var err error
		if cfg.Image, err = os.Open(imageDir); err != nil {
			return err
		}
	}
	server, mount, err := fuse.New(cfg)
	if err != nil {
		return fmt.Errorf(`%w; if the image is from an earlier release, run "sandbar setup"`, err)
	}
	failed := make(chan error)
	go func() { failed <- server.Serve() }()
	if err := layout.Attach(mount, rootDir); err != nil {
		return err
	}
	go func() { failed <- runAgent(server) }()
	go func() {
		h := channel.Handlers{}
		channel.ServeVolume.Handle(h, link.use)
		channel.FlushVolume.Answer(h, noArgument(server.Flush))
		channel.HoldVolume.Answer(h, noArgument(func() error {
			defer link.hold()
			return server.Flush()
		}))
		failed <- serve(over, channel.FilesPort, h)
	}()
	return <-failed
}

// runAgent returns when the agent has ended.
func runAgent(server *fuse.Server) error {
	runtime.LockOSThread() // the agent inherits this thread's seccomp filter
	if err := watchSyncs(server); err != nil {
		return err
	}
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}}
	attr.Sys = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	pid, err := syscall.ForkExec("/init", []string{agentName}, attr)
	if err != nil {
		return fmt.Errorf("start the agent: %w", err)
	}
	var status unix.WaitStatus
	retryInterrupted(func() error {
		_, err := unix.Wait4(pid, &status, 0, nil)
		return err
	})
	// In a PID namespace, reboot ends the first process with one of these signals.
	if status.Signal() == unix.SIGHUP || status.Signal() == unix.SIGINT {
		return unix.Reboot(unix.LINUX_REBOOT_CMD_RESTART)
	}
	return errors.New("the agent has ended")
}

// A volumeLink holds the stream over which the file server calls the node. Between sessions there is no stream, and
// calls wait.
type volumeLink struct {
	mu     sync.Mutex // is held through each exchange
	ready  *sync.Cond
	stream *channel.Stream
}

func newVolumeLink() *volumeLink {
	l := &volumeLink{}
	l.ready = sync.NewCond(&l.mu)
	return l
}

// use serves channel.ServeVolume.
func (l *volumeLink) use(_ channel.Nothing, stream *channel.Stream) error {
	l.set(stream)
	<-stream.Context().Done()
	return nil
}

// hold waits for the call in progress, and makes the next call wait for a new stream.
func (l *volumeLink) hold() { l.set(nil) }

func (l *volumeLink) set(stream *channel.Stream) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stream = stream
	l.ready.Broadcast()
}

func (l *volumeLink) exchange(call channel.VolumeCall) (answer channel.VolumeAnswer, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.stream == nil {
		l.ready.Wait()
	}
	if err := l.stream.Send(call); err != nil {
		return answer, err
	}
	err := l.stream.Receive(&answer)
	return answer, err
}
