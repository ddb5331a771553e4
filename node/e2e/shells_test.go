package e2e

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// These are the cases of the conformance suite that need a terminal in a guest.

const prompt = "/workspace\x1b[00m$ "

// waiting is a job that reads nothing. It starts no program once it has spoken, since gVisor drops a
// stop signal that meets an exec.
const waiting = `perl -e '$| = 1; print "job", 0, "\n"; sleep 500'` + "\r"

func (b box) attach(query string) *rig.Viewer {
	b.T.Helper()
	return b.Attach(b.path + "/terminal?" + query)
}

func shells(t *testing.T, b box) {
	one := b.attach("cols=100&rows=30").Sees(prompt)
	one.Type("stty size; echo $TERM $FROM $(tty); sudo id -u\r").
		Sees("30 100", "xterm-256color spec /dev/pts/", "0\r\n", prompt)

	// The size is that of the last controller to attach, resize or type.
	two := b.attach("cols=90&rows=20")
	watcher := b.attach("mode=watch&cols=40&rows=10&sizes=true")
	watcher.Say(`{"type":"resize","cols":41,"rows":11}`).Type("touch typed\r").Told("error").Has("problem", "forbidden")
	two.Type("stty size; ls\r").Sees("20 90", prompt)
	one.Type("stty size\r").Sees("20 90", "30 100", prompt)
	one.Type("bash -c 'trap \"stty size; exit\" WINCH; echo wait$?; while :; do sleep 0.1; done'\r").Sees("wait0")
	one.Say(`{"type":"resize","cols":77,"rows":22}`).Sees("22 77", prompt)
	for _, cols := range []string{"100", "77"} {
		watcher.Told("resize").Has("cols", cols)
	}
	b.do(200, "GET", "/dir", "").Has("entries.#", "0")

	// The node answers a query once, and no viewer sees that or the clipboard's sequence.
	one.Type(`clear; printf '\033[5;7H\033]52;c;eA==\a'; IFS='[' read -rsd R -p $'\033[6n' _ at; echo "at $at"`+"\r").
		Sees("at 5;7", prompt)
	if seen := string(watcher.Sees("at 5;7").Output); strings.Contains(seen, "\x1b[6n") ||
		strings.Contains(seen, "\x1b]") {
		t.Errorf("a viewer got %q", seen)
	}

	// A paste arrives whole, and a flood can be stopped.
	paste := strings.Repeat("é漢🙂 paste\n", 1<<20/16)
	one.Type(fmt.Sprintf("stty raw -echo; echo go$?; head -c %d | sha256sum; stty sane\r", len(paste))).Sees("go0")
	one.Type(paste).Sees(fmt.Sprintf("%x", sha256.Sum256([]byte(paste))), prompt)
	one.Type("yes\r").Sees(strings.Repeat("y\r\n", 2000)).Type("\x03").Sees(prompt)
	one.Type(waiting).Sees("job0").Type("\x1a").Sees("Stopped", prompt)

	// It outlives a sleep, and is in a snapshot and a fork.
	one.Type("kill -9 %1; disown -a; n=before; echo set$?\r").Sees("set0", prompt)
	b.do(200, "POST", "/sleep", "")
	late := b.attach("mode=watch").Sees("set0")
	b.do(200, "GET", "", "").Has("state", "sleeping")
	one.Type("echo $n\r")
	late.Sees("before\r\n")
	snapshot := b.do(201, "POST", "/snapshots", "").Get("id")
	b.do(201, "POST", "/fork", `{"name": "shellfork"}`)
	one.Type("n=after; echo $n$?\r").Sees("after0")
	fork := b.named("shellfork")
	fork.do(200, "GET", "/recordings", "").Has("recordings.#", "0")
	fork.attach("").Sees("set0").Type("echo $n$?\r").Sees("before0")
	fork.do(204, "DELETE", "", "")
	b.do(200, "POST", "/snapshots/"+snapshot+"/restore", "")
	expect(t, one.Told("exit").Get("reason"), "restored")
	again := b.attach("").Type("echo $n$?\r").Sees("before0")
	recordings := b.do(200, "GET", "/recordings", "").Has("recordings.#", "2")
	expect(
		t,
		played(t, b.do(200, "GET", "/recordings/"+recordings.Get("recordings.1.id"), "").Body),
		"[100x30]",
		"[77x22]",
		"after0",
	)

	// A shell that has ended stays so. One that was lost does not.
	again.Type("echo last words; exit 3\r").Sees("last words\r\n").Told("exit").Has("code", "3")
	b.attach("").Sees("last words").Told("exit").Has("code", "3")
	b.do(409, "POST", "/terminals/main/input", "x").Has("code", "process_exited")
	b.do(
		201,
		"PUT",
		"/terminals/main",
		`{"command": "trap '' HUP; read -rs -p ask: word; echo ${#word} $A; sleep 1000", "env": {"A": "b"}}`,
	)
	b.do(200, "PUT", "/terminals/main", "").Has("state", "running", "cols", "80")
	v := b.attach("mode=watch").Sees("ask:")
	b.do(204, "POST", "/terminals/main/input", "hunter2\r")
	v.Sees("7 b")
	if cast := b.do(200, "GET", "/recordings/"+b.do(200, "GET", "/recordings", "").Get("recordings.0.id"), "").
		Body; strings.Contains(cast, "hunter") || !strings.Contains(cast, "7 b") {
		t.Error(cast)
	}
	b.do(204, "DELETE", "/terminals/main", "")
	v.Told("exit").Has("code", "137")
	v = b.attach("session=other").Sees(prompt)
	b.do(200, "GET", "/terminals", "").Has("terminals.0.state", "exited", "terminals.1.session", "other")
	b.do(200, "POST", "/restart", "")
	expect(t, v.Told("exit").Get("reason"), "restarted")
	b.attach("session=other").Sees(prompt)
}

