//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package e2e

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/coreos/go-oidc/v3/oidc"
	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// A caller is the other end of a run's WebSocket.
type caller struct {
	t *testing.T
	*websocket.Conn
}

func call(t *testing.T, a rig.API, path, run string) caller {
	t.Helper()
	conn, _, err := websocket.Dial(
		t.Context(),
		a.URL+path,
		&websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + a.Token}}},
	)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.CloseNow() })
	return caller{t, conn}.say(run)
}

func (c caller) say(text string) caller {
	c.Write(c.t.Context(), websocket.MessageText, []byte(text))
	return c
}

func (c caller) hears(parts ...string) (id int) {
	c.t.Helper()
	_, data, err := c.Read(c.t.Context())
	var message struct{ ID int }
	json.Unmarshal(data, &message)
	if err != nil {
		c.t.Fatalf("%v, in place of %q", err, parts)
	}
	expect(c.t, string(data), parts...)
	return message.ID
}

func (c caller) answer(id int, with string) caller {
	return c.say(fmt.Sprintf(`{"id": %d, %s}`, id, with))
}

func TestARunCallsItsCallersFunctionsAndNoOthers(t *testing.T) {
	c := newCluster(t, "eu1 eu2")
	c[0].place("ana", "")
	const db, path = `"bindings": ["db.query", "log"]`, "/v1/sandboxes/ana/run"
	for _, route := range []struct {
		rig.API
		path string
	}{{c[0].API, path}, {c[1].API, path}, {c[1].API, "/v1/run"}} {
		run := call(t, route.API, route.path, cell(`
			globalThis.kept = env.db.query;
			console.log("asking");
			(await Promise.allSettled([env.log(1), env.log(2)])).map(({ reason }) => reason.code + ": " + reason.message)[1]`, db))
		ids := []int{run.hears(), run.hears(), run.hears()} // output has none
		slices.Sort(ids)
		run.answer(ids[2], `"error": "refused"`).answer(ids[1], `"error": "refused"`).
			hears(`"type":"result"`, "binding_failed: env.log failed: refused")

		run = call(
			t,
			route.API,
			route.path,
			cell(`[await env.db.query("select ?", [1]), await env.log("é"), Object.keys(env), typeof env.db.drop]`, db),
		)
		run.answer(
			run.hears(`"binding":"db"`, `"method":"query"`, `"args":["select ?",[1]]`),
			`"result": {"rows": [1]}`,
		)
		run.answer(run.hears(`"binding":"log"`, `"args":["é"]`), `"result": null`)
		run.hears(`"result":[{"rows":[1]},null,["db","log"],"undefined"]`)
	}
	b := box{c[1].API, "ana", "S/ana"}
	b.gives("await kept()", "!exception: this run was not handed env.db.query")
	b.gives("Object.keys(env)", "[]")
	expect(t, b.do(400, "POST", "/run", cell("1", db)).Body, "open the run as a WebSocket")
	expect(t, b.Do(200, "GET /v1/audit?sandbox=ana", "").Body, `"action":"binding.call"`, `"target":"db.query"`)

	left := call(t, c[1].API, path, cell("await env.log(); globalThis.wentOn = true", db))
	left.hears(`"type":"call"`)
	left.CloseNow()
	b.gives("globalThis.wentOn ?? 0", "0")
	call(t, c[1].API, path, `{"cod": "1"}`).hears(`"type":"error"`, "cod")
	call(t, c[1].API, path, cell("await new Promise(r => setTimeout(r, 60_000))")).answer(1, `"result": 1`).
		hears("a call that was not made")
	c[0].Do(200, "PUT /v1/namespaces/default", `{"allowBindings": ["db.query"]}`)
	call(t, c[1].API, path, cell("1", db)).hears("policy_denied", `\"log\" is not in the namespace's allowBindings`)
	call(t, c[1].API, path, cell("1", `"bindings": ["db"]`)).hears("policy_denied")
}

func TestARunCallsAnEndpointThatTheOperatorRegistered(t *testing.T) {
	a, internet := startOutward(t)
	keys := oidc.NewRemoteKeySet(t.Context(), a.URL+"/.well-known/jwks.json")
	port := internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if claims, err := keys.VerifySignature(r.Context(), r.Header.Get("Sandbar-Signature")); err != nil ||
			strings.Contains(string(body), "fail") {
			http.Error(w, "no such table", http.StatusConflict)
		} else {
			fmt.Fprintf(w, `{"call": %s, "claims": %s}`, body, claims)
		}
	}))
	a.Do(200, "PUT /v1/namespaces/default", fmt.Sprintf(`{"bindings": {"db": "https://hook.test:%d/db"}}`, port))
	b := newBox(a, t, "ana")
	b.gives(
		"const { call, claims } = await env.db.query(1); [call.method, call.args, claims.sub]",
		`["query",[1],"default:ana"]`,
		`"bindings": ["db"]`,
	)
	b.gives("await env.db.query('fail')", "!exception: its endpoint answered 409: no such table", `"bindings": ["db"]`)
	b.gives("env.db === undefined", "true")
	b.gives(fetching("hook.test", port), "!exception: preset locked", `"bindings": ["db"]`)
}
