package e2e

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

// TestConformance is what every driver must do.
func TestConformance(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		t.Parallel()
		cfg := config(t.TempDir())
		internet := rig.NewInternet(t)
		use(&cfg)
		outward(&cfg, internet)
		a, _ := launch(t, cfg)
		for _, c := range []struct {
			name string
			test func(*testing.T, box)
			slow bool
		}{
			{"Exec", execs, false}, {"Streams", streams, true}, {"Processes", processes, true},
			{"OneWorkspace", oneWorkspace, true},
			{"FilesAnywhere", filesAnywhere, true}, {"Watch", watchAcrossTiers, true}, {"Previews", previews, true},
			{"SleepCycles", sleepCycles, false}, {"DiskSleep", diskSleep, true},
			{"SnapshotsAndForks", snapshotsAndForks, true},
			{"BackgroundWrites", backgroundWrites, true}, {"Quota", overQuota, true},
			{"MappedWrites", mappedWrites, true}, {"Stalls", stalls, true},
			{"TopOfTheWorkspace", topOfTheWorkspace, true}, {"HardLinks", hardLinks, false},
			{"OneMount", oneMount, true}, {"Uploads", uploads, true},
			{"LinksAcrossBoots", linksAcrossBoots, true},
			{"DeletedFiles", deletedFiles, true}, {"BusyConnections", busyConnections, true},
			{"ChangedImage", changedImage, true},
			{"Shells", shells, true}, {"ControlKeys", controlKeys, true}, {"Activity", guestActivity, true},
			{"SlowViewer", slowViewer, true},
			{"Runs", runsInTheVM, true}, {"Tools", tools, true}, {"ForkBomb", forkBomb, true},
			{"MemoryHog", memoryHog, true}, {"FullDisk", fullDisk, true},
			{"Kits", kits, true}, {"Claims", claims, true}, {"Python", python, true}, {"Contexts", contexts, true},
			{"Programs", programs, true}, {"Spreadsheet", spreadsheet, true},
			{"Network", func(t *testing.T, b box) { network(t, b, internet) }, true},
			{"RemoveEverything", removeEverything, true}, {"Crashes", crashes, true},
		} {
			t.Run(c.name, func(t *testing.T) {
				if c.slow && !rig.Full() && driver == "qemu" {
					t.Skip("is slow by emulation; make test-full runs it, and as root make test runs it under gVisor")
				}
				b := newBox(a, t, c.name, `"env": {"FROM": "spec"}`)
				b.sh("true")
				b.do(200, "GET", "", "").Has("driver", driver, "state", "running")
				c.test(t, b)
			})
		}
	})
}

