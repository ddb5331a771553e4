package pty

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/feed"
	"github.com/sandbar-edge/sandbar/pty/internal/filter"
	"github.com/sandbar-edge/sandbar/pty/internal/repl"
	"github.com/sandbar-edge/sandbar/pty/internal/screen"
)

const (
	// The screen is drawn only on demand, or before the feed drops output that has not been drawn. At drawAfter undrawn
	// bytes it is drawn in the background. At drawBefore, the program waits for it.
	drawAfter, drawBefore = feed.Limit / 4, feed.Limit * 3 / 4
	// Up to maxUndrawn bytes are sent after the last screen, for the viewer's own terminal to draw.
	maxUndrawn = 32 << 10
	// maxPrint bytes of output, plus what the filter adds, fit between drawBefore and the feed's limit.
	maxPrint = 32 << 10
)

// A Session is one program's terminal.
type Session struct {
	set           *Set
	name, process string
	startedAt     time.Time
	feed          feed.Feed
	history       repl.History
	queries       chan filter.PlacedQuery
	// ended is done once the program has ended.
	ended context.Context
	end   context.CancelFunc
	// serving is held while a program is connected, drawing while the screen is drawn, and resizing during Resize.
	serving, drawing, resizing sync.Mutex
	// programWindow is the window that the program was last told of. The mutex resizing guards it.
	programWindow sandbox.Window

	mu       sync.Mutex
	filter   filter.Filter
	consumed int64 // bytes of the program's output, before the filter
	screen   screen.Screen
	recorder recorder
}

func newSession(set *Set, saved savedSession) *Session {
	s := &Session{
		set:           set,
		name:          saved.Name,
		process:       saved.Process,
		startedAt:     saved.StartedAt,
		queries:       make(chan filter.PlacedQuery, 16),
		filter:        saved.Filter,
		consumed:      saved.Consumed,
		screen:        saved.Screen,
		recorder:      saved.Recorder,
		programWindow: saved.Feed.End.Window,
	}
	s.feed.Set(saved.Feed)
	for _, line := range saved.History {
		s.history.Add(line)
	}
	s.ended, s.end = context.WithCancel(context.Background())
	if saved.Feed.End.Ending != nil {
		s.end()
	}
	return s
}

// Process returns the ID of the session's process in the VM, or "" for a JavaScript session.
func (s *Session) Process() string { return s.process }

// Running reports whether the session's program has yet to end.
func (s *Session) Running() bool { return s.ended.Err() == nil }

// Done is closed when the session's program has ended.
func (s *Session) Done() <-chan struct{} { return s.ended.Done() }

// Describe returns the session as the API shows it.
func (s *Session) Describe() sandbox.Terminal {
	end := s.feed.End()
	t := sandbox.Terminal{
		Session:   s.name,
		ID:        end.ID,
		Shell:     "bash",
		Window:    end.Window,
		State:     "running",
		Cursor:    end.Cursor,
		StartedAt: s.startedAt,
	}
	if s.process == "" {
		t.Shell = "js"
	}
	if end.Ending != nil {
		t.State = "exited"
		t.ExitCode = &end.Ending.Code
	}
	return t
}

// print adds the program's output. It may wait for the emulator, but never for a viewer.
func (s *Session) print(output []byte) {
	for data := range slices.Chunk(output, maxPrint) {
		s.change(func(frame *sandbox.Frame) {
			var queries []filter.PlacedQuery
			frame.Data, queries = s.filter.Pass(data)
			for _, q := range queries[:min(len(queries), cap(s.queries)-len(s.queries))] {
				q.After += frame.Cursor
				s.queries <- q
			}
			frame.Cursor += int64(len(frame.Data))
			s.consumed += int64(len(data))
		})
	}
}

// change adds a frame, unless the session has ended.
func (s *Session) change(edit func(*sandbox.Frame)) {
	s.rotateRecording()
	s.mu.Lock()
	if was := s.feed.End(); was.Ending == nil {
		frame := was
		edit(&frame)
		s.feed.Add(frame)
		s.recorder.add(&s.set.recordings, was.Window, frame)
	}
	undrawn := s.feed.Weight(s.screen.Cursor)
	s.mu.Unlock()
	if undrawn > drawBefore {
		s.draw(drawAfter)
	} else if undrawn > drawAfter && s.drawing.TryLock() {
		go func() {
			defer s.drawing.Unlock()
			s.redraw(drawAfter, math.MaxInt64)
		}()
	}
}

