// Package pty holds terminal sessions: their output and screens, their recordings, the activity
// feed, and the protocol of their viewers. The node gives it the programs that they run.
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

// maxSessions bounds a sandbox's, each of which holds up to a few MiB.
const maxSessions = 16

// A Desk is one sandbox's sessions. It needs no part of the sandbox to be awake.
type Desk struct {
	Activity Activity
	// Run runs a cell of the desk's own in a fresh isolate.
	Run func(context.Context, sandbox.Run) (sandbox.Result, error)
	Log *slog.Logger

	recordings recordings
	// evaluating keeps a sandbox's output, in however many sessions, to one processor.
	evaluating sync.Mutex

	mu       sync.Mutex
	sessions map[string]*Session
}

func (d *Desk) evaluate(ctx context.Context, module string, input, answer any) error {
	data, _ := json.Marshal(input) // which is text and numbers
	d.evaluating.Lock()
	defer d.evaluating.Unlock()
	result, err := d.Run(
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

// Sessions returns them in order of name.
func (d *Desk) Sessions() []*Session {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.SortedFunc(maps.Values(d.sessions), func(a, b *Session) int { return cmp.Compare(a.name, b.name) })
}

// Session returns one. If id is given, that must be its output's.
func (d *Desk) Session(name, id string) (*Session, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.sessions[name]; s != nil && (id == "" || id == s.feed.End().ID) {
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

// Start starts a session, in place of any that has that name. Launch returns the ID of its
// process, or "" for JavaScript. Calls must come one at a time.
func (d *Desk) Start(name string, window sandbox.Window, launch func() (process string, _ error)) (*Session, error) {
	others := slices.DeleteFunc(d.Sessions(), func(s *Session) bool { return s.name == name })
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
	s := d.add(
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

func (d *Desk) add(saved savedSession) *Session {
	s := newSession(d, saved)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.sessions == nil {
		d.sessions = map[string]*Session{}
	}
	d.sessions[s.name] = s
	return s
}

// Frames returns exactly what follows a position in a session, if that is given and kept, and
// otherwise the screen. The last frame has no data.
func (d *Desk) Frames(ctx context.Context, name string, from *sandbox.Position) ([]sandbox.Frame, error) {
	output := &d.Activity.feed
	show := d.Activity.show
	if name != sandbox.Activity {
		s, err := d.Session(name, "")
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

// Follow sends what follows a position, until the session or ctx ends. Where that is no longer
// kept, it skips to the end.
func (d *Desk) Follow(ctx context.Context, name string, at sandbox.Position, send func(sandbox.Frame) error) error {
	output := &d.Activity.feed
	if name == sandbox.Activity {
		defer d.Activity.watch()()
	} else if s, err := d.Session(name, at.ID); err != nil {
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
