package sandbox

import "strings"

// A Capture keeps the start of each stream, for an answer in JSON.
type Capture struct {
	Stdout, Stderr strings.Builder
	Truncated      bool
}

// Add never fails.
func (c *Capture) Add(output Output) error {
	stream := &c.Stdout
	if output.Stderr {
		stream = &c.Stderr
	}
	room := MaxOutputBytes - stream.Len()
	stream.Write(output.Data[:min(room, len(output.Data))])
	c.Truncated = c.Truncated || len(output.Data) > room
	return nil
}

// Into gives a result the output.
func (c *Capture) Into(result *Result) {
	result.Stdout, result.Stderr, result.Truncated = c.Stdout.String(), c.Stderr.String(), result.Truncated ||
		c.Truncated
}
