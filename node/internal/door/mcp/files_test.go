package mcp

import (
	"strings"
	"testing"
)

func TestAPageEndsAtALineOrElseAtAWholeCharacter(t *testing.T) {
	long := strings.Repeat("x", pageBytes-10)
	for page, want := range map[string]string{
		long + "\nabc":         long + "\n",
		"a\n" + long + "€"[:2]: "a\n" + long,
		long + "€€":            long + "€",
	} {
		if got := string(endPage([]byte(page))); got != want {
			t.Errorf("a page that ends in %q was cut to end in %q", page[len(page)-8:], got[len(got)-8:])
		}
	}
}
