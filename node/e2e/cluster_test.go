package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
)

func TestEveryNodeReachesTheSameSandbox(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	owner := c[1]
	entry := c[2]
	owner.place("a", "small")
	owner.Run("a", "var n = 0")
	for i, m := range c {
		m.Run("a", "++n").Has("result", fmt.Sprint(i+1))
		m.Do(200, "GET S/a", "").Has("node", "us1", "region", "us1", "state", "running", "copies", "3")
	}

	changes, _ := entry.Stream("GET S/a/watch", "")
	large := noise(1, 1<<20)
	entry.Do(204, "PUT S/a/files?path=f", large)
	expect(t, changes(), "change", "/workspace/f")
	c[0].holds("a", large)
	entry.Do(206, "GET S/a/files?path=f", "", "Range", "bytes=-3").Is(large[len(large)-3:])
	entry.Do(416, "GET S/a/files?path=f", "", "Range", "bytes=9999999-")
	entry.Do(412, "PUT S/a/files?path=f", large[:300_000], "If-None-Match", "*")
	entry.Do(204, "PUT S/b/archive", entry.Do(200, "GET S/a/archive", "").Body)
	owner.holds("b", large)
	entry.Do(404, "GET S/a/files?path=%ff", "").Is(owner.Try("GET S/a/files?path=%ff", "").Body)
	entry.Do(200, "GET S/a/dir", "").Is(owner.Try("GET S/a/dir", "").Body)

	_, hangUp := spin(entry.API, "a")
	hangUp()
	owner.Run("a", "n").Has("result", "3") // it would queue behind a run that was not cancelled

	issued := c[0].Do(201, "POST /v1/tokens", "{}")
	user := rig.API{T: t, URL: entry.URL, Token: issued.Get("token")}
	next, _ := spin(user, "a")
	user.Do(200, "GET /v1/cluster", "").Has("leader", "eu1", "nodes.0.address", "<nil>", "sandboxes", "0")
	user.Do(403, "POST /v1/cluster/nodes/us1/drain", "")
	c[0].Do(204, "DELETE /v1/tokens/"+issued.Get("id"), "")
	user.Do(401, "GET S/a", "")
	expect(t, next(), "result", "cancelled", "revoked")

	changes, _ = entry.Stream("GET S/a/watch", "")
	entry.Do(204, "DELETE S/a", "")
	entry.Do(204, "DELETE S/b", "")
	expect(t, changes(), "error", "sandbox_not_found")
	for _, m := range c {
		m.Do(404, "GET S/a", "")
		rig.Eventually(t, "a deleted sandbox to be erased", func() bool { return !m.stores(large) })
	}
}

func TestTwoHundredFirstRequestsMakeOneSandbox(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	for route, body := range map[string]string{"PUT S/made": "{}",
		"POST S/run/run": `{"code": "globalThis.n = (globalThis.n ?? 0) + 1"}`} {
		var all sync.WaitGroup
		var mu sync.Mutex
		answers := map[string]int{}
		for i := range 200 {
			all.Go(func() {
				reply := c[i%3].Try(route, body)
				mu.Lock()
				defer mu.Unlock()
				answers[fmt.Sprint(reply.Status, " ", reply.Get("id"), " ", reply.Get("result"))]++
			})
		}
		all.Wait()
		if id := c[0].Try("GET S/made", "").Get("id"); body == "{}" &&
			(answers["201 "+id+" <nil>"] != 1 || answers["200 "+id+" <nil>"] != 199) {
			t.Error(answers)
		} else if body != "{}" &&
			(len(answers) != 200 || answers["200 <nil> 200"] != 1) {
			t.Error(answers)
		}
	}
	c[1].Do(200, "GET /v1/cluster", "").Has("sandboxes", "2")
}

