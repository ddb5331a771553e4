package e2e

import "testing"

func TestANetworkThatWasSetStaysUntilItIsSetAgain(t *testing.T) {
	a := start(t)
	b := newBox(a, t, "ana", `"network": {"preset": "balanced"}`)
	const open, standing = `{"network": {"preset": "open"}, "labels": {"a": "b"}}`, "?keepNetwork=true"
	b.do(200, "PATCH", standing, open).Has("spec.network.preset", "open", "networkPinned", "<nil>")
	b.do(200, "PATCH", "", `{"network": {"preset": "locked"}, "labels": {"a": null}}`).Has("networkPinned", "true")
	b.do(201, "POST", "/fork", `{"name": "fork"}`)
	for _, path := range []string{b.path, "S/fork"} {
		a.Do(200, "PATCH "+path+standing, open).Has("spec.network.preset", "locked", "spec.labels.a", "b")
	}
	b.do(200, "PATCH", "", open).Has("spec.network.preset", "open")
}

func TestTheAuditEventOfAPatchHasItsSettingsAndNoVariablesValue(t *testing.T) {
	a := start(t)
	b := newBox(a, t, "ana", `"labels": {"old": ""}`)
	b.do(
		200,
		"PATCH",
		"",
		`{"sleepAfter": "1h", "env": {"KEY": "hidden"}, "labels": {"old": null}, "network": {"preset": "open"}}`,
	)
	a.Do(200, "GET /v1/audit?sandbox=ana", "").Has(
		"events.0.action", "sandbox.update", "events.0.settings.sleepAfter", "1h", "events.0.settings.env.KEY", "***",
		"events.0.settings.unsetLabels.0", "old", "events.0.settings.network.preset", "open",
		"events.1.action", "sandbox.create", "events.1.settings.size", "nano")
}
