package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

// These tests go up to the node's own limits, and so take thousands of connections or gigabytes.

// openUntilRefused keeps each request that gets a status, and returns their number and the first other status.
func openUntilRefused(a rig.API, status int, route string, headers ...string) (opened, refusal int, closeAll func()) {
	var responses []*http.Response
	closeAll = func() {
		for _, response := range responses {
			response.Body.Close()
		}
	}
	for len(responses) <= 8192 {
		response, err := a.Open(route, nil, headers...)
		if err != nil {
			closeAll()
			a.T.Fatal(err)
		}
		responses = append(responses, response)
		if response.StatusCode != status {
			return len(responses) - 1, response.StatusCode, closeAll
		}
	}
	return len(responses), 0, closeAll
}

func TestPastItsShareOfRequestsOrViewersANamespaceIsRefusedAndOthersAreNot(t *testing.T) {
	rig.OnlyInFullSuite(t, "opens thousands of connections")
	admin := start(t)
	admin.Do(200, "PUT /v1/namespaces/acme", `{"maxRequests": 8192}`)
	acme, _ := grant(admin, `{"namespace": "acme"}`)
	acme.Run("a", "1")
	upgrade := []string{
		"Connection", "Upgrade", "Upgrade", "websocket",
		"Sec-WebSocket-Version", "13", "Sec-WebSocket-Key", "AAAAAAAAAAAAAAAAAAAAAA==",
	}
	for _, c := range []struct {
		route         string
		headers       []string
		status, limit int
	}{
		{"GET S/a/watch", nil, 200, 8192 * 4 / 5},
		{"GET S/a/terminal?session=activity", upgrade, 101, 4096},
	} {
		opened, refusal, closeAll := openUntilRefused(acme, c.status, c.route, c.headers...)
		if opened != c.limit || refusal != 429 {
			t.Errorf("%s: status %d after %d; want 429 after %d", c.route, refusal, opened, c.limit)
		}
		admin.Run("a", "6 * 7").Has("result", "42")
		closeAll()
		rig.Eventually(t, "room for "+c.route, func() bool {
			response, err := acme.Open(c.route, nil, c.headers...)
			return err == nil && response.Body.Close() == nil && response.StatusCode == c.status
		})
	}
}

func TestIdleSandboxesSleepWhenTheHeapsOfTheirWorkerAreNearTheirLimit(t *testing.T) {
	rig.OnlyInFullSuite(t, "fills 6 GiB of heaps")
	a := start(t)
	const sandboxes = 8
	for i := range sandboxes { // while they are small, they share a worker
		a.Run(fmt.Sprint(i), `var kept = []; require("fs").writeFileSync("f", "kept")`)
	}
	const grow = `{"code": "while (kept.length < 96) kept.push(new Array(1e6).fill(0.5)); ` +
		`kept.length", "memoryMb": 1024}`
	for i := range sandboxes {
		a.Do(200, fmt.Sprintf("POST S/%d/run", i), grow).Has("result", "96")
	}
	rig.Eventually(t, "the first to sleep", func() bool { return a.Do(200, "GET S/0", "").Get("state") == "sleeping" })
	a.Run("0", `typeof kept + require("fs").readFileSync("f")`).Has("result", "undefinedkept")
	a.Run(fmt.Sprint(sandboxes-1), "kept.length").Has("result", "96")
}
