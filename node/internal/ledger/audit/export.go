package audit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// stretchBytes of a chain are read at a time.
const stretchBytes = 2 << 20

// A Reading is a place in each of a namespace's chains, from which to read on.
type Reading struct {
	Namespace string `json:"namespace"`
	Sandbox   string `json:"sandbox,omitempty"`
	// After has the time up to which each chain has been read. Any other chain starts at Since. Both are in Unix
	// nanoseconds.
	After map[string]int64 `json:"after"`
	Since int64            `json:"since"`
}

// A Stretch is some of one chain's lines, as they are stored, oldest first.
type Stretch struct {
	Chain string `json:"chain"`
	Lines []Line `json:"lines"`
	// Until is the time up to which the stretch is complete. More says that there are later lines.
	Until int64 `json:"until"`
	More  bool  `json:"more,omitempty"`
	// Lost counts the events that the node named Node could not store after the chain's last line.
	Lost uint64 `json:"lost,omitempty"`
	Node string `json:"node,omitempty"`
}

// A Line has its event's time beside it.
type Line struct {
	Text []byte `json:"text"`
	Time int64  `json:"time"`
}

// Read returns the next stretch of every chain that this node holds.
func (l *Log) Read(r Reading) (stretches []Stretch, _ error) {
	files := l.current()
	nodes, err := names(files, root)
	for _, node := range nodes {
		s := Stretch{Chain: node, Until: max(r.After[node], r.Since)}
		if cutoff := l.cutoff(r.Namespace); !cutoff.IsZero() {
			s.Until = max(s.Until, cutoff.UnixNano())
		}
		err = errors.Join(err, s.read(files, dirOf(node, r.Namespace), r.Sandbox))
		stretches = append(stretches, s)
	}
	if lost := l.lostLately(r.Namespace); lost > 0 {
		stretches = append(stretches, Stretch{Chain: l.ID, Lost: lost, Node: l.Node})
	}
	return stretches, err
}

// segmentsAfter returns the segments that may hold events after a time, newest first.
func segmentsAfter(files Files, dir string, after int64) (all []sandbox.FileInfo, _ error) {
	for last := ""; ; last = all[len(all)-1].Name {
		page, err := files.List(dir, last, min(2+len(all), 4096))
		if errors.Is(err, sandbox.FileNotFound) || err == nil && len(page) == 0 {
			return all, nil
		}
		if err != nil {
			return nil, err
		}
		for _, info := range page {
			all = append(all, info)
			if startOf(info.Name) <= after {
				return all, nil
			}
		}
	}
}

func (s *Stretch) read(files Files, dir, name string) error {
	segments, err := segmentsAfter(files, dir, s.Until)
	scanned := int64(0)
	for _, info := range slices.Backward(segments) {
		s.More = scanned > stretchBytes
		if s.More {
			break
		}
		lines, err := readLines(files, dir, info)
		if errors.Is(err, sandbox.FileNotFound) { // The segment has just expired.
			continue
		}
		if err != nil {
			return err
		}
		for _, line := range lines {
			var e struct {
				Time            time.Time
				Action, Sandbox string
			}
			if err := json.Unmarshal(line, &e); err != nil {
				return err
			}
			if e.Time.UnixNano() <= s.Until {
				continue
			}
			s.Until = e.Time.UnixNano()
			scanned += int64(len(line))
			if e.Action != expiredAction && (name == "" || e.Sandbox == name) {
				s.Lines = append(s.Lines, Line{line, s.Until})
			}
		}
	}
	return err
}

// An Export writes chains as JSON Lines.
type Export struct {
	Reading
	ends map[string]*end
	// lost has Stretch.Lost by node.
	lost map[string]uint64
}

// An end is a line that follows a chain's last event, so that a reader can tell if the first or last event is missing.
type end struct {
	Version int `json:"version"`
	// Action is "end", or "missing" for a node that did not answer, or "lost" for a node that could not store events.
	Action   string       `json:"action"`
	Node     string       `json:"node"`
	Events   int          `json:"events,omitempty"`
	Previous sandbox.Hash `json:"previous,omitzero"`

	last []byte
}

// NewExport starts at a reading.
func NewExport(r Reading) *Export {
	r.After = map[string]int64{}
	return &Export{r, map[string]*end{}, map[string]uint64{}}
}

// Write writes what is new in some stretches, in order of time, and moves the reading on. It
// reports whether there is more to read.
func (x *Export) Write(to io.Writer, stretches []Stretch) (more bool, _ error) {
	var fresh []Line
	for _, s := range stretches {
		if s.Lost > 0 {
			x.lost[s.Node] = s.Lost
		}
		for _, line := range s.Lines {
			if line.Time > x.After[s.Chain] { // Two nodes may hold the same chain.
				if x.ends[s.Chain] == nil {
					x.ends[s.Chain] = &end{Version: 1, Action: "end"}
				}
				fresh = append(fresh, line)
				x.ends[s.Chain].last = line.Text
				x.ends[s.Chain].Events++
			}
		}
		x.After[s.Chain] = max(x.After[s.Chain], s.Until)
		more = more || s.More
	}
	slices.SortStableFunc(fresh, func(a, b Line) int { return cmp.Compare(a.Time, b.Time) })
	var text bytes.Buffer
	for _, line := range fresh {
		text.Write(line.Text)
		text.WriteByte('\n')
	}
	_, err := text.WriteTo(to)
	return more, err
}

// End closes each chain, unless only one sandbox's events were taken, and names the nodes that did not answer.
func (x *Export) End(to io.Writer, missing []string) (err error) {
	out := json.NewEncoder(to)
	for _, chain := range slices.Sorted(maps.Keys(x.ends)) {
		var last Event
		e := x.ends[chain]
		json.Unmarshal(e.last, &last) // The line has been parsed once already.
		e.Node = last.Node
		e.Previous = sha256.Sum256(e.last)
		if x.Sandbox == "" {
			err = errors.Join(err, out.Encode(e))
		}
	}
	for _, node := range slices.Sorted(maps.Keys(x.lost)) {
		err = errors.Join(err, out.Encode(end{Version: 1, Action: "lost", Node: node, Events: int(x.lost[node])}))
	}
	for _, node := range missing {
		err = errors.Join(err, out.Encode(end{Version: 1, Action: "missing", Node: node}))
	}
	return err
}
