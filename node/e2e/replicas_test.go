package e2e

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func TestALoneNodesFilesGainReplicasAndOutliveItsDisk(t *testing.T) {
	c := newCluster(t, "eu1")
	first := c[0]
	before := noise(1, 600_000)
	during := noise(2, 1<<20)
	first.place("a", before)
	first.place("b", "")
	snapshot := first.Do(201, "POST S/a/snapshots", "{}").Get("id")
	first.Do(204, "PUT S/a/files?path=f", "later")
	first.Do(200, "GET S/a", "").Has("copies", "1")

	// Half of this upload is stored while the node is alone.
	finish := first.upload("b", during[:600_000])
	rig.Eventually(t, "the first half", func() bool { return first.stores(during) })
	c = append(c, c.another(t, "us1").start())
	c = append(c, c.another(t, "ap1").start())
	c.settle()
	finish(during[600_000:])
	rig.Eventually(t, "the owner to say so", func() bool { return first.Try("GET S/a", "").Get("copies") == "3" })

	first.kill()
	os.RemoveAll(first.cfg.DataDir)
	c[1].holds("b", during)
	c[1].Do(200, "POST S/a/snapshots/"+snapshot+"/restore", "")
	c[2].holds("a", before)
	c[1].awaitCluster("the others to check their copies", func(r rig.Reply) bool {
		return strings.Contains(
			r.Body,
			`"underReplicated":[{"sandboxes":2,"copies":2,"wanted":3,"waitingFor":["eu1"]}]`,
		)
	})

	// With the same flags, --bootstrap among them, it joins and founds nothing.
	first.cfg.FoundAtOnce = false
	first.start()
	c.settle()
	if !first.stores(before) || !first.stores(during) {
		t.Error("the wiped node was not filled again")
	}
}

func TestALostReplicaIsReplacedAndOneThatWasAwayCatchesUp(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	one := noise(1, 600_000)
	two := noise(2, 600_000)
	c[0].place("a", one)
	c[2].Close()
	c[0].Do(204, "PUT S/a/files?path=f", two)
	c[0].awaitCluster("the shortage", func(r rig.Reply) bool {
		return r.Get("underReplicated.0.waitingFor") == "[ap1]"
	})
	c[2].start()
	rig.Eventually(t, "it to catch up", func() bool { return c[2].stores(two) && !c[2].stores(one) })
	c.settle()

	spare := c.another(t, "ap2").start()
	c[2].kill()
	c[0].awaitCluster("its death", func(r rig.Reply) bool { return r.Get("nodes.0.status") == "dead" })
	c[0].Do(204, "DELETE /v1/cluster/nodes/ap1", "")
	members{c[0], c[1], spare}.settle()
	if !spare.stores(two) {
		t.Error("the spare has no copy")
	}
}

func TestNothingIsCalledWholeWhileAReplicaLacksAWrite(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	owner := c[0]
	third := c[2]
	write := func(name string, seed byte) string {
		owner.Do(204, "PUT S/"+name+"/files?path=f", noise(seed, 1000))
		return noise(seed, 1000)
	}
	back := func(contents ...string) {
		t.Helper()
		third.start()
		// until its old lease ends, nobody knows that it was lost
		if err := ready(owner.Node, time.Minute); err != nil {
			t.Fatal(err)
		}
		c.settle()
		for _, content := range contents {
			if !third.stores(content) {
				t.Fatal("nothing is under-replicated, and a replica lacks a write")
			}
		}
	}
	owner.place("a", "")
	for seed := range byte(2) { // the second time, the owner has yet to hear that it caught up
		third.Close()
		var content string
		for i := range 2 - seed {
			content = write("a", 10*seed+i+4)
			time.Sleep(time.Second) // for the owner's report, which the next commit brings back
		}
		back(content)
	}

	// The owner is lost before it has noticed that the replica is.
	third.kill()
	awake := write("b", 2)
	asleep := write("c", 3)
	owner.Do(200, "POST S/c/sleep", "")
	owner.kill()
	owner.begin()
	back(awake, asleep)
}

func TestANodeThatStaysDownIsReplacedUnasked(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1", func(cfg *node.Config) { cfg.ReplaceAfter = 1 })
	content := noise(1, 1000)
	c[0].place("a", content)
	spare := c.another(t, "ap2").start()
	c[2].kill()
	c[0].awaitCluster("a new voter and replica", func(r rig.Reply) bool {
		return r.Get("nodes.0.voter") == "false" && r.Get("nodes.1.voter") == "true" &&
			r.Get("underReplicated.#") == "0" &&
			spare.stores(content)
	})
}

func TestWritesGoOnWhenTheOnlyReplicaInAnotherRegionIsLost(t *testing.T) {
	c := newCluster(t, "eu1 eu2 us1", func(cfg *node.Config) { cfg.Region = cfg.Name[:2] })
	c[0].place("a", "x")
	c[2].port.Cut(true)
	content := noise(1, 1000)
	c[0].Do(204, "PUT S/a/files?path=f", content)
	// It waited for the copy in the other region until that node had lost its lease.
	c[0].Do(200, "GET /v1/cluster", "").Has("nodes.2.status", "dead")
	if !c[1].stores(content) {
		t.Error("there is no second copy")
	}
}

// damage changes a byte of some text wherever it lies in the node's packs.
func (m *member) damage(text string) {
	packs, _ := filepath.Glob(m.cfg.DataDir + "/chunks/packs/*/*")
	for _, path := range packs {
		data, _ := os.ReadFile(path)
		if at := bytes.Index(data, []byte(text[:64])); at >= 0 {
			f, _ := os.OpenFile(path, os.O_WRONLY, 0)
			f.WriteAt([]byte{^data[at]}, int64(at))
			f.Close()
		}
	}
	if m.stores(text) {
		m.t.Fatal("nothing was damaged")
	}
}

