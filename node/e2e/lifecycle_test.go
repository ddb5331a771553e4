package e2e

import (
	"fmt"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func await(a rig.API, name, path, want string) {
	a.T.Helper()
	rig.Eventually(a.T, fmt.Sprint(name, "'s ", path, " to be ", want), func() bool {
		return a.Try("GET S/"+name, "").Get(path) == want
	})
}

func TestTheClocks(t *testing.T) {
	a := start(t)
	const remember = "var v = 1; require('fs').writeFileSync('f', 'kept')"
	for name, spec := range map[string]string{
		"busy": `{"sleepAfter": "1ms", "deleteAfter": "1h"}`, "naps": `{"sleepAfter": "1ms"}`,
		"ages": `{"sleepAfter": "never"}`, "goes": "{}", "goes-asleep": "{}",
	} {
		a.Do(201, "PUT S/"+name, spec)
		a.Run(name, remember)
	}
	spin(a, "busy")
	next, _ := spin(a, "ages")
	a.Do(200, "PATCH S/ages", `{"maxLifetime": "1ms"}`)
	a.Do(200, "POST S/goes-asleep/sleep", "")
	a.Do(200, "PATCH S/goes-asleep", `{"deleteAfter": "1ms"}`)
	a.Do(200, "PATCH S/goes", `{"deleteAfter": "1ms"}`)

	expect(t, next(), `"code":"cancelled"`, "maxLifetime")
	await(a, "ages", "generation", "2")
	await(a, "naps", "state", "sleeping")
	await(a, "goes", "code", "sandbox_not_found")
	await(a, "goes-asleep", "code", "sandbox_not_found")
	a.Do(200, "GET S/busy", "").Has("state", "running")
	a.Do(200, "PATCH S/ages", `{"maxLifetime": "never"}`)
	for _, name := range []string{"naps", "ages"} {
		a.Run(name, "[typeof v, require('fs').readFileSync('f', 'utf8')]").
			Has("result", "[undefined kept]", "generation", "2")
	}
	rig.Eventually(t, "the audit event", func() bool {
		return a.Try("GET /v1/audit?sandbox=goes", "").Get("events.0.target") == "deleteAfter"
	})
}

func TestRestartAndDeleteEndARunInProgress(t *testing.T) {
	a := start(t)
	next, _ := spin(a, "a")
	a.Do(200, "POST S/a/restart", "").Has("generation", "2", "state", "running")
	expect(t, next(), `"code":"cancelled"`, "restarted")
	a.Do(200, "GET S/a/files?path=spun", "").Is("yes")
	next, _ = spin(a, "a")
	a.Do(204, "DELETE S/a", "")
	expect(t, next(), `"code":"cancelled"`, "deleted")
	a.Run("a", "require('fs').readdirSync('.')").Has("result", "[]", "generation", "1")
}

func TestMemoryPressureSleepsTheLeastRecentlyUsed(t *testing.T) {
	cfg := config(t.TempDir())
	self, _ := procfs.Self()
	status, _ := self.NewStatus()
	cfg.MemoryLimit = int64(status.VmRSS) + 800<<20
	a, _ := launch(t, cfg)
	a.Run("oldest", "var v = 1")
	for i := 0; a.Try("GET S/oldest", "").Get("state") == "running"; i++ {
		if i == 40 {
			t.Fatal("nothing slept under 4 GB of sandboxes")
		}
		a.Run(
			fmt.Sprint("big-", i),
			"var held = new Uint8Array(100e6).fill(1); await new Promise(r => setTimeout(r, 50))",
		)
		a.Run("favourite", "var calls = (calls ?? 0) + 1")
	}
	a.Run("favourite", "calls > 1").Has("result", "true", "generation", "1")
	a.Run("oldest", "typeof v").Has("result", "undefined", "generation", "2")
}

func TestTheGenerationTellsOfAWorkersDeath(t *testing.T) {
	a := start(t)
	a.Run("a", "var v = 1; require('fs').writeFileSync('f', '')")
	for _, pid := range workers() {
		syscall.Kill(pid, syscall.SIGKILL)
	}
	await(a, "a", "generation", "2")
	a.Run("a", "[typeof v, require('fs').existsSync('f')]").Has("result", "[undefined true]", "generation", "2")
}

func TestRequestsRacingWithSleepAllSucceed(t *testing.T) {
	a := start(t)
	var all sync.WaitGroup
	for range 4 {
		all.Go(func() {
			for range 25 {
				a.Try("POST S/a/run", `{"code": "require('fs').appendFileSync('log', 'x'); 1"}`).Has("result", "1")
				a.Try("POST S/a/sleep", "").Has("name", "a")
			}
		})
	}
	all.Wait()
	a.Do(200, "GET S/a/files?path=log", "").Is(strings.Repeat("x", 100))
}

func TestShutdownCommitsRelaxedWritesAndEndsWatches(t *testing.T) {
	cfg := config(t.TempDir())
	a, n := launch(t, cfg)
	a.Do(201, "PUT S/a", `{"durability": "relaxed"}`)
	a.Run("a", "1")
	next, _ := a.Stream("GET S/a/watch?path=none", "")
	a.Do(204, "PUT S/a/files?path=f", "kept")
	if err := n.Close(); err != nil {
		t.Fatal(err)
	}
	expect(t, next(), "error ", "shutting down")
	a, _ = launch(t, cfg)
	a.Do(200, "GET S/a", "").Has("state", "sleeping", "epoch", "2", "generation", "2")
	a.Do(200, "GET S/a/files?path=f", "").Is("kept")
	a.Do(200, "GET /v1/audit", "").Has("events.#", "3")
}

func TestNoRunFromBeforeARestoreWritesAfterIt(t *testing.T) {
	a := start(t)
	a.Do(204, "PUT S/a/files?path=f", "saved")
	id := a.Do(201, "POST S/a/snapshots", "").Get("id")
	for range 5 {
		next, _ := a.Stream(
			"POST S/a/run",
			`{"fresh": true, "code": "const fs = require('fs'); console.log(); `+
				`for (;;) fs.writeFileSync('f', 'late')"}`,
		)
		next()
		a.Do(200, "POST S/a/snapshots/"+id+"/restore", "")
		expect(t, next(), "restored")
		a.Do(200, "GET S/a/files?path=f", "").Is("saved")
	}
}

func TestAClockCountsOnlyFromTheLatestUse(t *testing.T) {
	a := start(t)
	a.Do(201, "PUT S/asleep", "")
	a.Do(201, "PUT S/checked", `{"deleteAfter": "3s"}`)
	a.Do(201, "PUT S/uploaded", `{"maxLifetime": "3s"}`)
	a.Do(204, "PUT S/uploaded/files?path=f", "")
	a.Do(201, "PUT S/timer", `{"deleteAfter": "3s"}`)
	rig.Eventually(t, "three seconds", func() bool {
		a.Do(200, "PUT S/checked", "")
		return a.Try("GET S/timer", "").Status == 404
	})
	a.Do(200, "PATCH S/asleep", `{"deleteAfter": "3s"}`)
	a.Run("uploaded", "await new Promise(r => setTimeout(r, 1200)); 1").Has("result", "1")
	a.Do(200, "GET S/asleep", "")
}

func TestAReaderThatStallsDoesNotHoldItsSandbox(t *testing.T) {
	a := start(t)
	next, _ := a.Stream("POST S/a/run", `{"code": "for (;;) console.log('x'.repeat(60000))", "timeoutMs": 1000}`)
	next()
	a.Run("a", "1").Has("result", "1")
	// Had that run waited for the stall to time out, this stream would be broken.
	last := ""
	for event := next(); event != ""; event = next() {
		last = event
	}
	expect(t, last, `"code":"timeout"`)
}

func TestATimeEndsABusySandboxAndSettingsOutlastItsNode(t *testing.T) {
	cfg := config(t.TempDir())
	a, n := launch(t, cfg)
	a.Do(201, "PUT S/stays", `{"sleepAfter": "never"}`)
	for _, field := range []string{"sleepAt", "deleteAt"} {
		next, _ := spin(a, field)
		a.Do(200, "PATCH S/"+field, fmt.Sprintf(`{%q: %q}`, field, time.Now().Format(time.RFC3339)))
		expect(t, next(), `"code":"cancelled"`)
	}
	await(a, "sleepAt", "state", "sleeping")
	await(a, "deleteAt", "code", "sandbox_not_found")
	a.Do(201, "PUT S/later", fmt.Sprintf(`{"deleteAt": %q}`, time.Now().Add(time.Second).Format(time.RFC3339Nano)))
	n.Close()
	a, _ = launch(t, cfg)
	await(a, "later", "code", "sandbox_not_found")
	a.Do(200, "GET S/stays", "").Has("spec.sleepAfter", "never")
	a.Run("sleepAt", "await new Promise(r => setTimeout(r, 1200)); require('fs').readFileSync('spun', 'utf8')").
		Has("result", "yes")
}
