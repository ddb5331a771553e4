package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// One query reads and returns at most this much, and then gives a cursor.
const (
	maxScanBytes = 64 << 20
	maxPageBytes = 8 << 20
)

// A Page is events, newest first. It may be short, or empty, and still have a cursor.
type Page struct {
	Events     []Event `json:"events" nullable:"false"`
	NextCursor string  `json:"nextCursor,omitempty"`
}

func (l *Log) cutoff(namespace string) time.Time {
	if keep, limited := l.Retention(namespace).Value(); limited {
		return time.Now().Add(-keep)
	}
	return time.Time{}
}

// Query returns a namespace's events from a cursor on; with a name, one sandbox's.
func (l *Log) Query(namespace, name, cursor string, limit int) (Page, error) {
	page, before := Page{Events: []Event{}}, uint64(math.MaxUint64)
	if cursor != "" {
		var err error
		if before, err = strconv.ParseUint(cursor, 36, 64); err != nil {
			return page, sandbox.Invalid.Errorf("cursor %.40q is not a nextCursor of the audit log", cursor)
		}
	}
	files, cutoff := l.current(), l.cutoff(namespace)
	quoted, _ := json.Marshal(name)
	scanned, returned := 0, 0
	for after := countdown(before) + "~"; ; {
		segments, err := files.List(dirOf(namespace), after, 64)
		if errors.Is(err, sandbox.FileNotFound) || err == nil && len(segments) == 0 {
			return page, nil
		} else if err != nil {
			return page, err
		}
		for _, info := range segments {
			lines, err := readLines(files, namespace, info)
			if errors.Is(err, sandbox.FileNotFound) || info.ModifiedAt.Before(cutoff) {
				return page, nil
			} else if err != nil {
				return page, err
			}
			first := parseSegment(info.Name).first
			for i, line := range slices.Backward(lines) {
				sequence := first + uint64(i)
				if sequence >= before {
					continue
				}
				if len(page.Events) == limit || scanned > maxScanBytes || returned > maxPageBytes {
					page.NextCursor = strconv.FormatUint(sequence+1, 36)
					return page, nil
				}
				if scanned += len(line); name != "" && !bytes.Contains(line, quoted) {
					continue
				}
				var e Event
				if err := json.Unmarshal(line, &e); err != nil {
					return page, err
				}
				if (name == "" || e.Sandbox == name) && e.Time.After(cutoff) && e.Action != expiredAction {
					page.Events, returned = append(page.Events, e), returned+len(line)
				}
			}
			after = info.Name
		}
	}
}

// expiredAction marks the line that stands for a chain whose every event has
// expired. It has the last one's sequence, and that one's hash as Previous.
const expiredAction = "expired"

// Expire removes the segments that are past their namespace's retention.
func (l *Log) Expire() error {
	files := l.current()
	namespaces, err := files.List("audit", "", math.MaxInt)
	if errors.Is(err, sandbox.FileNotFound) {
		return nil
	}
	for _, namespace := range namespaces {
		err = errors.Join(err, l.expire(files, namespace.Name))
	}
	return err
}

func (l *Log) expire(files Files, namespace string) error {
	cutoff := l.cutoff(namespace)
	if cutoff.IsZero() {
		return nil
	}
	for after := ""; ; {
		segments, err := files.List(dirOf(namespace), after, 1024)
		if err != nil || len(segments) == 0 {
			return err
		}
		for _, info := range segments {
			switch {
			case !info.ModifiedAt.Before(cutoff):
			case after == "":
				err = l.expireNewest(namespace, info)
			default:
				err = files.Remove(dirOf(namespace)+info.Name, false)
			}
			if after = info.Name; err != nil {
				return err
			}
		}
	}
}

// expireNewest keeps only what the chain needs to go on.
func (l *Log) expireNewest(namespace string, listed sandbox.FileInfo) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, err := l.tail(namespace)
	if err != nil {
		return err
	}
	newest, err := l.files.List(dirOf(namespace), "", 1)
	if err != nil || newest[0] != listed {
		return err // it has grown since
	}
	line, _ := json.Marshal(Event{Version: 1, Sequence: t.sequence, Action: expiredAction, Previous: t.hash})
	t.size = 0
	return l.files.WriteAt(dirOf(namespace)+listed.Name, append(line, '\n'), sandbox.Write{Truncate: true})
}
