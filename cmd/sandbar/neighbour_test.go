package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestOneNamespaceCannotTakeTheServiceFromAnother(t *testing.T) {
	rig.OnlyInFullSuite(t, "fills the disks and the memory of three nodes")
	if os.Geteuid() != 0 {
		t.Skip("only root can mount the nodes' small disks")
	}
	t.Run("through files", func(t *testing.T) { newNeighbours(t, false).contend() })
	t.Run("through VMs", func(t *testing.T) { newNeighbours(t, true).contend() })
}

// contend has A take all that it can while B works. Then A deletes everything, and the resources must come back.
func (n *neighbours) contend() {
	t := n.t
	working, stop := context.WithCancel(t.Context())
	var b sync.WaitGroup
	for i := range n.b {
		b.Go(func() { n.work(working, i) })
	}
	defer b.Wait()
	defer stop()

	var a sync.WaitGroup
	for _, abuse := range []func(){n.fillRecords, n.fillAuditLog, n.fillMemory, n.sendLongLists} {
		a.Go(abuse)
	}
	if n.withVMs {
		a.Go(n.fillDiskFromVM)
		a.Go(n.keepIdleVMs)
	} else {
		a.Go(n.fillDiskWithFiles)
	}
	a.Wait()
	before := n.rounds.Load()
	rig.Eventually(t, "more work beside all that", func() bool { return n.rounds.Load() > before+6 || t.Failed() })

	n.cleanUp()
	for i, node := range n.cluster.Nodes {
		// Raft keeps two snapshots, and each may stay a MiB larger than twice the records that are left.
		const maxSnapshotBytes = 3 << 20
		rig.Eventually(t, "the disk to come back", func() bool {
			return bytesBelow(node.DataDir()+"/chunks/packs") < n.diskMB<<20/10 &&
				bytesBelow(node.DataDir()+"/raft/snapshots") < maxSnapshotBytes
		})
		if log := bytesBelow(node.DataDir() + "/raft/log"); log > n.diskMB<<20/16+24<<20 {
			t.Errorf("the Raft log of node %s still takes %d MiB", node.Name, log>>20)
		}
		rig.Eventually(t, "the memory to come back", func() bool { return n.memoryUsed(i) < neighbourMemoryMB<<20*3/4 })
	}
	n.a[0].Do(204, "PUT S/again/files?path=f", "room")
}

const neighbourMemoryMB = 1024

// neighbours is two namespaces with default settings on three small nodes. Namespace A takes all the resources that it
// can, while namespace B does ordinary work.
type neighbours struct {
	t       *testing.T
	cluster *lab.Cluster
	withVMs bool
	diskMB  int64
	// Each of these has a client for each node.
	admin, a, b []rig.API
	rounds      atomic.Int64
}

func newNeighbours(t *testing.T, withVMs bool) *neighbours {
	n := &neighbours{t: t, cluster: lab.New(bin+"/sandbar", t.TempDir(), t.Output()), withVMs: withVMs, diskMB: 256}
	flags := []string{"--memory-limit-mb", fmt.Sprint(neighbourMemoryMB), "--warm-vms", "0"}
	if withVMs {
		n.diskMB = 2048
		flags = append(flags, "--vm-driver", "gvisor")
	}
	for _, name := range []string{"a", "b", "c"} {
		address, err := lab.FreeAddress()
		must(t, err)
		node := n.cluster.Add(name, name, address)
		node.Flags = flags
		must(t, os.Mkdir(node.DataDir(), 0o755))
		must(t, syscall.Mount("none", node.DataDir(), "tmpfs", 0, fmt.Sprintf("size=%dm", n.diskMB)))
		t.Cleanup(func() { syscall.Unmount(node.DataDir(), syscall.MNT_DETACH) })
		n.admin = append(n.admin, rig.API{T: t, URL: node.URL, Token: node.Token})
	}
	t.Cleanup(n.cluster.Kill)
	t.Cleanup(func() {
		if t.Failed() {
			used, _ := exec.Command("du", "--max-depth=4", "--threshold=8M", "-m", n.cluster.Dir).Output()
			t.Logf("the nodes' disks have, in MiB:\n%s", used)
		}
	})
	must(t, lab.Until(t.Context(), 5*time.Minute, func() error { return n.cluster.Up(t.Context()) }))
	clients := func(namespace string) (all []rig.API) {
		token := n.admin[0].Do(201, "POST /v1/tokens", `{"namespace": "`+namespace+`"}`).Get("token")
		for _, admin := range n.admin {
			all = append(all, rig.API{T: t, URL: admin.URL, Token: token})
		}
		return all
	}
	n.a, n.b = clients("a"), clients("b")
	// These must exist before A has used up its room for records.
	n.a[1].Do(201, "PUT S/writer", `{"region": "b", "size": "s"}`)
	for i := range 36 {
		n.a[2].Do(201, fmt.Sprint("PUT S/idle", i), `{"region": "c", "size": "nano", "sleepAfter": "never"}`)
	}
	return n
}

