package pty

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// A recording that reaches maxRecording bytes is followed by a new one, which starts with the current screen. A
	// sandbox keeps its latest recordings, up to maxRecordings files and maxRecorded bytes.
	maxRecording, maxRecorded, maxRecordings = 4 << 20, 32 << 20, 64
	recordingSuffix                          = ".cast"
)

// A recorder turns a session's frames into asciicast v2.
type recorder struct {
	ID      string
	Started int64 // in Unix microseconds
	// Last is the time of the last event. It keeps time from going backward on a node with a slower clock.
	Last  float64
	Bytes int
}

// rotateRecording starts a new recording if the session has none, or if its recording is full or broken.
func (s *Session) rotateRecording() {
	s.mu.Lock()
	was := s.recorder
	s.mu.Unlock()
	if was.ID != "" && was.Bytes < maxRecording && !s.set.recordings.broken(was.ID) || !s.Running() {
		return
	}
	opening := s.show(context.Background())[0]
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.recorder.ID != was.ID {
		return
	}
	now := time.Now()
	to := &s.set.recordings
	s.recorder = recorder{ID: fmt.Sprint(now.UnixMicro(), "-", s.name), Started: now.UnixMicro()}
	s.recorder.write(
		to,
		map[string]any{
			"version":   2,
			"width":     opening.Window.Cols,
			"height":    opening.Window.Rows,
			"timestamp": now.Unix(),
			"title":     s.name,
			"env":       map[string]string{"TERM": "xterm-256color"},
		},
	)
	window := opening.Window
	frames := s.feed.State().Since(opening.Position)
	if opening.Cursor > 0 {
		frames = append([]sandbox.Frame{opening}, frames...)
	}
	for _, frame := range frames {
		s.recorder.add(to, window, frame)
		window = frame.Window
	}
	s.recorder.Bytes = 0 // the opening screen does not count, or a large one would fill every recording
}

func (r *recorder) add(to *recordings, was sandbox.Window, frame sandbox.Frame) {
	r.Last = max(r.Last, float64(time.Now().UnixMicro()-r.Started)/1e6)
	if frame.Window != was {
		r.write(to, []any{r.Last, "r", fmt.Sprint(frame.Window.Cols, "x", frame.Window.Rows)})
	}
	if len(frame.Data) > 0 {
		r.write(to, []any{r.Last, "o", string(frame.Data)})
	}
}

func (r *recorder) write(to *recordings, line any) {
	data, _ := json.Marshal(line) // which is text and numbers
	r.Bytes += len(data) + 1
	to.add(r.ID, append(data, '\n'))
}

// recordings buffers the lines that have yet to be written to the journal.
type recordings struct {
	flushing sync.Mutex

	mu      sync.Mutex
	pending map[string][]byte
	bytes   int
	// cut lists the recordings that have lost a part, and so must not be continued.
	cut []string
}

func (r *recordings) add(id string, line []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = map[string][]byte{}
	}
	r.pending[id] = append(r.pending[id], line...)
	r.bytes += len(line)
	for r.bytes > maxRecorded/2 { // output is flooding in, or the journal is stuck
		oldest := slices.Min(slices.Collect(maps.Keys(r.pending)))
		r.bytes -= len(r.pending[oldest])
		delete(r.pending, oldest)
		r.markBroken(oldest)
	}
}

// markBroken ends a recording that has lost a part. The caller holds r.mu.
func (r *recordings) markBroken(id string) {
	r.cut = append(r.cut[max(len(r.cut)-4*maxSessions, 0):], id)
}

func (r *recordings) broken(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.cut, id)
}

// Flush writes what has been recorded to a journal, and drops the oldest recordings there.
func (set *Set) Flush(journal sandbox.Journal) (err error) {
	r := &set.recordings
	r.flushing.Lock()
	defer r.flushing.Unlock()
	r.mu.Lock()
	pending := r.pending
	r.pending = nil
	r.bytes = 0
	r.mu.Unlock()
	if len(pending) == 0 {
		return nil
	}
	had, unlisted := Recordings(journal)
	for id, data := range pending {
		// Only a header starts with a brace. Data without one continues a recording, which may have been deleted.
		goesOn := data[0] == '{' || slices.ContainsFunc(had, func(r sandbox.Recording) bool { return r.ID == id })
		if goesOn && !r.broken(id) {
			failure := journal.Write(id+recordingSuffix, data, true)
			goesOn, err = failure == nil, errors.Join(err, failure)
		}
		if !goesOn {
			r.mu.Lock()
			r.markBroken(id)
			r.mu.Unlock()
		}
	}
	all, failure := Recordings(journal)
	var total int64
	for i, recording := range all {
		total += recording.Bytes
		if i >= maxRecordings || i > 0 && total > maxRecorded {
			err = errors.Join(err, DeleteRecording(journal, recording.ID))
		}
	}
	return errors.Join(err, unlisted, failure)
}

// Recordings lists the recordings in a journal, newest first.
func Recordings(journal sandbox.Journal) ([]sandbox.Recording, error) {
	files, err := journal.List()
	all := []sandbox.Recording{}
	for _, f := range files {
		if id, is := strings.CutSuffix(f.Name, recordingSuffix); is {
			started, session, _ := strings.Cut(id, "-")
			micros, _ := strconv.ParseInt(started, 10, 64)
			all = append(
				all,
				sandbox.Recording{ID: id, Session: session, StartedAt: time.UnixMicro(micros).UTC(), Bytes: f.Size},
			)
		}
	}
	slices.SortFunc(all, func(a, b sandbox.Recording) int { return cmp.Compare(b.ID, a.ID) })
	return all, err
}

// OpenRecording opens the recording with an ID.
func OpenRecording(journal sandbox.Journal, id string) (sandbox.File, error) {
	f, err := journal.Open(id + recordingSuffix)
	if errors.Is(err, sandbox.NotFound) {
		err = sandbox.NotFound.Errorf("the sandbox has no recording %.100q; only the latest are kept", id)
	}
	return f, err
}

// DeleteRecording deletes the recording with an ID, if it exists.
func DeleteRecording(journal sandbox.Journal, id string) error {
	return journal.Remove(id + recordingSuffix)
}
