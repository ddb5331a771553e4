// Package pty implements terminal sessions: their output and screens, their recordings, the activity session, and the
// WebSocket protocol of their viewers.
//
// A Set holds the sessions of one sandbox, and Programs connects each Session with what runs in it. A program's output
// passes through package filter, which drops unsafe escape sequences, into the session's feed and its recording. A node
// that has viewers copies the feed into a Mirror, from which each Viewer reads. A viewer that joins late first gets the
// current screen, which package screen draws in an isolate. Input goes the other way, from Viewer.Type through the node
// to Programs.Type.
//
// When the sandbox sleeps, its sessions are saved in its tree beside the VM's memory (saved.go).
package pty

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/feed"
	"github.com/sandbar-edge/sandbar/pty/internal/screen"
)

// maxSessions bounds a sandbox's sessions, each of which holds up to a few MiB.
const maxSessions = 16

// A Set holds all the terminal sessions of one sandbox. It works while the sandbox sleeps.
type Set struct {
	Activity Activity
	// Run runs one of this package's own cells, such as the terminal emulator, in a fresh isolate.
	Run func(context.Context, sandbox.Run) (sandbox.Result, error)
	Log *slog.Logger

	recordings recordings
	// evaluating limits the emulation for all of a sandbox's sessions to one processor.
	evaluating sync.Mutex

	mu       sync.Mutex
	sessions map[string]*Session
}

func (set *Set) evaluate(ctx context.Context, module string, input, answer any) error {
	data, _ := json.Marshal(input) // the input is only text and numbers
	set.evaluating.Lock()
	defer set.evaluating.Unlock()
	result, err := set.Run(
		ctx,
		sandbox.Run{
			Code:      screen.Cell,
			Modules:   map[string]string{"task": module},
			Input:     data,
			TimeoutMs: 10_000,
			MemoryMB:  256,
		},
	)
	if err != nil {
		return err
	}
	if result.Error != nil {
		return fmt.Errorf("%s: %.200s", result.Error.Code, result.Error.Message)
	}
	return json.Unmarshal(result.Result, answer)
}

// Sessions returns the sessions, sorted by name.
func (set *Set) Sessions() []*Session {
	set.mu.Lock()
	defer set.mu.Unlock()
	return slices.SortedFunc(maps.Values(set.sessions), func(a, b *Session) int { return cmp.Compare(a.name, b.name) })
}

// Session returns the session with a name. If id is not empty, the session's output must have that ID.
func (set *Set) Session(name, id string) (*Session, error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if s := set.sessions[name]; s != nil && (id == "" || id == s.feed.End().ID) {
		return s, nil
	}
	if id != "" {
		return nil, sandbox.NotFound.Errorf(
			"terminal session %q has ended, or was lost with its node; attach again",
			name,
		)
	}
	return nil, sandbox.NotFound.Errorf("the sandbox has no terminal session %q; attaching in control starts one", name)
}

// Start starts a session, and replaces any that has the same name. The function launch starts the program, and returns
// its process's ID, or "" for JavaScript. Calls must come one at a time.
func (set *Set) Start(name string, window sandbox.Window, launch func() (process string, _ error)) (*Session, error) {
	others := slices.DeleteFunc(set.Sessions(), func(s *Session) bool { return s.name == name })
	ended := slices.DeleteFunc(slices.Clone(others), (*Session).Running)
	if len(others) >= maxSessions && len(ended) == 0 {
		return nil, sandbox.LimitReached.Errorf(
			"the sandbox has its limit of %d terminal sessions; end some",
			maxSessions,
		)
	}
	process, err := launch()
	if err != nil {
		return nil, err
	}
	start := sandbox.Frame{Position: sandbox.Position{ID: sandbox.NewID()}, Window: window}
	s := set.add(
		savedSession{
			Name:      name,
			Process:   process,
			StartedAt: time.Now().UTC(),
			Feed:      feed.State{End: start},
			Screen:    screen.Blank(start),
		},
	)
	if len(others) >= maxSessions {
		slices.MinFunc(ended, func(a, b *Session) int { return a.startedAt.Compare(b.startedAt) }).Lose("")
	}
	return s, nil
}

func (set *Set) add(saved savedSession) *Session {
	s := newSession(set, saved)
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.sessions == nil {
		set.sessions = map[string]*Session{}
	}
	set.sessions[s.name] = s
	return s
}

// Frames returns a session's output after the position from. If from is nil or that output has been dropped, it returns
// the current screen instead. The last frame marks the end, and has no data.
func (set *Set) Frames(ctx context.Context, name string, from *sandbox.Position) ([]sandbox.Frame, error) {
	output := &set.Activity.feed
	show := set.Activity.show
	if name != sandbox.Activity {
		s, err := set.Session(name, "")
		if err != nil {
			return nil, err
		}
		output = &s.feed
		show = s.show
	}
	if from != nil {
		if frames := output.State().Since(*from); frames != nil {
			return frames, nil
		}
	}
	return show(ctx), nil
}

// Follow sends a session's output after a position, until the session or ctx ends. If that output has been dropped, it
// skips to the end.
func (set *Set) Follow(ctx context.Context, name string, at sandbox.Position, send func(sandbox.Frame) error) error {
	output := &set.Activity.feed
	if name == sandbox.Activity {
		defer set.Activity.watch()()
	} else if s, err := set.Session(name, at.ID); err != nil {
		return err
	} else {
		output = &s.feed
	}
	for window, first := (sandbox.Window{}), true; ; first = false {
		frame, _, changed := output.After(at)
		if first || frame.Position != at || frame.Window != window || frame.Ending != nil {
			if err := send(frame); err != nil || frame.Ending != nil {
				return err
			}
			at = frame.Position
			window = frame.Window
		} else {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}
