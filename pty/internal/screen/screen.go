// Package screen finds what a terminal shows after some output. The emulator is xterm.js, which
// most viewers have too. It runs in an isolate, so that the node never interprets a sandbox's output.
package screen

import (
	"context"
	_ "embed"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/pty/internal/filter"
)

//go:generate go run ./bundle

//go:embed generated/draw.js
var draw string

// Reset starts every screen.
const Reset = "\x1bc"

// Cell calls the main of the module "task". A module is compiled faster than a cell.
//
//go:embed js/cell.js
var Cell string

// An Evaluate runs Cell with a module in a fresh isolate, and decodes the result.
type Evaluate func(ctx context.Context, module string, input, result any) error

// A Screen is a frame whose data draws a whole screen.
type Screen struct {
	sandbox.Frame
	// Col and Row are the cursor's position, counted from 1.
	Col, Row int
}

// Blank returns an empty screen at the position of a frame.
func Blank(at sandbox.Frame) Screen {
	return Screen{sandbox.Frame{Position: at.Position, Window: at.Window, Data: []byte(Reset), Screen: true}, 1, 1}
}

// After returns the screen that results when frames are written to s.
func (s Screen) After(ctx context.Context, evaluate Evaluate, frames []sandbox.Frame) (Screen, error) {
	type segment struct {
		sandbox.Window
		Text string `json:"text"`
	}
	var segments []segment
	var text []byte
	window := s.Window
	for _, frame := range append([]sandbox.Frame{s.Frame}, frames...) {
		if frame.Window != window {
			segments = append(segments, segment{window, string(text)})
			text = nil
			window = frame.Window
		}
		text = append(text, frame.Data...)
	}
	var drawn struct {
		Text     string
		Col, Row int
	}
	err := evaluate(ctx, draw, append(segments, segment{window, string(text)}), &drawn)
	next := Blank(frames[len(frames)-1])
	if err == nil {
		safe, _ := new(filter.Filter).Pass([]byte(drawn.Text)) // the tenant may have broken its worker
		next.Data = append(next.Data, safe...)
		next.Col = drawn.Col
		next.Row = drawn.Row
	}
	return next, err
}
