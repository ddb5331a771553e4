package isolates

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
)

var pool *Pool

func TestMain(m *testing.M) {
	parts, err := disk.Parts()
	if err != nil {
		panic(err)
	}
	if pool, err = Start(Config{Log: slog.Default(), Pyodide: parts}); err != nil {
		panic(err)
	}
	code := m.Run()
	pool.Close()
	os.Exit(code)
}

// A notebook is a sandbox's isolate and files.
type notebook struct {
	t       *testing.T
	isolate *Isolate
	files   *storage.Workspace
	runs    int
}

func newNotebook(t *testing.T) *notebook {
	return notebookOf(t, Tenant{Namespace: strings.Split(t.Name(), "/")[0]})
}

func notebookOf(t *testing.T, tenant Tenant) *notebook {
	isolate, err := pool.Isolate(t.Context(), tenant)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(isolate.Close)
	return &notebook{t: t, isolate: isolate, files: storage.Scratch()}
}

func (n *notebook) run(run sandbox.Run) sandbox.Result {
	n.t.Helper()
	n.runs++
	result, err := n.isolate.Run(context.Background(), Job{Run: run, Files: func() sandbox.Workspace {
		return n.files
	}, FilesVersion: strings.Repeat("v", n.runs)})
	if err != nil {
		n.t.Fatal(err)
	}
	return result
}

func (n *notebook) want(code, want string) {
	n.t.Helper()
	check(n.t, code, n.run(sandbox.Run{Code: code}), want)
}

func once(t *testing.T, run sandbox.Run) sandbox.Result {
	t.Helper()
	files := sync.OnceValue(storage.Scratch)
	result, err := pool.RunOnce(
		context.Background(),
		Tenant{Namespace: "once"},
		Job{Run: run, Files: func() sandbox.Workspace {
			return files()
		}},
	)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// check compares a result with JSON, or with "!code: part of the message or stack".
func check(t *testing.T, code string, got sandbox.Result, want string) {
	t.Helper()
	kind, part, _ := strings.Cut(strings.TrimPrefix(want, "!"), ": ")
	switch e := got.Error; {
	case !strings.HasPrefix(want, "!"):
		if e != nil || string(got.Result) != want {
			t.Errorf("%.300s\n got %.300s %+v\nwant %s", code, got.Result, e, want)
		}
	case e == nil || e.Code != kind || !strings.Contains(e.Name+" "+e.Message+" "+e.Stack, part):
		t.Errorf("%.300s\n got %.300s %+v\nwant %s", code, got.Result, e, want)
	}
}
