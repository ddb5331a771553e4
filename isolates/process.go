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

// Any binary that links this package can be its own worker. Initialisation runs
// on the main thread, which a worker must hold on to.
func init() {
	if len(os.Args) == 2 && os.Args[0] == workerName {
		worker.Main(jail.Level(os.Args[1]))
	}
}

// workerEnv is a worker's whole environment. Go would otherwise read its cgroup
// from inside the jail, and glibc keep a malloc arena for each thread.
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
	stderr lastWords
	gone   chan struct{} // closed once it has been reaped
	// runs counts those in progress.
	runs             atomic.Int32
	stoppedForMemory atomic.Bool

	// The pool's mutex guards the rest.
	group     group
	isolates  int   // kept ones, and runs in throwaway ones
	heap      int64 // held by kept isolates, or allowed to throwaway ones
	gaveUp    int   // threads that it could not stop; with any, it takes no new isolate
	idleSince time.Time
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

// kill returns once the worker is gone.
func (p *process) kill() {
	p.conn.Close()
	<-p.gone
}

// cpu is the processor time that all its threads have used, or 0 once it is gone.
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

// lastWords keeps the start of what a worker writes to stderr, which it does only
// when it fails.
type lastWords struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (w *lastWords) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.text.Write(p[:min(len(p), 4096-w.text.Len())])
	return len(p), nil
}

func (w *lastWords) String() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return strings.TrimSpace(w.text.String())
}