// controlKeys holds gVisor's terminals to what Linux's do.
func controlKeys(t *testing.T, b box) {
	v := b.attach("").Sees(prompt)
	next := func(keys, want string) {
		t.Helper()
		from := len(v.Output)
		v.Type(
			`perl -e '$| = 1; $SIG{INT} = sub { print "got", 2, "\n"; $go = 1 }; print "job", 0, "\n"; ` +
				`sleep 1 until $go; print unpack("H*", <STDIN>), ".\n"'` + "\r",
		)
		v.Sees("job0").Type(keys).Sees("got2").Type("ok\r").Sees(".\r\n", prompt)
		expect(t, string(v.Output[from:]), "\n"+want+".")
	}

	// Ctrl-C passes unread input, and takes that and itself away.
	for _, unread := range []string{"", "half", "\r", "one\rtwo\rthr", "\x04\x04\x04\r",
		strings.Repeat("a line\r", 300)} {
		next(unread+"\x03", "6f6b0a")
	}
	v.Type(waiting).Sees("job0").Type("\r\x03").Sees("^C", prompt)
	v.Type(waiting).Sees("job0").Type("\r\x1c").Sees("Quit", prompt)
	v.Type(waiting).Sees("job0").Type("\r\x1a").Sees("Stopped", prompt)
	v.Type("kill -9 %1; disown -a; stty noflsh; echo set$?\r").Sees("set0", prompt)
	next("a\x03", "616f6b0a")

	// Half a password is not left for the shell to show.
	v.Type(`stty -noflsh -echo; perl -e '$| = 1; print "job", 0, "\n"; <STDIN>'` + "\r").Sees("job0").Type("hunter").
		Type("\x03").Sees(prompt)
	v.Type("stty echo; echo set$?\r").Sees("set0", prompt)
	if strings.Contains(string(v.Output), "hunter") {
		t.Errorf("the viewer got %q", v.Output)
	}
	v.Type("echo go$?; head -n 1 | od -An -tx1\r").Sees("go0").Type("wrong é").
		Type(strings.Repeat("\x15", 5000)+"ok\r").Sees("\n 6f 6b 0a\r\n", prompt)

	// In raw mode the keys are input, and afterwards they are signals again. One that is turned off is input too.
	v.Type("stty raw; echo go$?; head -c 5 | od -An -tx1; stty -raw; echo set$?\r").Sees("go0").
		Type("\x03\x1a\x1c\x15\x00").Sees(" 03 1a 1c 15 00", "set0", prompt)
	v.Type(waiting).Sees("job0").Type("\x03").Sees(prompt)
	v.Type("stty quit undef; echo go$?; head -n 1 | od -An -tx1\r").Sees("go0").Type("\x00\x1c\r").
		Sees(" 00 1c 0a", prompt)
}

