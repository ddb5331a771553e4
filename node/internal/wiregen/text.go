package main

import (
	"bytes"
	"fmt"
	"regexp"
	"strings"
)

// A source is the text of a file that is being generated.
type source struct{ bytes.Buffer }

// line appends a formatted line.
func (s *source) line(format string, args ...any) { fmt.Fprintf(s, format+"\n", args...) }

// quoted puts each word in double quotes, and joins the words with separator.
func quoted(words []string, separator string) string {
	return `"` + strings.Join(words, `"`+separator+`"`) + `"`
}

var capitalLetter = regexp.MustCompile(`[A-Z]`)

// snakeCase turns timeoutMs into timeout_ms.
func snakeCase(name string) string {
	return strings.ToLower(capitalLetter.ReplaceAllString(name, "_$0"))
}

var initialism = regexp.MustCompile(`(Id|Url|Cpu|Mb|Pid|Uid|Gid|Ttl|Cidr)($|[A-Z])|^Oa`)

// goName turns tokenUrl into TokenURL.
func goName(name string) string {
	return initialism.ReplaceAllStringFunc(strings.ToUpper(name[:1])+name[1:], strings.ToUpper)
}
