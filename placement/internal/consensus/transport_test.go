package consensus

import (
	"testing"

	"github.com/hashicorp/raft"
)

func TestAnAppendIsBoundedAndNeverEmptied(t *testing.T) {
	for size, want := range map[int]int{1: 4, maxAppendBytes / 2: 2, 2 * maxAppendBytes: 1} {
		entry := &raft.Log{Data: make([]byte, size)}
		if got := len(fitting([]*raft.Log{entry, entry, entry, entry})); got != want {
			t.Errorf("%d entries of %d bytes are sent, want %d", got, size, want)
		}
	}
}
