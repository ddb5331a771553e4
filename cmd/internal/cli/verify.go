package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A chain is one node's events in an export, as far as they have been read.
type chain struct {
	node         string
	first, last  uint64
	events, line int
}

// A breach says where an export's chains fail.
type breach string

func (b breach) Error() string { return string(b) }

// checkChains returns a line about each chain.
func checkChains(export io.Reader) (report []string, _ error) {
	open := map[sandbox.Hash]*chain{} // by the hash of their last lines
	err := eachLine(export, func(number int, line []byte) error {
		var e struct {
			Version, Events int
			Sequence        uint64
			Action, Node    string
			Previous        sandbox.Hash
		}
		err := json.Unmarshal(line, &e)
		c := open[e.Previous]
		delete(open, e.Previous)
		switch {
		case err != nil || e.Version != 1:
			return breach(fmt.Sprintf("line %d is not an event of format 1", number))
		case e.Action == "missing":
			return breach(fmt.Sprintf("node %s did not answer, so its events are missing", e.Node))
		case e.Action == "lost":
			return breach(fmt.Sprintf("node %s could not store its last %d events", e.Node, e.Events))
		case e.Action == "end" && c != nil && c.events == e.Events:
			report = append(
				report,
				fmt.Sprintf(
					"%s: events %d to %d are intact; the last has SHA-256 %v",
					c.node,
					c.first,
					c.last,
					e.Previous,
				),
			)
			return nil
		case e.Action == "end":
			return firstOpen(
				open,
				e.Node,
				fmt.Sprintf(
					"line %d ends a chain of %d events of node %s, and not all of those are there",
					number,
					e.Events,
					e.Node,
				),
			)
		case c == nil && len(open) > 10_000:
			return firstOpen(open, "", "")
		case c == nil:
			c = &chain{node: e.Node, first: e.Sequence}
		case e.Sequence != c.last+1:
			return breach(
				fmt.Sprintf(
					"line %d has event %d after event %d; node %s could not store those between",
					number,
					e.Sequence,
					c.last,
					e.Node,
				),
			)
		}
		c.last, c.events, c.line, open[sha256.Sum256(line)] = e.Sequence, c.events+1, number, c
		return nil
	})
	if err == nil && len(open) > 0 {
		err = firstOpen(open, "", "")
	}
	return report, err
}

// firstOpen blames the earliest line that nothing follows, of one node or of any.
func firstOpen(open map[sandbox.Hash]*chain, node, otherwise string) error {
	var first *chain
	for _, c := range open {
		if (node == "" || c.node == node) && (first == nil || c.line < first.line) {
			first = c
		}
	}
	if first == nil {
		return breach(otherwise)
	}
	return breach(
		fmt.Sprintf(
			"nothing follows from line %d, event %d of node %s: it was changed, "+
				"or what came next was changed or left out",
			first.line,
			first.last,
			first.node,
		),
	)
}

func verify(export io.Reader) error {
	report, err := checkChains(export)
	if err == nil && len(report) == 0 { // as an export that failed leaves it
		err = breach("it has no events")
	}
	if found, ok := err.(breach); ok {
		fmt.Fprintln(os.Stderr, "sandbar: the log is not whole:", Printable(string(found)))
		return errCodeFailed
	}
	if err != nil {
		return err
	}
	for _, line := range report {
		fmt.Println(Printable(line))
	}
	return nil
}

func verifyFile(name string) (err error) {
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return err
		}
		defer file.Close()
	}
	return verify(asSaved(file))
}