// answers reports whether a reply has one of the given statuses, and fails the test if it does not.
func (n *neighbours) answers(reply rig.Reply, what string, statuses ...int) bool {
	for _, status := range statuses {
		if reply.Status == status {
			return true
		}
	}
	n.t.Errorf("%s: %d %.300s", what, reply.Status, reply.Body)
	return false
}

// work does B's work on one node. None of B's requests may fail, and B must keep its variables.
func (n *neighbours) work(ctx context.Context, node int) {
	b := n.b[node]
	name := fmt.Sprint("S/b", node)
	spec := fmt.Sprintf(`{"region": %q, "size": "nano"}`, n.cluster.Nodes[node].Region)
	n.answers(b.Try("PUT "+name, spec), "B's sandbox", 201)
	for round := 1; sandbox.Pause(ctx, 200*time.Millisecond) && !n.t.Failed(); round++ {
		counted := b.Try("POST "+name+"/run", `{"code": "globalThis.count = (globalThis.count ?? 0) + 1"}`)
		if counted.Get("result") != fmt.Sprint(round) {
			n.t.Errorf("B's run %d: %.300s", round, counted.Body)
		}
		n.answers(b.Try("PUT "+name+"/files?path=f", randomText(20_000)), "B's write", 204)
		n.answers(b.Try("POST /v1/run", `{"code": "1"}`), "B's one-shot run", 200)
		n.answers(b.Try("PUT "+name+"-new", spec), "B's new sandbox", 201)
		if n.withVMs && round%5 == 0 {
			if done := b.Try("POST "+name+"-new/exec", `{"command": "echo ok >~/f"}`); done.Get("exitCode") != "0" {
				n.t.Errorf("B's command: %.300s", done.Body)
			}
		}
		n.answers(b.Try("DELETE "+name+"-new", ""), "B's deletion", 204)
		n.rounds.Add(1)
	}
}

func randomText(size int) string {
	data := make([]byte, size/4*3)
	rand.Read(data)
	return base64.StdEncoding.EncodeToString(data)
}

// untilRefused repeats one of A's requests until the node refuses the request with the given code.
func (n *neighbours) untilRefused(code string, tries int, request func(i int) rig.Reply) {
	for i := 0; i < tries && !n.t.Failed(); i++ {
		if request(i).Get("code") == code {
			return
		}
	}
	n.t.Errorf("A was never refused with %s", code)
}

func (n *neighbours) fillRecords() {
	n.untilRefused("limit_reached", 7000, func(i int) rig.Reply {
		return n.a[i%3].Try(fmt.Sprint("PUT S/env", i), `{"env": {"A": "`+randomText(60_000)+`"}}`)
	})
}

func (n *neighbours) fillAuditLog() {
	n.untilRefused("disk_full", 3000, func(int) rig.Reply {
		return n.a[0].Try("POST /v1/run", `{"code": "//`+randomText(1<<20-100)+`"}`)
	})
}

