package replicas

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

const store = "store"

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A testCluster is some Networks on loopback. It also stands in for Raft, and holds the record of one store.
type testCluster struct {
	t     *testing.T
	nodes map[string]*Network

	mu       sync.Mutex
	replicas sandbox.Replicas
	head     sandbox.Hash
	down     map[string]bool
	behind   map[string]bool
	swept    int
}

// newCluster starts the nodes a, b, c and d, each in its own region. The store is on the given nodes.
func newCluster(t *testing.T, replicas ...string) *testCluster {
	t.Parallel()
	c := &testCluster{
		t:        t,
		nodes:    map[string]*Network{},
		replicas: sandbox.Replicas{Version: 1, Nodes: replicas},
		down:     map[string]bool{},
		behind:   map[string]bool{},
	}
	log := slog.New(slog.DiscardHandler)
	keys := []mesh.Key{mesh.NewKey()}
	for _, id := range []string{"a", "b", "c", "d"} {
		port := rig.NewPort(t)
		self := mesh.Peer{ID: id, Cluster: "test", Address: port.LocalAddr().String()}
		m, err := mesh.Open(mesh.Config{Self: self, Name: id, Keys: keys, Conn: port, Log: log})
		must(t, err)
		fs := vfs.NewMem()
		db, err := chunks.Open(fs, "/chunks", disk.NewGuard(fs, "/"), log)
		must(t, err)
		n := Start(Config{
			DB:      db,
			Mesh:    m,
			Cluster: c,
			Log:     log,
			Admits:  func(string, int64) bool { return true },
			Used:    func(string) {},
			Damaged: func(string) {},
		})
		t.Cleanup(func() {
			n.Close()
			m.Close()
			db.Close()
		})
		for _, other := range c.nodes {
			m.Learn(other.self, other.Mesh.Self().Address)
			other.Mesh.Learn(id, self.Address)
		}
		c.nodes[id] = n
	}
	return c
}

func (c *testCluster) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

func (c *testCluster) Survey(context.Context, string) (survey sandbox.Survey, _ error) {
	c.locked(func() { survey = sandbox.Survey{Replicas: c.replicas, Roots: []sandbox.Hash{c.head}} })
	return survey, nil
}

func (c *testCluster) ReplaceDownReplicas(ctx context.Context, store string) (sandbox.Replicas, error) {
	survey, err := c.Survey(ctx, store)
	return survey.Replicas, err
}

func (c *testCluster) ReportBehind(_ context.Context, node string, _ []string) error {
	c.locked(func() { c.behind[node] = true })
	return nil
}

func (c *testCluster) PendingSweeps(context.Context) ([]string, error) { return nil, nil }

func (c *testCluster) ReportSwept(context.Context, string, uint64, bool) error {
	c.locked(func() { c.swept++ })
	return nil
}

func (c *testCluster) Peer(id string) (region string, live bool, _ time.Duration) {
	c.locked(func() { live = !c.down[id] })
	return "region-" + id, live, time.Millisecond
}

func (c *testCluster) commit(root sandbox.Hash, version uint64) (sandbox.Replicas, bool, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if version == c.replicas.Version {
		c.head = root
	}
	return c.replicas, version == c.replicas.Version, nil
}

// open opens the store on a node, at the committed head.
func (c *testCluster) open(node string) (*Link, chunks.Handle) {
	survey, _ := c.Survey(c.t.Context(), store)
	link, handle, err := c.nodes[node].Link("acme", store, survey.Replicas, survey.Roots[0])
	must(c.t, err)
	c.t.Cleanup(handle.Release)
	return link, handle
}

func (c *testCluster) has(node string, h sandbox.Hash) bool {
	pin := c.nodes[node].DB.Pin(store)
	defer pin.Release()
	_, err := pin.Get(h)
	return err == nil
}

// putFile stores a leaf with the given text, and a root that refers to the leaf.
func putFile(t *testing.T, handle chunks.Handle, text string) (root, leaf sandbox.Hash) {
	leaf, err := handle.Put(chunks.Chunk{Data: []byte(text)})
	must(t, err)
	root, err = handle.Put(chunks.Chunk{Refs: []sandbox.Hash{leaf}})
	must(t, err)
	must(t, handle.Sync())
	return root, leaf
}

