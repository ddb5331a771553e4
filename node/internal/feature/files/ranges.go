package files

import (
	"math"
	"regexp"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Range selects up to Length bytes of a file, starting at Offset. With FromEnd, it selects the last Length bytes.
type Range struct {
	Offset, Length int64
	FromEnd        bool
}

func (r Range) narrow(part *Part) error {
	size := part.Info.Size
	if r.FromEnd {
		r.Offset = max(size-r.Length, 0)
	}
	if r.Offset >= size {
		return sandbox.BadRange.Errorf("the range starts past the file's %d bytes", size)
	}
	part.Offset = r.Offset
	part.Length = min(r.Length, size-r.Offset)
	part.Partial = true
	return nil
}

var oneRange = regexp.MustCompile(`^(?i:bytes)=\s*(\d*)-(\d*)\s*$`)

// parseRange reads a Range header. As HTTP allows, it returns nil for a header that is malformed, or that asks for
// several ranges.
func parseRange(header string) *Range {
	found := oneRange.FindStringSubmatch(header)
	if found == nil || found[1]+found[2] == "" {
		return nil
	}
	first, _ := strconv.ParseInt(found[1], 10, 64) // Too many digits give the largest number.
	last, _ := strconv.ParseInt(found[2], 10, 64)
	switch {
	case found[1] == "":
		return &Range{Length: last, FromEnd: true}
	case found[2] == "" || last == math.MaxInt64:
		return &Range{Offset: first, Length: math.MaxInt64}
	case last < first:
		return nil
	}
	return &Range{Offset: first, Length: last - first + 1}
}
