package volume

import (
	"maps"
	"strings"
	"testing"
)

func TestAttributesAreAddedReplacedAndRemovedInTheStoredForm(t *testing.T) {
	x := Xattrs("").With("a", "1").With("b", "").With("a", "22")
	if x != "\x01b\x00\x01a\x0222" {
		t.Errorf("stored as %q", x)
	}
	if value, found := x.Get("b"); value != "" || !found {
		t.Errorf("an empty value reads as %q, %v", value, found)
	}
	if _, found := x.Without("a").Get("a"); found || x.Without("a").Without("b") != "" {
		t.Errorf("a removal left %q", x.Without("a"))
	}
}

func TestAMalformedEndOfTheAttributesIsIgnored(t *testing.T) {
	long := strings.Repeat("v", 300) // this length takes two bytes
	valid := Xattrs("").With("name", long)
	for _, tail := range []Xattrs{"\x01a", "\x01a\x05abc", "\x80", "\xff\xff\xff\xff"} {
		if got := maps.Collect((valid + tail).All()); len(got) != 1 || got["name"] != long {
			t.Errorf("with the tail %q: %.20q", tail, got)
		}
	}
}

func TestOnlyPathsAtOrBelowTheWorkspaceAreInIt(t *testing.T) {
	for path, want := range map[string]string{"workspace": "", "workspace/a/b": "a/b"} {
		if rest, inside := InWorkspace(path); !inside || rest != want {
			t.Errorf("%q gives %q, %v", path, rest, inside)
		}
	}
	for _, path := range []string{"", "workspace.recovered", "home/workspace"} {
		if _, inside := InWorkspace(path); inside {
			t.Errorf("%q counts as inside", path)
		}
	}
}
