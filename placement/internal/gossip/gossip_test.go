package gossip

import (
	"log/slog"
	"testing"
	"time"

	"github.com/hashicorp/memberlist"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
)

func start(t *testing.T, id string, key mesh.Key) *Gossip {
	log := slog.New(slog.DiscardHandler)
	port := rig.NewPort(t)
	self := mesh.Peer{ID: id, Cluster: "test", Address: port.LocalAddr().String()}
	m, err := mesh.Open(mesh.Config{Self: self, Name: id, Keys: []mesh.Key{key}, Conn: port, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { m.Close() })
	g, err := Start(m, Member{Address: self.Address}, log)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { g.Close() })
	return g
}

func TestAJoiningNodeLearnsTheAddressAndLoadOfEveryMember(t *testing.T) {
	key := mesh.NewKey()
	first := start(t, "first", key)
	busy := start(t, "busy", key)
	late := start(t, "late", key)
	load := Load{Awake: 12, CapacityMB: 4096, Full: true}
	busy.SetLoad(load)
	join := func(g *Gossip) {
		g.mesh.Learn("first", first.self.Address)
		if err := g.Join("first"); err != nil {
			t.Fatal(err)
		}
	}
	join(busy)
	rig.Eventually(t, "the first node to know the busy node", func() bool {
		_, known := first.Member("busy")
		return known
	})
	join(late)

	if member, known := late.Member("busy"); !known || member.Load != load {
		t.Errorf("the busy node is %+v, want the load %+v", member, load)
	}
	if got := late.mesh.Addresses()["busy"]; got != busy.self.Address {
		t.Errorf("the mesh has the address %q, want %q", got, busy.self.Address)
	}
}

func TestARoundTripFallsAtOnceAndRisesGradually(t *testing.T) {
	d := delegate{&Gossip{members: map[string]Member{"peer": {}}}}
	peer := &memberlist.Node{Name: "peer"}
	for _, step := range []struct{ measured, want time.Duration }{{80, 80}, {20, 20}, {100, 30}} {
		d.NotifyPingComplete(peer, step.measured*time.Millisecond, nil)
		if member, _ := d.Member("peer"); member.RoundTrip != step.want*time.Millisecond {
			t.Errorf(
				"after a ping of %d ms the round trip is %v, want %d ms",
				step.measured,
				member.RoundTrip,
				step.want,
			)
		}
	}
	d.NotifyLeave(peer)
	d.NotifyPingComplete(peer, time.Millisecond, nil)
	if _, known := d.Member("peer"); known {
		t.Error("a late ping brought back a member that has left")
	}
}
