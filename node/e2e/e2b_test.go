package e2e

import (
	"crypto/sha256"
	"fmt"
	"testing"
	"time"
)

// The node has no VMs, so a request that is let through finds nothing that listens or runs.
func TestE2BsDoorGivesNoMoreThanItsKeyHas(t *testing.T) {
	admin := start(t)
	id := fmt.Sprintf("e2b%025d%.5x", 0, sha256.Sum256([]byte("default")))
	end := time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	b := newBox(admin, t, id, `"labels": {"e2b.template": "base"}, "deleteAt": "`+end+`"`)
	preview := "http://8000-" + id + ".localhost/"
	connect := "POST /v2/sandboxes/" + id + "/connect"
	const traffic, cell = "E2B-Traffic-Access-Token", `{"code": "1"}`

	own := admin.Do(200, connect, `{"timeout": 1}`, "X-API-Key", admin.Token)
	b.sees(403, preview)
	b.sees(502, preview, traffic, own.Get("trafficAccessToken"))
	admin.Do(401, "POST /execute", cell, traffic, own.Get("trafficAccessToken"))
	expect(t, admin.Do(200, "POST /execute", cell, "X-Access-Token", own.Get("envdAccessToken")).Body, "unplaceable")

	reader, _ := grant(admin, `{"scopes": ["read"]}`)
	read := admin.Do(200, connect, `{"timeout": 1}`, "X-API-Key", reader.Token)
	b.sees(403, preview, traffic, read.Get("trafficAccessToken"))
	admin.Do(403, "POST /execute", cell, "X-Access-Token", read.Get("envdAccessToken"))
	admin.Do(403, "DELETE /sandboxes/"+id, "", "X-API-Key", reader.Token)

	stranger, _ := grant(admin, `{"namespace": "acme"}`)
	admin.Do(404, connect, "", "X-API-Key", stranger.Token)
	admin.Do(200, "GET /v2/sandboxes", "", "X-API-Key", stranger.Token).Is("[]\n")

	writer, token := grant(admin, `{"scopes": ["read", "write"], "sandbox": "`+id+`"}`)
	const public = `{"labels": {"e2b.public": "true"}}`
	writer.Do(403, "PATCH "+b.path, public)
	writer.Do(403, "PATCH "+b.path, `{"deleteAt": "never"}`)
	written := admin.Do(200, connect, `{"timeout": 86400}`, "X-API-Key", writer.Token)
	b.do(200, "GET", "", "").Has("spec.deleteAt", end)
	admin.Do(204, "GET /health", "", "X-Access-Token", written.Get("envdAccessToken"))
	admin.Do(204, "DELETE /v1/tokens/"+token, "")
	admin.Do(401, "GET /health", "", "X-Access-Token", written.Get("envdAccessToken"))

	b.do(200, "PATCH", "", public)
	b.sees(502, preview)
}

func TestAnE2BPreviewIsFoundInANamespaceWithoutTokens(t *testing.T) {
	admin := start(t)
	acme, token := grant(admin, `{"namespace": "acme"}`)
	id := fmt.Sprintf("e2b%025d%.5x", 0, sha256.Sum256([]byte("acme")))
	b := newBox(acme, t, id, `"labels": {"e2b.template": "base"}`)
	admin.Do(204, "DELETE /v1/tokens/"+token, "")
	b.sees(403, "http://8000-"+id+".localhost/") // for want of its traffic token
}
