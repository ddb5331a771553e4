// Package feed keeps a session's latest output for any number of readers. The writer never waits for them.
package feed

import (
	"slices"
	"sort"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// Limit bounds a feed's memory, and so how far back a reader can go.
	Limit = 1 << 20
	// A block grows until it has blockSize bytes. Each block counts as blockCost plus its bytes.
	blockSize = 16 << 10
	blockCost = 64
)

// A Block holds whole writes that were all made with the same window.
type Block struct {
	Start  int64
	Window sandbox.Window
	Data   []byte
}

func (b Block) end() int64 { return b.Start + int64(len(b.Data)) }

// State is the whole content of a feed. End is a frame without data that marks the current position.
type State struct {
	Blocks []Block
	End    sandbox.Frame
}

// Start is the offset of the first byte that is kept.
func (s State) Start() int64 {
	if len(s.Blocks) == 0 {
		return s.End.Cursor
	}
	return s.Blocks[0].Start
}

// Weight returns the memory that the output after an offset takes.
func (s State) Weight(offset int64) int64 {
	return s.End.Cursor - offset + blockCost*int64(len(s.Blocks)-s.find(offset))
}

func (s State) find(offset int64) int {
	return sort.Search(len(s.Blocks), func(i int) bool { return s.Blocks[i].end() > offset })
}

// After returns the frame that follows a position, unless that output has been dropped. At the end, the frame has no
// data.
func (s State) After(at sandbox.Position) (_ sandbox.Frame, kept bool) {
	if at.ID != "" && at.ID != s.End.ID || at.Cursor < s.Start() || at.Cursor > s.End.Cursor {
		return s.End, false
	}
	if at.Cursor == s.End.Cursor {
		return s.End, true
	}
	b := s.Blocks[s.find(at.Cursor)]
	return sandbox.Frame{
		Position: sandbox.Position{ID: s.End.ID, Cursor: b.end()},
		Data:     slices.Clip(b.Data[at.Cursor-b.Start:]),
		Window:   b.Window,
	}, true
}

// Since returns all the frames after a position, the last of which is End. It returns nil if that output has been
// dropped.
func (s State) Since(at sandbox.Position) (frames []sandbox.Frame) {
	for {
		frame, kept := s.After(at)
		if !kept {
			return nil
		}
		frames = append(frames, frame)
		at = frame.Position
		if len(frame.Data) == 0 {
			return frames
		}
	}
}

// A Feed is a State that is safe for concurrent use. The zero value is empty and ready.
type Feed struct {
	mu      sync.Mutex
	state   State
	changed chan struct{} // nil unless a reader is waiting
}

func (f *Feed) change(do func(*State)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do(&f.state)
	if f.changed != nil {
		close(f.changed)
		f.changed = nil
	}
}

// Set replaces the feed's content.
func (f *Feed) Set(state State) { f.change(func(s *State) { *s = state }) }

// Add appends a frame. If the frame does not continue the output, all earlier output is dropped.
func (f *Feed) Add(frame sandbox.Frame) {
	f.change(func(s *State) {
		start := frame.Cursor - int64(len(frame.Data))
		if frame.ID != s.End.ID || start != s.End.Cursor {
			s.Blocks = nil
		}
		if last := len(
			s.Blocks,
		) - 1; last >= 0 && s.Blocks[last].Window == frame.Window &&
			len(s.Blocks[last].Data) < blockSize {
			s.Blocks[last].Data = append(s.Blocks[last].Data, frame.Data...)
		} else if len(frame.Data) > 0 {
			s.Blocks = append(s.Blocks, Block{start, frame.Window, slices.Clone(frame.Data)})
		}
		s.End, s.End.Data = frame, nil
		s.trim(Limit)
	})
}

// Trim drops the oldest output until the feed's weight is within limit.
func (f *Feed) Trim(limit int64) { f.change(func(s *State) { s.trim(limit) }) }

func (s *State) trim(limit int64) {
	for len(s.Blocks) > 1 && s.Weight(s.Start()) > limit {
		s.Blocks[0], s.Blocks = Block{}, s.Blocks[1:]
	}
}

// State returns a copy of the feed's content.
func (f *Feed) State() State {
	f.mu.Lock()
	defer f.mu.Unlock()
	return State{slices.Clone(f.state.Blocks), f.state.End}
}

// End returns State.End.
func (f *Feed) End() sandbox.Frame {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state.End
}

// Weight is State.Weight, without a copy.
func (f *Feed) Weight(offset int64) int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.state.Weight(offset)
}

// After is State.After, without a copy. The channel is closed at the next change.
func (f *Feed) After(at sandbox.Position) (_ sandbox.Frame, kept bool, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed == nil {
		f.changed = make(chan struct{})
	}
	frame, kept := f.state.After(at)
	return frame, kept, f.changed
}
