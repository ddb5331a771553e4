package audit

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// One query reads and returns at most this much of a chain, and then gives a cursor.
const (
	maxScanBytes = 64 << 20
	maxPageBytes = 8 << 20
)

// A Query asks for a namespace's events. If Sandbox is set, it asks only for that sandbox's events.
type Query struct {
	Namespace string `json:"namespace"`
	Sandbox   string `json:"sandbox,omitempty"`
	Before    int64  `json:"before"` // Unix nanoseconds
	Limit     int    `json:"limit"`
}

// NewQuery starts at a cursor, or at the newest event.
func NewQuery(namespace, name, cursor string, limit int) (q Query, err error) {
	q = Query{Namespace: namespace, Sandbox: name, Before: math.MaxInt64, Limit: limit}
	if cursor != "" {
		q.Before, err = strconv.ParseInt(cursor, 36, 64)
		if err != nil || q.Before < 0 {
			return q, sandbox.Invalid.Errorf("cursor %.40q is not a nextCursor of the audit log", cursor)
		}
	}
	return q, nil
}

// A Part has all the events of some chains from the query's time back to Until, newest first. Until is 0 if there are
// no older events.
type Part struct {
	Events []Event `json:"events"`
	Until  int64   `json:"until,omitempty"`
}

// Merge makes one part of several. An event that two nodes hold counts once.
func Merge(parts []Part, limit int) (merged Part) {
	for _, part := range parts {
		merged.Events = append(merged.Events, part.Events...)
		merged.Until = max(merged.Until, part.Until)
	}
	order := func(a, b Event) int {
		return cmp.Or(b.Time.Compare(a.Time), cmp.Compare(a.Node, b.Node), cmp.Compare(b.Sequence, a.Sequence))
	}
	slices.SortFunc(merged.Events, order)
	merged.Events = slices.CompactFunc(merged.Events, func(a, b Event) bool { return order(a, b) == 0 })
	size := 0
	for i, e := range merged.Events {
		// A cursor is a time, so events of one instant stay together.
		if full := i >= limit || size > maxPageBytes; full && !e.Time.Equal(merged.Events[i-1].Time) {
			merged.Until = max(merged.Until, merged.Events[i-1].Time.UnixNano())
		}
		size += len(e.Code) + len(e.Settings) + 64*len(e.Paths)
		if e.Time.UnixNano() < merged.Until {
			merged.Events = merged.Events[:i]
			break
		}
	}
	return merged
}

// A Page is events, newest first. It may be short, or empty, and still have a cursor.
type Page struct {
	Events       []Event  `json:"events" nullable:"false"`
	NextCursor   string   `json:"nextCursor,omitempty"`
	MissingNodes []string `json:"missingNodes,omitempty" doc:"The nodes that did not answer. Their events may be missing"`
}

// Page returns the part as clients see it.
func (p Part) Page() Page {
	page := Page{Events: append([]Event{}, p.Events...)}
	if p.Until != 0 {
		page.NextCursor = strconv.FormatInt(p.Until, 36)
	}
	return page
}

func (l *Log) cutoff(namespace string) time.Time {
	if keep, limited := l.Retention(namespace).Value(); limited {
		return time.Now().Add(-keep)
	}
	return time.Time{}
}

// names lists a directory, which need not exist.
func names(files Files, dir string) (all []string, _ error) {
	entries, err := files.List(dir, "", math.MaxInt)
	if errors.Is(err, sandbox.FileNotFound) {
		return nil, nil
	}
	for _, entry := range entries {
		all = append(all, entry.Name)
	}
	return all, err
}

// Query answers from every chain that this node holds.
func (l *Log) Query(q Query) (Part, error) {
	files := l.current()
	nodes, err := names(files, root)
	parts := make([]Part, len(nodes))
	for i, node := range nodes {
		if err == nil {
			parts[i], err = readChain(files, dirOf(node, q.Namespace), q, l.cutoff(q.Namespace))
		}
	}
	return Merge(parts, q.Limit), err
}

// matches reports whether the query asks for an event, given the time up to which events have expired.
func (q Query) matches(e Event, cutoff time.Time) bool {
	if q.Sandbox != "" && e.Sandbox != q.Sandbox {
		return false
	}
	return e.Time.UnixNano() < q.Before && e.Time.After(cutoff) && e.Action != expiredAction
}

// readChain reads one chain backward, until the page is full or maxScanBytes have been read.
func readChain(files Files, dir string, q Query, cutoff time.Time) (part Part, _ error) {
	quoted, _ := json.Marshal(q.Sandbox)
	scanned, returned := 0, 0
	for after := countdown(q.Before); ; {
		segments, err := files.List(dir, after, 64)
		if errors.Is(err, sandbox.FileNotFound) || err == nil && len(segments) == 0 {
			return part, nil
		}
		if err != nil {
			return part, err
		}
		for _, info := range segments {
			lines, err := readLines(files, dir, info)
			if errors.Is(err, sandbox.FileNotFound) || info.ModifiedAt.Before(cutoff) {
				return part, nil
			}
			if err != nil {
				return part, err
			}
			for _, line := range slices.Backward(lines) {
				scanned += len(line)
				if q.Sandbox != "" && !bytes.Contains(line, quoted) {
					continue
				}
				var e Event
				if err := json.Unmarshal(line, &e); err != nil {
					return part, err
				}
				if !q.matches(e, cutoff) {
					continue
				}
				if len(part.Events) == q.Limit || returned > maxPageBytes {
					part.Until = part.Events[len(part.Events)-1].Time.UnixNano()
					return part, nil
				}
				part.Events = append(part.Events, e)
				returned += len(line)
			}
			after = info.Name
			if scanned > maxScanBytes {
				part.Until = startOf(info.Name)
				return part, nil
			}
		}
	}
}
