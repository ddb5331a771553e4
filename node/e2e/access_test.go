package e2e

import (
	"io"
	"sync"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func grant(a rig.API, body string) (_ rig.API, id string) {
	issued := a.Do(201, "POST /v1/tokens", body)
	a.Token = issued.Get("token")
	return a, issued.Get("id")
}

func TestATokenReachesOnlyItsNamespaceScopesAndSandbox(t *testing.T) {
	admin := start(t)
	admin.Run("a", "var owner = 'default'")
	acme, _ := grant(admin, `{"namespace": "acme"}`)
	acme.Do(404, "GET S/a", "")
	acme.Run("a", "typeof owner").Has("result", "undefined")
	acme.Run("b", "1")
	admin.Do(200, "GET /v1/sandboxes", "").Has("sandboxes.#", "1")

	reader, _ := grant(admin, `{"namespace": "acme", "scopes": ["read"]}`)
	reader.Do(200, "GET S/a/dir", "")
	one, _ := grant(admin, `{"namespace": "acme", "sandbox": "b", "scopes": ["read", "write", "run", "audit"]}`)
	one.Do(200, "GET /v1/sandboxes", "").Has("sandboxes.#", "1", "sandboxes.0.name", "b")
	one.Do(200, "GET /v1/audit", "").Has("events.#", "1")
	for api, routes := range map[rig.API][][2]string{
		acme: {{"GET /v1/audit"}, {"GET /v1/tokens"}, {"POST /v1/tokens", "{}"}, {"DELETE /v1/tokens/x"},
			{"PUT /v1/namespaces/acme", "{}"}},
		reader: {{"POST S/a/run", `{"code": ""}`}, {"PUT S/a/files?path=f"}, {"PUT S/a/archive"}, {"DELETE S/a"},
			{"PUT S/c"}, {"POST S/a/sleep"}},
		one: {{"GET S/a"}, {"POST /v1/run", `{"code": ""}`}, {"POST S/b/fork", `{"name": "c"}`},
			{"GET /v1/audit?sandbox=a"}, {"GET /v1/audit?namespace=default"}},
	} {
		for _, r := range routes {
			api.Do(403, r[0], r[1]).Has("code", "forbidden")
		}
	}
	expect(t, admin.Do(200, "GET /v1/audit?namespace=acme", "").Body, `"action":"token.revoke","outcome":"forbidden"`)
	admin.Do(400, "POST /v1/tokens", `{"scopes": ["admin"]}`)
	admin.Do(400, "POST /v1/tokens", `{"namespace": "../x"}`)
}

func TestRevocationAndExpiryEndRequestsInProgress(t *testing.T) {
	admin := start(t)
	revoked, id := grant(admin, `{}`)
	run, _ := spin(revoked, "a")
	watch, _ := revoked.Stream("GET S/a/watch?path=none", "")
	admin.Do(204, "DELETE /v1/tokens/"+id, "")
	expect(t, run()+watch(), `"code":"cancelled"`, `"code":"unauthorized"`)
	revoked.Do(401, "GET S/a", "")

	brief, _ := grant(admin, `{"ttl": "2s"}`)
	watch, _ = brief.Stream("GET S/a/watch", "")
	expect(t, watch(), `"code":"unauthorized"`)
	brief.Do(401, "GET S/a", "")
	admin.Do(200, "GET /v1/tokens", "").Has("tokens.#", "0")
}

func TestANamespaceAtItsLimitIsToldToRetryAndOthersAreNot(t *testing.T) {
	admin := start(t)
	admin.Do(200, "PUT /v1/namespaces/acme", `{"maxRequests": 1, "defaultSpec": {"isolation": "process"}}`)
	acme, _ := grant(admin, `{"namespace": "acme"}`)
	_, hangUp := spin(acme, "a")
	expect(t, acme.Do(429, "POST /v1/run", `{"code": "1"}`).Header.Get("Retry-After"), "1")
	admin.Do(200, "POST /v1/run", `{"code": "1"}`)
	hangUp()
	await(acme, "a", "spec.isolation", "process")
}

func TestTheAuditLogSaysWhoRanWhat(t *testing.T) {
	admin := start(t)
	acme, id := grant(admin, `{"namespace": "acme"}`)
	acme.Do(200, "POST S/a/run", `{"code": "abc", "labels": {"step": "1"}, "modules": {"m": "1"}}`)
	admin.Do(200, "PUT /v1/namespaces/acme", `{"auditCode": "hash"}`)
	acme.Do(200, "POST S/a/run", `{"code": "''", "modules": {"m": "1"}}`)
	acme.Do(204, "DELETE S/a", "")

	const log = "GET /v1/audit?namespace=acme&sandbox=a&limit=2"
	cursor := admin.Do(200, log, "").Has("events.0.action", "sandbox.delete", "events.1.outcome", "ok", "events.1.code",
		"<nil>", "events.1.modules", "<nil>").Get("nextCursor")
	admin.Do(200, log+"&cursor="+cursor, "").Has("events.#", "1", "events.0.actor", id, "events.0.code", "abc",
		"events.0.outcome", "exception", "events.0.labels.step", "1", "events.0.client", "127.0.0.1",
		"events.0.modules.m", "1", "events.0.codeHash",
		"ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad")
	admin.Do(200, "GET /v1/audit", "").Has("events.#", "0")
	admin.Do(200, "PUT /v1/namespaces/acme", `{"auditRetention": "1ns"}`)
	admin.Do(200, log, "").Has("events.#", "0")
}

func TestBodiesThatANamespaceHasInProgressAreBounded(t *testing.T) {
	admin := start(t)
	acme, _ := grant(admin, `{"namespace": "acme"}`)
	var senders sync.WaitGroup
	endless, hangUp := io.Pipe()
	rig.Eventually(t, "a refusal", func() bool { // each may yet be 16 MiB, so eight fill the namespace
		senders.Go(func() {
			if response, err := acme.Open("POST /v1/run", io.NopCloser(endless)); err == nil {
				response.Body.Close()
			}
		})
		return acme.Try("POST /v1/run", `{"code": "1"}`).Status == 429
	})
	admin.Do(200, "POST /v1/run", `{"code": "1"}`)
	hangUp.Close()
	senders.Wait()
	rig.Eventually(t, "room", func() bool { return acme.Try("POST /v1/run", `{"code": "1"}`).Status == 200 })
}