func TestADamagedChunkIsRepairedFromAnotherCopy(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	content := noise(1, 600_000)
	unread := noise(2, 1000)
	c[0].place("a", content)
	c[0].Do(204, "PUT S/a/files?path=unread", unread)
	rig.Eventually(t, "three copies", func() bool {
		return c[1].stores(unread) && c[2].stores(unread) && c[1].stores(content) && c[2].stores(content)
	})
	c[0].damage(content)
	c[0].damage(unread)
	c[1].damage(content)
	c[0].holds("a", content)
	rig.Eventually(t, "the repair", func() bool { return c[0].stores(content) && c[0].stores(unread) })
}

func TestANewOwnerFetchesOnlyWhatIsRead(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	read := noise(1, 1<<20)
	unread := noise(2, 600_000)
	written := noise(3, 1000)
	c[0].place("a", read)
	c[0].Do(204, "PUT S/a/files?path=deep/unread", unread)
	far := c.another(t, "sa1").start()
	far.Do(200, "POST S/a/move", `{"region": "sa1"}`).Has("node", "sa1", "epoch", "2")
	far.holds("a", read)
	far.Do(204, "PUT S/a/files?path=g", written)
	copies := 0
	for _, m := range c {
		if m.stores(written) {
			copies++
		}
	}
	if !far.stores(read) || far.stores(unread) || copies < 2 {
		t.Errorf(
			"it has what it read: %v; what it did not: %v; %d replicas have its write",
			far.stores(read),
			far.stores(unread),
			copies,
		)
	}
}

func TestAReplicasSweepSparesWhatTheOwnerHasYetToCommit(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	content := noise(1, 1<<20)
	garbage := noise(2, 1000)
	c[0].place("a", "")
	c[0].Do(201, "POST S/a/fork", `{"name": "b"}`)
	c[1].Do(204, "PUT S/b/files?path=f", garbage)
	finish := c[0].upload("a", content[:600_000])
	rig.Eventually(t, "the upload's start", func() bool {
		return c[1].stores(content) && c[2].stores(content) && c[2].stores(garbage)
	})
	c[1].Do(204, "DELETE S/b", "")
	rig.Eventually(t, "the sweeps", func() bool { return !c[1].stores(garbage) && !c[2].stores(garbage) })
	finish(content[600_000:])
	c[0].Close()
	c[1].holds("a", content)
}

// forkWhile has one sandbox rewritten from a few contents, so that dead chunks come back to
// life, while others fork it, check the fork and delete it, which starts sweeps everywhere.
// It returns forks that were kept, with their content.
func forkWhile(t *testing.T, c members, do func()) map[string]string {
	var contents []string
	for i := range byte(3) { // each of two blocks and an index, and quick to send
		contents = append(contents, noise(i, 100)+strings.Repeat(".", 256<<10)+noise(i%2, 20_000))
	}
	c[0].place("parent", contents[0])
	var stopped atomic.Bool
	var forks atomic.Int64
	var all sync.WaitGroup
	var mu sync.Mutex
	kept := map[string]string{}
	step := func(m *member, status int, route, body string) string {
		reply := m.Try(route, body)
		if reply.Status != status {
			t.Errorf("%s: %d %.300s", route, reply.Status, reply.Body)
			stopped.Store(true)
		}
		return reply.Body
	}
	all.Go(func() {
		for i := 0; !stopped.Load(); i++ {
			step(c[i%len(c)], 204, "PUT S/parent/files?path=f", contents[i%3])
		}
	})
	for _, m := range c[1:] {
		all.Go(func() {
			for i := 0; !stopped.Load(); i++ {
				name := fmt.Sprint("fork", forks.Add(1))
				step(m, 201, "POST S/parent/fork", `{"name": "`+name+`"}`)
				own := noise(byte(10+i), 1000)
				step(m, 204, "PUT S/"+name+"/files?path=own", own)
				got := step(m, 200, "GET S/"+name+"/files?path=f", "")
				if !slices.Contains(contents, got) {
					t.Errorf("%s holds %d bytes that were never written", name, len(got))
				} else if i%4 > 0 {
					step(m, 204, "DELETE S/"+name, "")
				} else {
					mu.Lock()
					kept[name] = got + own
					mu.Unlock()
				}
			}
		})
	}
	defer all.Wait()
	defer stopped.Store(true)
	do()
	rig.Eventually(t, "forks", func() bool { return forks.Load() > 20 || stopped.Load() })
	return kept
}

func (m *member) holdsForks(kept map[string]string) {
	for name, want := range kept {
		m.Do(200, "POST S/"+name+"/move", `{"node": "`+m.cfg.Name+`"}`)
		if got := m.Do(200, "GET S/"+name+"/files?path=f", "").Body + m.Do(200, "GET S/"+name+"/files?path=own", "").
			Body; got != want {
			m.t.Errorf("%s has changed", name)
		}
	}
}

func TestCollectionRacingForksAndRepairLosesNoChunk(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1 sa1")
	kept := forkWhile(t, c, func() {
		for _, m := range c { // each drain changes the replicas, and moves the owners
			c[0].Do(204, "POST /v1/cluster/nodes/"+m.cfg.Name+"/drain", "")
			c[0].awaitCluster("the drain", func(r rig.Reply) bool { return strings.Contains(r.Body, `"drained":true`) })
			c[0].Do(204, "POST /v1/cluster/nodes/"+m.cfg.Name+"/resume", "")
		}
	})
	c.settle()
	// The last to drain is no replica. Of those, any one must be enough.
	c[0].Close()
	c[3].holdsForks(kept)
}