func execs(t *testing.T, b box) {
	b.exec(`echo "$USER $HOME $PWD $FROM $X"; echo no >/dev/stderr; exit 3`, `"env": {"X": "a b"}`).
		Has(
			"stdout",
			"user /home/user /workspace spec a b\n",
			"stderr",
			"no\n",
			"exitCode",
			"3",
			"timedOut",
			"false",
			"generation",
			"1",
		)
	b.do(200, "POST", "/exec", `{"argv": ["printf", "%s|", "$HOME", "a b", ""], "cwd": "/etc", "user": "root"}`).
		Has("stdout", "$HOME|a b||")
	b.do(200, "POST", "/exec", `{"argv": ["nothing"]}`).Has("exitCode", "127", "stderr", "nothing: command not found\n")
	b.prints(`echo in | sudo sh -c 'id -un; cat'; sudo -u nobody id -un; sudo false || echo $?`, "root\nin\nnobody\n1")
	b.prints(`sudo -iu root pwd; A=kept sudo -Eunobody printenv A; sudo --user=nobody -- id -un`, "/root\nkept\nnobody")
	b.prints(`umask 077; sudo sh -c umask; umask 000; sudo sh -c umask`, "0077\n0022")
	b.exec("kill -TERM $$").Has("exitCode", "143", "signal", "SIGTERM")
	input := noise(1, 700_000)
	b.exec("sha256sum", `"stdinBase64": "`+base64.StdEncoding.EncodeToString([]byte(input))+`"`).
		Has("stdout", fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(input))))
	b.exec("true", `"stdin": "`+strings.Repeat("unread", 100_000)+`"`).Has("exitCode", "0")
	for body, cause := range map[string]string{
		`{}`: "either command", `{"command": "x", "argv": ["x"]}`: "either command", `{"command": "\u0000"}`: "NUL",
		`{"command": "x", "cwd": "/none"}`: "/none", `{"command": "x", "user": "nemo"}`: "nemo",
	} {
		expect(t, b.do(400, "POST", "/exec", body).Get("detail"), cause)
	}

	// A child that holds the pipe neither blocks its parent's answer nor dies of it.
	b.exec("(sleep 0.2; echo late; touch survived; sleep 1000) & echo early").Has("stdout", "early\n")
	b.sh("until test -e survived; do sleep 0.1; done")
	b.exec("echo begun; sleep 2000 & timeout 900 sleep 2000; true", `"timeoutMs": 1500`).
		Has("timedOut", "true", "exitCode", "137")
	b.sh("until ! pgrep -f 'sleep 200[0]'; do sleep 0.1; done")
	nested := b.spawn("setsid sleep 2002 & timeout 900 sleep 2001; true")
	b.sh("until pgrep -fx 'sleep 2001' && pgrep -fx 'sleep 2002'; do sleep 0.1; done")
	b.do(204, "POST", nested+"/signal", "{}")
	b.sh("until ! pgrep -f 'sleep 200[1]'; do sleep 0.1; done; pkill -fx 'sleep 2002'")

	for range 2 {
		b.Do(200, "POST "+b.path+"/exec", command("echo x >>once; cat once"), "Idempotency-Key", "k").
			Has("stdout", "x\n")
	}
	b.do(200, "PATCH", "", `{"tier": "isolate"}`)
	b.do(200, "POST", "/restart", "").Has("generation", "2")
	b.do(409, "POST", "/exec", command("true")).Has("code", "tier_required")
}

// gather returns what a stream printed, and its last event.
func gather(next func() string) (stdout, stderr, last string) {
	var streams [2]strings.Builder
	for event := next(); event != ""; event = next() {
		var chunk struct{ Data []byte }
		name, data, _ := strings.Cut(event, " ")
		json.Unmarshal([]byte(data), &chunk)
		if name == "stderr" {
			streams[1].Write(chunk.Data)
		} else {
			streams[0].Write(chunk.Data)
		}
		last = event
	}
	return streams[0].String(), streams[1].String(), last
}

func streams(t *testing.T, b box) {
	data := noise(2, 3<<20)
	b.write("data", data)
	next, _ := b.Stream("POST "+b.path+"/exec", command("cat data; printf '\\377' >&2"))
	if stdout, stderr, last := gather(next); stdout != data || stderr != "\xff" ||
		!strings.HasPrefix(last, `result {"exitCode":0`) {
		t.Errorf("%d bytes, %q, %.200s", len(stdout), stderr, last)
	}
	if reply := b.exec("yes", `"timeoutMs": 3000`).
		Has("truncated", "true", "timedOut", "true"); len(reply.Get("stdout")) != 1<<20 {
		t.Errorf("%d bytes were kept", len(reply.Get("stdout")))
	}
	next, hangUp := b.Stream("POST "+b.path+"/exec", command("echo; exec sleep 3000"))
	next()
	hangUp()
	b.sh("until ! pgrep -f 'sleep 300[0]'; do sleep 0.1; done")
	next, _ = b.Stream("POST "+b.path+"/exec", command("echo; sleep 3000"))
	next()
	b.do(200, "POST", "/restart", "")
	expect(t, next(), `"exitCode":137`, "was restarted")
}

