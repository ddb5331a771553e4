package audit

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
)

func TestTheChainHoldsAcrossSegmentsRestartsAndExpiry(t *testing.T) {
	files := storage.Scratch()
	retention := sandbox.Never
	reopen := func() *Log {
		return &Log{
			files:    files,
			tails:    map[string]*tail{},
			numbered: map[string]uint64{},
			Config: Config{ID: "one", Retention: func(string) sandbox.Duration {
				return retention
			}},
		}
	}
	all := func(l *Log) (events []Event) {
		for page := (Page{}); ; {
			q, _ := NewQuery("n", "", page.NextCursor, 7)
			part, err := l.Query(q)
			page = part.Page()
			if err != nil {
				t.Fatal(err)
			}
			events = append(events, page.Events...)
			if page.NextCursor == "" {
				return events
			}
		}
	}
	follows := func(later, earlier Event) {
		line, _ := json.Marshal(earlier)
		if later.Sequence != earlier.Sequence+1 || later.Previous != sha256.Sum256(line) {
			t.Errorf("event %d does not follow event %d", later.Sequence, earlier.Sequence)
		}
	}
	for range 3 {
		l := reopen()
		for range 20 {
			l.Append("n", Event{Code: strings.Repeat("private\n", 1000)})
		}
	}
	events := all(reopen())
	if len(events) != 60 {
		t.Fatalf("%d events", len(events))
	}
	for i := range events[1:] {
		follows(events[i], events[i+1])
	}

	retention = "1ns"
	var left bytes.Buffer
	if removed, err := reopen().Expire(); !removed || err != nil || files.Export(".", &left, func() error {
		return nil
	}) != nil || strings.Contains(left.String(), "private") {
		t.Fatalf("expired code is still stored (%v)", err)
	}
	retention = sandbox.Never
	reopen().Append("n", Event{})
	if after := all(reopen()); len(after) != 1 {
		t.Errorf("%d events after expiry", len(after))
	} else {
		follows(after[0], events[0])
	}
}

type refusing struct {
	Files
	full bool
}

func (r *refusing) WriteAt(path string, data []byte, how sandbox.Write) error {
	if r.full {
		return sandbox.DiskFull.Errorf("full")
	}
	return r.Files.WriteAt(path, data, how)
}

func TestAnEventThatCannotBeStoredLeavesAGap(t *testing.T) {
	files := &refusing{Files: storage.Scratch()}
	l, _ := Open(Config{
		Node: "one", ID: "id", Files: func() (Files, error) { return files, nil },
		Retention: func(string) sandbox.Duration { return sandbox.Never },
	})
	export := func() string {
		var text strings.Builder
		x := NewExport(Reading{Namespace: "n"})
		stretches, _ := l.Read(x.Reading)
		x.Write(&text, stretches)
		x.End(&text, nil)
		return text.String()
	}
	l.Append("n", Event{})
	files.full = true
	l.Append("n", Event{})
	l.Append("n", Event{})
	if got := export(); !strings.Contains(got, `"action":"lost","node":"one","events":2`) {
		t.Errorf("while the disk is full: %s", got)
	}
	files.full = false
	l.Append("n", Event{})
	if got := export(); !strings.Contains(got, `"sequence":4`) || strings.Contains(got, "lost") {
		t.Errorf("afterwards: %s", got)
	}
}
