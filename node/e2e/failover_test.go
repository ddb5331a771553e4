package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func TestAnOwnerThatIsCutOffNeitherCommitsNorReadsStale(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	old := c[1]
	entry := c[2]
	large := noise(1, 1<<20)
	old.place("a", large)
	old.place("b", "kept")
	old.Run("a", "var v = 1")
	changes, _ := entry.Stream("GET S/a/watch", "")
	running, _ := spin(entry.API, "b")

	stalled, send := io.Pipe()
	defer send.Close()
	uploaded := make(chan *http.Response)
	go func() {
		response, _ := entry.Open("PUT S/b/files?path=f", stalled)
		uploaded <- response
	}()
	io.WriteString(send, noise(2, 600_000))
	rig.Eventually(t, "more of the upload than can be sent again", func() bool {
		return old.stores(noise(2, 600_000)[300_000:])
	})

	old.port.Cut(true)
	doomed := make(chan rig.Reply)
	go func() { doomed <- old.Try("PUT S/b/files?path=f", "doomed") }()
	entry.holds("a", large)
	expect(t, running(), "error", "outcome_unknown")
	expect(t, changes(), "overflow")
	response := <-uploaded // although its client is still sending
	problem, _ := io.ReadAll(response.Body)
	expect(t, string(problem), `"interrupted"`)
	entry.Do(204, "PUT S/a/files?path=f", "new")
	expect(t, changes(), "modify")
	entry.Run("a", "typeof v").Has("result", "undefined", "generation", "2")
	entry.Do(200, "GET S/a", "").Has("epoch", "2")
	old.Do(503, "GET S/a/files?path=f", "")
	if reply := <-doomed; reply.Status != 503 {
		t.Errorf("a write without a lease: %d %s", reply.Status, reply.Body)
	}

	old.port.Cut(false)
	rig.Eventually(t, "the old owner to serve again", func() bool { return old.Try("GET /readyz", "").Status == 200 })
	old.holds("a", "new")
	old.holds("b", "kept")
	old.Run("a", "typeof v").Has("result", "undefined")
	c.settle()
	entry.holds("b", "kept")
}

func TestTheLeadersDeathCostsNoOtherNodeItsSandboxes(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1 ap2")
	for _, m := range c[1:] {
		m.place(m.cfg.Name, "x")
		m.Run(m.cfg.Name, "var v = 1")
	}
	c[0].kill()
	for _, m := range c[1:] { // the last does not vote
		m.Run(m.cfg.Name, "require('fs').writeFileSync('f', 'y'); v").Has("result", "1", "generation", "1")
	}
	c[3].awaitCluster("the revocation", func(r rig.Reply) bool { return r.Get("nodes.2.status") == "dead" })
	for _, m := range c[1:] {
		c[3].Run(m.cfg.Name, "v").Has("result", "1", "generation", "1")
	}
}

func TestWithoutAQuorumSandboxesAreSuspendedAndOneShotRunsGoOn(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	left := c[2]
	left.place("a", "x")
	left.Run("a", "var v = 1")
	user := rig.API{T: t, URL: left.URL, Token: left.Do(201, "POST /v1/tokens", "{}").Get("token")}
	c[0].kill()
	c[1].kill()
	left.Run("a", "v").Has("result", "1") // a warm call needs no leader

	user.Do(503, "POST S/new/run", `{"code": "1"}`).Has("code", "unavailable")
	for _, route := range []string{"POST S/a/run", "GET S/a", "GET S/a/files?path=f", "DELETE S/a", "GET /v1/sandboxes",
		"GET /readyz"} {
		if reply := user.Do(503, route, `{"code": "1"}`).
			Has("code", "unavailable"); reply.Header.Get("Retry-After") == "" {
			t.Errorf("%s lacks Retry-After", route)
		}
	}
	user.Do(200, "POST /v1/run", `{"code": "6 * 7"}`).Has("result", "42")
	left.Do(200, "GET /v1/cluster", "").Has("leader", "", "nodes.#", "3")

	c[1].begin()
	c[1].Do(200, "POST /v1/run", `{"code": "1"}`)
	rig.Eventually(t, "a quorum", func() bool { return left.Try("GET /readyz", "").Status == 200 })
	left.Run("a", "v").Has("result", "1", "generation", "1")
}

