package isolates

import (
	"context"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/jail"
)

// growForever is a WebAssembly module whose f grows its memory in an endless loop.
const growForever = `new WebAssembly.Instance(new WebAssembly.Module(new Uint8Array([0,97,115,109,1,0,0,0, 1,4,1,96,0,0, 3,2,1,0, 5,3,1,0,1,
	7,5,1,1,102,0,0, 10,14,1,12,0,3,64,65,32,64,0,26,12,0,11,11]))).exports.f()`

func TestHostileCodeIsStoppedAndItsNeighbourKeepsItsVariables(t *testing.T) {
	for _, c := range []struct {
		code, want string
		timeoutMs  int
		keeps      bool
	}{
		{"for (;;);", "!timeout: 200 ms", 200, true},
		{"for (;;) try { for (;;); } catch {} finally { continue }", "!timeout: ", 200, true},
		{"await 0; for (;;) await 0", "!timeout: ", 200, true},
		{"(function f() { queueMicrotask(f) })()", "!timeout: ", 200, true},
		{"/(a+)+$/.test('a'.repeat(99) + '!')", "!timeout: ", 200, true},
		{"({ toJSON() { for (;;); } })", "!timeout: ", 200, true},
		{"Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0)", "!timeout: ", 200, true},
		{"setInterval(() => {}, 1)", "!timeout: unref", 200, true},
		{"for (;;) console.log('flood')", "!timeout: ", 200, true},
		{"for (;;) require('fs').existsSync('x')", "!timeout: ", 200, true},
		{"try { new ArrayBuffer(2 ** 30) } catch {}; throw new Error('mine')", "!exception: mine", 0, true},
		{"var grown = new WebAssembly.Memory({ initial: 1 }); grown.grow(480); for (;;);", "!timeout: ", 200, true},
		{"(function f() { f() })()", "!exception: call stack", 0, true},
		{"new Array(2 ** 32 - 1).indexOf(1)", "!timeout: ", 200, false},
		{"for (;;) setTimeout(() => {}, 1e6)", "!memory: 32 MiB", 0, false},
		{"var a = []; for (;;) a.push({ a })", "!memory: ", 0, false},
		{"var m = new Map(); for (let i = 0; ; i++) try { m.set(i, [i]) } catch {}", "!memory: ", 0, false},
		{"new Array(1e9).fill(0)", "!memory: ", 0, false},
		{"'x'.repeat(2e8).split('')", "!memory: ", 0, false},
		{"var a = []; for (;;) a.push(new Uint8Array(1e6).fill(1))", "!memory: ", 0, false},
		{"var s = 'x'.repeat(4e8); s.indexOf('y')", "!memory: ", 0, false},
		{"Buffer.alloc(1e9)", "!memory: ", 0, false},
		{"new WebAssembly.Memory({ initial: 30000, maximum: 30000, shared: true })", "!memory: ", 0, false},
		{growForever, "!memory: ", 500, false},
		{"var a = []; for (;;) a.push(new Intl.DateTimeFormat('de'))", "!memory: ", 0, false},
	} {
		neighbour := newNotebook(t)
		n := newNotebook(t)
		if neighbour.isolate.worker != n.isolate.worker {
			t.Fatal("the two do not share a worker")
		}
		neighbour.want("let mine = 1", "null")
		n.want("let mine = 2", "null")
		check(t, c.code, n.run(sandbox.Run{Code: c.code, TimeoutMs: c.timeoutMs, MemoryMB: 32}), c.want)
		neighbour.want("mine", "1")
		if n.isolate.Lost() == c.keeps {
			t.Errorf("%s: lost = %v", c.code, n.isolate.Lost())
		} else if c.keeps {
			n.want("await new Promise(r => setTimeout(r, 1)); mine", "2")
		}
		pool.mu.Lock()
		// On a busy machine, collecting a full heap can outlast the grace. V8 has then not failed, so it has said
		// nothing.
		slow := strings.HasPrefix(c.want, "!memory") && n.isolate.worker.stderr.String() == ""
		if unstoppable := strings.Contains(c.code, "indexOf") || strings.Contains(c.code, "split") ||
			strings.Contains(c.code, "Array(1e9)"); !unstoppable && !slow &&
			n.isolate.worker.abandonedThreads > 0 {
			t.Errorf("%s: the worker was given up: %s", c.code, &n.isolate.worker.stderr)
		}
		pool.mu.Unlock()
		neighbour.isolate.Close()
		n.isolate.Close()
	}
}

