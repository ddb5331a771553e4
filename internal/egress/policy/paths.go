package policy

import (
	"net/url"
	"path"
	"regexp"
	"strings"
)

// Servers differ on what these mean, so a rule cannot know which path they name: dot
// segments, backslashes, parameters, control characters, and separators that are still encoded.
var ambiguous = regexp.MustCompile(`(?i)/\.\.?(/|$)|[\\;\x00-\x1f]|%(2e|2f|5c|25)`)

var (
	slashes      = strings.NewReplacer("%2F", "/", "%2f", "/")
	encodedSlash = regexp.MustCompile(`%2[Ff]`)
)

func isAmbiguous(escaped string) bool {
	decoded, err := url.PathUnescape(escaped)
	return err != nil || ambiguous.MatchString(decoded)
}

// matchesPath reports whether a pattern matches an escaped path, which must not be ambiguous. Many servers treat an
// encoded slash as part of a name, so a rule that allows does not treat it as a slash. A rule that denies matches every
// spelling that some server would accept.
func matchesPath(pattern, escaped string, denies bool) bool {
	if !denies {
		p, _ := url.PathUnescape(encodedSlash.ReplaceAllString(escaped, "%252F"))
		return glob(strings.ReplaceAll(pattern, "%2f", "%2F"), p)
	}
	p, _ := url.PathUnescape(escaped)
	pattern = strings.ToLower(slashes.Replace(pattern))
	p = strings.ToLower(path.Clean(p))
	return glob(pattern, p) || glob(pattern, p+"/")
}

// glob matches text against a pattern in which * stands for any text.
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
		}
		_, text, ok = strings.Cut(text, part)
		if !ok {
			return false
		}
		pattern = rest
	}
}