// appendWhile has runs append to some sandboxes through some nodes while do runs. None may
// fail, or be carried out twice.
func appendWhile(t *testing.T, through members, do func()) {
	var stopped atomic.Bool
	var writes atomic.Int64
	var all sync.WaitGroup
	for i := range 6 {
		all.Go(func() {
			for n, name := 1, fmt.Sprint("s", i); !stopped.Load(); n++ {
				reply := through[n%len(through)].Try(
					"POST S/"+name+"/run",
					`{"code": "require('fs').appendFileSync('log', '.'); require('fs').statSync('log').size"}`,
				)
				writes.Add(1)
				if reply.Get("result") != fmt.Sprint(n) {
					t.Errorf("write %d to %s: %d %s", n, name, reply.Status, reply.Body)
					stopped.Store(true)
				}
			}
		})
	}
	defer all.Wait()
	defer stopped.Store(true)
	more := func() {
		goal := writes.Load() + 24
		rig.Eventually(t, "writes", func() bool { return writes.Load() > goal || stopped.Load() })
	}
	more()
	do()
	more()
}

func TestAShutdownHandsOverSandboxesAndLeadership(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	for i := range 6 {
		c[0].place(fmt.Sprint("s", i), "x")
	}
	c[0].Do(201, "PUT S/relaxed", `{"durability": "relaxed"}`)
	appendWhile(t, c[1:], func() {
		c[0].Do(204, "PUT S/relaxed/files?path=f", "kept")
		if err := c[0].Close(); err != nil {
			t.Error(err)
		}
		if status := c[1].Do(200, "GET /v1/cluster", "").Has("nodes.1.status", "dead"); status.Get("leader") == "eu1" {
			t.Error("it still leads")
		}
	})
	c[1].holds("relaxed", "kept")
}

func TestADrainFailsNoRequestAndARemovedNodeLeavesItsLogs(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1 eu2", func(cfg *node.Config) { cfg.Region = cfg.Name[:2] })
	leaving := c[0]
	other := c[1]
	large := noise(3, 300_000)
	for i := range 6 {
		leaving.place(fmt.Sprint("s", i), large)
	}
	leaving.place("slow", "x")
	other.Do(409, "DELETE /v1/cluster/nodes/eu1", "").Has("code", "node_busy")
	other.Do(404, "POST /v1/cluster/nodes/none/drain", "")
	slow, _ := other.Stream(
		"POST S/slow/run",
		`{"code": "console.log(1); while (!require('fs').existsSync('go')) await new Promise(r => setTimeout(r, `+
			`20)); 'finished'"}`,
	)
	slow()

	appendWhile(t, c, func() {
		other.Do(204, "POST /v1/cluster/nodes/eu1/drain", "")
		leaving.Do(503, "GET /readyz", "")
		rig.Eventually(t, "the busy sandboxes to go", func() bool {
			return strings.Count(other.Try("GET /v1/sandboxes", "").Body, `"eu1"`) == 1
		})
		other.Do(409, "DELETE /v1/cluster/nodes/eu1", "")
		other.Do(204, "PUT S/slow/files?path=go", "")
		expect(t, slow(), "finished")
		other.awaitCluster("the drain", func(r rig.Reply) bool { return r.Get("nodes.1.drained") == "true" })
	})
	other.Do(200, "GET /v1/cluster", "").Has("nodes.1.status", "draining", "nodes.1.voter", "false", "nodes.1.replicas",
		"0", "nodes.2.voter", "true")
	if !c[3].stores(large) {
		t.Error("the other node in its region has no copy")
	}
	rig.Eventually(t, "its own copy to be erased", func() bool { return !leaving.stores(large) })

	leaving.Do(409, "DELETE /v1/cluster/nodes/eu1", "")
	leaving.kill() // a node that is drained may be unplugged
	other.awaitCluster("its death", func(r rig.Reply) bool { return r.Get("nodes.1.status") == "dead" })
	other.Do(204, "DELETE /v1/cluster/nodes/eu1", "")
	c[1:].settle()
	other.holds("s0", large)
	other.Do(200, "GET S/slow/usage", "").Has("runs", "1", "missingNodes", "<nil>")
	expect(t, other.Do(200, "GET /v1/audit?sandbox=slow", "").Body, "'finished'", `"node":"eu1"`)
}