func processes(t *testing.T, b box) {
	p := b.spawn(`echo one; read -r line; echo "$line" >&2; cat; exit 7`)
	b.do(200, "POST", p+"/wait", `{"log": "^o.e$"}`).Has("line", "one", "state", "running", "exitCode", "<nil>")
	b.do(409, "POST", p+"/wait", `{"exit": true, "timeoutMs": 50}`).Has("code", "wait_timeout")
	b.do(204, "POST", p+"/stdin", "two\n")
	b.do(200, "POST", p+"/wait", `{"log": "two"}`)
	next, _ := b.Stream("GET "+b.path+p+"/logs?offset=2", "")
	b.do(204, "POST", p+"/stdin?close=true", "three")
	if stdout, stderr, last := gather(next); stdout != "e\nthree" || stderr != "two\n" ||
		!strings.Contains(last, `"exitCode":7`) {
		t.Errorf("%q, %q, %s", stdout, stderr, last)
	}
	b.do(200, "GET", p+"/logs?offset=8", "").
		Has("offset", "8", "nextOffset", "13", "stdout", "three", "process.state", "exited")
	b.do(409, "POST", p+"/wait", `{"port": 9}`).Has("code", "process_exited")
	b.do(409, "POST", p+"/stdin", "late").Has("code", "process_exited")
	b.do(400, "POST", p+"/wait", `{"log": "("}`)
	b.do(404, "GET", "/processes/none", "")

	flood := b.spawn("head -c 3000000 /dev/zero; echo end")
	b.do(200, "POST", flood+"/wait", `{"exit": true}`)
	if reply := b.do(200, "GET", flood+"/logs", ""); reply.Get("offset") == "0" ||
		!strings.HasSuffix(reply.Get("stdout"), "end\n") {
		t.Errorf("the log starts at %s", reply.Get("offset"))
	}

	busy := b.spawn("sleep 1000", `"keepAwake": true`)
	rig.Eventually(t, "the reason", func() bool { return b.ask("GET", "", "").Get("awakeReason") == "keepAwake" })
	b.do(200, "PATCH", "", `{"sleepAfter": "100ms"}`)
	time.Sleep(1500 * time.Millisecond) // three ticks of the clocks
	b.do(200, "GET", "", "").Has("state", "running")
	b.do(400, "POST", busy+"/signal", `{"signal": "SIGNONE"}`)
	b.do(204, "POST", busy+"/signal", `{"signal": "int"}`)
	rig.Eventually(t, "sleep", func() bool { return b.ask("GET", "", "").Get("state") == "sleeping" })
	b.do(200, "GET", "/processes", "").Has("processes.#", "3", "processes.2.signal", "SIGINT")
}

func oneWorkspace(t *testing.T, b box) {
	b.Run(
		b.name,
		`var fs = require("fs"); fs.mkdirSync("d/e", {recursive: true}); fs.writeFileSync("d/e/f", "isolate"); `+
			`fs.symlinkSync("d/e/f", "l"); fs.utimesSync("d/e/f", 1e9, 1e9)`,
	).Has(
		"error",
		"<nil>",
	)
	b.write("up/loaded&mode=755", "#!/bin/sh\necho uploaded")
	b.prints("cat l; stat -c ' %Y %U %a' d/e/f; up/loaded", "isolate 1000000000 user 644\nuploaded")
	b.sh(
		`echo guest >>l; mv d moved; mkdir d; echo aa >d/a; echo bb >d/b; touch -r d/a d/b; ln -s /etc/passwd out; ` +
			`mkfifo pipe; truncate -s 1G hole; echo x >$'\xff'; chmod 700 up`,
	)
	b.Run(b.name, `fs.readFileSync("moved/e/f", "utf8") + fs.existsSync("out") + fs.readdirSync("d")`).
		Has("result", "isolateguest\nfalsea,b")
	b.sh("mv d/a d/b") // which has the same size and time
	listing := `find . ! -type p -printf '%p %y %m %U %T@ %l\n' | sort; cat d/b moved/e/f; stat -c %s hole`
	want := b.sh(listing)

	// With the system gone, all that the next guest has comes from the tree.
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	if b.read("d/b") != "aa\n" {
		t.Error("a rename was missed")
	}
	b.prints(listing, want)
	etag := b.do(200, "GET", "/files?path=d/b", "").Header.Get("ETag")
	b.sh("echo cc >d/b")
	b.Do(412, "PUT "+b.path+"/files?path=d/b", "mine", "If-Match", etag)
	archive := b.do(200, "GET", "/archive?path=d", "").Body
	b.do(204, "PUT", "/archive?path=copy", archive)
	b.do(204, "DELETE", "/files?path=moved&recursive=true", "")
	b.Run(
		b.name,
		`require("fs").cpSync("copy", "again", {recursive: true}); require("fs").renameSync("again/b", "again/c")`,
	).Has(
		"error",
		"<nil>",
	)
	b.prints("cat copy/b again/c; test ! -e moved", "cc\ncc")
}

