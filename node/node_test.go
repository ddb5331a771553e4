package node

import (
	"log/slog"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/prometheus/procfs"
	"go.uber.org/goleak"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.Cleanup(func(code int) {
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

func config(dir string) Config {
	return Config{
		Name: "one", Region: "here", Jurisdiction: "eu", DataDir: dir, Listen: "127.0.0.1:0", PeerAddress: "one", Bootstrap: true,
		AdminToken: rig.AdminToken, Log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError})),
	}
}

func launch(t *testing.T, cfg Config) (rig.API, *Node) {
	t.Helper()
	n, err := Start(t.Context(), cfg)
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

// spin starts an endless run, and returns once it is running.
func spin(a rig.API, name string) (next func() string, hangUp func()) {
	next, hangUp = a.Stream("POST S/"+name+"/run", `{"code": "require('fs').writeFileSync('spun', 'yes'); console.log(1); await new Promise(r => setTimeout(r, 1e6))", "timeoutMs": 600000}`)
	next()
	return next, hangUp
}
