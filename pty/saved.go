package pty

import (
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/feed"
	"github.com/sandbar-edge/sandbar/pty/internal/filter"
	"github.com/sandbar-edge/sandbar/pty/internal/screen"
)

const (
	// A file is a byte with its version, and then CBOR.
	version = 1
	// sessionsFile is among the machine's files, since it must match that's memory. historyFile is
	// in the journal.
	sessionsFile, historyFile = "terminals", "activity"
)

type savedDesk struct {
	Sessions  []savedSession
	Processes map[string]savedEntry
}

type savedSession struct {
	Name, Process string
	StartedAt     time.Time
	Feed          feed.State
	Filter        filter.Filter
	Consumed      int64
	Screen        screen.Screen
	Recorder      recorder
	History       []string
}

// branch gives it output and recordings of its own, so that no viewer takes what is to come for
// what has followed in the original.
func (s *savedSession) branch() {
	s.Feed.End.ID = sandbox.NewID()
	s.Recorder = recorder{}
	s.Screen.ID = s.Feed.End.ID
}

func encode(value any) []byte {
	data, _ := codec.Marshal(value) // which is plain data
	return append([]byte{version}, data...)
}

func decode(data []byte, into any) error {
	if len(data) == 0 {
		return nil
	}
	if data[0] != version {
		return fmt.Errorf(
			"the sandbox's terminals have format %d and this build reads format %d; upgrade sandbar",
			data[0],
			version,
		)
	}
	return codec.Unmarshal(data[1:], into)
}

// Load gives the desk what was saved in a tree, in place of its sessions.
func (d *Desk) Load(tree sandbox.MachineFiles, rollback bool) error {
	var saved savedDesk
	data, err := tree.MachineFile(sessionsFile).Content()
	if err == nil {
		err = decode(data, &saved)
	}
	for _, s := range d.Sessions() {
		s.Lose("a snapshot was restored")
	}
	if err != nil {
		return err
	}
	for _, s := range saved.Sessions {
		if rollback {
			s.branch()
		}
		d.add(s)
	}
	d.Activity.setProcesses(saved.Processes)
	return nil
}

// Save puts the sessions in a tree. The guest must be stopped, so that its snapshot has all the
// output that they lack. For a copy, the sessions here go on apart from it.
func (d *Desk) Save(tree sandbox.MachineFiles, forCopy bool) error {
	saved := savedDesk{Processes: d.Activity.savedProcesses()}
	for _, s := range d.Sessions() {
		s.mu.Lock()
		one := savedSession{
			s.name,
			s.process,
			s.startedAt,
			s.feed.State(),
			s.filter,
			s.consumed,
			s.screen,
			s.recorder,
			s.history.Lines(),
		}
		one.Filter.Held = append([]byte(nil), s.filter.Held...)
		s.mu.Unlock()
		if forCopy {
			one.branch()
		}
		saved.Sessions = append(saved.Sessions, one)
	}
	if len(saved.Sessions)+len(saved.Processes) == 0 {
		_, err := Unsave(tree)
		return err
	}
	return tree.KeepMachine(sandbox.Writing(sessionsFile, encode(saved)))
}

// Unsave takes them out again before they go on, so that a crash cannot bring back old ones.
func Unsave(tree sandbox.MachineFiles) (changed bool, _ error) {
	if data, err := tree.MachineFile(sessionsFile).Content(); data == nil || err != nil {
		return false, err
	}
	return true, tree.KeepMachine(sandbox.Removing(sessionsFile))
}

// Load puts the history that a journal has before what has happened since. Call it once, before
// anybody watches.
func (a *Activity) Load(journal sandbox.Journal) error {
	var data, history []byte
	f, err := journal.Open(historyFile)
	if err == nil {
		defer f.Close()
		data, err = io.ReadAll(sandbox.Whole(f))
	}
	if err != nil && !errors.Is(err, sandbox.NotFound) {
		return err
	}
	if err := decode(data, &history); err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	history = append(history, wholeLines(a.feed.State())...)
	a.feed.Add(
		sandbox.Frame{Position: sandbox.Position{ID: sandbox.NewID(), Cursor: int64(len(history))}, Data: history},
	)
	return nil
}

// Unsaved reports whether anything has happened since it was last saved.
func (a *Activity) Unsaved() bool { return a.unsaved.Load() }

// Save puts the latest history in a journal.
func (a *Activity) Save(journal sandbox.Journal) error {
	a.mu.Lock()
	a.endLine()
	a.flush()
	a.unsaved.Store(false)
	history := wholeLines(a.feed.State())
	a.mu.Unlock()
	if len(history) > keptHistory {
		history = afterFirstLine(history[len(history)-keptHistory:])
	}
	return journal.Write(historyFile, encode(history), false)
}