func TestAnIdempotencyKeyRunsCodeAtMostOnce(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	const key, count = "Idempotency-Key",
		`{"code": "console.log('out'); require('fs').appendFileSync('f', '.'); Math.random()"}`
	c[1].Do(201, "PUT S/a", "{}", key, "create")
	c[2].Do(201, "PUT S/a", "{}", key, "create")
	c[2].Do(200, "PUT S/a", "{}", key, "another")
	c[2].Do(422, "PUT S/a", `{"sleepAfter": "1h"}`, key, "create").Has("code", "idempotency_key_reused")
	c[2].Do(400, "PUT S/a", "{}", key, strings.Repeat("k", 256))
	c[0].Do(200, "POST S/a/move", `{"node": "us1"}`)

	for _, route := range []string{"POST S/a/run", "POST /v1/run"} {
		replies := make([]rig.Reply, 9)
		var all sync.WaitGroup
		for i := range replies {
			all.Go(func() { replies[i] = c[i%3].Try(route, count, key, "run") })
		}
		all.Wait()
		for _, reply := range replies {
			reply.Has("stdout", "out\n").Is(replies[0].Body)
		}
		expect(
			t,
			c[0].Do(200, route, count, key, "run", "Accept", "text/event-stream").Body,
			"event: stdout",
			"b3V0Cg==",
			`"stdout":""`,
		)
		c[0].Do(422, route, `{"code": "1"}`, key, "run")
	}
	c[0].holds("a", ".")

	// A caller who leaves does not cancel it, and the answer follows the key, not the sandbox.
	const waiting = `{"code": "console.log('a'); while (!require('fs').existsSync('go')) await new Promise(r => ` +
		`setTimeout(r, 20)); console.log('b'); 5"}`
	for range 2 { // and a repeat's stream begins before there is an answer
		response, err := c[2].Open(
			"POST S/a/run",
			strings.NewReader(waiting),
			key,
			"left",
			"Accept",
			"text/event-stream",
		)
		if err != nil {
			t.Fatal(err)
		}
		response.Body.Close()
	}
	c[2].Do(204, "PUT S/a/files?path=go", "")
	c[2].Do(200, "POST S/a/run", waiting, key, "left").Has("result", "5", "stdout", "a\nb\n")
	c[0].Do(200, "POST S/a/move", `{"node": "ap1"}`)
	c[0].Do(200, "POST S/a/run", waiting, key, "left").Has("result", "5")

	c[1].kill()
	if reply := c[0].Do(503, "POST S/a/run", count, key, "run").
		Has("code", "outcome_unknown"); reply.Header.Get("Retry-After") != "" {
		t.Error("an unknown outcome invites a retry")
	}
	c[0].holds("a", ".")
	c[0].Do(204, "DELETE S/a", "")
	c[0].Do(404, "PUT S/a", "{}", key, "create")
}

func TestAPartitionHealsAfterGossipHasForgottenTheOtherSide(t *testing.T) {
	rig.OnlyInFullSuite(t, "lasts over a minute")
	c := newCluster(t, "eu1 us1 ap1 ap2")
	apart := c[3]
	apart.place("a", "x")
	apart.port.Cut(true)
	time.Sleep(75 * time.Second) // memberlist forgets the dead after 30 s
	apart.port.Cut(false)
	c.settle()
	for _, m := range c {
		m.awaitCluster("round trips to all three others", func(r rig.Reply) bool {
			return strings.Count(r.Body, `"roundTripMs":0,`) == 1
		})
	}
	apart.holds("a", "x")
}
