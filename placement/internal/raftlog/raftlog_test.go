package raftlog

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/disk"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, fs vfs.FS) *Store {
	s, err := Open(fs, "/log", disk.NewGuard(fs, "/"), slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// appendEntries stores the entries from first to last, each with 100 bytes of data.
func appendEntries(t *testing.T, s *Store, first, last uint64) {
	var entries []*raft.Log
	for index := first; index <= last; index++ {
		data := fmt.Appendf(nil, "%0100d", index)
		entries = append(entries, &raft.Log{Index: index, Term: 3, Type: raft.LogBarrier, Data: data})
	}
	must(t, s.StoreLogs(entries))
}

func expectRange(t *testing.T, s *Store, wantFirst, wantLast uint64) {
	t.Helper()
	first, err := s.FirstIndex()
	must(t, err)
	last, err := s.LastIndex()
	must(t, err)
	if first != wantFirst || last != wantLast {
		t.Errorf("the log runs from %d to %d, want %d to %d", first, last, wantFirst, wantLast)
	}
}

func TestEntriesAndVotesSurviveAPowerCut(t *testing.T) {
	for name, lastWrite := range map[string]func(*Store){
		"entries": func(s *Store) { appendEntries(t, s, 300, 300) },
		"term":    func(s *Store) { must(t, s.SetUint64([]byte("term"), 9)) },
	} {
		fs := vfs.NewCrashableMem()
		s := open(t, fs)
		appendEntries(t, s, 1, 299)
		must(t, s.SetUint64([]byte("term"), 8))
		lastWrite(s)

		restarted := open(t, fs.CrashClone(vfs.CrashCloneCfg{}))
		last, _ := restarted.LastIndex()
		term, _ := restarted.GetUint64([]byte("term"))
		if name == "entries" && last != 300 || name == "term" && term != 9 {
			t.Errorf("the write of %s was lost: the last index is %d, and the term is %d", name, last, term)
		}
		var entry raft.Log
		must(t, restarted.GetLog(256, &entry))
		if entry.Term != 3 || entry.Type != raft.LogBarrier || string(entry.Data) != fmt.Sprintf("%0100d", 256) {
			t.Errorf("entry 256 is %+v", entry)
		}
	}
}

func TestDeleteRangeIncludesBothEnds(t *testing.T) {
	s := open(t, vfs.NewMem())
	appendEntries(t, s, 1, 10)
	must(t, s.DeleteRange(1, 3))
	must(t, s.DeleteRange(9, 10))
	must(t, s.Shrink(t.Context()))
	expectRange(t, s, 4, 8)
	if err := s.GetLog(3, new(raft.Log)); err != raft.ErrLogNotFound {
		t.Errorf("a deleted entry gave %v", err)
	}
}

func TestLatestWithinStopsAtTheBytesOrAtTheCount(t *testing.T) {
	s := open(t, vfs.NewMem())
	appendEntries(t, s, 1, 10)
	// Each entry has 100 bytes of data and a header of 9 bytes.
	for _, c := range []struct {
		bytes       int64
		limit, want uint64
	}{{108, 99, 0}, {3 * 109, 99, 3}, {1 << 20, 4, 4}, {1 << 20, 99, 10}} {
		if got, err := s.LatestWithin(c.bytes, c.limit); got != c.want {
			t.Errorf("LatestWithin(%d, %d) = %d, %v; want %d", c.bytes, c.limit, got, err, c.want)
		}
	}
}

func TestClearRemovesEntriesAndVotes(t *testing.T) {
	s := open(t, vfs.NewMem())
	appendEntries(t, s, 1, 3)
	must(t, s.SetUint64([]byte("term"), 9))
	must(t, s.Clear())
	expectRange(t, s, 0, 0)
	if term, err := s.GetUint64([]byte("term")); term != 0 || err != nil {
		t.Errorf("the term is %d, %v", term, err)
	}
}
