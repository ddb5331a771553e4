package sandbox

import (
	"crypto/rand"
	"strings"
)

// NewID returns 80 random bits, in letters and digits that suit a file's name or a host's.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }
