package e2e

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

const js = "S/a/terminal?shell=js"

// value is how the REPL shows one.
func value(text string) string { return "\x1b[33m" + text + "\r\n" }

func TestTheREPLEditsAndSharesVariablesWithRuns(t *testing.T) {
	a := start(t)
	a.Do(201, "PUT S/a", `{"tier": "isolate"}`)
	a.Run("a", "const x = 20")
	v := a.Attach("S/a/terminal").Sees("> ")
	v.Type("x + 2\x1b[D2\x1b[C\r").Sees(value("42"))
	v.Type("\x1b[A\x7f3\r").Sees(value("43"))
	v.Type("function twice(n) {\r").Sees("… ").Type("return [n,\rn]\r}\r").Type("twice(`é\r漢`)\r").
		Sees(value(`["é\n漢","é\n漢"]`))
	v.Type("import {\r").Sees("… ").Type("join } from 'path'\r").Sees("> ").Type("join('a', 'b')\r").
		Sees(value(`"a/b"`))
	v.Type("1 +* 2\r").Sees("SyntaxError", "> ")
	v.Type("if (x) {\r").Sees("… ").Type("dropped\x03").Type("var y = x; console.log('out' + y)\r").Sees("out20\r\n")
	v.Type("for (;;);\r\x03").Sees("^C", "> ")
	v.Type("console.log('spin' + y); for (;;);\r").Sees("spin20").Type("\x03").Sees("^C", "> ")
	a.Run("a", "y").Has("result", "20")
	for _, b := range []byte("\x1b[200~y = '🙂'\r\n  .length\n\x1b[201~\r") {
		v.Type(string([]byte{b}))
	}
	v.Sees(value("2"))
	v.Type("'" + strings.Repeat("é", 500_000) + "'.length\r").Sees(value("500000"))
	v.Type("'" + strings.Repeat("x", 1<<20) + "'\r").Sees("over the limit")
	expect(t, a.Do(200, "GET /v1/audit?sandbox=a", "").Body, `"code":"x + 22"`, `"terminal.attach"`)

	a.Do(200, "POST S/a/sleep", "")
	v.Type("\x1b[A\x1b[A\x1b[A\r").Sees("for (;;);", "y is not defined")
	v.Type("\x04").Told("exit").Has("code", "0")
	a.Do(200, "GET S/a/terminals", "").Has("terminals.0.shell", "js", "terminals.0.exitCode", "0")
	expect(t, a.Do(409, "PUT S/a/terminals/b", `{"shell": "bash"}`).Body, "tier_required")
}

func TestACursorResumesAtExactlyItsByte(t *testing.T) {
	a := start(t)
	all := a.Attach(js+"&cursor=0").Type("'é漢'.repeat(9)\r").Sees("漢\"\r\n", "> ")
	last := all.Messages[len(all.Messages)-1].Has("type", "chunk", "cursor", fmt.Sprint(len(all.Output)))
	a.Do(200, "POST S/a/sleep", "")
	for _, from := range []int{0, 1, len(all.Output) - 17, len(all.Output)} {
		v := a.Attach(fmt.Sprint(js, "&mode=watch&id=", all.Ready.Get("id"), "&cursor=", from))
		v.Ready.Has("cursor", last.Get("cursor"))
		if string(v.Output) != string(all.Output[from:]) {
			t.Errorf("from %d came %q", from, v.Output)
		}
		for _, m := range v.Messages[:len(v.Messages)-1] {
			n, _ := strconv.Atoi(m.Get("byteLength"))
			from += n
			m.Has("cursor", fmt.Sprint(from))
		}
	}
	for _, query := range []string{"&cursor=99999", "&cursor=1&id=another"} {
		a.Attach(js+"&mode=watch"+query).Sees("\x1bc", "é漢").Messages[0].Has(
			"screen",
			"true",
			"cursor",
			last.Get("cursor"),
		)
	}
}

