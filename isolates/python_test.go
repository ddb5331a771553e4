package isolates

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

var pythonist = Tenant{Namespace: "python", Python: true}

func python(code string) sandbox.Run { return sandbox.Run{Code: code, Language: "python"} }

func (n *notebook) python(code, want string) sandbox.Result {
	n.t.Helper()
	result := n.run(python(code))
	check(n.t, code, result, want)
	return result
}

func TestPythonIsANotebook(t *testing.T) {
	rig.NotInQuickSuite(t, "starts Pyodide")
	n := notebookOf(t, pythonist)
	for _, c := range [][2]string{
		{"\ufeffx = 20\r\nx + 1", "21"},
		{"def twice(n):\n    return 2 * n\ntwice(_)", "42"},
		{"x;", "null"},
		{"", "null"},
		{"{1, 2}", `"{1, 2}"`},
		{"float('nan')", `"nan"`},
		{"{'å': [True, None]}", `{"\u00e5":[true,null]}`},
		{"x = 1\n1 +", `!syntax: File "cell-8.py", line 2`},
		{"x\ntwice(None)", "!exception: cell-2.py\", line 2, in twice\n    return 2 * n"},
		{"x", "20"},
		{"import sys; sys.exit()", "null"},
		{"sys.exit(3)", "!exception: SystemExit 3"},
		{"def f(): f()\nf()", "!exception: RecursionError"},
		{"import asyncio\nasync def later(n):\n    await asyncio.sleep(0.01)\n    return n\nawait " +
			"asyncio.gather(later(1), later(2))", "[1,2]"},
		{"asyncio.run(later(3))", "3"},
		{"await later(4)", "4"},
		{"import pickle, dataclasses\n@dataclasses.dataclass\nclass P: x: int\npickle.loads(pickle.dumps(P(1))).x",
			"1"},
		{"import bz2, decimal, hashlib, lzma, sqlite3, zlib, " +
			"xml.etree.ElementTree\nhashlib.sha256(lzma.decompress(lzma.compress(b'a'))).hexdigest()[:8]",
			`"ca978112"`},
		{"import subprocess; subprocess.run('ls')", "!exception: does not support processes"},
	} {
		n.python(c[0], c[1])
	}
	got := n.python("print('é', end=''); print('no', file=sys.stderr); 'a'", `"a"`)
	if got.Stdout != "é" || got.Stderr != "no\n" || got.Text != "'a'" ||
		got.ExecutionCount != n.runs {
		t.Errorf("%+v", got)
	}
	run := python("import os, lib.util; [input, os.environ['A'], sys.stdin.read(), sys.argv[1:], lib.util.n]")
	run.Input = json.RawMessage("[1]")
	run.Env = map[string]string{"A": "a"}
	run.Stdin = "in"
	run.Args = []string{"-v"}
	run.Modules = map[string]string{"lib/util.py": "n = 7"}
	check(t, run.Code, n.run(run), `[[1],"a","in",["-v"],7]`)
	n.python("[callable(input), 'A' in os.environ, 'lib.util' in sys.modules]", "[true,false,false]")

	const draw = "import os, random, uuid; ['x' in dir() or '_' in dir(), random.random(), os.urandom(8).hex(), " +
		"str(uuid.uuid4())]"
	var first, second []any
	json.Unmarshal(notebookOf(t, pythonist).run(python(draw)).Result, &first)
	json.Unmarshal(notebookOf(t, pythonist).run(python(draw)).Result, &second)
	if len(first) != 4 || first[0] != false || first[1] == second[1] || first[2] == second[2] || first[3] == second[3] {
		t.Errorf("two interpreters drew %v and %v", first, second)
	}
}

