package cli

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A chain is the events of one node that have been read so far. Each event holds the hash of the event before it.
type chain struct {
	node         string
	first, last  uint64
	events, line int
}

// A chainError says where an export's chains are broken.
type chainError string

func (e chainError) Error() string { return string(e) }

// checkChains verifies every chain in an export, and returns a line of text about each.
func checkChains(export io.Reader) (report []string, _ error) {
	open := map[sandbox.Hash]*chain{} // The key is the hash of the chain's last line.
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
			return chainError(fmt.Sprintf("line %d is not an event of format 1", number))
		case e.Action == "missing":
			return chainError(fmt.Sprintf("node %s did not answer, so its events are missing", e.Node))
		case e.Action == "lost":
			return chainError(fmt.Sprintf("node %s could not store its last %d events", e.Node, e.Events))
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
			return firstBreak(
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
			return firstBreak(open, "", "")
		case c == nil:
			c = &chain{node: e.Node, first: e.Sequence}
		case e.Sequence != c.last+1:
			return chainError(
				fmt.Sprintf(
					"line %d has event %d after event %d; node %s could not store those between",
					number,
					e.Sequence,
					c.last,
					e.Node,
				),
			)
		}
		c.last = e.Sequence
		c.events++
		c.line = number
		open[sha256.Sum256(line)] = c
		return nil
	})
	if err == nil && len(open) > 0 {
		err = firstBreak(open, "", "")
	}
	return report, err
}

// firstBreak returns the error for the earliest line that no event follows. It considers only the given node's chains,
// or every chain if node is empty. If there is no such line, the error has the text of otherwise.
func firstBreak(open map[sandbox.Hash]*chain, node, otherwise string) error {
	var first *chain
	for _, c := range open {
		if (node == "" || c.node == node) && (first == nil || c.line < first.line) {
			first = c
		}
	}
	if first == nil {
		return chainError(otherwise)
	}
	return chainError(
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
	if err == nil && len(report) == 0 { // A failed export leaves an empty file.
		err = chainError("it has no events")
	}
	if found, ok := err.(chainError); ok {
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
	return verify(withoutBOM(file))
}