func TestAWorkerThatGaveUpAThreadEndsWithItsLastIsolate(t *testing.T) {
	neighbour := newNotebook(t)
	n := newNotebook(t)
	n.want("'x'.repeat(2e8).split('')", "!memory: ")
	if newNotebook(t).isolate.worker == n.isolate.worker {
		t.Error("a draining worker took a new isolate")
	}
	neighbour.want("1", "1")
	neighbour.isolate.Close()
	<-n.isolate.worker.gone
}

func TestCPUTimeIsLimitedApartFromWallTime(t *testing.T) {
	waiting := once(t, sandbox.Run{Code: "await new Promise(r => setTimeout(r, 300))", CPUMs: 200})
	if u := waiting.Usage; waiting.Error != nil || u.WallMs < 299 || u.CPUMs <= 0 {
		t.Errorf("waiting: %+v", waiting)
	}
	spinning := once(t, sandbox.Run{Code: "for (;;);", CPUMs: 50})
	check(t, "spin", spinning, "!timeout: cpuMs")
	if spinning.Usage.CPUMs < 50 {
		t.Errorf("spinning: %+v", spinning)
	}
}

func TestOutputAndResultAreCut(t *testing.T) {
	got := once(
		t,
		sandbox.Run{Code: "for (let i = 0; i < 2e4; i++) { console.log('o'.repeat(99)); console.error('e') }; 1"},
	)
	if len(got.Stdout) != sandbox.MaxOutputBytes || got.Stderr != strings.Repeat("e\n", 2e4) || !got.Truncated ||
		string(got.Result) != "1" {
		t.Errorf("%d and %d bytes, truncated %v, %+v", len(got.Stdout), len(got.Stderr), got.Truncated, got.Error)
	}
	got = once(t, sandbox.Run{Code: "[NaN, Array.from({ length: 300 }, (_, i) => i)]"})
	if !strings.Contains(string(got.Result), "299") {
		t.Errorf("an unfit result was cut in silence: %s", got.Result)
	}
	got = once(t, sandbox.Run{Code: "'é'.repeat(5e6)"})
	if !got.Truncated || got.Error != nil || len(got.Result) > sandbox.MaxResultBytes {
		t.Errorf("%d bytes, truncated %v, %+v", len(got.Result), got.Truncated, got.Error)
	}
}

func TestOutputStreamsWhileTheCodeSpinsAndCancellationStopsIt(t *testing.T) {
	n := newNotebook(t)
	ctx, cancel := context.WithCancel(t.Context())
	got, err := n.isolate.Run(
		ctx,
		Job{
			Run: sandbox.Run{Code: "var v = 1; console.log('up'); for (;;);"},
			Print: func(context.Context, sandbox.Output) {
				cancel()
			},
		},
	)
	check(t, "spin", got, "!cancelled: ")
	if err != nil {
		t.Fatal(err)
	}
	n.want("v", "1")
}

func TestAKilledWorkerIsACrash(t *testing.T) {
	n := newNotebook(t)
	got, _ := n.isolate.Run(
		t.Context(),
		Job{Run: sandbox.Run{Code: "console.log(1); for (;;);"}, Print: func(context.Context, sandbox.Output) {
			n.isolate.worker.cmd.Process.Signal(syscall.SIGKILL)
		}},
	)
	check(t, "kill", got, "!crashed: ")
	if !n.isolate.Lost() {
		t.Error("the isolate is not lost")
	}
	newNotebook(t).want("1", "1")
}