func TestListingsAuditAndUsageAreTheSameOnEveryNode(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1 ap2")
	for i, m := range c {
		m.place(fmt.Sprint("s", i), "x")
		m.Do(200, "POST S/s0/move", `{"node": "`+m.cfg.Name+`"}`).Has("node", m.cfg.Name)
		c[0].Run("s0", fmt.Sprint(i))
		m.Do(201, "POST /v1/tokens", "{}")
	}
	spin(c[0].API, "s1")
	c[0].Do(200, "POST S/s2/sleep", "")
	c[0].holds("s0", "x")
	rig.Eventually(t, "the slow run's event", func() bool {
		return strings.Contains(c[0].Try("GET /v1/audit", "").Body, "run.progress")
	})
	c.settle()
	for _, route := range []string{"/v1/sandboxes", "/v1/tokens", "/v1/audit", "/v1/audit?sandbox=s0&limit=3"} {
		for _, m := range c[1:] {
			m.Do(200, "GET "+route, "").Is(c[0].Do(200, "GET "+route, "").Body)
		}
	}
	c[3].Do(200, "GET /v1/sandboxes", "").
		Has("sandboxes.0.node", "ap2", "sandboxes.1.awakeReason", "run", "sandboxes.2.state", "sleeping")
	for _, m := range c {
		m.Do(200, "GET S/s0/usage", "").Has("runs", "4", "bytesWritten", "1", "bytesRead", "1", "storedBytes", "1",
			"cpuMs", c[0].Do(200, "GET S/s0/usage", "").Get("cpuMs"))
	}

	var runs []string
	for cursor := ""; cursor != "<nil>"; {
		page := c[len(runs)%4].Do(200, "GET /v1/audit?sandbox=s0&limit=1&cursor="+cursor, "")
		cursor = page.Get("nextCursor")
		if page.Get("events.0.action") == "run" {
			runs = append(runs, page.Get("events.0.code")+page.Get("events.0.node"))
		}
	}
	if got := strings.Join(runs, " "); got != "3ap2 2ap1 1us1 0eu1" {
		t.Errorf("the runs were %s", got)
	}
	c[3].Close()
	c[0].Do(200, "GET /v1/audit", "").Has("missingNodes", "[ap2]")
	c[1].Do(200, "GET S/s0/usage", "").Has("missingNodes", "[ap2]", "runs", "3")
}

func TestAJurisdictionBindsFilesAuditAndMoves(t *testing.T) {
	c := newCluster(t, "us1 eu1 eu2 ap1")
	outside := c[0]
	secret := noise(2, 100_000)
	outside.Do(409, "PUT S/far", `{"jurisdiction": "mars"}`).Has("code", "unplaceable")
	outside.Do(404, "GET S/far", "")
	outside.Do(201, "PUT S/a", `{"jurisdiction": "eu", "region": "eu2"}`).Has("copies", "2")
	outside.Do(204, "PUT S/a/files?path=f", secret)
	outside.Run("a", "1")
	outside.holds("a", secret)
	outside.Do(201, "POST S/a/fork", `{"name": "b"}`)
	outside.holds("b", secret)
	for body, status := range map[string]int{`{"node": "us1"}`: 409, `{"region": "ap1"}`: 409,
		`{"region": "moon"}`: 409, `{}`: 400, `{"region": "eu1"}`: 200} {
		outside.Do(status, "POST S/a/move", body)
	}
	for _, m := range c {
		if inside := m.cfg.Jurisdiction == "eu"; m.stores(secret) != inside {
			t.Errorf("%s holds the file: %v", m.cfg.Name, !inside)
		}
	}
	if events := outside.Do(200, "GET /v1/audit?sandbox=a", "").Body; strings.Count(events, `"node":"eu`) != 8 ||
		strings.Contains(events, `"node":"us1","actor"`) {
		t.Errorf("the events are %s", events)
	}

	outside.Do(200, "PUT /v1/namespaces/default", `{"defaultSpec": {"jurisdiction": "eu"}}`)
	outside.Do(200, "POST /v1/run", `{"code": "7"}`)
	outside.Do(200, "GET /v1/audit", "").Has("events.0.node", "us1", "events.0.code", "<nil>")

	// Of two replicas, both are needed for a write. One is enough for a read.
	c[2].Close()
	outside.Do(503, "PUT S/a/files?path=f", "new").Has("code", "unavailable")
	outside.holds("a", secret)
	outside.Do(409, "POST /v1/cluster/nodes/eu1/drain", "").Has("code", "node_busy")
	c[2].start()
	outside.Do(204, "PUT S/a/files?path=f", "new")
}

func TestAFullNodeShedsSandboxes(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	full := c[1]
	full.place("old", "x")
	full.Do(200, "POST S/old/sleep", "")
	full.Close()
	full.cfg.MemoryLimit = 1
	full.start()
	c[0].awaitCluster("the news", func(r rig.Reply) bool { return r.Get("nodes.1.full") == "true" })
	c[0].Do(201, "PUT S/new", `{"region": "us1"}`).Has("node", "eu1")
	full.Do(200, "POST S/old/move", `{"node": "us1"}`).Has("node", "us1")
	full.Run("old", "1").Has("result", "1")
	full.Do(200, "GET S/old", "").Has("node", "eu1")
}

