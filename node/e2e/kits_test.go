package e2e

import (
	"strings"
	"sync"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// kits is a case of the conformance suite.
func kits(t *testing.T, b box) {
	apply := func(status int, steps ...string) rig.Reply {
		t.Helper()
		return b.do(status, "POST", "/kits", `{"kits": [
			{"name": "a", "env": {"WORD": "a", "FROM": "kit"}, "network": {"rules": [{"host": "api.test", "headers": {"Kept": "yes"}}]}, "files": [{"path": "conf", "content": "given"}, {"path": "/usr/local/bin/note", "mode": "755", "content": "#!/bin/sh\necho $1 >>log"}]},
			{"name": "b", "env": {"WORD": "b"}, "network": {"rules": [{"host": "git.test"}, {"host": "api.test"}]}, "setup": [`+strings.Join(steps, ", ")+`]}]}`)
	}
	first := command("note $WORD")
	second := command("echo lacks $FROM; test -e go && note second")
	expect(
		t,
		apply(422, first, second).Has("code", "setup_failed").Get("detail"),
		`step 2 of kit "b" exited with 1`,
		"lacks kit",
	)
	b.sh("touch go; echo edited >conf")
	apply(200, first, second).Has("changed", "true")
	state := func() string {
		return b.do(200, "GET", "", "").Has("spec.network.rules.#", "2", "spec.network.rules.0.headers.Kept", "yes").
			Get("spec") + b.sh("find /workspace /usr/local/bin /var/lib/sandbar -printf '%p %T@\n'")
	}
	before := state()
	apply(200, first, second).Has("changed", "false")
	if state() != before {
		t.Error("applying the kits again changed something")
	}
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() { apply(200, first, command("sleep 0.5; note changed")) })
	}
	both.Wait()
	b.prints("cat conf log", "edited\nb\nsecond\nchanged")
	b.do(200, "POST", "/restart", `{"resetSystem": true}`)
	apply(200, first).Has("changed", "true")
	b.prints("cat conf log", "edited\nb\nsecond\nchanged\nb")
	expect(
		t,
		b.do(400, "POST", "/kits",
			`{"kits": [{"name": "c", "env": {"WORD": "c"}, "network": {"rules": [{"host": "a.test", `+
				`"headers": {"Key": "${secret:none}"}}]}}]}`).Get("detail"),
		`kit "c"`,
		`"none"`,
	)
	b.prints("echo $WORD", "b")
}

func TestAKitWritesItsFilesAgainOverASnapshotFromBeforeIt(t *testing.T) {
	b := newBox(start(t), t, "a")
	apply := func(content, changed string) {
		t.Helper()
		b.do(200, "POST", "/kits", `{"kits": [{"name": "k", "files": [{"path": "f", "content": "`+content+`"}]}]}`).
			Has("changed", changed)
		if b.read("f") != content {
			t.Errorf("the file has %q, not %q", b.read("f"), content)
		}
	}
	apply("one", "true")
	snapshot := b.do(201, "POST", "/snapshots", "").Get("id")
	apply("two", "true")
	apply("two", "false")
	b.do(200, "POST", "/snapshots/"+snapshot+"/restore", "")
	apply("two", "true")
}
