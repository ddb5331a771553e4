package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A testNode is one node's storage, with the heads that Raft would hold.
type testNode struct {
	*Storage
	Cluster // whose other methods a lone node does not call
	t       *testing.T
	dir     string
	mu      sync.Mutex
	heads   map[string]sandbox.Hash
}

var alone = sandbox.Replicas{Version: 1, Nodes: []string{"one"}}

func (*testNode) NamespacesOf(context.Context, []string) (map[string]string, error) { return nil, nil }

func newTestNode(t *testing.T) *testNode {
	s := &testNode{t: t, dir: t.TempDir(), heads: map[string]sandbox.Hash{}}
	s.start()
	return s
}

func (s *testNode) start() {
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(s.t, err)
	m, err := mesh.Open(
		mesh.Config{Self: mesh.Peer{ID: "one"}, Keys: []mesh.Key{mesh.NewKey()}, Conn: conn, Log: slog.Default()},
	)
	must(s.t, err)
	s.Storage, err = Open(
		s.t.Context(),
		Config{
			FS:      vfs.Default,
			Dir:     s.dir,
			Guard:   disk.NewGuard(vfs.Default, s.dir),
			Log:     slog.Default(),
			Mesh:    m,
			Cluster: s,
		},
	)
	must(s.t, err)
	opened := s.Storage
	s.t.Cleanup(func() {
		opened.Close()
		m.Close()
	})
}

func (s *testNode) Survey(context.Context, string) (sandbox.Survey, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return sandbox.Survey{Replicas: alone, Roots: slices.Collect(maps.Values(s.heads))}, nil
}

func (s *testNode) ReplaceDownReplicas(context.Context, string) (sandbox.Replicas, error) {
	return alone, nil
}
func (s *testNode) PendingSweeps(context.Context) ([]string, error) { return nil, nil }
func (s *testNode) Peer(string) (string, bool, time.Duration)       { return "here", true, 0 }

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s *testNode) head(name string) sandbox.Hash {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.heads[name]
}

func (s *testNode) setHead(name string, root sandbox.Hash) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.heads[name] = root
	return nil
}

func (s *testNode) open(name string) *Workspace {
	w, err := s.Workspace(
		Head{"a", "family", alone, s.head(name)},
		func(root sandbox.Hash, _ uint64) (sandbox.Replicas, bool, error) {
			return alone, true, s.setHead(name, root)
		},
		Options{Quota: func() Quota { return Quota{Bytes: 1 << 40, Entries: 1 << 20} }},
	)
	must(s.t, err)
	s.t.Cleanup(func() { w.Close() })
	return w
}

func (s *testNode) packs() (paths []string, content []byte) {
	paths, _ = filepath.Glob(s.dir + "/packs/*/*")
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		content = append(content, data...)
	}
	return paths, content
}

func (s *testNode) sweepNow() {
	s.mark("family", sweepRequest{})
	must(s.t, s.sweepDirty(context.Background(), false))
}

// noise does not compress, so it can be found in a pack.
func noise(seed byte, n int) []byte {
	data := make([]byte, n)
	rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func put(t testing.TB, w *Workspace, path string, data []byte) {
	t.Helper()
	_, err := w.Put(context.Background(), path, bytes.NewReader(data), sandbox.Put{})
	must(t, errors.Join(err, w.Commit(context.Background())))
}

func read(w *Workspace, path string) ([]byte, error) {
	f, err := w.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.NewSectionReader(f, 0, f.Info().Size))
}

func TestTheSweepErasesOnlyWhatNothingReaches(t *testing.T) {
	s := newTestNode(t)
	w := s.open("a")
	kept := noise(1, 600_000)
	forked := noise(2, 1000)
	open := noise(3, 600_000)
	gone := noise(4, 1000)
	put(t, w, "kept", kept)
	put(t, w, "forked", forked)
	s.setHead("fork", s.head("a"))
	put(t, w, "open", open)
	put(t, w, "gone", gone)
	f, err := w.Open("open")
	must(t, errors.Join(err, w.Remove("forked", false), w.Remove("open", false), w.Remove("gone", false), w.Close()))

	s.sweepNow()
	if _, content := s.packs(); bytes.Contains(content, gone[:64]) || !bytes.Contains(content, forked[:64]) {
		t.Error("a deleted file is still on disk, or a fork's is not")
	}
	if got, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<20)); !bytes.Equal(got, open) {
		t.Errorf("an open file was swept: %v", err)
	}
	fork := s.open("fork")
	if got, err := read(fork, "kept"); !bytes.Equal(got, kept) {
		t.Errorf("a kept file was swept: %v", err)
	}

	must(t, errors.Join(f.Close(), fork.Close(), s.setHead("a", sandbox.Hash{}), s.setHead("fork", sandbox.Hash{})))
	s.sweepNow()

	if paths, content := s.packs(); bytes.Contains(content, kept[:64]) || bytes.Contains(content, forked[:64]) {
		t.Errorf("a deleted family left %v", paths)
	}
}

