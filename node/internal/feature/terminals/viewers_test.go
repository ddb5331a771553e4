package terminals

import (
	"errors"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestViewersOfManyNamespacesNeverFillTheNode(t *testing.T) {
	var s Viewers
	var admitted [5]int
	for i, namespace := range []string{"a", "b", "c", "d", "e"} {
		_, err := s.admit(namespace)
		for ; err == nil; _, err = s.admit(namespace) {
			admitted[i]++
		}
		if !errors.Is(err, sandbox.Overloaded) {
			t.Fatal(err)
		}
	}
	if admitted != [5]int{4096, 4096, 4096, 3276, 656} {
		t.Error("the namespaces got", admitted)
	}
}
