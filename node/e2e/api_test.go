package e2e

import (
	"net/url"
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestRuns(t *testing.T) {
	a := start(t)
	a.Do(
		200,
		"POST /v1/run",
		"\ufeff"+`{"code": "console.log('<é>'); input.n * 2", "input": {"n": 21}}`,
		"Content-Type",
		"application/x-www-form-urlencoded",
	).
		Has(
			"result",
			"42",
			"stdout",
			"<é>\n",
			"tier",
			"isolate",
			"error",
			"<nil>",
			"outputs.#",
			"0",
		)
	a.Do(200, "GET /v1/sandboxes", "").Has("sandboxes.#", "0")

	a.Do(201, "PUT S/a", `{"env": {"A": "spec", "B": "spec"}}`)
	a.Run("a", "let n = 1; require('fs').writeFileSync('f', 'x'); throw 1").
		Has("error.code", "exception", "generation", "1")
	a.Do(200, "POST S/a/run", `{"code": "[n, process.env.A, process.env.B]", "env": {"B": "run"}}`).
		Has("result", "[1 spec run]")

	_, hangUp := spin(a, "a")
	a.Do(200, "GET S/a", "").Has("state", "running", "awakeReason", "run")
	a.Do(200, "POST S/a/run", `{"code": "[typeof n, require('fs').readFileSync('f', 'utf8')]", "fresh": true}`).
		Has("result", "[undefined x]")
	hangUp()
	a.Run("a", "n").Has("result", "1", "generation", "1")

	a.Do(200, "POST S/a/run", `{"code": "for (var all = [];;) all.push({})", "memoryMb": 16}`).
		Has("error.code", "memory", "generation", "2")
	a.Run("a", "[typeof n, require('fs').readdirSync('.')]").Has("result", "[undefined [f spun]]", "generation", "2")

	next, _ := a.Stream(
		"POST /v1/run",
		`{"code": "process.stdout.write(new Uint8Array([255, 0])); console.error('e'); 7"}`,
	)
	expect(t, next()+next()+next(), `stdout {"data":"/wA="}stderr {"data":"ZQo="}result {"result":7,`)
	if extra := next(); extra != "" {
		t.Error(extra)
	}
}

func TestEveryLegalNameIsItsOwnSandbox(t *testing.T) {
	a := start(t)
	names := []string{
		"Ana@example.com",
		"ana@example.com",
		"auth0|5f/7",
		"/",
		"//",
		"a/..",
		"...",
		"%2F",
		"é",
		"e\u0301",
		"a b?#",
		strings.Repeat("x", 256),
	}
	for _, name := range names {
		a.Do(201, "PUT S/"+url.PathEscape(name), "").Has("name", name)
		a.Do(204, "PUT S/"+url.PathEscape(name)+"/files?path=f", name)
	}
	for _, name := range names {
		a.Do(200, "GET S/"+url.PathEscape(name)+"/files?path=f", "").Is(name)
	}
	for _, escaped := range []string{".", "..", "%2E%2E", "a%0Ab", "%00", "%FF", strings.Repeat("x", 257)} {
		a.Do(400, "PUT S/"+escaped, "{}").Has("code", "invalid_request")
	}
}

func TestABadRequestNamesItsCause(t *testing.T) {
	a := start(t)
	a.Do(204, "PUT S/a/files?path=d/f", "x")
	for _, c := range []struct {
		status                  int
		route, body, code, word string
	}{
		{400, "POST /v1/run", `{"code": "1", "timeout": 5}`, "invalid_request", "timeout: unknown field"},
		{400, "POST /v1/run", `{"code": 1}`, "invalid_request", "code"},
		{400, "POST /v1/run", "{\"code\": \"'\xe9'\"}", "invalid_request", "UTF-8"},
		{400, "POST /v1/run", `{}`, "invalid_request", "code"},
		{400, "POST /v1/run", ``, "invalid_request", "body"},
		{400, "POST /v1/run", `{"code": "1"`, "invalid_request", "JSON"},
		{400, "POST /v1/run", `{"code": "1", "memoryMb": 99999}`, "invalid_request", "memoryMb"},
		{400, "POST /v1/run", `{"code": "1", "language": "cobol"}`, "invalid_request", "cobol"},
		{413, "POST /v1/run", `{"code": "` + strings.Repeat("1", 1<<20+1) + `"}`, "too_large", "1048576"},
		{413, "POST /v1/run", `{"code": "1", "input": "` + strings.Repeat("1", 16<<20) + `"}`, "too_large", "16777216"},
		{409, "POST /v1/run", `{"code": "1", "tier": "vm"}`, "unplaceable", "microVM"},
		{400, "PUT S/b", `{"sleepAfter": "soon"}`, "invalid_request", "sleepAfter"},
		{409, "PUT S/b", `{"jurisdiction": "us"}`, "unplaceable", `"us"`},
		{409, "PUT S/a", `{"durability": "relaxed"}`, "spec_conflict", "durability"},
		{409, "PATCH S/a", `{"jurisdiction": "eu"}`, "spec_conflict", "jurisdiction"},
		{404, "GET S/b/files?path=f", "", "sandbox_not_found", `"b"`},
		{404, "GET S/b/watch", "", "sandbox_not_found", `"b"`},
		{404, "GET S/a/files?path=none", "", "file_not_found", "/workspace/none"},
		{404, "POST S/b/run?existing=true", `{"code": "1"}`, "sandbox_not_found", `"b"`},
		{404, "PUT S/b/files?path=f&existing=true", "", "sandbox_not_found", `"b"`},
		{404, "POST S/a/rename", `{"from": "none", "to": "x"}`, "file_not_found", "/workspace/none"},
		{400, "PUT S/b", `{"deleteAt": "tomorrow"}`, "invalid_request", "deleteAt"},
		{409, "POST S/a/run", `{"code": "1", "language": "bash", "tier": "isolate"}`, "tier_required", "bash"},
		{400, "POST S/a/run", `{"code": "1", "stdin": "x"}`, "invalid_request", "stdin"},
		{400, "GET S/a/files", "", "invalid_request", "path"},
		{400, "GET S/a/dir?pth=d", "", "invalid_request", "pth"},
		{400, "PUT S/a/archive?path=100%", "", "invalid_request", "percent"},
		{400, "PUT S/a/files?path=../x", "", "outside_workspace", "../x"},
		{409, "PUT S/a/files?path=d", "", "is_directory", "/workspace/d"},
		{409, "PUT S/a/files?path=d/f/g", "", "not_directory", "/workspace/d/f"},
		{409, "DELETE S/a/files?path=d", "", "directory_not_empty", "/workspace/d"},
		{404, "DELETE S/a/files?path=none/..&recursive=true", "", "file_not_found", "/workspace/none"},
		{400, "PUT S/a/archive", "a,b\n", "invalid_archive", "tar"},
		{409, "POST S/a/fork", `{"name": "a"}`, "sandbox_exists", `"a"`},
		{404, "POST S/a/snapshots/none/restore", "", "not_found", "none"},
		{404, "GET /v2/run", "", "not_found", "route"},
		{405, "PUT /v1/run", "", "method_not_allowed", "POST"},
	} {
		reply := a.Do(c.status, c.route, c.body).Has("code", c.code)
		expect(t, reply.Header.Get("Content-Type")+reply.Get("detail"), "application/problem+json", c.word)
	}
	a.Do(200, "GET /v1/sandboxes", "").Has("sandboxes.#", "1")
}

func TestSpecsAndListings(t *testing.T) {
	a := start(t)
	id := a.Do(201, "PUT S/a", `{"labels": {"team": "red", "old": ""}, "sleepAfter": "60m"}`).
		Has("state", "sleeping", "spec.durability", "confirmed").Get("id")
	a.Do(200, "PUT S/a", `{"sleepAfter": "1h"}`).Has("id", id)
	a.Do(200, "PATCH S/a", `{"labels": {"old": null, "new": "x,y"}, "durability": "relaxed"}`).
		Has("spec.labels", "map[new:x,y team:red]", "spec.sleepAfter", "60m")
	a.Do(201, "PUT S/b", `{"labels": {"team": "blue"}}`)
	a.Do(201, "PUT S/c", `{}`)
	a.Do(200, "GET /v1/sandboxes?label=team%3Dred&label=new%3Dx,y", "").Has("sandboxes.#", "1")
	cursor := a.Do(200, "GET /v1/sandboxes?label=team&limit=1", "").Has("sandboxes.0.name", "a").Get("nextCursor")
	a.Do(200, "GET /v1/sandboxes?label=team&limit=1&cursor="+cursor, "").
		Has("sandboxes.0.name", "b", "nextCursor", "<nil>")
	a.Do(204, "DELETE S/a", "")
	a.Do(204, "DELETE S/a", "")
	if again := a.Do(201, "PUT S/a", "").Get("id"); again == id ||
		!regexp.MustCompile(`^[a-z0-9]+$`).MatchString(again) {
		t.Errorf("ID %s after %s", again, id)
	}
}

func TestTheOpenRoutes(t *testing.T) {
	a := start(t)
	a.Run("private-name", "1")
	a.Do(200, "GET /v1/cluster", "").Has("leader", "one", "nodes.0.status", "alive", "nodes.0.region", "here")
	a.Token = ""
	a.Do(401, "GET /v1/cluster", "").Has("code", "unauthorized")
	a.Do(200, "GET /healthz", "")
	a.Do(200, "GET /readyz", "")
	metrics := a.Do(200, "GET /metrics", "").Body
	expect(t, metrics, `sandbar_operations_total{action="run",outcome="ok"} 1`, "sandbar_sandboxes_awake 1")
	if strings.Contains(metrics, "private-name") {
		t.Error("the metrics name a sandbox")
	}
	spec := a.Do(200, "GET /v1/openapi.json", "").Has("components.schemas.Run.required", "[code]")
	manual, _ := os.ReadFile("../../docs/reference/generated-api.md")
	paths := regexp.MustCompile(`"(/v1/[^"]*)":\{`).FindAllStringSubmatch(spec.Body, -1)
	for _, path := range paths {
		expect(t, string(manual), path[1])
	}
	if len(paths) < 20 {
		t.Errorf("only %d paths", len(paths))
	}
}

func TestAQuietStreamHasHeartbeatsAndAFinalEvent(t *testing.T) {
	t.Parallel()
	body := start(t).Do(200, "POST /v1/run", `{"code": "await new Promise(r => setTimeout(r, 11000))"}`, "Accept",
		"text/event-stream").Body
	expect(t, body, ": heartbeat\n\n: heartbeat\n\nevent: result\n")
}

func TestARunWithoutASandboxHasTheDefaultEnv(t *testing.T) {
	a := start(t)
	a.Do(200, "PUT /v1/namespaces/default", `{"defaultSpec": {"env": {"A": "a", "B": "b"}}}`)
	a.Do(200, "POST /v1/run", `{"code": "process.env.A + process.env.B", "env": {"B": "own"}}`).Has("result", "aown")
}

func TestExistingKeepsEvenAPutFromCreating(t *testing.T) {
	a := start(t)
	a.Do(404, "PUT S/a?existing=true", "{}").Has("code", "sandbox_not_found")
	a.Do(201, "PUT S/a", `{"size": "xs"}`)
	a.Do(200, "PUT S/a?existing=true", "{}")
	a.Do(409, "PUT S/a?existing=true", `{"size": "m"}`).Has("code", "spec_conflict")
}
