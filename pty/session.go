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
	// The screen is drawn only when it is asked for, or before the output since the last is
	// dropped: aside once there is drawAfter of that, and with the program waiting at drawBefore.
	drawAfter, drawBefore = feed.Limit / 4, feed.Limit * 3 / 4
	// Up to maxUndrawn is left for a viewer's own terminal to draw.
	maxUndrawn = 32 << 10
	// maxPrint, with what the filter adds, fits between drawBefore and the feed's limit.
	maxPrint = 32 << 10
)

// A Session is one program's terminal.
type Session struct {
	desk          *Desk
	name, process string
	startedAt     time.Time
	feed          feed.Feed
	history       repl.History
	queries       chan filter.Asked
	// ended is done once the program has.
	ended context.Context
	end   context.CancelFunc
	// serving is held by whatever connects the program, and drawing while the screen is drawn.
	serving, drawing, resizing sync.Mutex
	// told is the window that the program knows. Resizing guards it.
	told sandbox.Window

	mu       sync.Mutex
	filter   filter.Filter
	consumed int64 // of the process's own output
	screen   screen.Screen
	recorder recorder
}

func newSession(d *Desk, saved savedSession) *Session {
	s := &Session{
		desk:      d,
		name:      saved.Name,
		process:   saved.Process,
		startedAt: saved.StartedAt,
		queries:   make(chan filter.Asked, 16),
		filter:    saved.Filter,
		consumed:  saved.Consumed,
		screen:    saved.Screen,
		recorder:  saved.Recorder,
		told:      saved.Feed.End.Window,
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

// Process is the ID of its program in the guest, or "" if that is JavaScript.
func (s *Session) Process() string { return s.process }

// Running reports whether its program has yet to end.
func (s *Session) Running() bool { return s.ended.Err() == nil }

// Done is closed once it has.
func (s *Session) Done() <-chan struct{} { return s.ended.Done() }

// Describe returns it as clients see it.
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

// print takes the program's output. It waits for the emulator, and never for a viewer.
func (s *Session) print(output []byte) {
	for data := range slices.Chunk(output, maxPrint) {
		s.change(func(frame *sandbox.Frame) {
			var queries []filter.Asked
			frame.Data, queries = s.filter.Pass(data)
			for _, q := range queries[:min(len(queries), cap(s.queries)-len(s.queries))] {
				q.After += frame.Cursor
				s.queries <- q
			}
			frame.Cursor = frame.Cursor + int64(len(frame.Data))
			s.consumed = s.consumed + int64(len(data))
		})
	}
}

// change adds a frame, unless the session has ended.
func (s *Session) change(edit func(*sandbox.Frame)) {
	s.turnRecording()
	s.mu.Lock()
	if was := s.feed.End(); was.Ending == nil {
		frame := was
		edit(&frame)
		s.feed.Add(frame)
		s.recorder.add(&s.desk.recordings, was.Window, frame)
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

// Resize gives the session a window. If that is new, it then has tell the program.
func (s *Session) Resize(window sandbox.Window, tell func() error) error {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	if window == (sandbox.Window{}) || window == s.feed.End().Window && window == s.told || !s.Running() {
		return nil
	}
	s.change(func(frame *sandbox.Frame) { frame.Window = window })
	err := tell()
	s.told = window
	if err != nil {
		s.told = sandbox.Window{}
	}
	return err
}

// finish tells viewers last, so that one that comes straight back finds it ended. It needs s.mu.
func (s *Session) finish(how sandbox.Ending) {
	s.end()
	if frame := s.feed.End(); frame.Ending == nil {
		frame.Ending = &how
		s.feed.Add(frame)
	}
}

// Exit ends it. It stays, with its screen, so that a viewer that comes back does not start another.
func (s *Session) Exit(code int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finish(sandbox.Ending{Code: code})
}

// Lose ends it as if it were killed, and removes it.
func (s *Session) Lose(reason string) { s.lose(reason, true) }

// Orphan is Lose for one whose process the guest does not know, unless that is because it has
// exited meanwhile. It reports whether the session was lost.
func (s *Session) Orphan(reason string) bool { return s.lose(reason, false) }

func (s *Session) lose(reason string, evenIfEnded bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.desk.mu.Lock()
	listed := s.desk.sessions[s.name] == s
	lost := !listed || evenIfEnded || s.Running()
	if listed && lost {
		delete(s.desk.sessions, s.name)
	}
	s.desk.mu.Unlock()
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

// draw returns a screen that lacks no more than some output, all in its own window. If the
// emulator fails, it lacks more.
func (s *Session) draw(slack int64) (screen.Screen, []sandbox.Frame) {
	s.drawing.Lock()
	defer s.drawing.Unlock()
	last, frames, _ := s.redraw(slack, math.MaxInt64)
	return last, frames
}

// upTo returns the frames that come before an offset, and then an end.
func upTo(frames []sandbox.Frame, offset int64) []sandbox.Frame {
	i := slices.IndexFunc(frames, func(f sandbox.Frame) bool { return f.Cursor > offset })
	if i < 0 {
		return frames
	}
	cut := frames[i]
	over := min(cut.Cursor-offset, int64(len(cut.Data)))
	cut.Data = cut.Data[:int64(len(cut.Data))-over]
	cut.Cursor = cut.Cursor - over
	return append(frames[:i], cut, sandbox.Frame{Position: cut.Position, Window: cut.Window})
}

// redraw leaves out what follows an offset, unless that is already drawn. If the emulator fails, it returns
// that error with the best screen that there is. It needs s.drawing.
func (s *Session) redraw(slack, offset int64) (screen.Screen, []sandbox.Frame, error) {
	last, frames := s.undrawn()
	frames = upTo(frames, offset)
	end := frames[len(frames)-1]
	if end.Cursor-last.Cursor <= slack && !slices.ContainsFunc(frames, func(f sandbox.Frame) bool {
		return f.Window != last.Window
	}) {
		return last, frames, nil
	}
	next, err := last.After(context.Background(), s.desk.evaluate, frames)
	if err != nil && s.feed.Weight(last.Cursor) <= drawBefore { // the output is kept for the next try
		return last, frames, err
	}
	if err != nil {
		s.desk.Log.Warn("a terminal's screen could not be drawn, so it starts again blank", "error", err)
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
