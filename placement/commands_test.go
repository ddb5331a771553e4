package placement

import (
	"testing"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

func TestALeaderRefusesOnlyTheCommandsThatItDoesNotUnderstand(t *testing.T) {
	var batch []codec.Raw
	for _, command := range []any{
		map[string]any{"teleport": true},
		state.Command{Survey: "known"},
		map[string]any{"act": map[string]any{"ticket": 1, "teleport": true}},
	} {
		data, _ := codec.Marshal(command)
		batch = append(batch, data)
	}
	outcomes, err := submitKnown(batch, func(state.Command) error {
		return nil
	}, func(commands ...state.Command) ([]state.Outcome, error) {
		if len(commands) != 1 || commands[0].Survey != "known" {
			t.Errorf("the log got %+v", commands)
		}
		return []state.Outcome{{Version: 7}}, nil
	})
	if err != nil || outcomes[0].Err == nil || outcomes[1].Version != 7 || outcomes[2].Err == nil {
		t.Errorf("%+v, %v", outcomes, err)
	}
}
