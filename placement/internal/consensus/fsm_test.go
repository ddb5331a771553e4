package consensus

import (
	"testing"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

func TestAVoterStopsAtACommandThatItDoesNotKnow(t *testing.T) {
	entry := func(index uint64, command any) *raft.Log {
		data, _ := codec.Marshal(map[string]any{"version": state.Version, "commands": []any{command}})
		return &raft.Log{Index: index, Data: data}
	}
	known := state.Command{Survey: "store"}
	for _, unknown := range []map[string]any{{"teleport": true}, {"create": map[string]any{"colour": "red"}}} {
		var failure error
		f := newFSM(func(err error) { failure = err })
		f.Apply(entry(1, known))
		f.Apply(entry(2, unknown))
		f.Apply(entry(3, known))
		if _, unsaved := f.Snapshot(); failure == nil || unsaved == nil || f.applied != 1 {
			t.Errorf("after %v it has applied entry %d, and failed with %v", unknown, f.applied, failure)
		}
	}
}
