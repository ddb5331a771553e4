package isolates

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/isolates/internal/jail"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
	"github.com/sandbar-edge/sandbar/isolates/internal/worker"
)

// workerName is the argv[0] with which a binary is started as a worker.
const workerName = "sandbar-worker"

// Any binary that links this package can act as its own worker. The check is in init because init runs on the main
// thread, which a worker must keep for itself.
func init() {
	if len(os.Args) == 2 && os.Args[0] == workerName {
		worker.Main(jail.Level(os.Args[1]))
	}
}

// workerEnv is a worker's whole environment. Without these settings, Go would try to read its cgroup from inside the
// jail, and glibc would keep a malloc arena for each thread.
var workerEnv = []string{
	"GODEBUG=containermaxprocs=0,updatemaxprocs=0",
	"GOMAXPROCS=2",
	"MALLOC_ARENA_MAX=2",
	"TZ=UTC",
	"LANG=en_US.UTF-8",
}

const startTimeout = 30 * time.Second

// A process is a worker, as the node sees it.
type process struct {
	cmd    *exec.Cmd
	conn   *wire.Conn
	stderr stderrHead
	gone   chan struct{} // closed once it has been reaped
	// runs counts the runs in progress.
	runs             atomic.Int32
	stoppedForMemory atomic.Bool

	// The pool's mutex guards the rest.
	group            group
	isolates         int   // kept isolates, plus one-shot runs in progress
	heap             int64 // bytes held by kept isolates, or allowed to one-shot runs
	abandonedThreads int   // with any, the worker takes no new isolate
	idleSince        time.Time
}

// startProcess returns a worker that is jailed and ready.
func startProcess(level jail.Level, bytecode wire.Message) (*process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	ours := os.NewFile(uintptr(pair[0]), "worker")
	theirs := os.NewFile(uintptr(pair[1]), "node")
	socket, err := net.FileConn(ours)
	ours.Close()
	if err != nil {
		theirs.Close()
		return nil, err
	}
	p := &process{conn: wire.NewConn(socket), gone: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{workerName, string(level)}, Env: workerEnv, Dir: "/",
		Stdin: theirs, Stderr: &p.stderr, SysProcAttr: level.Attr(),
	}
	err = p.cmd.Start()
	theirs.Close()
	if err != nil {
		socket.Close()
		return nil, fmt.Errorf("start a worker: %w", err)
	}
	go func() {
		p.conn.Serve(serveWorker)
		p.cmd.Process.Kill()
		p.cmd.Wait()
		close(p.gone)
	}()
	if _, err := p.call(wire.Ready, bytecode); err != nil {
		p.kill()
		return nil, fmt.Errorf("start a worker: %w: %s", err, &p.stderr)
	}
	return p, nil
}

func (p *process) call(method wire.Method, m wire.Message) (wire.Message, error) {
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	return p.conn.Start(method, m, nil).Wait(ctx)
}

// kill ends the worker, and waits until it has been reaped.
func (p *process) kill() {
	p.conn.Close()
	<-p.gone
}

// cpu returns the processor time that all the worker's threads have used, or 0 once the worker has ended.
func (p *process) cpu() time.Duration {
	var used unix.Timespec
	unix.ClockGettime(int32(^p.cmd.Process.Pid<<3|2), &used) // as clock_getcpuclockid(3) names it
	return time.Duration(used.Nano())
}

func (p *process) dead() bool {
	select {
	case <-p.gone:
		return true
	default:
		return false
	}
}

// A stderrHead keeps the first 4 KiB that a worker writes to stderr. A worker writes there only when it fails.
type stderrHead struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *stderrHead) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text.Write(p[:min(len(p), 4096-w.text.Len())])
	return len(p), nil
}

func (w *stderrHead) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.TrimSpace(w.text.String())
}
