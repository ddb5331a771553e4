package sandbox

import "strings"

// A Capture collects the first MaxOutputBytes of stdout and of stderr, for a JSON answer.
type Capture struct {
	Stdout, Stderr strings.Builder
	Truncated      bool
}

// Add appends output to its stream. It always returns nil, so that it can serve as an output callback.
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

// Into copies the collected output into a result.
func (c *Capture) Into(result *Result) {
	result.Stdout, result.Stderr, result.Truncated = c.Stdout.String(), c.Stderr.String(), result.Truncated ||
		c.Truncated
}
