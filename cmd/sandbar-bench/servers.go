package main

import (
	"context"
	"crypto/rand"
	"embed"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

//go:embed workerd/worker.js workerd/config.capnp
var workerdFiles embed.FS

// A server is a process on a loopback port, with a directory of its own.
type server struct {
	lab.Client
	cmd *exec.Cmd
	dir string
}

func startServer(ctx context.Context, command func(address, dir string) (*exec.Cmd, error)) (*server, error) {
	address, err := lab.FreeAddress()
	if err != nil {
		return nil, err
	}
	s := &server{Client: lab.Client{URL: "http://" + address, Token: rand.Text()}}
	if s.dir, err = os.MkdirTemp("", "sandbar-bench-"); err != nil {
		return nil, err
	}
	if s.cmd, err = command(address, s.dir); err == nil {
		s.cmd.Env = append(os.Environ(), "SANDBAR_TOKEN="+s.Token)
		s.cmd.Stderr = os.Stderr
		err = s.cmd.Start()
	}
	if err != nil {
		os.RemoveAll(s.dir)
		return nil, err
	}
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline) &&
		ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", address); err == nil {
			return s, conn.Close()
		}
	}
	s.stop()
	return nil, fmt.Errorf("%s did not start to listen", s.cmd.Path)
}

// startSandbar starts a production node: auth, audit and the jail are on.
func startSandbar(ctx context.Context, flags ...string) (*server, error) {
	s, err := startServer(ctx, func(address, dir string) (*exec.Cmd, error) {
		return exec.Command(sandbarPath, append([]string{
			"node",
			"--name",
			"bench",
			"--region",
			"local",
			"--bootstrap",
			"--log-level",
			"warn",
			"--listen",
			address,
			"--data",
			dir,
			"--vm-driver",
			"none",
		}, flags...)...), nil
	})
	if err != nil {
		return nil, err
	}
	if err := lab.Until(ctx, time.Minute, func() error { return s.JSON(ctx, "GET", "/readyz", nil, nil) }); err != nil {
		s.stop()
		return nil, err
	}
	return s, nil
}

// onNode returns a command that starts one node with startSandbar, and measures that node.
func onNode(use, short string, measure func(context.Context, *server) error) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		s, err := startSandbar(cmd.Context())
		if err != nil {
			return err
		}
		defer s.stop()
		return measure(cmd.Context(), s)
	}}
}

func startWorkerd(ctx context.Context, _ ...string) (*server, error) {
	return startServer(ctx, func(address, dir string) (*exec.Cmd, error) {
		if _, err := exec.LookPath(workerdPath); err != nil {
			return nil, fmt.Errorf(`%w; "make bench" installs workerd, or pass --workerd`, err)
		}
		config := filepath.Join(dir, "workerd", "config.capnp")
		return exec.Command(workerdPath, "serve", "--experimental", config, "--socket-addr", "http="+address),
			os.CopyFS(dir, workerdFiles)
	})
}

func (s *server) stop() {
	lab.CloseIdleConnections() // Workerd does not exit while connections are open.
	s.cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(30*time.Second, func() { s.cmd.Process.Kill() }).Stop()
	s.cmd.Wait()
	os.RemoveAll(s.dir)
}

// processes returns the server's process and its children.
func (s *server) processes() (own []procfs.Proc) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && (proc.PID == s.cmd.Process.Pid || stat.PPID == s.cmd.Process.Pid) {
			own = append(own, proc)
		}
	}
	return own
}

// memoryKiB sums the proportional set size of the server's process and its children.
func (s *server) memoryKiB() (total float64, err error) {
	for _, proc := range s.processes() {
		rollup, err := proc.ProcSMapsRollup()
		if err != nil && !os.IsNotExist(err) {
			return 0, err
		}
		total += float64(rollup.Pss) / 1024
	}
	return total, nil
}

// expect runs code, and fails unless its result is want.
func expect(ctx context.Context, c lab.Client, path string, body map[string]any, want int) error {
	var answer struct{ Result, Error any }
	if err := c.JSON(ctx, "POST", path, body, &answer); err != nil {
		return err
	}
	if answer.Result != float64(want) {
		return fmt.Errorf("%s answered %v (error %v), not %d", c.URL, answer.Result, answer.Error, want)
	}
	return nil
}