func TestAViewersMistakesGetErrors(t *testing.T) {
	a := start(t)
	for query, status := range map[string]int{
		"&cols=0&rows=5": 400, "&cols=80": 400, "&cols=99999999999999999999&rows=1": 400, "&cols=80&rows=501": 400,
		"&cursor=-1": 400, "&session=../x": 400,
		"&mode=write": 400, "&session=activity&mode=control": 400, "&other=1": 400, "&mode=watch": 404,
		"&session=activity": 404,
	} {
		if _, reply := a.TryAttach(js + query); reply.Status != status {
			t.Errorf("%s: %d %s", query, reply.Status, reply.Body)
		}
	}
	expect(t, a.Do(400, "GET "+js, "").Get("detail"), "WebSocket")
	a.Do(404, "POST S/a/tickets", "")
	a.Do(404, "GET S/a", "")
	v := a.Attach(js)
	for _, text := range []string{"", "ls\r", "[]", `{"type":"ping"}`, `{"type":"resize"}`,
		`{"type":"resize","cols":1e9,"rows":2}`, `{"type":"resize","cols":-1,"rows":2}`, strings.Repeat(" ", 1<<20)} {
		v.Say(text).Told("error")
	}
	v.Type("").Type("\xff\x1b[999999999999999999999\x00\x15").Type("6 * 7\r").Sees(value("42"))
	a.Do(413, "POST S/a/terminals/main/input", strings.Repeat("x", 4<<20+1))
	a.Do(404, "DELETE S/a/terminals/none", "")
	a.Do(404, "GET S/a/recordings/none", "")
	a.Do(400, "POST S/a/terminals/activity/input", "x")
	for i := range 15 {
		a.Do(201, fmt.Sprint("PUT S/a/terminals/s", i), `{"shell": "js"}`)
	}
	a.Do(409, "PUT S/a/terminals/more", `{"shell": "js"}`).Has("code", "limit_reached")
	a.Do(204, "DELETE S/a/terminals/s3", "")
	a.Do(201, "PUT S/a/terminals/more", `{"shell": "js"}`)
	a.Do(200, "GET S/a/terminals", "").Has("terminals.#", "16")
}

var styles = regexp.MustCompile("\x1b\\[[0-9]*m")

func TestActivityShowsRunsAndCannotBeForged(t *testing.T) {
	a := start(t)
	a.Do(201, "PUT S/a", `{"sleepAfter": "300ms"}`)
	a.Run("a", `for (let i = 0; i < 5000; i++) console.log("line", i); 6 * 7`)
	asleep := func() bool { return a.Try("GET S/a", "").Get("state") == "sleeping" }
	rig.Eventually(t, "sleep", asleep)
	v := a.Attach("S/a/terminal?session=activity").
		Sees("\x1b[?7l", " run ", "6 * 7", "line 0", "bytes are not shown", "line 4999", "42", "done")
	v.Type("x").Told("error")
	if !asleep() {
		t.Error("a watcher woke the sandbox")
	}

	// Output comes as it is printed, and the caller gets the same answer.
	answered := make(chan rig.Reply)
	go func() {
		answered <- a.Try("POST S/a/run",
			`{"code": "console.error('early' + 1); while (!require('fs').existsSync('go')) await new Promise(r => `+
				`setTimeout(r, 10)); null.x"}`)
	}()
	v.Sees("early1")
	a.Do(204, "PUT S/a/files?path=go", "")
	(<-answered).Has("stderr", "early1\n", "error.code", "exception")
	v.Sees("TypeError", "exception")

	from := len(v.Output)
	a.Run(
		"a",
		`for (const lead of ["\n", "\r", "\x1b[7m\x1b[H", "\x1b[1G", "\b".repeat(9), "\v", "\x85", "\u2028", "\u202e", "\x1b]52;c;eA==\x07", "\t".repeat(10), ...Array.from({length: 9}, (_, n) => "漢".repeat(34) + " ".repeat(n + 4))])
		console.log(lead + "FOR" + "GED"); throw new Error("\r\nFOR" + "GED\x1bc")`,
	)
	v.Sees("exception")
	shown := strings.ReplaceAll(styles.ReplaceAllString(string(v.Output[from:]), ""), "\r\x1b[K", "\r\n")
	own := regexp.MustCompile(
		`^(| run  \d.*UTC|  ✗ exception( after .*)?|  [>│] [^\x00-\x1f\x7f-\x9f\x{2028}\x{202e}]*)$`,
	)
	for line := range strings.SplitSeq(shown, "\r\n") {
		if !own.MatchString(line) || len([]rune(line))+strings.Count(line, "漢") > 80 {
			t.Errorf("a line is %q", line)
		}
	}
	if strings.Count(string(v.Output[from:]), "\x1b[7m") != 1 || strings.Count(shown, "FORGED") < 10 {
		t.Errorf("%q", v.Output[from:])
	}
	rig.Eventually(t, "sleep with a watcher", asleep)
	a.Do(204, "DELETE S/a", "")
	v.Told("error").Has("problem", "sandbox_not_found")

	// A namespace that keeps no code keeps no history.
	a.Do(200, "PUT /v1/namespaces/default", `{"auditCode": "hash"}`)
	a.Run("b", "'private'")
	a.Do(200, "POST S/b/sleep", "")
	if seen := a.Attach("S/b/terminal?session=activity").Output; strings.Contains(string(seen), "private") {
		t.Errorf("%q", seen)
	}
}

