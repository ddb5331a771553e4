package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// bin holds the binaries as "go install" makes them, where any user can run them.
var bin string

func TestMain(m *testing.M) {
	if calls := os.Getenv("TEST_FORBID"); calls != "" {
		execForbidding(strings.Fields(calls), os.Args[1:])
	}
	rig.ExitInQuickSuite()
	bin = os.Getenv("TEST_BIN")
	if bin != "" { // see inOwnNetwork
		os.Exit(m.Run())
	}
	var err error
	if bin, err = os.MkdirTemp("", "sandbar-bin"); err != nil {
		panic(err)
	}
	os.Chmod(bin, 0o755)
	install := exec.Command("go", "install", "../...")
	install.Env = append(os.Environ(), "GOBIN="+bin)
	install.Stderr = os.Stderr
	code := 1
	if install.Run() == nil {
		code = m.Run()
	}
	os.RemoveAll(bin)
	os.Exit(code)
}

// A user has a home, which is also the working directory.
type user struct {
	t    *testing.T
	home string
	env  []string
}

func newUser(t *testing.T) *user {
	home, err := os.MkdirTemp("", "sandbar-home")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(home) })
	return &user{t, home, []string{"HOME=" + home, "PATH=" + bin + ":" + os.Getenv("PATH")}}
}

func (u *user) shell(script string) *exec.Cmd {
	cmd := exec.Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir = u.home
	cmd.Env = u.env
	return cmd
}

// sh runs a script that must exit with status, and print text that matches pattern.
func (u *user) sh(script string, status int, pattern string) {
	u.t.Helper()
	cmd := u.shell(script)
	out, _ := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != status || !regexp.MustCompile(`(?s)`+pattern).Match(out) {
		u.t.Errorf(
			"%s\nexited with %d, and printed:\n%.6000s\nwant %d and %s",
			script,
			cmd.ProcessState.ExitCode(),
			out,
			status,
			pattern,
		)
	}
}

// A server is a running "sandbar dev".
type server struct {
	rig.API
	cmd *exec.Cmd

	mu  sync.Mutex
	out bytes.Buffer
}

func (s *server) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Write(p)
}

func (s *server) output() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.String()
}

const dev = "sandbar dev --listen 127.0.0.1:0"

var curlLine = regexp.MustCompile(`curl -H "Authorization: Bearer (\S+)" .* (http://[^/]+)/\S+\n`)

// serve starts a command that ends by executing dev, and waits for its banner.
func (u *user) serve(cmd *exec.Cmd) *server {
	u.t.Helper()
	s := &server{cmd: cmd}
	cmd.Stdout = s
	cmd.Stderr = s
	if err := cmd.Start(); err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { s.stop(syscall.SIGKILL) })
	rig.Eventually(u.t, "the banner", func() bool {
		if strings.Contains(s.output(), "sandbar: ") {
			u.t.Fatal(s.output())
		}
		return curlLine.MatchString(s.output())
	})
	found := curlLine.FindStringSubmatch(s.output())
	s.API = rig.API{T: u.t, URL: found[2], Token: found[1]}
	return s
}

func (u *user) dev() *server { return u.serve(u.shell("exec " + dev)) }

func (s *server) stop(signal syscall.Signal) error {
	s.cmd.Process.Signal(signal)
	return s.cmd.Wait()
}

func (s *server) workers() (pids []string) {
	all, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, path := range all {
		if status, _ := os.ReadFile(path); strings.Contains(string(status),
			fmt.Sprintf("\nPPid:\t%d\n", s.cmd.Process.Pid)) {
			pids = append(pids, filepath.Dir(path))
		}
	}
	return pids
}

func TestTheReadmesFirstScreen(t *testing.T) {
	u := newUser(t).withBin()
	s := u.dev()
	u.sh(curlLine.FindString(s.output()), 0, `"result":42`)
	u.follow("readme-run")
	u.sh("sandbar ls user-123", 0, "note.txt")
	s.stop(syscall.SIGKILL)
	s = u.dev()
	u.follow("local-read-note")
	u.sh("sandbar run user-123 fs", 1, "fs is not defined")
	u.sh(dev, 2, "another node may be using")
	if err := s.stop(syscall.SIGTERM); err != nil {
		t.Errorf("%v: %s", err, s.output())
	}
	u.sh("sandbar ls", 2, "start a node")
}

func TestTheManualsExamples(t *testing.T) {
	u := newUser(t)
	s := u.dev()
	u.withAPI(s)
	u.follow("api-run")
	u.follow("api-stream")
	retried := regexp.MustCompile(`"result":0\.\d+`).FindAllString(string(u.output(example(t, "api-retry"))), -1)
	if len(retried) != 2 || retried[0] != retried[1] {
		t.Errorf("a request and its repeat gave %q, want the same number twice", retried)
	}
	u.follow("api-create")
	u.follow("api-files")
	u.follow("api-tokens")
	u.follow("errors-not-found")
	u.follow("terminals-session")
	u.follow("terminals-ticket")
	u.sh("mkdir node_modules\n"+example(t, "runtime-copy-modules")+"sandbar ls user-123", 0, "node_modules/")
	s.Run("a", example(t, "runtime-cell")).Has("result", "2cf24dba")

	production := strings.NewReplacer("sandbar node", "exec sandbar node", ":7070", ":0").
		Replace(example(t, "single-node"))
	for range 2 {
		n := &server{cmd: u.shell(production)}
		n.cmd.Stdout = io.Discard
		n.cmd.Stderr = n
		n.cmd.Start()
		rig.Eventually(t, "the node", func() bool { return strings.Contains(n.output(), `"msg":"the node is ready"`) })
		if err := n.stop(syscall.SIGTERM); err != nil {
			t.Errorf("%v: %s", err, n.output())
		}
	}
}
