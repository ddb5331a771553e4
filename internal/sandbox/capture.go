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