func TestATicketOpensOneSessionUntilItsAccessEnds(t *testing.T) {
	c := newCluster(t, "eu1 us1", func(cfg *node.Config) { cfg.AllowOrigins = []string{" HTTPS://App.example:443/ "} })
	owner := c[0]
	entry := c[1]
	owner.place("a", "")
	owner.place("b", "")
	owner.Do(201, "PUT S/a/terminals/main", `{"shell": "js"}`)
	page := entry.API
	page.Token = ""
	with := func(issuer rig.API, body string) string {
		ticket := issuer.Do(201, "POST S/a/tickets", body).Get("ticket")
		return "S/a/terminal?ticket=" + ticket
	}
	refused := func(status int, path string, headers ...string) {
		t.Helper()
		if _, reply := page.TryAttach(path, headers...); reply.Status != status {
			t.Errorf("%.80s: %d %s; want %d", path, reply.Status, reply.Body, status)
		}
	}
	ends := func(v *rig.Viewer, problem string) {
		t.Helper()
		v.Told("error").Has("problem", problem)
		if v.Ends() != 1008 {
			t.Error("the connection was not closed for its policy")
		}
	}

	activity := with(owner.API, "")
	watch := with(owner.API, `{"session": "main"}`)
	control := with(owner.API, `{"mode": "control"}`)
	v := page.Attach(control, "Origin", "https://app.example").Type("6 * 7\r").Sees(value("42"))
	page.Attach(activity, "Origin", entry.URL).Sees(" run ", "6 * 7")
	page.Attach(watch).Sees(value("42")).Type("1\r").Told("error").Has("problem", "forbidden")
	refused(403, control, "Origin", "https://app.example.evil")
	refused(403, control, "Origin", "null")
	refused(403, watch+"&mode=control")
	refused(403, activity+"&session=main")
	refused(403, strings.Replace(control, "S/a", "S/b", 1))
	refused(401, control[:len(control)-8]+"AAAAAAAA")
	refused(401, "S/a/terminal")
	_, secret, _ := strings.Cut(control, "=")
	page.Do(401, "GET S/a/dir?ticket="+secret, "")
	page.Do(401, "GET S/a", "", "Authorization", "Bearer "+secret)
	page.Do(400, "DELETE S/terminal?ticket="+secret, "")
	for _, body := range []string{`{"ttl": "never"}`, `{"ttl": "-1s"}`, `{"ttl": "169h"}`,
		`{"mode": "control", "session": "activity"}`, `{"session": "a b"}`} {
		owner.Do(400, "POST S/a/tickets", body)
	}
	asked := page.Do(
		204,
		"OPTIONS S/a/run",
		"",
		"Origin",
		"https://app.example",
		"Access-Control-Request-Method",
		"POST",
	)
	expect(t, fmt.Sprint(asked.Header), "Access-Control-Allow-Origin:[https://app.example]", "Authorization")
	if other := entry.Do(200, "GET S/a", "", "Origin",
		"https://other.example"); other.Header.Get("Access-Control-Allow-Origin") != "" {
		t.Error(other.Header)
	}

	byToken := entry.Attach(js)
	owner.Do(204, "DELETE S/a/tickets", "")
	ends(v, "unauthorized")
	refused(401, control)
	byToken.Type("1 + 1\r").Sees(value("2"))

	brief := with(owner.API, `{"ttl": "2s"}`)
	if v, _ := page.TryAttach(brief); v != nil { // unless this machine is that slow
		ends(v, "unauthorized")
	}
	time.Sleep(10 * time.Millisecond)
	refused(401, brief)

	issued := owner.Do(201, "POST /v1/tokens", `{"scopes": ["read"]}`)
	reader := owner.API
	reader.Token = issued.Get("token")
	reader.Do(403, "POST S/a/tickets", `{"mode": "control"}`)
	reader.Do(403, "POST S/a/terminals/main/input", "1\r")
	refused(403, js, "Authorization", "Bearer "+reader.Token)
	lent := with(reader, "")
	v = page.Attach(lent)
	owner.Do(204, "DELETE /v1/tokens/"+issued.Get("id"), "")
	ends(v, "unauthorized")
	refused(401, lent)

	control = with(owner.API, `{"mode": "control"}`)
	v = page.Attach(control)
	audit := owner.Do(200, "GET /v1/audit", "").Body
	owner.Do(204, "DELETE S/a", "")
	ends(v, "sandbox_not_found")
	refused(404, control)
	owner.Do(404, "GET S/a", "")
	owner.place("a", "")
	refused(404, control)
	expect(t, audit, `"actor":"admin/ticket"`, "ticket.create")
	if strings.Contains(audit, "sbk1_") {
		t.Error("the audit log has a ticket")
	}
}

func TestViewersShareOneStreamAndFollowTheirSandbox(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	entry := c[0]
	c[1].place("a", "")
	typist := entry.Attach(js + "&cursor=0")
	activity := entry.Attach("S/a/terminal?session=activity")
	viewers := []*rig.Viewer{typist}
	for range 20 {
		viewers = append(viewers, entry.Attach(js+"&cursor=0&mode=watch"))
	}
	expect(t, entry.Do(200, "GET /metrics", "").Body, "sandbar_terminal_viewers 22\n", "sandbar_terminal_streams 2\n")
	for i, step := range []func(){
		func() {},
		func() { entry.Do(200, "POST S/a/move", `{"node": "ap1"}`) },
		func() { entry.Do(200, "POST S/a/move", `{"node": "eu1"}`) },
		func() { entry.Do(200, "POST S/a/move", `{"node": "us1"}`) },
		func() {
			entry.Do(200, "POST S/a/sleep", "")
			c[1].kill()
			entry.Do(200, "POST S/a/commit", "")
		},
	} {
		step()
		typist.Type(fmt.Sprint(i, " + 100\r"))
		activity.Sees(fmt.Sprint(i, " + 100"), "done")
		for _, v := range viewers {
			v.Sees(value(fmt.Sprint(100+i)), "> ")
		}
	}
	for _, v := range viewers {
		if string(v.Output) != string(typist.Output) || strings.Contains(string(v.Output), "\x1bc") {
			t.Fatalf("%q is not %q", v.Output, typist.Output)
		}
	}
	entry.Attach("S/a/terminal?session=activity").Sees("0 + 100", "4 + 100").Close()
	id := entry.Do(200, "GET S/a/recordings", "").Has("recordings.#", "1").Get("recordings.0.id")
	if got := played(t, entry.Do(200, "GET S/a/recordings/"+id, "").Body); got != "[80x24]"+string(typist.Output) {
		t.Errorf("the recording has %q", got)
	}
	entry.Do(204, "DELETE S/a/recordings/"+id, "")
	entry.Do(200, "GET S/a/recordings", "").Has("recordings.#", "0")
	for _, v := range append(viewers, activity) {
		v.Close()
	}
	rig.Eventually(t, "the streams to end", func() bool {
		return strings.Contains(entry.Try("GET /metrics", "").Body, "sandbar_terminal_streams 0\n")
	})
}

