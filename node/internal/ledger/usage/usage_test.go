package usage

import (
	"log/slog"
	"maps"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
)

func open(t *testing.T, fs vfs.FS) *Meter {
	m, err := Open(fs, "usage", "here", slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	return m
}

func expect(t *testing.T, m *Meter, want Readings) {
	t.Helper()
	if got, next, err := m.Page(""); err != nil || next != "" || !maps.Equal(got, want) {
		t.Errorf("got %v, %q, %v; want %v", got, next, err, want)
	}
}

func TestTotalsAddUpAcrossARestart(t *testing.T) {
	fs := vfs.NewMem()
	m := open(t, fs)
	m.Add("a", Totals{Runs: 1, CPUMs: 2})
	m.Close()
	m = open(t, fs)
	m.Add("a", Totals{Runs: 1})
	expect(t, m, Readings{"a/here": {Runs: 2, CPUMs: 2}})
}

func TestAdoptingReadingsAgainCountsNothingTwice(t *testing.T) {
	m := open(t, vfs.NewMem())
	for _, runs := range []int64{5, 5, 3} {
		m.Adopt(Readings{"a/there": {Runs: runs}})
	}
	expect(t, m, Readings{"a/there": {Runs: 5}})
}

func TestForgettingASandboxSparesOneWhoseIDIsLonger(t *testing.T) {
	m := open(t, vfs.NewMem())
	m.Add("a0", Totals{Runs: 1})
	m.Adopt(Readings{"a/there": {Runs: 2}})
	m.Add("a", Totals{Runs: 3})
	m.Forget("a")
	expect(t, m, Readings{"a0/here": {Runs: 1}})
}
