package engine

import (
	"bytes"
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/prometheus/procfs"
)

const boot = `const native = exports;
globalThis.native = native;
return (op, arg) => op === "eval" ? String((0, eval)(arg)) : op === "describe" ? String(arg) : undefined;`

func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	started := make(chan struct{})
	go func() {
		Start(func(string) ([]byte, error) { return []byte(boot), nil })
		close(started)
	}()
	<-started
	os.Exit(m.Run())
}

type echo struct{}

func (echo) Parked() {}
func (echo) Call(op string, args, body []byte) (Reply, error) {
	if op == "fail" {
		return Reply{}, errors.New(string(args))
	}
	return Reply{Data: append(args[:len(args):len(args)], body...), Binary: op == "bytes"}, nil
}

func armed(t testing.TB, limit int64) *Isolate {
	i, err := New("boot")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(i.Dispose)
	i.Arm(echo{}, limit)
	return i
}

func TestDeclaredLayoutsMatchV8(t *testing.T) {
	i := armed(t, 32<<20)
	for code, want := range map[string]string{
		`native(0, "text", "é", new Uint8Array([33]))`:                             "é!",
		`new Uint8Array(native(0, "bytes", "a", "\0")).join()`:                     "97,0",
		`try { native(0, "fail", "why") } catch (e) { e }`:                         "why",
		`native(8, native(2, "await 1; 2", ""))[0]`:                                "0",
		`try { native(2, "\n  1 +* 2", "") } catch (e) { e[0].name + e.slice(1) }`: "SyntaxError2,6",
		`native(3, "return __dirname", "f")(1, 2, 3, 4, 5)`:                        "5",
		`native(4, "import 'a'; import 'b'", "m").slice(1)`:                        "a,b",
		`native(5, native(4, "export const x = 7", "m")[0])[0].x`:                  "7",
		`native(7, new Uint8Array(native(6, "ü\ud800")))`:                          "ü\ufffd",
		`native(8, new Set([4, 5]).values())[0]`:                                   "4,5",
		`try { native(2, 1, 2) } catch (e) { e.message }`:                          "source and name must be strings",
	} {
		if got, err := i.Turn("eval", []byte(code)); err != nil || string(got) != want {
			t.Errorf("%s = %q, %v; want %q", code, got, err, want)
		}
	}
}

func TestEveryKindOfBufferCountsAgainstTheLimit(t *testing.T) {
	for _, make := range []string{
		`new Uint8Array(n)`,
		`new SharedArrayBuffer(n)`,
		`new ArrayBuffer(n, {maxByteLength: 2 * n})`,
		`new WebAssembly.Memory({initial: n >> 16})`,
		`new WebAssembly.Memory({initial: n >> 16, maximum: 999, shared: true})`,
		`(m => (m.grow(n >> 16), m))(new WebAssembly.Memory({initial: 0}))`,
	} {
		i := armed(t, 32<<20)
		setup := `var n = 5 << 20, kept = [], make = () => ` + make + ";"
		if _, err := i.Turn("eval", []byte(setup+`for (let k = 0; k < 30; k++) make()`)); err != nil || i.Refused() {
			t.Errorf("%s: garbage was counted: %v", make, err)
		}
		got, err := i.Turn("eval", []byte(`try { while (kept.length < 99) kept.push(make()) } catch {} kept.length`))
		if string(got) != "6" || !i.Refused() {
			t.Errorf("%s: kept %s of 5 MiB under 32 MiB (%v)", make, got, err)
		}
	}
}

func TestHeapLimitMovesBothWays(t *testing.T) {
	const hold100MiB = `{ const kept = []; for (let k = 0; k < 100; k++) kept.push(new Array(1 << 18).fill(k)) }`
	i := armed(t, 256<<20)
	if _, err := i.Turn("eval", []byte(hold100MiB)); err != nil {
		t.Fatalf("under 256 MiB: %v", err)
	}
	i = armed(t, 16<<20)
	if _, err := i.Turn("eval", []byte(hold100MiB)); err != ErrStopped || !i.Exhausted() {
		t.Fatalf("under 16 MiB: %v", err)
	}
}

func TestStoppedIsolateKeepsVariablesAndDropsMicrotasks(t *testing.T) {
	i := armed(t, 32<<20)
	go func() {
		for i.CPU() < 20*time.Millisecond {
			time.Sleep(time.Millisecond)
		}
		i.Stop()
	}()
	_, err := i.Turn("eval", []byte(`var x = 1; Promise.resolve().then(() => { x = 2 }); for (;;);`))
	if err != ErrStopped {
		t.Fatal(err)
	}
	i.Arm(echo{}, 32<<20)
	i.Turn("microtasks", nil)
	if got, err := i.Turn("eval", []byte("x")); string(got) != "1" {
		t.Fatalf("x = %s, %v", got, err)
	}
}

// filled lists the pages of this process that hold nothing but one byte.
func filled(t *testing.T, with byte) (pages []int64) {
	self, _ := procfs.Self()
	maps, err := self.ProcMaps()
	memory, err2 := os.Open("/proc/self/mem")
	if err := errors.Join(err, err2); err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	page := make([]byte, 4096)
	for _, m := range maps {
		for at := m.StartAddr; at < m.EndAddr && m.Perms.Write && m.EndAddr-m.StartAddr <= 32<<20; at += 4096 {
			memory.ReadAt(page, int64(at))
			if bytes.Count(page, []byte{with}) == len(page) {
				pages = append(pages, int64(at))
			}
			clear(page)
		}
	}
	return pages
}

func TestKeptPagesHoldNothingOfTheIsolateBefore(t *testing.T) {
	KeepPages()
	for _, size := range []string{"2e4", "1e6", "2e4"} { // within a page of V8's, and on pages of its own
		i, err := New("boot")
		if err != nil {
			t.Fatal(err)
		}
		i.Arm(echo{}, 32<<20)
		_, err = i.Turn("eval", []byte(`globalThis.secret = "\xa7".repeat(`+size+`); secret.indexOf("a")`))
		before := filled(t, 0xa7)
		i.Dispose()
		if after := filled(t, 0xa7); err != nil || len(before) < 3 || len(after) > 0 {
			t.Fatalf("of %s bytes, %d pages were found before and %d after (%v)", size, len(before), len(after), err)
		}
	}
}