func TestASessionIsLostWithANodeThatHadItAwake(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	c[1].place("a", "")
	v := c[0].Attach(js).Type("6 * 7\r").Sees(value("42")).Settle()
	c[0].Do(200, "GET S/a/recordings", "")
	c[0].Do(200, "POST S/a/commit", "")
	c[1].kill()
	v.Told("error").Has("problem", "not_found")
	c[0].Attach(js).Type("1 + 1\r").Sees(value("2"))
	expect(
		t,
		played(
			t,
			c[0].Do(200, "GET S/a/recordings/"+c[0].Do(200, "GET S/a/recordings", "").Get("recordings.1.id"), "").Body,
		),
		value("42"),
	)
}

func TestACrashJustAfterAWakeBringsNoOldSessionBack(t *testing.T) {
	c := newCluster(t, "eu1 us1 ap1")
	c[1].place("a", "")
	v := c[0].Attach(js).Type("6 * 7\r").Sees(value("42"), "> ")
	c[0].Do(200, "POST S/a/sleep", "")
	v.Type("ahead").Sees("ahead").Settle()
	c[1].kill()
	v.Told("error").Has("problem", "not_found")
}

func TestAQueuedStatementRunsOnlyWithItsTypistsAccess(t *testing.T) {
	a := start(t)
	own := a.Attach(
		js,
	).Type(
		"console.log('wait' + 1); while (!require('fs').existsSync('go')) await new Promise(r => setTimeout(r, 10))\r",
	).Sees(
		"wait1",
	)
	page := a
	page.Token = ""
	guest := page.Attach("S/a/terminal?ticket=" + a.Do(201, "POST S/a/tickets", `{"mode": "control"}`).Get("ticket"))
	guest.Type("var intruded = 1\r").Settle()
	a.Do(204, "POST S/a/terminals/main/input", "typeof intruded\r")
	a.Do(204, "DELETE S/a/tickets", "")
	a.Do(204, "PUT S/a/files?path=go", "")
	own.Sees("revoked", value(`"undefined"`))
}

func TestDrawingAScreenIsMetered(t *testing.T) {
	a := start(t)
	a.Attach(js).Sees("> ")
	a.Attach(js + "&cols=50&rows=5")
	if used := a.Do(200, "GET S/a/usage", "").Has("runs", "0"); used.Get("cpuMs") == "0" {
		t.Error(used.Body)
	}
}

func TestAnEmptyListIsEmptyThroughAnotherNode(t *testing.T) {
	c := newCluster(t, "eu1 us1")
	c[0].place("a", "")
	c[0].Do(204, "PUT S/a/dir?path=empty", "")
	for _, route := range []string{"dir?path=empty", "snapshots", "processes", "ports", "terminals", "recordings"} {
		expect(t, c[1].Do(200, "GET S/a/"+route, "").Body, ":[]}")
	}
}

func TestSandboxesCanBeSearchedByName(t *testing.T) {
	a := start(t)
	for _, name := range []string{"Ana", "banana", "bob", "hANA"} {
		a.Do(201, "PUT S/"+name, "")
	}
	page := a.Do(200, "GET /v1/sandboxes?search=aNa&limit=2", "").
		Has("sandboxes.0.name", "Ana", "sandboxes.1.name", "banana")
	a.Do(200, "GET /v1/sandboxes?search=aNa&cursor="+page.Get("nextCursor"), "").
		Has("sandboxes.#", "1", "sandboxes.0.name", "hANA")
}