// played checks an asciicast, and returns its output with its sizes in brackets.
func played(t *testing.T, cast string) string {
	t.Helper()
	first, events, _ := strings.Cut(cast, "\n")
	var header struct{ Version, Width, Height int }
	if json.Unmarshal([]byte(first), &header) != nil || header.Version != 2 {
		t.Fatalf("the header is %.200q", first)
	}
	var out strings.Builder
	fmt.Fprintf(&out, "[%dx%d]", header.Width, header.Height)
	last := 0.0
	for line := range strings.Lines(events) {
		var at float64
		var kind, data string
		if err := json.Unmarshal([]byte(line), &[]any{&at, &kind, &data}); err != nil || at < last || kind != "o" &&
			kind != "r" {
			t.Fatalf("after %v comes %.200q", last, line)
		}
		last = at
		if kind == "r" {
			data = "[" + data + "]"
		}
		out.WriteString(data)
	}
	return out.String()
}

func guestActivity(t *testing.T, b box) {
	p := b.spawn(`echo unwatched; read -r line; echo "$line"; read -r line; echo "$line"; exit 4`)
	b.do(200, "POST", p+"/wait", `{"log": "unwatched"}`)
	v := b.attach("session=activity").
		Sees(" exec ", "true", "exit 0", " background ", "echo unwatched", "│ \x1b[munwatched")
	b.do(204, "POST", p+"/stdin", "before sleep\n")
	v.Sees("before sleep")
	b.do(200, "POST", "/sleep", "")
	b.do(204, "POST", p+"/stdin", "after sleep\n")
	v.Sees("after sleep", "exit 4")
	next, hangUp := b.Stream("POST "+b.path+"/exec", command("echo live$?; sleep 1000"))
	next()
	v.Sees("live0")
	hangUp()
	v.Sees("cancelled")
	if now := b.do(200, "GET", "/metrics", ""); now.Get("memoryBytes") == "0" || now.Get("cpuMs") == "0" {
		t.Error(now.Body)
	}
}

// slowViewer needs a flood that is larger than the buffers of two sockets.
func slowViewer(t *testing.T, b box) {
	rig.OnlyInFullSuite(t, "waits for a viewer to fall far behind")
	fast := b.attach("cursor=0").Sees(prompt)
	slow := b.attach("cursor=0")
	fast.Type("base64 -w 70 /dev/urandom | head -c 16000000; clear; echo the end$?\r").Sees("the end0", prompt)
	slow.Sees("the end0")
	screens := strings.Count(fmt.Sprint(slow.Messages), `"screen":true`)
	if end, _ := strconv.Atoi(b.do(200, "GET", "/terminals", "").Get("terminals.0.cursor")); screens == 0 ||
		len(slow.Output) > 12e6 {
		t.Errorf("the slow viewer got %d screens, and %d bytes of %d", screens, len(slow.Output), end)
	}
	if list := b.do(200, "GET", "/recordings", ""); list.Get("recordings.2.id") == "<nil>" {
		t.Error(list.Body)
	} else {
		expect(t, played(t, b.do(200, "GET", "/recordings/"+list.Get("recordings.0.id"), "").Body), "\x1bc", "the end0")
	}
}