func filesAnywhere(t *testing.T, b box) {
	b.do(200, "POST", "/restart", "") // so that the path starts a guest
	expect(t, b.read("/etc/os-release"), "Debian")
	expect(t, b.read("/proc/version"), "Linux")
	content := noise(3, 600_000)
	b.write("/opt/new/file", content)
	b.prints("stat -c '%U %s' /opt/new/file; stat -c %U /opt", "user 600000\nroot")
	b.do(204, "PUT", "/archive?path=/home/user/x", b.do(200, "GET", "/archive?path=/opt/new", "").Body)
	if b.read("../home/user/x/file") != content {
		t.Error("the file differs")
	}
	b.do(200, "GET", "/dir?path=/opt", "").Has("entries.0.name", "new")
	b.do(204, "DELETE", "/files?path=/opt/new&recursive=true", "")
	expect(t, b.do(404, "GET", "/files?path=/opt/new", "").Get("detail"), "/opt/new")
	b.do(409, "GET", "/files?path=/etc", "").Has("code", "is_directory")
}

func watchAcrossTiers(t *testing.T, b box) {
	b.do(200, "POST", "/restart", "")
	next, _ := b.Stream("GET "+b.path+"/watch", "")
	await := func(kind, path string) {
		t.Helper()
		for event := next(); !strings.Contains(event,
			fmt.Sprintf(`"type":%q,"path":"/workspace/%s"`, kind, path)); event = next() {
			if event == "" || strings.Contains(event, "sandbar") {
				t.Fatalf("%q came, and no %s of %s", event, kind, path)
			}
		}
	}
	b.write("before", "")
	await("create", "before")
	b.sh("mkdir -p a/b/c; echo >a/b/c/deep")
	await("create", "a/b/c/deep")
	b.write("before", "again")
	await("modify", "before")
	b.write("uploaded", "")
	await("create", "uploaded")
	b.do(200, "POST", "/sleep", "")
	b.sh("mv a z; sleep 0.5; rm z/b/c/deep")
	await("delete", "z/b/c/deep")
}

