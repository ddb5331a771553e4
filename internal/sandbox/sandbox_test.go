package sandbox

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestMalformedRequestsAreRefused(t *testing.T) {
	long := strings.Repeat("x", maxArgument+1)
	outside := map[string]string{"../a.h": ""}
	start := &Exec{Command: "serve"}
	for name, c := range map[string]struct{ got, want error }{
		"a name with spaces":          {CheckName("my box/ü"), nil},
		"an empty name":               {CheckName(""), Invalid},
		"the name ..":                 {CheckName(".."), Invalid},
		"a name with a newline":       {CheckName("a\nb"), Invalid},
		"the hidden namespace":        {CheckNamespace(ImageNamespace), Invalid},
		"a built-in template's name":  {CheckTemplateName("base"), Invalid},
		"a command":                   {start.Check(), nil},
		"a command and argv":          {(&Exec{Command: "ls", Argv: []string{"ls"}}).Check(), Invalid},
		"NUL in an argument":          {(&Exec{Argv: []string{"a\x00"}}).Check(), Invalid},
		"a long argument":             {(&Exec{Argv: []string{long}}).Check(), TooLarge},
		"stdin for JavaScript":        {(&Run{Stdin: "x"}).Check(), Invalid},
		"a module outside its folder": {(&Run{Language: "c", Modules: outside}).Check(), Invalid},
		"a binding with two dots":     {(&Run{Bindings: []string{"a.b.c"}}).Check(), Invalid},
		"a build of an image":         {(&Build{Image: "app"}).Check(), nil},
		"a build with two sources":    {(&Build{Image: "app", Dockerfile: "FROM app"}).Check(), Invalid},
		"an archive in no sandbox":    {(&Build{Archive: "app.tar"}).Check(), Invalid},
		"a start without readiness":   {Application{Start: start}.Check(), Invalid},
		"a kit with a bad mode":       {(&Kit{Name: "k", Files: []KitFile{{Path: "a", Mode: "9"}}}).Check(), Invalid},
		"a kit with a secret in env":  {(&Kit{Name: "k", Env: map[string]string{"A": "${secret:a}"}}).Check(), Invalid},
		"a ticket after a revocation": {Pass{Ticket: true}.Check(Pass{Revocations: 1}), Unauthorized},
		"a pass for an earlier ID":    {Pass{SandboxID: "old"}.Check(Pass{SandboxID: "new"}), SandboxNotFound},
	} {
		if !errors.Is(c.got, c.want) {
			t.Errorf("%s: got %v, want %v", name, c.got, c.want)
		}
	}
}

func TestACommitNeedsTwoReplicasInTwoRegionsIfTheyAreSpread(t *testing.T) {
	// A node's region is the first letter of its ID.
	region := func(id string) string { return id[:1] }
	for _, c := range []struct {
		nodes, have  string
		spread, want bool
	}{
		{"a1", "a1", false, true},
		{"a1 a2 b1", "a1", false, false},
		{"a1 a2 b1", "a1 stranger", false, false},
		{"a1 a2 b1", "a1 a2", false, true},
		{"a1 a2 b1", "a1 a2", true, false},
		{"a1 a2 b1", "a2 b1", true, true},
	} {
		has := func(id string) bool { return slices.Contains(strings.Fields(c.have), id) }
		if got := (Replicas{Nodes: strings.Fields(c.nodes), Spread: c.spread}).Enough(has, region); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestTwoUncheckedReplicasMakeOneCopy(t *testing.T) {
	for _, c := range []struct {
		behind, unchecked string
		want              int
	}{{"", "", 3}, {"a", "", 2}, {"", "a", 2}, {"a", "b c", 1}, {"a b", "c", 0}} {
		r := Replicas{
			Nodes:     []string{"a", "b", "c"},
			Behind:    strings.Fields(c.behind),
			Unchecked: strings.Fields(c.unchecked),
		}
		if got := r.Copies(func(string) bool { return true }); got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}

func TestOnlyAnErrorWithACodeReachesUsers(t *testing.T) {
	wrapped := fmt.Errorf("open /var/lib/sandbar: %w", FileNotFound.Errorf("no such file"))
	if got := Public(wrapped); got.Detail != "no such file" || got.Code.HTTPStatus() != 404 {
		t.Errorf("got %+v", got)
	}
	got := Public(errors.New("open /var/lib/sandbar"))
	if strings.Contains(got.Detail, "/var") || got.Code.HTTPStatus() != 500 {
		t.Errorf("got %+v", got)
	}
}

func TestADiffOfSeveralBlocksYieldsItsContent(t *testing.T) {
	data := bytes.Repeat([]byte("abc"), BlockSize)
	if got, err := WriteDiff("file", data).Content(); !bytes.Equal(got, data) {
		t.Errorf("got %d bytes, %v; want the %d that were written", len(got), err, len(data))
	}
}

func TestACaptureCutsEachStreamSeparately(t *testing.T) {
	var capture Capture
	capture.Add(Output{Data: make([]byte, MaxOutputBytes)})
	if capture.Truncated {
		t.Error("output that just fits counts as truncated")
	}
	capture.Add(Output{Data: []byte("x")})
	capture.Add(Output{Stderr: true, Data: []byte("oops")})
	var result Result
	capture.Into(&result)
	if len(result.Stdout) != MaxOutputBytes || result.Stderr != "oops" || !result.Truncated {
		t.Errorf("got %d bytes of stdout, stderr %q, truncated %v", len(result.Stdout), result.Stderr, result.Truncated)
	}
}

func TestTurnsAreExclusiveForEachKeyAndLeaveNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var turns Turns[string]
		take := func(key string) (func(), bool) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			return turns.Take(ctx, key)
		}
		holder, _ := take("a")
		other, gotOther := take("b")
		rival, gotSame := take("a")
		if !gotOther || gotSame {
			t.Errorf("took another key: %v; took the held key: %v", gotOther, gotSame)
		}
		holder()
		holder()
		next, gotNext := take("a")
		if !gotNext {
			t.Error("the key is still held after done")
		}
		other()
		rival()
		next()
		if len(turns.queues) != 0 {
			t.Errorf("%d queues are left", len(turns.queues))
		}
	})
}

func TestJobsThatStartApartWakeTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const pause = 125 * time.Millisecond
		<-Beat(pause)
		early := Beat(pause)
		time.Sleep(30 * time.Millisecond)
		late := Beat(pause)
		if a, b := <-early, <-late; !a.Equal(b) {
			t.Errorf("the jobs woke %v apart", b.Sub(a))
		}
	})
}

func TestWithinEndsWithTheOtherContextsCause(t *testing.T) {
	other, end := context.WithCancelCause(t.Context())
	before, release := Within(t.Context(), other)
	defer release()
	end(ErrShuttingDown)
	<-before.Done()
	// A context that is made afterwards must have ended by the time Within returns.
	after, release := Within(t.Context(), other)
	defer release()
	if context.Cause(before) != ErrShuttingDown || context.Cause(after) != ErrShuttingDown {
		t.Errorf("the causes are %v and %v", context.Cause(before), context.Cause(after))
	}
}