func TestARootIsCommittedOnlyOnceASecondReplicaHasItsChunks(t *testing.T) {
	c := newCluster(t, "a", "b")
	link, handle := c.open("a")
	root, leaf := putFile(t, handle, "hello")
	must(t, link.Publish(root, func(root sandbox.Hash, version uint64) (sandbox.Replicas, bool, error) {
		if !c.has("b", root) || !c.has("b", leaf) {
			t.Error("the commit came before the replica had the chunks")
		}
		return c.commit(root, version)
	}))
	if c.head != root {
		t.Error("the root was not committed")
	}
}

func TestAWriteIsRefusedWhileTooFewReplicasAreUp(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	_, handle := c.open("a")
	c.locked(func() { c.down["b"] = true })
	must(t, handle.Admit(1))
	c.locked(func() { c.down["c"] = true })
	if err := handle.Admit(1); !errors.Is(err, sandbox.Unavailable) {
		t.Errorf("with one replica up, a write got %v", err)
	}
}

func TestAReplicaThatMissedACommitIsReportedAndCatchesUpInASweep(t *testing.T) {
	c := newCluster(t, "a", "b", "c")
	c.locked(func() { c.down["c"] = true })
	link, handle := c.open("a")
	root, leaf := putFile(t, handle, "hello")
	must(t, link.Publish(root, c.commit))
	link.ReportLagging()
	c.locked(func() {
		if !c.behind["c"] || c.behind["b"] {
			t.Errorf("the replicas reported as behind are %v, want only c", c.behind)
		}
		c.down["c"] = false
	})
	if c.has("c", leaf) {
		t.Fatal("a node that was down got the chunk")
	}

	_, err := c.nodes["c"].Sweep(t.Context(), store, false, true)
	must(t, err)
	if !c.has("c", root) || !c.has("c", leaf) || c.swept != 1 {
		t.Errorf("after the sweep, c has the leaf: %v, and made %d reports", c.has("c", leaf), c.swept)
	}
}

func TestACommitThatMeetsNewReplicasSendsItsChunksAgain(t *testing.T) {
	c := newCluster(t, "a", "b")
	link, handle := c.open("a")
	root, leaf := putFile(t, handle, "hello")
	c.locked(func() { c.replicas = sandbox.Replicas{Version: 2, Nodes: []string{"a", "d"}} })
	must(t, link.Publish(root, c.commit))
	if c.head != root || !c.has("d", root) || !c.has("d", leaf) {
		t.Errorf("committed: %v; the new replica has the leaf: %v", c.head == root, c.has("d", leaf))
	}
}

func TestAnOwnerThatIsNoReplicaFetchesWhatItReadsAndDropsItInASweep(t *testing.T) {
	c := newCluster(t, "a", "b")
	link, handle := c.open("a")
	root, leaf := putFile(t, handle, "hello")
	must(t, link.Publish(root, c.commit))

	_, reader := c.open("d")
	if chunk, err := reader.Get(leaf); string(chunk.Data) != "hello" || !c.has("d", leaf) {
		t.Fatalf("read %q, %v; the chunk was kept: %v", chunk.Data, err, c.has("d", leaf))
	}
	if _, err := reader.Get(sandbox.Hash{1}); !errors.Is(err, sandbox.Corrupt) {
		t.Errorf("a chunk that no node has gave %v", err)
	}
	reader.Release()
	_, err := c.nodes["d"].Sweep(t.Context(), store, false, false)
	must(t, err)
	if c.has("d", leaf) {
		t.Error("the cached chunk survived the sweep")
	}
}

func TestLoadRefusesABackupThatLacksAChunk(t *testing.T) {
	c := newCluster(t, "a")
	leaf := chunks.Chunk{Data: []byte("hello")}
	root := chunks.Chunk{Refs: []sandbox.Hash{leaf.Hash()}}
	contents := Contents{Store: store, Replicas: c.replicas, Roots: []sandbox.Hash{root.Hash()}}
	load := func(records ...[]byte) error {
		return c.nodes["a"].Load(contents, bytes.NewReader(slices.Concat(records...)), false, c.commit)
	}
	if err := load(root.Record().Bytes); !errors.Is(err, sandbox.InvalidArchive) || !c.head.IsZero() {
		t.Errorf("a backup without the leaf gave %v", err)
	}
	must(t, load(root.Record().Bytes, leaf.Record().Bytes))
	if !c.has("a", leaf.Hash()) {
		t.Error("the complete backup was not stored")
	}
}
