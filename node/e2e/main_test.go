package e2e

import (
	"context"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"go.uber.org/goleak"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func TestMain(m *testing.M) {
	rig.ExitInQuickSuite()
	goleak.VerifyTestMain(m, rig.LastProbe, rig.LastRelayedProbe, goleak.Cleanup(func(code int) {
		if len(workers()) > 0 {
			println("workers outlived their nodes")
			code = 1
		}
		os.Exit(code)
	}))
}

func workers() (pids []int) {
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if stat, err := proc.Stat(); err == nil && stat.PPID == os.Getpid() {
			pids = append(pids, proc.PID)
		}
	}
	return pids
}

func config(dir string) node.Config {
	return node.Config{
		Name:         "one",
		Region:       "here",
		Jurisdiction: "eu",
		DataDir:      dir,
		Listen:       "127.0.0.1:0",
		Bootstrap:    true,
		VMDriver:     "none",
		AdminToken:   rig.AdminToken,
		Log:          slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}
}

func launch(t testing.TB, cfg node.Config) (rig.API, *node.Node) {
	t.Helper()
	a, n := begin(t, cfg)
	if err := ready(n, time.Minute); err != nil {
		t.Fatal(err)
	}
	return a, n
}

func ready(n *node.Node, within time.Duration) error {
	ctx, cancel := context.WithTimeout(context.Background(), within)
	defer cancel()
	return n.Ready(ctx)
}

// begin does not wait for the node to be ready.
func begin(t testing.TB, cfg node.Config) (rig.API, *node.Node) {
	t.Helper()
	n, err := node.Start(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		http.DefaultClient.CloseIdleConnections()
		if err := n.Close(); err != nil {
			t.Error(err)
		}
	})
	return rig.API{T: t, URL: "http://" + n.Addr().String(), Token: rig.AdminToken}, n
}

func start(t *testing.T) rig.API {
	a, _ := launch(t, config(t.TempDir()))
	return a
}

func expect(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%.500q lacks %q", got, part)
		}
	}
}

// onDisk reports whether any file below dir holds some text. Use text that does not compress.
func onDisk(dir, text string) (found bool) {
	filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		data, _ := os.ReadFile(path)
		found = found || strings.Contains(string(data), text[:64])
		return nil
	})
	return found
}

func noise(seed byte, n int) string {
	data := make([]byte, n)
	rand.NewChaCha8([32]byte{seed}).Read(data)
	return string(data)
}

// spin starts an endless run, and returns once it is running.
func spin(a rig.API, name string) (next func() string, hangUp func()) {
	next, hangUp = a.Stream(
		"POST S/"+name+"/run",
		`{"code": "require('fs').writeFileSync('spun', 'yes'); console.log(1); `+
			`await new Promise(r => setTimeout(r, 1e6))", "timeoutMs": 600000}`,
	)
	next()
	return next, hangUp
}
