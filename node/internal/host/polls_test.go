package host

import (
	"strconv"
	"testing"
)

func TestEachSandboxHasItsOwnLimitOfPolledWatches(t *testing.T) {
	all := polls{bySandbox: map[string]map[string]*polled{}}
	for i := range maxPolled {
		all.add("a", strconv.Itoa(i), &polled{})
	}
	if all.add("a", "extra", &polled{}) || !all.add("b", "own", &polled{}) {
		t.Error("the limit is not for each sandbox")
	}
	if all.find("b", "0") != nil || all.find("a", "0") == nil {
		t.Error("a watch is not found through exactly its own sandbox")
	}
	all.remove("a", "0")
	all.remove("b", "own")
	if !all.add("a", "extra", &polled{}) || len(all.bySandbox) != 1 {
		t.Errorf("removal left %v", all.bySandbox)
	}
}