func TestPythonHasTheWorkspace(t *testing.T) {
	rig.NotInQuickSuite(t, "starts Pyodide")
	n := notebookOf(t, pythonist)
	js := newNotebook(t)
	js.files = n.files
	js.want(`var fs = require("fs"); fs.writeFileSync("mine.py", "n = 1"); fs.writeFileSync("gone", "")`, "null")
	n.python(`import mine, os, pathlib, shutil, sqlite3
os.makedirs("a/b"); pathlib.Path("a/b/é").write_bytes(bytes(range(256)) * 40_000)
os.symlink("a/b/é", "link"); os.symlink("/etc", "out"); os.utime("link", (0, 1e9)); shutil.copytree("a", "copy")
with open("log", "a") as log:
    log.write("one "); log.flush(); os.rename("log", "a/log"); log.write("two")
db = sqlite3.connect("db"); db.executescript("create table t(n); insert into t values (5)"); db.close()
[mine.n, os.path.exists("gone"), os.stat("copy/b/é").st_mtime, os.path.samefile("link", "a/b/é"), os.path.samefile("a", "copy"), sorted(os.listdir())]`,
		`[1,true,1000000000.0,true,false,["a","copy","db","gone","link","mine.py","out"]]`)
	js.want(
		`fs.rmSync("gone"); [fs.readFileSync("a/log", "utf8"), fs.readFileSync("copy/b/é")[10_239_999], `+
			`fs.statSync("a/log").mode.toString(8), fs.statSync("a").mode.toString(8)]`,
		`["one two",255,"100644","40755"]`,
	)
	n.python(
		`shutil.rmtree("copy"); [os.path.exists("gone"), len(open("link", "rb").read()), `+
			`sqlite3.connect("db").execute("select n from t").fetchone()]`,
		"[false,10240000,[5]]",
	)
	n.python(`open("gone")`, "!exception: FileNotFoundError")
	n.python(`open("mine.py", "x")`, "!exception: FileExistsError")
	n.python(`os.rmdir("a")`, "!exception: Directory not empty")
	n.python(`open("out/passwd")`, "!exception: FileNotFoundError")
	js.want(`fs.existsSync("copy")`, "false")
}

