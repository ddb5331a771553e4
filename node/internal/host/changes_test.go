package host

import (
	"slices"
	"strings"
	"testing"
)

func TestChangedPathsAreListedOnceAndCountedPastTheLimit(t *testing.T) {
	var paths ChangedPaths
	for _, path := range []string{"/b", "/a", "/b", strings.Repeat("x", maxPathBytes)} {
		paths.Add(path)
	}
	if got := paths.Take(); !slices.Equal(got.Paths, []string{"/a", "/b"}) || got.Omitted != 1 {
		t.Errorf("got %.20q, with %d omitted", got.Paths, got.Omitted)
	}
	if got := paths.Take(); got.Paths != nil || got.Omitted != 0 {
		t.Errorf("a second Take gave %+v", got)
	}
}
