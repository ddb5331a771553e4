package state

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A voter must hold a million sandboxes in 1 GiB, including the garbage collector's slack and the rest of the node.
func TestASleepingSandboxTakesLittleMemory(t *testing.T) {
	const count, limit = 20_000, 320
	var stats runtime.MemStats
	heap := func() int {
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	s := newScript(t, "one")
	before := heap()
	objects := int(stats.HeapObjects)
	for i := range uint32(count) {
		// The command is decoded, so that it shares no strings with another command.
		var c Command
		key := sandbox.Key{Namespace: "default", Name: fmt.Sprintf("user-%08x", i*2654435761)}
		data, _ := codec.Marshal(
			Command{
				Create: &Create{
					Key:      key,
					Nonce:    "0123456789abcdef",
					Owner:    "one",
					Replicas: sandbox.Replicas{Nodes: []string{"one"}},
				},
			},
		)
		codec.Unmarshal(data, &c)
		s.do(c, nil)
	}
	each := (heap() - before) / s.Sandboxes()
	t.Log(each, "bytes each")
	if each > limit {
		t.Errorf("that is over %d", limit)
	}
	objects = int(stats.HeapObjects) - objects
	if objects > count/2 {
		t.Errorf("the collector has %d objects to visit", objects)
	}
	runtime.KeepAlive(s)
}