func sleepCycles(t *testing.T, b box) {
	cycles := 30
	if !rig.Full() {
		cycles = 3
	}
	count := b.counter()
	files := map[string]string{}
	holder := b.spawn(
		`sleep 99 & exec 3>>held 4</proc/$!/stat; kill $!; wait; while read -r line; do echo "$line" >&3; ` +
			`echo "$line"; done`,
	)
	held := ""
	busy := b.spawn(`(while :; do (/bin/true; /bin/true); done) & wait`)
	defer func() { b.do(200, "GET", busy, "").Has("state", "running") }()
	for i := range cycles {
		n := strconv.Itoa(i)
		b.sh(fmt.Sprintf("echo guest %d >g%[1]d; echo guest >shared; sudo touch /etc/kept%[1]d", i))
		b.do(200, "POST", "/sleep", "").Has("state", "sleeping")
		files["g"+n], files["shared"] = "guest "+n+"\n", "outside "+n
		if i%2 == 0 {
			files["api"+n] = noise(byte(i), 300_000)
			b.write("api"+n, files["api"+n])
			b.write("shared", files["shared"])
		} else {
			b.Run(b.name, fmt.Sprintf(`var fs = require("fs"); fs.appendFileSync("held", "isolate\n"); `+
				`fs.writeFileSync("shared", "outside %d"); fs.rmSync("api%d")`, i, i-1)).Has("error", "<nil>")
			delete(files, "api"+strconv.Itoa(i-1))
			held += "isolate\n"
		}
		count.says(b, "w"+n, strconv.Itoa(i+1))
		b.do(204, "POST", holder+"/stdin", "line "+n+"\n")
		b.do(200, "POST", holder+"/wait", `{"log": "^line `+n+`$"}`)
		held += "line " + n + "\n"
		files["held"] = held
		sums := b.sh("ls /etc/kept* | wc -l; sha256sum *")
		for name, content := range files {
			expect(t, sums, fmt.Sprintf("%x  %s", sha256.Sum256([]byte(content)), name))
		}
		if !strings.HasPrefix(sums, strconv.Itoa(i+1)+"\n") || strings.Count(sums, "\n") != len(files) {
			t.Fatal(sums)
		}
	}
	b.prints(clockAcrossProcessors, "0")
	if runtime.GOARCH == "amd64" && b.do(200, "GET", "", "").Get("driver") == "firecracker" {
		b.prints("cat /sys/devices/system/clocksource/clocksource0/current_clocksource", "kvm-clock")
	}
}

// clockAcrossProcessors prints how often the clock went backward as a process moved between processors.
const clockAcrossProcessors = `python3 -S -c '
import os, time
processors, times = sorted(os.sched_getaffinity(0)), []
for processor in processors * 200:
    os.sched_setaffinity(0, {processor})
    times.append(time.monotonic_ns())
print(sum(later < earlier for earlier, later in zip(times, times[1:])))'`

func diskSleep(t *testing.T, b box) {
	b.do(200, "PATCH", "", `{"sleepMode": "disk", "size": "xs"}`)
	p := b.spawn("sleep 1000")
	b.sh("echo system >~/kept; echo one >a; echo two >b")
	b.do(200, "POST", "/sleep", "").Has("generation", "2")
	b.write("a", "changed\n")
	b.do(204, "DELETE", "/files?path=b", "")
	b.spawn("sleep 1000") // which the old handle must not reach
	b.do(404, "POST", p+"/signal", "")
	b.prints("cat ~/kept *; echo $(( $(df --output=size -BG . | tr -dc 0-9) > 3 ))", "system\nchanged\n1")
}

func snapshotsAndForks(t *testing.T, b box) {
	count := b.counter()
	count.says(b, "a", "1")
	b.sh("echo before | tee f ~/f")
	next, _ := b.Stream("POST "+b.path+"/exec", command("echo begun; until test -e go; do sleep 0.1; done; echo ended"))
	next()
	snapshot := b.do(201, "POST", "/snapshots", "").Get("id")
	b.do(201, "POST", "/fork", `{"name": "fork1"}`)
	b.do(201, "POST", "/fork", `{"name": "fork2"}`)
	b.sh("touch go; echo after | tee f ~/f")
	if stdout, _, last := gather(next); stdout != "ended\n" || !strings.Contains(last, `"exitCode":0`) {
		t.Errorf("an exec did not outlast the snapshots: %q, %s", stdout, last)
	}
	count.says(b, "b", "2")
	b.do(200, "GET", "", "").Has("generation", "1")

	seen := map[string]bool{}
	b.do(200, "POST", "/snapshots/"+snapshot+"/restore", "").Has("generation", "2")
	for _, clone := range []box{b, b.named("fork1"), b.named("fork2")} {
		began := time.Now().Unix()
		fields := strings.Fields(clone.sh("head -c 16 /dev/urandom | base64; date +%s"))
		if now, _ := strconv.ParseInt(fields[1], 10, 64); seen[fields[0]] || now < began-1 || now > time.Now().Unix() {
			t.Errorf("%s has %v at %d", clone.name, fields, began)
		}
		seen[fields[0]] = true
		count.says(clone, "c", "2")
		clone.prints("cat f ~/f; pgrep -fc 'test -e g[o]' || true", "before\nbefore\n0")
		clone.do(204, "DELETE", "", "")
	}
}

