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
	// Each saved file has one byte with its version, followed by CBOR.
	version = 1
	// sessionsFile is among the machine's files, because it must match the machine's saved memory. historyFile is in
	// the journal.
	sessionsFile, historyFile = "terminals", "activity"
)

type savedSet struct {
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

// branch gives a copied or rolled-back session a new output ID and a new recording. A viewer of the original then
// cannot mistake the copy's output for a continuation.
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

// Load replaces the sessions with those that are saved in a tree. Set rollback if the tree was restored from a
// snapshot.
func (set *Set) Load(tree sandbox.MachineFiles, rollback bool) error {
	var saved savedSet
	data, err := tree.MachineFile(sessionsFile).Content()
	if err == nil {
		err = decode(data, &saved)
	}
	for _, s := range set.Sessions() {
		s.Lose("a snapshot was restored")
	}
	if err != nil {
		return err
	}
	for _, s := range saved.Sessions {
		if rollback {
			s.branch()
		}
		set.add(s)
	}
	set.Activity.setProcesses(saved.Processes)
	return nil
}

// Save stores the sessions in a tree. The guest must be stopped, so that its saved memory has all the output that the
// sessions have not read. Set forCopy for a snapshot or a fork, after which these sessions keep running.
func (set *Set) Save(tree sandbox.MachineFiles, forCopy bool) error {
	saved := savedSet{Processes: set.Activity.savedProcesses()}
	for _, s := range set.Sessions() {
		s.mu.Lock()
		one := savedSession{
			Name:      s.name,
			Process:   s.process,
			StartedAt: s.startedAt,
			Feed:      s.feed.State(),
			Filter:    s.filter,
			Consumed:  s.consumed,
			Screen:    s.screen,
			Recorder:  s.recorder,
			History:   s.history.Lines(),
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
	return tree.KeepMachine(sandbox.WriteDiff(sessionsFile, encode(saved)))
}

// Unsave removes the saved sessions from a tree. Call it before they run again, so that a crash cannot bring back their
// old state.
func Unsave(tree sandbox.MachineFiles) (changed bool, _ error) {
	if data, err := tree.MachineFile(sessionsFile).Content(); data == nil || err != nil {
		return false, err
	}
	return true, tree.KeepMachine(sandbox.RemoveDiff(sessionsFile))
}

// Load reads the saved history from a journal, and puts it before the entries that have been added since. Call it once,
// before anybody watches.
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

// Unsaved reports whether anything has been added since the last Save.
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
