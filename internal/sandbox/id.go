package sandbox

import (
	"crypto/rand"
	"strings"
)

// NewID returns 80 random bits as 16 lower-case letters and digits, which are safe in a file name and in a host name.
func NewID() string { return strings.ToLower(rand.Text()[:16]) }
