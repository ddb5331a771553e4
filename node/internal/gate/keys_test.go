package gate

import (
	"encoding/json"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestAnotherClustersRootIsRewrappedOnlyWithAKeyThatOpensIt(t *testing.T) {
	root := keys.New()
	wrapped := map[string]any{"copies": [][]byte{root.Wrap("old")}}
	stored, _ := json.Marshal(map[string]any{"nodes": map[string]any{"first": wrapped}})
	var ring placement.Keyring
	if err := json.Unmarshal(stored, &ring); err != nil {
		t.Fatal(err)
	}
	g := &Gate{cfg: Config{Wrapping: []string{"new"}, Opening: []string{"new"}}}
	if g.Rewrap(ring) != nil {
		t.Fatal("the root was opened without its key")
	}
	g.cfg.Opening = []string{"new", "old"}
	copies := g.Rewrap(ring)
	if len(copies) != 1 || keys.Unwrap("old", copies[0]) != nil || keys.Unwrap("new", copies[0]).ID != root.ID {
		t.Errorf("want one copy that only the new key opens, and got %d copies", len(copies))
	}
}
