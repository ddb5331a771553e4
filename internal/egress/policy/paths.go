package policy

import (
	"path"
	"regexp"
	"strings"
)

// Servers differ on what these mean, so a rule cannot know which path they name: dot
// segments, backslashes, parameters, control characters, and separators that are still encoded.
var ambiguous = regexp.MustCompile(`(?i)/\.\.?(/|$)|[\\;\x00-\x1f]|%(2e|2f|5c|25)`)

// matchesPath takes a decoded path. A rule that denies also takes the spellings that some servers would.
func matchesPath(pattern, p string, denies bool) bool {
	if !denies {
		return glob(pattern, p)
	}
	pattern, p = strings.ToLower(pattern), strings.ToLower(path.Clean(p))
	return glob(pattern, p) || glob(pattern, p+"/")
}

// glob has one special character, *, for any text.
func glob(pattern, text string) bool {
	head, pattern, wild := strings.Cut(pattern, "*")
	text, ok := strings.CutPrefix(text, head)
	if !ok || !wild {
		return ok && text == ""
	}
	for {
		part, rest, more := strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(text, part)
		} else if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
		pattern = rest
	}
}
