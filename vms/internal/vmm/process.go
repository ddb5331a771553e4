package vmm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
)

// vmmMemory is allowed for a VMM beside its guest's memory.
const vmmMemory = 256 << 20

// A process is a running VMM. It implements the part of Guest that all drivers share.
type process struct {
	cmd     *exec.Cmd
	cgroup  *cgroup.Group
	output  tail
	done    chan struct{}
	why     string
	closers []io.Closer // closed in reverse order once the VMM has ended
}

// ownUser returns a random user ID that no account has, and that most likely no other VMM has.
func ownUser() int { return 0x7000_0000 + rand.IntN(1<<24) }

// start launches the VMM. It takes over the files, which become the VMM's descriptors from 3 on.
func (p *process) start(
	s Spec,
	l launch,
	cgroups *cgroup.Group,
	overhead, tasks int64,
	stdin *os.File,
	files ...*os.File,
) (err error) {
	for _, f := range append(files, stdin) {
		defer f.Close()
	}
	p.done = make(chan struct{})
	if p.cgroup, err = cgroupFor(cgroups, s, s.MemoryMB<<20+overhead, tasks); err != nil {
		p.release()
		return err
	}
	p.Weigh(0.25) // a default, until a sandbox claims the guest
	l.Parent = os.Getpid()
	l.Cgroups = p.cgroup.ProcsFiles()
	plan, _ := json.Marshal(l)
	p.cmd = &exec.Cmd{
		Path:        "/proc/self/exe",
		Args:        []string{launcherName, string(plan)},
		Env:         []string{},
		Dir:         s.Dir,
		ExtraFiles:  files,
		Stdout:      &p.output,
		Stderr:      &p.output,
		WaitDelay:   time.Second,
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if stdin != nil {
		p.cmd.Stdin = stdin
	}
	if l.mounts() {
		p.cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNS
	}
	if os.Geteuid() == 0 {
		p.cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNET | syscall.CLONE_NEWIPC
	}
	if err := p.cmd.Start(); err != nil {
		p.release()
		return err
	}
	go func() {
		p.cmd.Wait()
		p.why = p.explain(s)
		p.release()
	}()
	return nil
}

func (p *process) release() {
	p.cgroup.Remove()
	for _, closer := range slices.Backward(p.closers) {
		closer.Close()
	}
	close(p.done)
}

func (p *process) explain(s Spec) string {
	switch {
	case p.outOfMemory():
		return fmt.Sprintf("it ran out of memory, of which it has %d MiB", s.MemoryMB)
	case p.outOfTasks():
		return "it reached its limit of processes"
	case strings.Contains(p.Output(), "Kernel panic"):
		return "its kernel panicked"
	case p.cmd.ProcessState.Success():
		return "it was rebooted or shut down from inside"
	}
	return "its VMM ended with " + p.cmd.ProcessState.String()
}

func (p *process) Stop() {
	if p.cmd != nil && p.cmd.Process != nil {
		p.cmd.Process.Kill()
	}
	<-p.done
}

func (p *process) Done() <-chan struct{} { return p.done }
func (p *process) Why() string {
	<-p.done
	return p.why
}
func (p *process) Output() string { return p.output.String() }

func (p *process) MemoryUsed() int64 {
	if p.cgroup != nil {
		return p.cgroup.Sum("memory.stat", "memory.stat", "anon", "rss", "shmem")
	}
	proc, _ := procfs.NewProc(p.cmd.Process.Pid)
	pages, _ := proc.Statm()
	return int64(pages.Resident-pages.Shared) * int64(os.Getpagesize())
}

// members lists the PIDs of the VMM's processes.
func (p *process) members() []int {
	if p.cgroup != nil {
		return p.cgroup.Members()
	}
	return []int{p.cmd.Process.Pid}
}

func (p *process) Waiting() bool {
	for _, pid := range p.members() {
		threads, _ := procfs.AllThreads(pid)
		for _, thread := range threads {
			if stat, _ := thread.Stat(); stat.State == "R" || stat.State == "D" {
				return false
			}
		}
	}
	return true
}

func (p *process) CPUUsed() (total time.Duration) {
	const tick = 10 * time.Millisecond // as /proc counts
	for _, pid := range p.members() {
		if proc, err := procfs.NewProc(pid); err == nil {
			stat, _ := proc.Stat()
			total += tick * time.Duration(int(stat.UTime+stat.STime)+stat.CUTime+stat.CSTime)
		}
	}
	return total
}

// fail stops a VMM that did not start, and adds its output to the error.
func (p *process) fail(err error) error {
	p.Stop()
	return fmt.Errorf("%w: %s", err, p.Output())
}

// retry calls try until it succeeds, the VMM ends or ctx does.
func (p *process) retry(ctx context.Context, try func() error) error {
	for pause := time.Millisecond; ; pause = min(pause+pause/8, 50*time.Millisecond) {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-time.After(pause):
		case <-p.done:
			return err
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", context.Cause(ctx), err)
		}
	}
}

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	const keep = 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if len(t.text) > 2*keep {
		t.text = slices.Clone(t.text[len(t.text)-keep:])
	}
	return len(p), nil
}

func (t *tail) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return strings.TrimSpace(string(t.text))
}
