package state

import (
	"encoding/binary"
	"errors"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func numbered(n int) (hash sandbox.Hash) {
	binary.BigEndian.PutUint64(hash[:], uint64(n))
	return hash
}

// takeKeys takes keys for a namespace until one is refused, as a leader with some room would, and returns their number.
func (s *script) takeKeys(namespace string, room int64) (taken int) {
	for ; ; taken++ {
		c := Command{TakeKey: &IdempotencyKey{Namespace: namespace, Hash: numbered(len(s.keys.queue)), Nonce: "n"}}
		err := s.AdmitKey(c, room)
		if err == nil {
			err = s.Apply(c, s.now).Error()
		}
		if errors.Is(err, sandbox.Overloaded) {
			return taken
		}
		if err != nil {
			s.t.Fatal(err)
		}
	}
}

func TestNamespacesThatHaveTakenAllTheKeysTheyCanLeaveSomeForOthers(t *testing.T) {
	takeAll := func(t *testing.T, room int64, want [3]int) {
		s := newScript(t)
		if got := [3]int{s.takeKeys("a", room), s.takeKeys("b", room), s.takeKeys("c", room)}; got != want {
			t.Errorf("with %d bytes, three namespaces took %v keys; want %v", room, got, want)
		}
		if err := s.AdmitKey(Command{TakeKey: &IdempotencyKey{Namespace: "a", Hash: numbered(0)}}, room); err != nil {
			t.Error("a retry was refused:", err)
		}
		s.now = s.now.Add(keyLifetime + time.Second)
		s.do(Command{}, nil)
		if err := s.AdmitKey(Command{Create: &Create{IdempotencyKey: &IdempotencyKey{Namespace: "a"}}},
			room); err != nil {
			t.Error("the keys have expired, and a new one was refused:", err)
		}
	}
	takeAll(t, 1000*bytesPerKey, [3]int{800, 160, 32})
	t.Run("OnALargeNode", func(t *testing.T) {
		rig.OnlyInFullSuite(t, "takes a million keys")
		takeAll(t, 1<<40, [3]int{500_000, 400_000, 80_000})
	})
}

func TestAtTheLimitOfTokensOnlyAnExpiredOneMakesRoom(t *testing.T) {
	rig.OnlyInFullSuite(t, "holds a million tokens")
	s := newScript(t)
	for i := range maxTokens - 1 {
		s.Tokens[numbered(i)] = Token{}
	}
	add := func(n int, token Token) Command {
		return Command{Share: &Change{AddToken: &AddToken{numbered(n), token}}}
	}
	s.do(add(maxTokens, Token{ExpiresAt: s.now.Add(time.Hour)}), nil)
	s.do(add(maxTokens+1, Token{}), sandbox.LimitReached)
	s.now = s.now.Add(2 * time.Hour)
	s.do(add(maxTokens+1, Token{}), nil)
}

func TestSecretsAndTemplatesCountTowardTheirNamespacesRecords(t *testing.T) {
	s := newScript(t)
	secret := func(bytes int) Command {
		sealed := sandbox.SealedSecret{Secret: sandbox.Secret{Name: "s"}, Value: make([]byte, bytes)}
		return Command{Share: &Change{SetSecret: &SetSecret{Namespace: "n", Secret: sealed}}}
	}
	template := func(remove bool) Command {
		stored := &sandbox.StoredTemplate{Namespace: "n", ID: "t", Layers: make([]sandbox.Layer, 100)}
		return Command{Share: &Change{SetTemplate: &SetTemplate{Template: stored, Remove: remove}}}
	}
	for _, step := range []struct {
		command     Command
		grows       bool
		least, most int64
	}{
		{secret(8000), true, 8000, 12_000},
		{secret(8003), false, 8000, 12_000},
		{secret(8190), true, 8000, 12_000},
		{template(false), true, 10_000, 15_000},
		{secret(0), false, 1500, 3000},
		{template(true), false, 0, 0},
	} {
		_, growth := s.Growth(step.command)
		s.do(step.command, nil)
		own, total := s.RecordBytes("n")
		restored, _ := reread(t, s.State).RecordBytes("n")
		if growth > 0 != step.grows || own < step.least || own > step.most || total != own || restored != own {
			t.Errorf("%+v: growth %d, weight %d of %d, and %d after a restart", step, growth, own, total, restored)
		}
	}
}

func TestOnlyAChangeThatCannotBeRepeatedIsFreeOfTheShare(t *testing.T) {
	s := newScript(t, "one")
	fence := s.awake("one", "one")
	patch := func(spec sandbox.Spec) Act { return Act{Patch: &sandbox.Patch{Set: spec}} }
	for _, step := range []struct {
		act   Act
		grows bool
	}{
		{patch(sandbox.Spec{Env: map[string]string{"A": "1"}}), true},
		{patch(sandbox.Spec{Env: map[string]string{"A": "12"}}), true},
		{patch(sandbox.Spec{Labels: map[string]string{"a": "1"}}), true},
		{patch(sandbox.Spec{Network: &sandbox.Network{Rules: []sandbox.Rule{{Host: "a.example"}}}}), true},
		{Act{Expose: &sandbox.Exposed{Port: 80, Public: true}}, true},
		{Act{Expose: &sandbox.Exposed{Port: 80}}, false},
		{patch(sandbox.Spec{Network: &sandbox.Network{Preset: sandbox.Locked}}), false},
		{patch(sandbox.Spec{DeleteAfter: "1h"}), false},
	} {
		step.act.Fence = fence
		step.act.Serial = s.Clock
		if _, growth := s.Growth(Command{Act: &step.act}); growth > 0 != step.grows {
			t.Errorf("%+v grows by %d", step.act, growth)
		}
		s.do(Command{Act: &step.act}, nil)
	}
}

func TestANodeOffersCapabilitiesOnlyUnderItsLease(t *testing.T) {
	s := newScript(t, "one")
	s.do(Command{Offer: &Offer{s.leases["one"], []string{sandbox.RunsVMs}}}, nil)
	s.revoke("one")
	s.do(Command{Offer: &Offer{s.leases["one"], nil}}, LeaseEnded)
	if n := s.Nodes["one"]; !n.Has(sandbox.RunsVMs) || n.Live {
		t.Errorf("the node is %+v", n)
	}
}