// Few distinct contents make writers reuse chunks that a sweep has just found dead.
func TestWritersAndSweepsRaceWithoutLoss(t *testing.T) {
	s := newTestNode(t)
	var writers sync.WaitGroup
	for id := range 3 {
		w := s.open(fmt.Sprint(id))
		writers.Go(func() {
			for i := range 60 {
				want := noise(byte((i+id)%4), 300_000)
				put(t, w, "d/f", want)
				if got, err := read(w, "d/f"); !bytes.Equal(got, want) {
					t.Errorf("writer %d, round %d: %v", id, i, err)
				}
			}
		})
	}
	done := make(chan struct{})
	go func() {
		writers.Wait()
		close(done)
	}()
	for running := true; running; s.sweepNow() {
		select {
		case <-done:
			running = false
		default:
		}
	}
	for id := range 3 {
		if got, err := read(s.open(fmt.Sprint(id)), "d/f"); !bytes.Equal(got, noise(byte((59+id)%4), 300_000)) {
			t.Errorf("workspace %d: %v", id, err)
		}
	}
}

func TestADamagedChunkIsAnErrorAndWritingItAgainRepairsIt(t *testing.T) {
	s := newTestNode(t)
	w := s.open("a")
	data := noise(5, 1000)
	put(t, w, "f", data)
	paths, content := s.packs()
	content[bytes.Index(content, data[:64])] ^= 1
	must(t, os.WriteFile(paths[0], content, 0o600))
	if _, err := read(w, "f"); !errors.Is(err, sandbox.Corrupt) {
		t.Fatal(err)
	}
	put(t, w, "f", data)
	if got, err := read(w, "f"); !bytes.Equal(got, data) {
		t.Fatal(err)
	}
}

func TestACommitCostsWhatChanged(t *testing.T) {
	s := newTestNode(t)
	w := s.open("a")
	for i := range 20_000 {
		must(t, w.WriteAt(fmt.Sprint("f", i), nil, sandbox.Write{Create: true}))
	}
	put(t, w, "big", noise(6, 8<<20))
	_, before := s.packs()
	for range 2000 {
		must(t, w.WriteAt("f777", []byte("a line of a log\n"), sandbox.Write{Append: true}))
	}
	must(t, errors.Join(w.Copy("big", "twin", false), w.Commit(t.Context())))
	if _, after := s.packs(); len(after)-len(before) > 20_000 {
		t.Errorf("appending and copying wrote %d bytes", len(after)-len(before))
	}
	head := s.head("a")
	must(t, errors.Join(w.WriteAt("big", nil, sandbox.Write{}), w.Commit(t.Context())))
	if s.head("a") != head {
		t.Error("a write of nothing was committed")
	}
}

func TestAFailedCommitClosesTheWorkspace(t *testing.T) {
	refusal := errors.New("fenced")
	heard := make(chan error, 1)
	refuse := func(sandbox.Hash, uint64) (sandbox.Replicas, bool, error) { return alone, false, refusal }
	w, err := newTestNode(t).Workspace(Head{Store: "family", Replicas: alone}, refuse, Options{
		Quota: func() Quota { return Quota{Bytes: 99, Entries: 9} }, Failed: func(err error) { heard <- err },
	})
	must(t, err)
	_, err = w.Put(t.Context(), "f", strings.NewReader("x"), sandbox.Put{})
	must(t, err)
	first := w.Commit(t.Context())
	second := w.Commit(t.Context())
	if _, err := read(w, "f"); first != refusal || second != refusal || err != refusal || <-heard != refusal {
		t.Errorf("%v, %v, %v", first, second, err)
	}
}

func TestWhatACrashLeftInASharedPackIsErasedAtTheNextStart(t *testing.T) {
	s := newTestNode(t)
	w := s.open("a")
	kept := noise(7, 10_000)
	left := noise(8, 100)
	put(t, w, "kept", kept)
	_, err := w.Put(t.Context(), "left", bytes.NewReader(left), sandbox.Put{})
	crashed := &testNode{t: t, dir: t.TempDir(), heads: map[string]sandbox.Hash{"a": s.head("a")}}
	must(t, errors.Join(err, os.CopyFS(crashed.dir, os.DirFS(s.dir))))
	if _, content := crashed.packs(); !bytes.Contains(content, left[:64]) {
		t.Fatal("the copy has nothing to erase")
	}
	crashed.start()
	rig.Eventually(t, "the erasure", func() bool {
		crashed.sweepNow() // in case the write was committed before the copy
		_, content := crashed.packs()
		return !bytes.Contains(content, left[:64])
	})
	if got, err := read(crashed.open("a"), "kept"); !bytes.Equal(got, kept) {
		t.Error(err)
	}
}

func TestErasedSpaceInSharedPacksComesBack(t *testing.T) {
	s := newTestNode(t)
	w := s.open("a")
	for i := range 200 {
		put(t, w, "f", noise(byte(i), 15_000))
	}
	s.sweepNow()
	rig.Eventually(t, "a compaction", func() bool {
		_, content := s.packs()
		return len(content) < 1<<20
	})
	if got, err := read(w, "f"); !bytes.Equal(got, noise(199, 15_000)) {
		t.Error(err)
	}
}
