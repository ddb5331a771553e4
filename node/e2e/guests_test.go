package e2e

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func eachDriver(t *testing.T, test func(t *testing.T, driver string, use func(*node.Config))) {
	rig.EachDriver(t, func(t *testing.T, driver, agent string) {
		test(t, driver, func(cfg *node.Config) {
			cfg.VMDriver = driver
			cfg.GuestAgent = agent
		})
	})
}

// leaveToGVisor skips QEMU in the standard suite if gVisor, which needs root, runs the test.
func leaveToGVisor(t *testing.T, driver string) {
	t.Helper()
	if !rig.Full() && driver == "qemu" && os.Geteuid() == 0 {
		t.Skip("is slow by emulation, and has run under gVisor")
	}
}

// A box is a sandbox of the smallest size.
type box struct {
	rig.API
	name, path string
}

func newBox(a rig.API, t *testing.T, name string, fields ...string) box {
	t.Helper()
	a.T = t
	b := box{a, name, "S/" + name}
	a.Do(201, "PUT "+b.path, "{"+strings.Join(append(fields, `"size": "nano"`), ", ")+"}")
	t.Cleanup(func() { b.through(a.Lasting()).ask("DELETE", "", "") })
	return b
}

func (b box) through(a rig.API) box { return box{a, b.name, b.path} }
func (b box) named(name string) box { return box{b.API, name, "S/" + name} }

func (b box) ask(method, route, body string) rig.Reply { return b.Try(method+" "+b.path+route, body) }

func (b box) do(status int, method, route, body string) rig.Reply {
	b.T.Helper()
	return b.Do(status, method+" "+b.path+route, body)
}

func command(line string, fields ...string) string {
	quoted, _ := json.Marshal(line)
	return "{" + strings.Join(append(fields, `"command": `+string(quoted)), ", ") + "}"
}

func (b box) exec(line string, fields ...string) rig.Reply {
	b.T.Helper()
	return b.do(200, "POST", "/exec", command(line, fields...))
}

// sh returns what a command prints, which must succeed.
func (b box) sh(line string) string {
	b.T.Helper()
	reply := b.exec("set -e; " + line)
	if reply.Get("exitCode") != "0" {
		b.T.Fatalf("%s: %.1000s", line, reply.Body)
	}
	return strings.TrimSpace(reply.Get("stdout"))
}

func (b box) prints(line, want string) {
	b.T.Helper()
	if got := b.sh(line); got != want {
		b.T.Errorf("%s printed %.500q, want %q", line, got, want)
	}
}

// spawn returns the route of a background process.
func (b box) spawn(line string, fields ...string) string {
	b.T.Helper()
	return "/processes/" + b.do(201, "POST", "/processes", command(line, fields...)).Get("id")
}

func (b box) write(path, content string) {
	b.T.Helper()
	b.do(204, "PUT", "/files?path="+path, content)
}
func (b box) read(path string) string {
	b.T.Helper()
	return b.do(200, "GET", "/files?path="+path, "").Body
}

// A counter is a process that answers each line of its input with how many it has had.
type counter string

func (b box) counter() counter {
	b.T.Helper()
	return counter(b.spawn(`n=0; while read -r word; do n=$((n + 1)); echo "$word $n"; done`))
}

func (c counter) says(b box, word, want string) {
	b.T.Helper()
	b.do(204, "POST", string(c)+"/stdin", word+"\n")
	b.do(200, "POST", string(c)+"/wait", `{"log": "^`+word+` \\d+$"}`).Has("line", word+" "+want)
}