func TestPythonKeepsItsVariablesAtALimitUnlessItWillNotStop(t *testing.T) {
	rig.NotInQuickSuite(t, "starts Pyodide")
	n := notebookOf(t, pythonist)
	n.python("import asyncio, time; kept = 1", "null")
	for i, c := range []struct {
		sandbox.Run
		want string
	}{
		{sandbox.Run{Code: "while True: pass", TimeoutMs: 200}, `!timeout: cell-2.py", line 1`},
		{sandbox.Run{Code: "while True: pass", CPUMs: 100}, "!timeout: CPU time"},
		{sandbox.Run{Code: "time.sleep(1e6)", TimeoutMs: 200}, "!timeout: 200 ms"},
		{sandbox.Run{Code: "await asyncio.Future()", TimeoutMs: 200}, "!timeout: 200 ms"},
		{sandbox.Run{Code: "try: time.sleep(9)\nexcept BaseException: pass", TimeoutMs: 200}, "!timeout: 200 ms"},
		{sandbox.Run{Code: "bytearray(200 << 20)"}, "!memory: 128 MiB"},
		{sandbox.Run{Code: "len(bytearray(100 << 20))"}, "104857600"},
		{sandbox.Run{Code: "try: bytearray(200 << 20)\nexcept MemoryError: raise RuntimeError('too big')"},
			"!exception: too big"},
		// V8 collects many times before it refuses
		{sandbox.Run{Code: "try: bytearray(200 << 20)\nexcept MemoryError: time.sleep(9)", TimeoutMs: 2000},
			"!timeout: 2000 ms"},
		{sandbox.Run{Code: "x = []\nfor n in 1 << 20, 999, 99, 9:\n  try:\n    while True: x.append(bytes(n))\n  " +
			"except MemoryError: pass\nwhile True: x.append(str(len(x)))"}, "!memory: 128 MiB"},
		{sandbox.Run{Code: "del x; len(bytearray(300 << 20))", MemoryMB: 512}, "314572800"},
		{sandbox.Run{Code: "open('f', 'wb').write(bytes(99_999)); len(open('f', " +
			"'rb').read()) + sum(i & 0 for i in range(999_999))"}, "99999"},
		{sandbox.Run{Code: "bytearray(400 << 20)"}, "!memory: 128 MiB"},
		{sandbox.Run{Code: "with open('f', 'w') as f: f.write('rows'); time.sleep(9)", TimeoutMs: 200},
			"!timeout: 200 ms"},
		{sandbox.Run{Code: "open('f').read()"}, `"rows"`},
		{sandbox.Run{Code: "while True: open('f', 'a').write('x')", TimeoutMs: 200}, "!timeout: 200 ms"},
		{sandbox.Run{Code: "while True: pass", TimeoutMs: 1}, "!timeout: 1 ms"},
	} {
		if !rig.Full() && i > 5 { // the first six cover each kind of limit, and the rest take seconds
			break
		}
		c.Language = "python"
		check(t, c.Code, n.run(c.Run), c.want)
		n.python("kept", "1")
	}
	for i, c := range []struct {
		sandbox.Run
		want string
	}{
		// These limits are on processor time. On a busy machine, a limit on wall time could pass before the loop
		// begins.
		{sandbox.Run{Code: "sum(range(1 << 30, 1 << 60))", CPUMs: 500}, "!timeout: "},
		{sandbox.Run{Code: "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)\nwhile True: pass", CPUMs: 500},
			"!timeout: "},
		{sandbox.Run{Code: "import os; os._exit(1)"}, "!crashed: Python ended"},
	} {
		if !rig.Full() && i > 0 { // each case needs a new interpreter
			break
		}
		other := notebookOf(t, pythonist)
		other.python("1", "1") // An interpreter's first cell is slower than the rest.
		c.Language = "python"
		check(t, c.Code, other.run(c.Run), c.want)
		if !other.isolate.Lost() {
			t.Errorf("the interpreter is kept after %s", c.Code)
		}
	}
	n.python("kept", "1")
}

func TestPythonReachesOutOnlyThroughItsJob(t *testing.T) {
	rig.NotInQuickSuite(t, "starts Pyodide")
	s := newSite(t)
	job := Job{Fetch: s.transport.RoundTrip, Call: func(_ context.Context, call sandbox.Call) (json.RawMessage, error) {
		return call.Args, nil
	}}
	n := notebookOf(t, pythonist)
	for i, c := range [][2]string{
		{`json.load(urlopen(Request(base + "/echo", b"hi", {"X-One": "1"}, method="PUT")))`,
			`{"body":"hi","headers":["application/x-www-form-urlencoded","","1"],"length":2,"method":"PUT"}`},
		{`urlopen(base + "/mirror", iter([b"a" * 99_999, b"b"])).read()[-2:].decode()`, `"ab"`},
		{`urlopen(base + "/status/302?to=/status/201").headers.get_all("set-cookie")`, `["a=1","b=2"]`},
		{`urlopen(base + "/status/404")`, "!exception: HTTP Error 404: Not Found"},
		{`urlopen(base + "/broken").read()`, "!exception: OSError"},
		{`[len(urlopen(base + "/flood").read(1 << 20)) for _ in range(3)]`, "[1048576,1048576,1048576]"},
		{`urlopen(base + "/silent")`, "!timeout: "},
		{`import socket; s = socket.create_connection(("127.0.0.1", int(base.split(":")[2]))); ` +
			`s.sendall(b"GET /echo HTTP/1.0\r\n\r\n"); s.recv(9)`, "!exception: OSError"},
		{`env.db.query("a", {"b": 1})`, `["a",{"b":1}]`},
		{`env.db.drop()`, "!exception: was not handed env.db.drop"},
	} {
		job.Run = python("import json, os; from urllib.request import *; base = os.environ['BASE']\n" + c[0])
		job.Run.Env = s.env
		job.Run.Bindings = []string{"db.query"}
		if strings.Contains(c[1], "timeout") {
			job.Run.TimeoutMs = 500
		}
		run := n.isolate.Run
		if i == 0 { // a new interpreter takes most of a second, so only one case is a one-shot run
			run = func(ctx context.Context, job Job) (sandbox.Result, error) {
				return pool.RunOnce(ctx, pythonist, job)
			}
		}
		result, err := run(t.Context(), job)
		if err != nil {
			t.Fatal(err)
		}
		check(t, c[0], result, c[1])
		rig.Eventually(t, "its requests to end with the run", func() bool { return s.open.Load() == 0 })
	}
}

