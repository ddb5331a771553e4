// Package filter makes a sandbox's output safe for a terminal. It passes text, and the sequences
// that draw. It drops all others, such as those that set the clipboard or that a terminal would
// answer by typing. What it passes never ends inside a character or a sequence.
package filter

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	enq, bel, can, sub, esc, del = 0x05, 0x07, 0x18, 0x1a, 0x1b, 0x7f
	// maxSequence has room for three direct colours.
	maxSequence = 128
)

// A Query is a program's question to its terminal. The session answers it, and no viewer sees it.
type Query string

const (
	Attributes Query = "c"
	Version    Query = ">c"
	Status     Query = "5n"
	Cursor     Query = "6n"
	Window     Query = "18t"
)

// A PlacedQuery is a Query with its place in the output. After counts the bytes that came before it.
type PlacedQuery struct {
	Query
	After int64
}

// A Filter filters one stream. Its fields are the state between two calls of Pass.
type Filter struct {
	// Held is the start of a character or of a sequence.
	Held []byte
	// InString says that a string, such as a title, is being dropped.
	InString bool
	// Plain says to drop every sequence.
	Plain bool
}

// Pass filters the next part of the stream. It returns the safe output, and the queries that it removed.
func (f *Filter) Pass(in []byte) (out []byte, queries []PlacedQuery) {
	if len(f.Held) > 0 && f.Held[0] != esc {
		in = append(f.Held, in...)
		f.Held = nil
	}
	out = make([]byte, 0, len(in))
	for size := 1; len(in) > 0; in = in[size:] {
		b := in[0]
		size = 1
		switch {
		case b == esc:
			f.Held = append(f.Held[:0], esc)
			f.InString = false
		case b == can || b == sub:
			f.Held = f.Held[:0]
			f.InString = false
		case f.InString:
			f.InString = b != bel
		case b == enq || b == del:
		case b < ' ' || len(f.Held) == 0 && b < del: // a control acts even inside a sequence
			out = append(out, b)
		case b < del:
			f.Held = append(f.Held[:min(len(f.Held), maxSequence)], b)
			if f.complete() {
				out, queries = f.finish(out, queries)
			}
		case !utf8.FullRune(in):
			f.Held = bytes.Clone(in)
			size = len(in)
		default:
			var r rune
			r, size = utf8.DecodeRune(in)
			if r >= 0xa0 { // U+0080 to U+009F are control characters
				out = utf8.AppendRune(out, r)
			}
			f.Held = f.Held[:0]
		}
	}
	return out, queries
}

func (f *Filter) complete() bool {
	if last := f.Held[len(f.Held)-1]; f.Held[1] != '[' {
		return last >= '0'
	} else {
		return len(f.Held) > 2 && last >= '@'
	}
}

func (f *Filter) finish(out []byte, queries []PlacedQuery) ([]byte, []PlacedQuery) {
	body := string(f.Held[1:])
	whole := len(f.Held) <= maxSequence
	f.Held = f.Held[:0]
	switch {
	case len(body) == 1 && strings.Contains("]PX^_", body):
		f.InString = true
	case f.Plain || !whole:
	case body[0] != '[':
		if harmlessEscape(body) {
			out = append(append(out, esc), body...)
		}
	case query(body[1:]) != "":
		queries = append(queries, PlacedQuery{query(body[1:]), int64(len(out))})
	default:
		if kept := harmlessControl(body[1:]); kept != "" {
			out = append(append(out, esc, '['), kept...)
		}
	}
	return out, queries
}

func harmlessEscape(body string) bool {
	return len(body) == 1 && strings.Contains("78=>DEHMc", body) ||
		len(body) == 2 && strings.Contains("()", body[:1]) && strings.Contains("0AB", body[1:])
}

func query(body string) Query {
	q := Query(strings.Replace(body, "0c", "c", 1))
	if slices.Contains([]Query{Attributes, Version, Status, Cursor, Window}, q) {
		return q
	}
	return ""
}

// privateModes leave out focus reports, since a terminal may send one as soon as they are on.
var privateModes = strings.Fields("1 6 7 9 12 25 45 47 66 1000 1002 1003 1006 1047 1048 1049 2004 2026")

// harmlessControl returns what may be kept of a control sequence.
func harmlessControl(body string) string {
	rest, private := strings.CutPrefix(body, "?")
	command := strings.TrimLeft(rest, "0123456789;:")
	parameters := rest[:len(rest)-len(command)]
	switch {
	case command == "h" || command == "l":
		modes := slices.DeleteFunc(strings.Split(parameters, ";"), func(mode string) bool {
			return private && !slices.Contains(privateModes, mode) || !private && mode != "4"
		})
		if len(modes) > 0 {
			return body[:len(body)-len(rest)] + strings.Join(modes, ";") + command
		}
	case private:
		if command == "J" || command == "K" {
			return body
		}
	case command == " q" || command == "!p" ||
		len(command) == 1 && strings.Contains("@ABCDEFGHJKPX`adefgmrsu", command):
		return body
	case len(command) == 1 && strings.Contains("ILMSTZb", command) && !strings.ContainsAny(parameters, ";:"):
		// Some terminals repeat these as often as they are told. With more parameters, T tracks the mouse.
		if len(strings.TrimLeft(parameters, "0")) > 3 {
			return "1000" + command
		}
		return body
	}
	return ""
}
