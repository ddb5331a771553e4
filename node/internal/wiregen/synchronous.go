package main

import (
	"regexp"
	"strings"
)

// synchronousForms says how each asynchronous construct of Python is written without asyncio.
var synchronousForms = []struct {
	pattern     *regexp.Regexp
	replacement string
}{
	{regexp.MustCompile(`\b(async|await) `), ""},
	{regexp.MustCompile(`\bAsync\B`), ""}, // as in AsyncSandbox and AsyncIterator
	{regexp.MustCompile(`\basync(contextmanager)`), "$1"},
	{regexp.MustCompile(`\ba(close|closing|read|iter_\w+|next)\b`), "$1"},
	{regexp.MustCompile(`__a(enter|exit|iter|next)`), "__$1"},
}

// synchronousNames swaps the names that follow no rule. The two modules hold all that really differs between the
// two clients, and both are written by hand.
var synchronousNames = strings.NewReplacer(
	"_async_io", "_sync_io",
	"AbstractAsyncContextManager", "AbstractContextManager",
)

// toSynchronous turns a module of Python's asynchronous client into the same module of the synchronous client.
func toSynchronous(module []byte) []byte {
	text := string(module)
	for _, form := range synchronousForms {
		text = form.pattern.ReplaceAllString(text, form.replacement)
	}
	return []byte("# " + notice + "\n" + synchronousNames.Replace(text))
}