// Resize changes the session's window. It calls tell to inform the program, unless the program already has that window.
func (s *Session) Resize(window sandbox.Window, tell func() error) error {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	if window == (sandbox.Window{}) || window == s.feed.End().Window && window == s.programWindow || !s.Running() {
		return nil
	}
	s.change(func(frame *sandbox.Frame) { frame.Window = window })
	err := tell()
	s.programWindow = window
	if err != nil {
		s.programWindow = sandbox.Window{}
	}
	return err
}

// finish ends the session. Viewers are told last, so that one which reconnects at once finds the session ended. The
// caller holds s.mu.
func (s *Session) finish(how sandbox.Ending) {
	s.end()
	if frame := s.feed.End(); frame.Ending == nil {
		frame.Ending = &how
		s.feed.Add(frame)
	}
}

// Exit ends the session. It stays listed with its screen, so that a viewer that reconnects does not start a new one.
func (s *Session) Exit(code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finish(sandbox.Ending{Code: code})
}

// Lose ends the session as if its program had been killed, and removes it from its set.
func (s *Session) Lose(reason string) { s.lose(reason, true) }

// Orphan is Lose for a session whose process the guest does not know. It leaves a session that has exited meanwhile,
// because that explains the missing process. It reports whether the session was lost.
func (s *Session) Orphan(reason string) bool { return s.lose(reason, false) }

func (s *Session) lose(reason string, evenIfEnded bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.set.mu.Lock()
	listed := s.set.sessions[s.name] == s
	lost := !listed || evenIfEnded || s.Running()
	if listed && lost {
		delete(s.set.sessions, s.name)
	}
	s.set.mu.Unlock()
	s.finish(sandbox.Ending{Code: 137, Reason: reason})
	return lost
}

// undrawn returns the last screen and the frames since.
func (s *Session) undrawn() (screen.Screen, []sandbox.Frame) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.feed.State()
	frames := state.Since(s.screen.Position)
	if frames == nil { // several writers have outrun the emulator
		frames = state.Since(sandbox.Position{Cursor: state.Start()})
	}
	return s.screen, frames
}

// draw returns a screen and the frames that follow it. Those frames have at most slack bytes and no change of window,
// unless the emulator has failed.
func (s *Session) draw(slack int64) (screen.Screen, []sandbox.Frame) {
	s.drawing.Lock()
	defer s.drawing.Unlock()
	last, frames, _ := s.redraw(slack, math.MaxInt64)
	return last, frames
}

// upTo cuts frames at an offset, and appends an end frame.
func upTo(frames []sandbox.Frame, offset int64) []sandbox.Frame {
	i := slices.IndexFunc(frames, func(f sandbox.Frame) bool { return f.Cursor > offset })
	if i < 0 {
		return frames
	}
	cut := frames[i]
	over := min(cut.Cursor-offset, int64(len(cut.Data)))
	cut.Data = cut.Data[:int64(len(cut.Data))-over]
	cut.Cursor -= over
	return append(frames[:i], cut, sandbox.Frame{Position: cut.Position, Window: cut.Window})
}

// redraw is like draw, but ignores the output after offset unless that is already drawn. If the emulator fails, it
// returns the error with the best screen that it has. The caller holds s.drawing.
func (s *Session) redraw(slack, offset int64) (screen.Screen, []sandbox.Frame, error) {
	last, frames := s.undrawn()
	frames = upTo(frames, offset)
	end := frames[len(frames)-1]
	if end.Cursor-last.Cursor <= slack && !slices.ContainsFunc(frames, func(f sandbox.Frame) bool {
		return f.Window != last.Window
	}) {
		return last, frames, nil
	}
	next, err := last.After(context.Background(), s.set.evaluate, frames)
	if err != nil && s.feed.Weight(last.Cursor) <= drawBefore { // the output is kept for the next try
		return last, frames, err
	}
	if err != nil {
		s.set.Log.Warn("a terminal's screen could not be drawn, so it starts again blank", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.screen = next
	return next, []sandbox.Frame{end}, err
}

func (s *Session) show(context.Context) []sandbox.Frame {
	last, frames := s.draw(maxUndrawn)
	whole := last.Frame
	whole.Data = slices.Clip(whole.Data)
	for _, frame := range frames {
		whole.Position = frame.Position
		whole.Data = append(whole.Data, frame.Data...)
	}
	return []sandbox.Frame{whole, frames[len(frames)-1]}
}