func TestNodesThatDoNotBelongAreToldWhy(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	refused := func(m *member, why string) {
		t.Helper()
		m.begin()
		rig.Eventually(t, "a refusal", func() bool { return m.Err() != nil })
		expect(t, m.Err().Error(), why)
		m.Close()
	}
	refused(
		c.another(t, "ap1", func(cfg *node.Config) { cfg.ClusterKey = mesh.NewKey().Text() }),
		"another cluster key",
	)
	refused(c.another(t, "us1"), `a node named "us1" is running at `+c[1].cfg.PeerListen)
	c[1].Close()
	twin := c[:1].another(t, "us1", func(cfg *node.Config) { os.CopyFS(cfg.DataDir, os.DirFS(c[1].cfg.DataDir)) })
	c[1].start()
	twin.cfg.Join = append(twin.cfg.Join, c[1].cfg.PeerListen)
	refused(twin, "with a copy of this data directory")
	c[1].Run("a", "1")

	// A member of another cluster, with the same key, is pointed at this one.
	stray := members{}.another(t, "ap2", func(cfg *node.Config) { cfg.ClusterKey = c[0].cfg.ClusterKey }).start()
	stray.Close()
	stray.cfg.Join = []string{c[0].cfg.PeerListen}
	stray.cfg.Bootstrap = false
	refused(stray, "belongs to cluster")
	c[0].Do(200, "GET /v1/cluster", "").Has("nodes.#", "2", "nodes.1.status", "alive")

	for why, change := range map[string]func(*node.Config){
		"--name ap2":          func(cfg *node.Config) { cfg.Name = "other" },
		"--region is":         func(cfg *node.Config) { cfg.Region = "a b" },
		`has "a.test:70710"`:  func(cfg *node.Config) { cfg.Join = []string{"a.test:70710"} },
		"--join has":          func(cfg *node.Config) { cfg.Join = []string{"no-port"} },
		"SANDBAR_CLUSTER_KEY": func(cfg *node.Config) { cfg.ClusterKey = "" },
		"sandbar keygen":      func(cfg *node.Config) { cfg.ClusterKey = "password" },
		"another node may":    func(cfg *node.Config) { cfg.DataDir = c[0].cfg.DataDir },
		"has lost its chunks": func(cfg *node.Config) {
			cfg.DataDir = t.TempDir()
			os.Mkdir(cfg.DataDir+"/raft", 0o700)
		},
		"has lost its Raft log": func(cfg *node.Config) {
			cfg.DataDir = twin.cfg.DataDir
			cfg.Name = "us1"
			os.RemoveAll(cfg.DataDir + "/raft/log")
		},
		"--bucket takes": func(cfg *node.Config) { cfg.Bucket = "s3://bucket" },
	} {
		cfg := stray.cfg
		cfg.PeerConn = nil
		cfg.PeerListen = "127.0.0.1:0"
		change(&cfg)
		if _, err := node.Start(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%v, want %q", err, why)
		}
	}
}

func TestAFounderThatLostItsDiskAndStartedFirstDoesNotStopTheOthers(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	c[1].place("a", "kept")
	for _, m := range c {
		m.kill()
	}
	os.RemoveAll(c[0].cfg.DataDir)
	c[0].start() // nobody is there to tell it not to found another cluster
	c[1].begin()
	if err := ready(c[1].Node, 3*time.Second); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("a member that should wait for a quorum: %v", err)
	}
	c[2].start()
	rig.Eventually(t, "the cluster", func() bool { return c[2].Try("GET S/a/files?path=f", "").Body == "kept" })
}

func TestTheClusterKeyRotatesWhileTheClusterServes(t *testing.T) {
	rig.OnlyInFullSuite(t, "restarts every node several times")
	c := newCluster(t, "eu1 us1 ap1")
	old := c[0].cfg.ClusterKey
	next := mesh.NewKey().Text()
	for _, keys := range []string{old + "," + next, next} {
		for i, m := range c {
			m.Close()
			m.cfg.ClusterKey = keys
			c[(i+1)%3].Run("a", "require('fs').appendFileSync('f', '.')")
			m.start()
		}
	}
	c[0].holds("a", "......")
	stale := c.another(t, "ap2", func(cfg *node.Config) { cfg.ClusterKey = old }).begin()
	if ready(stale.Node, time.Minute) == nil {
		t.Error("the old key still works")
	}
	if reply := c[0].Try("GET /readyz", ""); reply.Status != http.StatusOK {
		t.Error(reply.Body)
	}
}

func TestADeletedSandboxsUsageIsDroppedFromEveryNode(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	metered := func(id string) (nodes int) {
		for i, m := range c {
			readings, err := mesh.Method[map[string]string, usage.Readings]{
				Name: "usage",
				Lane: mesh.Requests,
			}.Call(
				t.Context(),
				c[1-i].Registry().Members.Mesh(),
				m.Registry().Members.Self().ID,
				map[string]string{"id": id},
			)
			if err != nil {
				t.Fatal(err)
			}
			nodes += len(readings)
		}
		return nodes
	}
	for name, remove := range map[string]func(){
		"asked":   func() { c[0].Do(204, "DELETE S/asked", "") },
		"expired": func() { c[0].Do(200, "PATCH S/expired", `{"deleteAfter": "1ms"}`) },
	} {
		c[0].place(name, "x")
		id := c[0].Do(200, "POST S/"+name+"/move", `{"node": "us1"}`).Get("id")
		c[0].Run(name, "1")
		if metered(id) != 2 {
			t.Fatalf("%d nodes have metered %s", metered(id), name)
		}
		remove()
		rig.Eventually(t, "the usage to go", func() bool { return metered(id) == 0 })
	}
}