func (n *neighbours) fillDiskWithFiles() {
	n.untilRefused("disk_full", 100, func(i int) rig.Reply {
		return n.a[1].Try(fmt.Sprint("PUT S/writer/files?path=", i), randomText(8<<20))
	})
}

func (n *neighbours) fillDiskFromVM() {
	reply := n.a[1].Try("POST S/writer/exec", `{"command": "head -c 2300M /dev/urandom >~/large"}`)
	if !strings.Contains(reply.Body, "its share of it") {
		n.t.Errorf("A's write of 2.3 GB: %.300s", reply.Body)
	}
}

func (n *neighbours) keepIdleVMs() {
	n.untilRefused("overloaded", 36, func(i int) rig.Reply {
		return n.a[2].Try(fmt.Sprintf("POST S/idle%d/exec", i), `{"command": "true"}`)
	})
}

func (n *neighbours) fillMemory() {
	const greedy = `{"code": "const wait = (ms) => new Promise((done) => setTimeout(done, ms)); await wait(1500); ` +
		`globalThis.held = new Uint8Array(100 << 20).fill(1); await wait(5000)"}`
	var runs sync.WaitGroup
	var stopped atomic.Int64
	for range 32 {
		runs.Go(func() {
			if n.a[2].Try("POST /v1/run", greedy).Get("error.code") == "memory" {
				stopped.Add(1)
			}
		})
	}
	runs.Wait()
	if stopped.Load() == 0 {
		n.t.Error("runs that took three times the node's memory were not stopped")
	}
}

func (n *neighbours) sendLongLists() {
	list := strings.Repeat("0,", 8_000_000) + "0"
	for route, body := range map[string]string{
		"POST /v1/run":  `{"code": "1", "bindings": [` + list + `]}`,
		"POST S/x/exec": `{"argv": [` + list + `]}`,
		"POST /v1/mcp?sandbox=x": `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "x", ` +
			`"arguments": {"a": [` + list + `]}}}`,
		"POST /sandboxes": `{"metadata": [` + list[:400_001] + `]}`,
	} {
		reply := n.a[0].Try(route, body, "X-API-Key", n.a[0].Token)
		if !strings.Contains(reply.Body, "entries in all") {
			n.t.Errorf("%s: %d %.300s", route, reply.Status, reply.Body)
		}
	}
}

func (n *neighbours) cleanUp() {
	n.admin[0].Do(200, "PUT /v1/namespaces/a", `{"auditRetention": "1s"}`)
	for page := n.a[0].Do(200, "GET /v1/sandboxes?limit=20", ""); page.Get("sandboxes.#") != "0"; {
		var deletions sync.WaitGroup
		count, _ := strconv.Atoi(page.Get("sandboxes.#"))
		for i := range count {
			name := page.Get(fmt.Sprintf("sandboxes.%d.name", i))
			deletions.Go(func() { n.answers(n.a[i%3].Try("DELETE S/"+name, ""), "A's deletion", 204) })
		}
		deletions.Wait()
		if n.t.Failed() {
			n.t.FailNow()
		}
		page = n.a[0].Do(200, "GET /v1/sandboxes?limit=20", "")
	}
}

var memoryMetric = regexp.MustCompile(`\nsandbar_memory_bytes (\S+)`)

func (n *neighbours) memoryUsed(node int) float64 {
	used, err := strconv.ParseFloat(
		memoryMetric.FindStringSubmatch(n.admin[node].Do(200, "GET /metrics", "").Body)[1],
		64,
	)
	must(n.t, err)
	return used
}

func bytesBelow(dir string) (total int64) {
	filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil // The file has been removed meanwhile.
		}
		if info, err := entry.Info(); err == nil {
			total += info.Sys().(*syscall.Stat_t).Blocks * 512
		}
		return nil
	})
	return total
}
