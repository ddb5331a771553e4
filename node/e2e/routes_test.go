package e2e

import (
	"encoding/json"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// canary is in all that the walked namespace has, and in no request of the walk.
const canary = "canary"

// An operation that needs a body has it here, so that none is refused before its token is looked at.
var walkBodies = map[string]string{
	"checkPolicy":    `{"target": "a.test:443", "sandbox": "a"}`,
	"scanCode":       `{"code": "1"}`,
	"runOnce":        `{"code": "1"}`,
	"run":            `{"code": "require('fs').readFileSync('f', 'utf8')"}`,
	"exec":           `{"command": "true"}`,
	"startProcess":   `{"command": "true"}`,
	"waitForProcess": `{"exit": true}`,
	"fork":           `{"name": "b"}`,
	"move":           `{"region": "here"}`,
	"applyKits":      `{"kits": [{"name": "k"}]}`,
	"renameFile":     `{"from": "f", "to": "g"}`,
	"setSecret":      `{"value": "12345678", "hosts": ["a.test"]}`,
	"updateSandbox":  `{"labels": {"by": "walk"}}`,
	"buildTemplate":  `{"image": "127.0.0.1:9/none"}`,
	"createToken":    `{"namespace": "acme"}`,
	"writeArchive":   string(make([]byte, 1024)),
}

// What a token with only the scope "read" may do, and what no token of a namespace may.
var (
	forReaders = strings.Fields(
		`listLanguages checkPolicy listSandboxes getSandbox readArchive listCharts listContexts listDir readFile getMetrics
		listProcesses getProcess getLogs waitForProcess listRecordings getRecording listSnapshots statFile listTerminals createTicket getUsage watch
		listTemplates getTemplate getCluster listSecrets getNamespaceUsage`,
	)
	forAdmins = strings.Fields(
		`takeBackup restoreBackup fsck removeNode drainNode resumeNode rotateRoot getNamespace setNamespace
		listTokens createToken revokeToken`,
	)
)

type walked struct {
	OperationID string
	Parameters  []struct{ Name, In string }
	RequestBody struct{ Content map[string]any }
	Responses   map[string]any

	method, path string
}

// try gives up on a stream that is silent.
func (o walked) try(t *testing.T, a rig.API, values map[string]string) (status int, answer string) {
	route := o.method + " " + o.path
	query := ""
	body := walkBodies[o.OperationID]
	headers := []string{}
	for _, p := range o.Parameters {
		value, known := values[p.Name]
		if p.In == "path" && !known {
			t.Fatalf("%s needs a value for {%s}", o.OperationID, p.Name)
		}
		if p.In == "path" {
			route = strings.Replace(route, "{"+p.Name+"}", value, 1)
		} else if p.Name == "namespace" && known || p.Name == "path" && strings.HasSuffix(o.OperationID, "File") ||
			o.OperationID == "makeDir" && known && p.Name == "path" {
			query += "&" + p.Name + "=" + value
		}
	}
	if _, isJSON := o.RequestBody.Content["application/json"]; isJSON && body == "" {
		body = "{}"
	} else if o.Responses["101"] != nil {
		headers = []string{
			"Connection",
			"Upgrade",
			"Upgrade",
			"websocket",
			"Sec-WebSocket-Version",
			"13",
			"Sec-WebSocket-Key",
			"AAAAAAAAAAAAAAAAAAAAAA==",
		}
	}
	response, err := a.Open(route+strings.Replace(query, "&", "?", 1), strings.NewReader(body), headers...)
	if err != nil {
		t.Fatal(route, err)
	}
	defer response.Body.Close()
	if response.StatusCode == 101 || response.Header.Get("Content-Type") == "text/event-stream" {
		defer time.AfterFunc(300*time.Millisecond, func() { response.Body.Close() }).Stop()
	}
	text, _ := io.ReadAll(response.Body)
	if response.StatusCode == 400 || response.StatusCode == 500 {
		t.Errorf("%s is answered with %s, which shows nothing of its token", route, text)
	}
	return response.StatusCode, string(text)
}

func TestNoRouteServesAStrangerAReaderOrAnExpiredTokenBeyondItsRights(t *testing.T) {
	admin := start(t)
	const all = `"scopes": ["read", "write", "run", "audit"]`
	expired, _ := grant(admin, `{"namespace": "acme", "ttl": "1s", `+all+`}`)
	owner, id := grant(admin, `{"namespace": "acme", "label": "`+canary+`", `+all+`}`)
	reader, _ := grant(admin, `{"namespace": "acme", "scopes": ["read"]}`)
	stranger, _ := grant(admin, `{"namespace": "other", `+all+`}`)
	owner.Do(201, "PUT S/a", `{"tier": "isolate", "labels": {"is": "`+canary+`"}, "env": {"IS": "`+canary+`"}}`)
	owner.Run(
		"a",
		`var is = "`+canary+`"; require("fs").writeFileSync("f", is); require("fs").writeFileSync(is, ""); `+
			`console.log(is)`,
	)
	owner.Do(200, "PUT /v1/secrets/s", `{"value": "`+canary+`-value", "hosts": ["`+canary+`.test"]}`)
	owner.Attach("S/a/terminal").Type("is\r").Sees(canary).Close()
	snapshot := owner.Do(201, "POST S/a/snapshots", `{"label": "`+canary+`"}`).Get("id")
	recording := owner.Do(200, "GET S/a/recordings", "").Get("recordings.0.id")
	ticket := owner.Do(201, "POST S/a/tickets", `{}`).Get("ticket")
	state := func() (all string) {
		for _, route := range strings.Fields("/v1/sandboxes S/a/dir S/a/files?path=f S/a/snapshots /v1/secrets " +
			"/v1/templates") {
			all += owner.Do(200, "GET "+route, "").Body
		}
		owner.Attach("S/a/terminal?ticket=" + ticket).Close()
		return all + owner.Run("a", "is").Get("result") + owner.Do(200, "GET S/a/terminals", "").
			Get("terminals.#") + admin.Do(200, "GET /v1/namespaces/acme", "").Body
	}
	before := state()
	rig.Eventually(t, "the token to expire", func() bool { return expired.Try("GET S/a", "").Status == 401 })

	var document struct{ Paths map[string]map[string]walked }
	if err := json.Unmarshal([]byte(admin.Do(200, "GET /v1/openapi.json", "").Body), &document); err != nil {
		t.Fatal(err)
	}
	values := map[string]string{
		"name":      "a",
		"namespace": "acme",
		"node":      "one",
		"context":   "main",
		"port":      "80",
		"session":   "main",
		"secret":    "s",
		"template":  "t",
		"path":      "f",
	}
	seen := map[string]bool{}
	for _, path := range slices.Sorted(maps.Keys(document.Paths)) {
		for _, method := range slices.Sorted(maps.Keys(document.Paths[path])) {
			o := document.Paths[path][method]
			o.method = strings.ToUpper(method)
			o.path = path
			values["id"] = snapshot
			seen[o.OperationID] = true
			if strings.HasPrefix(path, "/v1/tokens") {
				values["id"] = id
			} else if strings.Contains(path, "/recordings/") {
				values["id"] = recording
			}
			if status, answer := o.try(t, expired, values); status != 401 {
				t.Errorf("%s answers an expired token with %d %.200s", o.OperationID, status, answer)
			}
			if status, answer := o.try(t, reader, values); (status != 403) != slices.Contains(forReaders,
				o.OperationID) {
				t.Errorf("%s answers a reader with %d %.200s", o.OperationID, status, answer)
			}
			// The stranger has no sandbox of that name, and then one of its own.
			for _, first := range []string{"DELETE S/a", "PUT S/a"} {
				stranger.Try(first, "")
				status, answer := o.try(t, stranger, values)
				namesOther := slices.ContainsFunc(o.Parameters, func(p struct{ Name, In string }) bool {
					return p.Name == "namespace"
				})
				if strings.Contains(answer, canary) ||
					(status == 403 && strings.Contains(answer, `"forbidden"`)) !=
						(namesOther || slices.Contains(forAdmins, o.OperationID)) {
					t.Errorf("%s answers a stranger with %d %.200s", o.OperationID, status, answer)
				}
			}
			// and then asks for its own
			if slices.Contains(o.Parameters, struct{ Name, In string }{"namespace", "query"}) {
				own := maps.Clone(values)
				delete(own, "namespace")
				if status, answer := o.try(t, stranger, own); strings.Contains(answer, canary) ||
					strings.Contains(answer, id) || (status == 403) != slices.Contains(forAdmins, o.OperationID) {
					t.Errorf("%s answers a stranger in its own namespace with %d %.200s", o.OperationID, status, answer)
				}
			}
		}
	}
	for _, name := range slices.Concat(forReaders, forAdmins, slices.Collect(maps.Keys(walkBodies))) {
		if !seen[name] {
			t.Errorf("the document has no %s", name)
		}
	}
	if after := state(); after != before {
		t.Errorf("the namespace had\n%s\nand now has\n%s", before, after)
	}
}