func TestWorkersAreNotSharedAcrossNamespacesOrWithALoneSandbox(t *testing.T) {
	var workers []*process
	for _, tenant := range []Tenant{{Namespace: "a"}, {Namespace: "b"}, {Namespace: "a", Alone: "x"},
		{Namespace: "a", Alone: "y"}} {
		isolate, err := pool.Isolate(t.Context(), tenant)
		if err != nil || slices.Contains(workers, isolate.worker) {
			t.Fatalf("%+v shares a worker (%v)", tenant, err)
		}
		defer isolate.Close()
		workers = append(workers, isolate.worker)
	}
}

func TestAOneShotRunLeavesNothingBehind(t *testing.T) {
	const code = "const seen = [globalThis.mark, [].mark, require('fs').existsSync('f')]; " +
		"globalThis.mark = Array.prototype.mark = 1; require('fs').writeFileSync('f', ''); seen"
	randoms := map[string]bool{}
	for range 8 {
		check(t, code, once(t, sandbox.Run{Code: code}), "[null,null,false]")
		randoms[string(once(t, sandbox.Run{Code: "Math.random()"}).Result)] = true
	}
	if len(randoms) != 8 {
		t.Errorf("Math.random repeats: %v", randoms)
	}
}

func TestFromInsideAWorkerFilesSocketsAndProgramsAreRefused(t *testing.T) {
	for _, level := range jail.Levels {
		w, err := startProcess(level, pool.bytecode)
		if err != nil {
			t.Fatalf("%s: %v", level, err)
		}
		could, err := w.escapes()
		w.kill()
		// Without a jail every attempt gets through, which shows that they are real.
		if want := map[bool]int{true: 6}[level == jail.None]; err != nil || len(could) != want {
			t.Errorf("under %s a worker could %v (%v)", level, could, err)
		}
	}
}

func TestAWorkerIsKilledAfterGivingUpTooManyThreads(t *testing.T) {
	bystander := newNotebook(t)
	var hostile []*notebook
	for range maxAbandonedThreads + 1 {
		hostile = append(hostile, newNotebook(t))
	}
	for _, n := range hostile {
		bystander.want("1", "1")
		n.want("'x'.repeat(2e8).split('')", "!memory: ")
	}
	<-bystander.isolate.worker.gone
	if !bystander.isolate.Lost() {
		t.Error("the bystander was not told of its loss")
	}
}

func TestOnlyEmptyWorkersAreReaped(t *testing.T) {
	kept := newNotebook(t)
	kept.want("var v = 1", "null")
	left, err := pool.Isolate(t.Context(), Tenant{Namespace: "left"})
	if err != nil {
		t.Fatal(err)
	}
	left.Close()
	pool.Reap(0)
	<-left.worker.gone
	kept.want("v", "1")
}

func TestARunIsNotBlamedForTheBuffersThatAnEarlierOneWasAllowed(t *testing.T) {
	n := newNotebook(t)
	check(t, "300 MiB", n.run(sandbox.Run{Code: "var kept = new Uint8Array(300 << 20); 1", MemoryMB: 512}), "1")
	n.want("for (const end = Date.now() + 50; Date.now() < end; ); new Uint8Array(999).length", "999")
	n.want("try { new Uint8Array(20 << 20) } catch (e) { e.name }", `"RangeError"`)
}

// The buffers are never written to, so they take addresses and no memory.
func TestAtAWorkersLimitOfDataAnAllocationFailsAndNoVariableIsLost(t *testing.T) {
	var all []*notebook
	for range 14 {
		all = append(all, newNotebook(t))
		all[len(all)-1].want("let mine = 1", "null")
	}
	allocate := sandbox.Run{
		Code:     "try { globalThis.large = new ArrayBuffer(1e9); 'had' } catch (e) { e.name }",
		MemoryMB: 1024,
	}
	answers := map[string]int{}
	for _, n := range all {
		answers[string(n.run(allocate).Result)]++
	}
	if had, refused := answers[`"had"`], answers[`"RangeError"`]; had < 8 || refused == 0 || had+refused != len(all) {
		t.Error("the isolates answered", answers)
	}
	for _, n := range all {
		check(t, "mine", n.run(sandbox.Run{Code: "mine", MemoryMB: 1024}), "1")
	}
}
