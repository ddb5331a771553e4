package reports

import (
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestAMeterThatWasHandedOverCountsOnceWithItsLatestReading(t *testing.T) {
	drained := usage.Readings{"a": {Runs: 5}}
	heir := usage.Readings{"a": {Runs: 4}, "b": {Runs: 10}}
	if got := sum([]usage.Readings{drained, heir}).Runs; got != 15 {
		t.Errorf("%d runs; want 15", got)
	}
}

func TestCostsFollowTheRatesUnits(t *testing.T) {
	const gb, hour = 1 << 30, 3600
	m := Metered{StoredByteSeconds: gb * 730 * hour}
	m.Totals = usage.Totals{CPUMs: 2000 * hour, MemoryByteSeconds: 3 * gb * hour, EgressBytes: gb / 2}
	got := m.costAt(&placement.Rates{Currency: "EUR", CPUHour: 1, MemoryGBHour: 10, StoredGBMonth: 100, EgressGB: 1000})
	if want := (Cost{"EUR", 2, 30, 100, 500, 632}); *got != want || m.costAt(nil) != nil {
		t.Errorf("got %+v; want %+v", *got, want)
	}
}

func TestOnlyTheAdminReadsAboutAnotherNamespace(t *testing.T) {
	var c auth.Caller
	c.Namespace = "own"
	c.Scopes = []string{auth.Audit}
	other := sandbox.Key{Namespace: "other"}
	if mayRead(c, auth.Audit, sandbox.Key{Namespace: "own"}) != nil || mayRead(c, auth.Audit, other) == nil {
		t.Error("a namespace's token is not limited to its namespace")
	}
	c.Scopes = []string{auth.Admin}
	if err := mayRead(c, auth.Audit, other); err != nil {
		t.Error(err)
	}
}