func backgroundWrites(t *testing.T, b box) {
	p := b.spawn("read -r; echo visible >f; echo written; read -r; echo >>f; echo again; sleep 1000")
	b.do(204, "POST", p+"/stdin", "\n")
	b.do(200, "POST", p+"/wait", `{"log": "written"}`)
	if got := b.read("f"); got != "visible\n" {
		t.Errorf("f is %q", got)
	}
	b.do(204, "POST", p+"/stdin", "\n")
	b.do(200, "POST", p+"/wait", `{"log": "again"}`)
	time.Sleep(time.Second) // as promised
	killGuest(b)
	if got := b.read("f"); got != "visible\n\n" {
		t.Errorf("after a crash f is %q", got)
	}
}

func overQuota(t *testing.T, b box) {
	b.write("kept", "x")
	reply := b.exec("echo >small; fallocate -l 1G large; fallocate -l 1G ~/outside").Has("exitCode", "1")
	expect(t, reply.Get("reason"), "disk is full")
	b.sh("rm -f large ~/outside")

	b.Do(200, "PUT /v1/namespaces/default", `{"workspaceMb": 1}`)
	defer b.Do(200, "PUT /v1/namespaces/default", `{"workspaceMb": 10240}`)
	reply = b.exec("head -c 2M /dev/zero >~/outside && cat ~/outside >large || mv ~/outside .").Has("exitCode", "1")
	expect(t, reply.Get("reason")+reply.Get("stderr"), "workspaceMb", "quota exceeded")
	b.do(413, "PUT", "/files?path=more", noise(5, 1<<20)).Has("code", "quota_exceeded")
	b.do(200, "POST", "/restart", "").Has("notice", "<nil>")
	b.prints("rm -f large outside; ls; stat -c %s ~/outside", "kept\nsmall\n2097152")
}

// mappedWrites are those of which a file system hears only later.
func mappedWrites(t *testing.T, b box) {
	b.sh("printf AAAA | tee mapped >ended")
	b.sh(`python3 -Sc 'import mmap, os; f = open("ended", "r+b"); mmap.mmap(f.fileno(), 0)[:4] = b"ZZZZ"; os._exit(0)'`)
	killGuest(b)
	p := b.spawn(`python3 -Sc 'import mmap, sys; f = open("mapped", "r+b"); m = mmap.mmap(f.fileno(), 0)
for line in sys.stdin: m[:4] = line[:4].encode(); print(line, flush=True)'`)
	for _, text := range []string{"BBBB", "CCCC"} {
		b.do(204, "POST", p+"/stdin", text+"\n")
		b.do(200, "POST", p+"/wait", `{"log": "`+text+`", "timeoutMs": 600000}`)
		if text == "BBBB" && b.read("mapped") != text { // the other is left to the restart
			t.Errorf("a mapped file has %q", b.read("mapped"))
		}
	}
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	b.prints("cat mapped ended", "CCCCZZZZ")
}

// claims has new sandboxes race for the pool.
func claims(t *testing.T, b box) {
	var all sync.WaitGroup
	for i := range 3 {
		rival := newBox(b.API, t, fmt.Sprint("rival", i))
		all.Go(func() {
			rival.ask("POST", "/exec", command("echo "+rival.name+" >>~/claims; sleep 1; cat ~/claims")).
				Has("stdout", rival.name+"\n")
		})
	}
	all.Wait()
}

func tools(t *testing.T, b box) {
	b.prints(
		`git init -q .; echo 1 >a; git add a; git -c user.name=u -c user.email=u@example.com commit -qm a; `+
			`python3 -c 'print(6 * 7)'; node -p '6 * 7'; command -v pip npm curl | wc -l`,
		"42\n42\n3",
	)
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	b.prints("git status --porcelain; git fsck; git log --format=%s", "a")
}