func TestAWaitForPythonCanBeLeftAndHoldsUpNoJavaScript(t *testing.T) {
	rig.NotInQuickSuite(t, "starts Pyodide")
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	ended := make(chan error, 99)
	for i := range cap(ended) { // each needs a start of Pyodide of its own
		go func() {
			_, err := pool.RunOnce(
				ctx,
				Tenant{Namespace: "once", Alone: fmt.Sprint(i), Python: true},
				Job{Run: python("1")},
			)
			ended <- err
		}()
	}
	if err := <-ended; err != nil {
		t.Fatal(err)
	}
	check(t, "1", once(t, sandbox.Run{Code: "1"}), "1")
	if len(ended) > 9 {
		t.Errorf("JavaScript waited for %d starts of Python", len(ended))
	}
	leave()
	left := 0
	for range cap(ended) - 1 {
		if errors.Is(<-ended, sandbox.Interrupted) {
			left++
		}
	}
	if left < 89 {
		t.Errorf("only %d ended without a start", left)
	}
}

func TestPyodideIsCheckedAndItsAbsenceNamed(t *testing.T) {
	dir := t.TempDir()
	os.WriteFile(dir+"/other.tgz", []byte("other"), 0o644)
	err := InstallPyodide(t.Context(), dir, dir+"/other.tgz")
	if err == nil ||
		!strings.Contains(err.Error(), "SHA-256") {
		t.Error(err)
	}
	bare, err := Start(Config{Log: slog.Default(), Pyodide: dir})
	if err != nil {
		t.Fatal(err)
	}
	defer bare.Close()
	_, err = bare.Isolate(t.Context(), pythonist)
	if !errors.Is(err, sandbox.TierRequired) ||
		!strings.Contains(err.Error(), "sandbar setup pyodide") {
		t.Error(err)
	}
}

func TestAnInterpretersFirstFailureAndASwallowedInterruptKeepItsVariables(t *testing.T) {
	n := notebookOf(t, pythonist)
	n.python("import time\nclass Slow:\n  def __del__(self):\n    while True: pass", "null")
	for _, code := range []string{"try: 1 / 0\nexcept Exception: time.sleep(9)", "Slow()\nwhile True: pass",
		"try: time.sleep(9)\nfinally: done = sum(1 for _ in range(99_999))"} {
		check(t, code, n.run(sandbox.Run{Code: code, Language: "python", TimeoutMs: 200}), "!timeout: 200 ms")
	}
	n.python("done", "99999")
}

func TestTimeThatAnInterruptedCellDoesNotRunCostsItNoVariables(t *testing.T) {
	n := notebookOf(t, pythonist)
	n.python("import time; kept = 1", "null")
	run := sandbox.Run{Code: "try: time.sleep(9)\nfinally: open('f', 'w')", Language: "python", TimeoutMs: 200}
	result, err := n.isolate.Run(t.Context(), Job{Run: run, Files: func() sandbox.Workspace {
		time.Sleep(time.Second)
		return n.files
	}})
	if err != nil {
		t.Fatal(err)
	}
	check(t, run.Code, result, "!timeout: 200 ms")
	n.python("kept", "1")
}
