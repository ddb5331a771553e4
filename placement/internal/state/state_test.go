package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

type script struct {
	*State
	t      *testing.T
	now    time.Time
	leases map[string]Lease
}

// newScript returns a cluster with a node of each name. A node's name is also its ID.
func newScript(t *testing.T, nodes ...string) *script {
	s := &script{New(), t, time.Unix(1e9, 0).UTC(), map[string]Lease{}}
	for _, name := range nodes {
		s.join(Node{ID: name, Name: name}, nil)
	}
	return s
}

func (s *script) do(c Command, want error) Outcome {
	s.t.Helper()
	outcome := s.Apply(c, s.now)
	if !errors.Is(outcome.Error(), want) {
		s.t.Fatalf("command %d: %v, want %v", s.Clock, outcome.Error(), want)
	}
	return outcome
}

func (s *script) join(n Node, want error) {
	s.t.Helper()
	n.Nonce = fmt.Sprint(s.Clock)
	if outcome := s.do(Command{Join: &Join{Node: n}}, want); want == nil {
		s.leases[n.ID] = Lease{Node: n.ID, Session: outcome.Session}
	}
}

func (s *script) revoke(node string) {
	s.do(Command{End: &Lease{node, s.leases[node].Session, s.Renewals[node]}}, nil)
}

var key = sandbox.Key{Namespace: "n", Name: "a"}

// awake makes sandbox "a" on a node, and wakes it.
func (s *script) awake(owner string, replicas ...string) Fence {
	s.do(Command{Create: &Create{Key: key, Nonce: "x", Owner: owner, Replicas: sandbox.Replicas{Nodes: replicas}}}, nil)
	return s.do(Command{Wake: &Wake{key, s.leases[owner], 1}}, nil).Record.Fence()
}

func commit(f Fence, sequence uint64, root byte, version uint64) Command {
	return Command{Commit: &Commit{f, Head{sequence, sandbox.Hash{root}}, int64(root), version}}
}

func TestCommitsApplyOnlyInSequenceAndUnderThePresentEpoch(t *testing.T) {
	s := newScript(t, "one", "two")
	old := s.awake("one", "one")
	s.do(commit(old, 1, 1, 1), nil)
	s.do(commit(old, 1, 2, 1), sandbox.StaleOwner)
	s.do(commit(old, 3, 2, 1), sandbox.StaleOwner)
	if got := s.do(Command{Claim: &Claim{key, "two"}}, nil).Record; got.Owner != "one" {
		t.Fatal("a sandbox was taken from a node with a lease")
	}

	s.revoke("one")
	s.do(commit(old, 2, 2, 1), sandbox.StaleOwner) // before anyone else has it
	s.do(commit(old, 1, 1, 1), nil)                // a retry learns that it was applied
	s.join(Node{ID: "one", Name: "one"}, nil)
	s.do(Command{Wake: &Wake{key, s.leases["one"], 2}}, sandbox.StaleOwner)
	now := s.do(Command{Claim: &Claim{key, "two"}}, nil).Record
	s.do(commit(old, 2, 2, 1), sandbox.StaleOwner)
	if now.Owner != "two" || now.Head.Root != (sandbox.Hash{1}) || now.Epoch != 2 || now.Generation != 2 || now.Awake {
		t.Errorf("%+v", now)
	}
	s.do(Command{Act: &Act{Fence: now.Fence(), Serial: 1, Delete: true}}, nil)
	if again := s.awake("one", "one"); again.ID == old.ID || again.Epoch != old.Epoch {
		t.Errorf("%+v", again)
	}
	s.do(commit(old, 1, 3, 1), sandbox.StaleOwner)
}

func TestARevocationFailsIfTheLeaseWasRenewedSince(t *testing.T) {
	s := newScript(t, "one")
	seen := Lease{"one", s.leases["one"].Session, s.Renewals["one"]}
	s.do(Command{Renew: new(s.leases["one"])}, nil)
	s.do(Command{End: &seen}, nil)
	s.do(Command{Renew: new(s.leases["one"])}, nil)
	s.revoke("one")
	s.do(Command{Renew: new(s.leases["one"])}, LeaseEnded)
}

func TestARetryIsAppliedOnceAndADelayedCopyNotAtAll(t *testing.T) {
	s := newScript(t, "one")
	f := s.awake("one", "one")
	snapshot := Command{Act: &Act{Fence: f, Serial: 2, Snapshot: &SavedSnapshot{}}}
	fork := Command{Act: &Act{Fence: f, Serial: 3, Fork: &Fork{Name: "b"}}}
	sleep := Command{Act: &Act{Fence: f, Serial: 4, Sleep: &Sleep{Lost: true}}}
	for _, c := range []Command{snapshot, snapshot, fork, fork, sleep, sleep, {Wake: &Wake{key, s.leases["one"], 5}}} {
		s.do(c, nil)
	}
	s.do(sleep, sandbox.StaleOwner)
	if r := s.Record(key); len(r.Snapshots) != 1 || r.Generation != 2 || !r.Awake || s.Sandboxes() != 2 {
		t.Errorf("%+v", r)
	}
}

func TestSharedImagesAreNotCountedAmongSandboxes(t *testing.T) {
	s := newScript(t, "one")
	for _, namespace := range []string{"default", sandbox.ImageNamespace} {
		s.do(Command{Create: &Create{Key: sandbox.Key{Namespace: namespace, Name: "a"}, Owner: "one"}}, nil)
	}
	if s.Sandboxes() != 1 {
		t.Error(s.Sandboxes())
	}
}

func TestWhoMayJoin(t *testing.T) {
	s := newScript(t, "one", "two")
	s.awake("one", "one")
	s.join(Node{ID: "twin", Name: "two"}, NameInUse)
	s.revoke("two")
	s.join(Node{ID: "wiped", Name: "two", Jurisdiction: "eu"}, nil)
	s.join(Node{ID: "two", Name: "two"}, Removed)
	s.revoke("wiped")
	s.join(Node{ID: "wiped", Name: "two", Jurisdiction: "us"}, Barred)

	s.do(Command{Remove: &Remove{Name: "one", Force: true}}, sandbox.NodeBusy)
	s.revoke("one")
	s.join(Node{ID: "empty", Name: "one"}, Barred) // it had the only copy
	s.do(Command{Remove: &Remove{Name: "one"}}, sandbox.NodeBusy)
	s.do(Command{Remove: &Remove{Name: "one", Force: true}}, nil)
	s.join(Node{ID: "empty", Name: "one"}, nil)
}

func TestOnlyAProcessOnTheSameLockEndsALeaseEarly(t *testing.T) {
	s := newScript(t)
	join := func(lock, nonce string, succeeds uint64, want error) uint64 {
		node := Node{ID: "one", Name: "one", ProcessLock: lock, Nonce: nonce}
		return s.do(Command{Join: &Join{Node: node, Succeeds: succeeds}}, want).Session
	}
	first := join("here", "a", 0, nil)
	join("a copy", "b", first, NameInUse)
	join("", "b", first, NameInUse)
	second := join("here", "c", join("here", "c", 0, NameInUse), nil)
	s.do(Command{Renew: &Lease{Node: "one", Session: first}}, LeaseEnded)
	third := join("here", "d", second, nil)
	join("here", "c", first, NameInUse) // delayed
	s.do(Command{Renew: &Lease{Node: "one", Session: third}}, nil)
}

func TestADrainingNodeLetsGoOfEachSandboxAsItSleeps(t *testing.T) {
	s := newScript(t, "one")
	f := s.awake("one", "one")
	s.do(Command{Drain: &Drain{Name: "one"}}, sandbox.NodeBusy)
	s.join(Node{ID: "two", Name: "two"}, nil)
	s.do(Command{Drain: &Drain{Name: "one"}}, nil)
	s.do(commit(f, 1, 1, 1), nil)
	s.do(Command{Act: &Act{Fence: f, Serial: 2, Sleep: &Sleep{}}}, nil)
	s.do(Command{Drain: &Drain{Name: "one", Cancel: true}}, nil)
	if r := s.Record(key); r.Owned() || r.Epoch != 2 || r.Generation != 1 || len(s.Awake["one"]) != 0 {
		t.Errorf("%+v", r)
	}
}

func TestAFormerReplicaIsKeptUntilItsSuccessorHasEverything(t *testing.T) {
	s := newScript(t, "a", "b", "c", "d")
	f := s.awake("a", "a", "b", "c")
	s.do(commit(f, 1, 1, 1), nil)
	early := s.Clock
	s.do(Command{SetReplicas: &SetReplicas{Store: f.ID, Version: 1, Nodes: []string{"a", "b", "d"}}}, nil)
	s.do(commit(f, 2, 2, 1), ReplicasChanged)
	s.do(commit(f, 2, 2, 2), nil)
	expect := func(want string) {
		t.Helper()
		r := s.Record(key).Replicas
		if got := fmt.Sprint(r.Nodes, r.Behind, r.Former, len(s.PendingSweeps["c"]),
			len(s.PendingSweeps["d"])); got != want {
			t.Errorf("%s, want %s", got, want)
		}
	}
	s.do(Command{Swept: &Report{f.ID, "d", early}}, nil)
	expect("[a b d] [d] [c] 0 1")
	s.do(Command{Swept: &Report{f.ID, "d", s.Clock}}, nil)
	expect("[a b d] [] [] 1 0")
	s.do(Command{Behind: &Report{Store: f.ID, Node: "d"}}, nil)
	expect("[a b d] [d] [] 1 1")
}

func TestACopyIsCountedOnOnlyWhileItIsKnownToBeWhole(t *testing.T) {
	s := newScript(t, "a", "b", "c", "d", "e")
	f := s.awake("a", "a", "b", "c")
	s.do(commit(f, 1, 1, 1), nil)
	copies := func(nodes string) int {
		return s.Record(key).Replicas.Copies(func(id string) bool { return strings.Contains(nodes, id) })
	}
	s.revoke("a") // with a third copy perhaps still to send
	if got := fmt.Sprint(copies("abc"), copies("bc"), copies("c"), len(s.PendingSweeps["b"]),
		len(s.PendingSweeps["c"])); got != "2 1 0 1 1" {
		t.Error(got)
	}
	s.do(Command{Behind: &Report{Store: f.ID, Node: "c"}}, nil)
	s.join(Node{ID: "wiped", Name: "a"}, NameInUse)
	s.revoke("b")
	s.do(Command{Remove: &Remove{Name: "b"}}, nil)
	s.do(Command{SetReplicas: &SetReplicas{Store: f.ID, Version: 1, Nodes: []string{"a", "d", "e"}}}, nil)
	s.do(Command{Remove: &Remove{Name: "a"}}, sandbox.NodeBusy) // c, now a former replica, is no less behind
	s.now = s.now.Add(replicaCheckTime)
	s.join(Node{ID: "wiped", Name: "a"}, Barred)
	s.do(Command{Swept: &Report{f.ID, "d", s.Clock}}, nil)
	s.join(Node{ID: "wiped", Name: "a"}, nil)
}

func TestAnIdempotencyKeyIsHeldForItsRequestUntilItExpires(t *testing.T) {
	s := newScript(t, "one")
	take := func(nonce string, request byte, want error) string {
		held := s.do(Command{TakeKey: &IdempotencyKey{Nonce: nonce, Request: sandbox.Hash{request}}}, want).
			IdempotencyKey
		if held == nil {
			return ""
		}
		return held.Nonce
	}
	got := []string{take("a", 1, nil), take("b", 1, nil), take("c", 2, sandbox.KeyReused)}
	s.do(Command{FreeKey: &IdempotencyKey{Nonce: "b"}}, nil)
	got = append(got, take("d", 1, nil))
	s.do(Command{FreeKey: &IdempotencyKey{Nonce: "a"}}, nil)
	s.now = s.now.Add(keyLifetime / 2)
	got = append(got, take("e", 2, nil))
	s.now = s.now.Add(keyLifetime/2 + time.Second)
	got = append(got, take("f", 2, nil))
	s.now = s.now.Add(keyLifetime)
	if got := strings.Join(append(got, take("g", 3, nil)), ","); got != "a,a,,a,e,e,g" || len(s.keys.queue) != 1 {
		t.Error(got)
	}
}

func TestOnlyExpiredSleepersAreFound(t *testing.T) {
	s := newScript(t, "one")
	for name, spec := range map[string]sandbox.Spec{"kept": {},
		"due": {DeleteAfter: "1s", Env: map[string]string{"deleteAfter": "never"}}, "later": {DeleteAfter: "1h"}} {
		s.do(Command{Create: &Create{Key: sandbox.Key{Namespace: name, Name: name}, Spec: spec, Owner: "one"}}, nil)
	}
	if found := s.Find(Query{Expired: s.now.Add(time.Minute), Limit: 9}).Records; len(found) != 1 ||
		found[0].Name != "due" {
		t.Errorf("%+v", found)
	}
	if kept := s.row(sandbox.Key{Namespace: "kept", Name: "kept"}); (Query{Expired: s.now}).matches(kept) {
		t.Error("a spec that never expires is decoded to find that out")
	}
}

// randomCommand returns a random command, which usually succeeds.
func randomCommand(rng *rand.Rand, s *State) Command {
	pick := func(options ...string) string { return options[rng.IntN(len(options))] }
	node := pick("p", "q", "r", "s")
	key := sandbox.Key{Namespace: pick("m", "n"), Name: pick("a", "b", "c", "d")}
	r := s.Record(key)
	nonce := fmt.Sprint("n", s.Clock, "x")
	hash := sandbox.Hash{byte(rng.IntN(9))}
	if r == nil {
		return Command{
			Create: &Create{
				Key:      key,
				Nonce:    nonce,
				Owner:    node,
				Spec:     sandbox.Spec{Labels: map[string]string{"k": pick("x", "y")}},
				Replicas: sandbox.Replicas{Nodes: []string{node}},
			},
		}
	}
	act := func(a Act) Command {
		a.Fence = r.Fence()
		a.Serial = s.Clock
		return Command{Act: &a}
	}
	if !r.Owned() {
		act = func(Act) Command { return Command{Claim: &Claim{key, node}} }
	}
	commands := []Command{
		{
			Join: &Join{Node: Node{ID: node, Name: node, Nonce: nonce}},
		},
		{End: &Lease{node, s.Nodes[node].Session, s.Renewals[node]}},
		{
			Drain: &Drain{node, rng.IntN(4) > 0},
		},
		{Claim: &Claim{key, node}},
		{Wake: &Wake{key, Lease{Node: r.Owner, Session: s.Nodes[r.Owner].Session}, s.Clock}},
		commit(r.Fence(), r.Head.Sequence+1, hash[0], r.Replicas.Version),
		{TakeKey: &IdempotencyKey{Hash: hash, Nonce: nonce}},
		act(
			Act{Sleep: &Sleep{}},
		),
		act(Act{Snapshot: &SavedSnapshot{Root: hash}}),
		act(Act{Fork: &Fork{pick("a", "b", "c", "d"), nonce, hash, 7, sandbox.Patch{}}}),
		act(Act{Move: node}),
		act(Act{Delete: true}),
		{
			SetReplicas: &SetReplicas{r.Store, r.Replicas.Version, []string{node, pick("p", "q")}, true},
		},
		{Behind: &Report{Store: r.Store, Node: node}},
		{Swept: &Report{r.Store, node, s.Clock}},
		{Share: &Change{AddToken: &AddToken{hash, Token{ID: nonce}}}},
		{Share: &Change{RevokeToken: hash}},
		{
			Share: &Change{
				SetSecret: &SetSecret{
					key.Namespace,
					sandbox.SealedSecret{Secret: sandbox.Secret{Name: node}, Value: hash[:rng.IntN(2)]},
					nil,
				},
			},
		},
		{Share: &Change{Wrap: &Wrap{node, pick("r", "s"), [][]byte{hash[:]}[:rng.IntN(2)], pick("", "r")}}},
	}
	return commands[rng.IntN(len(commands))]
}

func describe(s *State) string {
	groups := map[string]int{}
	for _, group := range s.Groups() {
		groups[fmt.Sprint(group.Replicas)] = group.Stores
	}
	all := []any{s, groups, s.keys.queue, s.counts}
	for _, namespace := range []string{"m", "n"} {
		for _, r := range s.Find(Query{From: sandbox.Key{Namespace: namespace}, Limit: 99}).Records {
			survey := s.Survey(r.Store)
			slices.SortFunc(survey.Roots, func(a, b sandbox.Hash) int { return bytes.Compare(a[:], b[:]) })
			slices.Sort(survey.Owners)
			all = append(all, r, survey)
		}
	}
	text, _ := json.Marshal(all)
	return string(text)
}

// The first state applies commands directly. The second applies them after encoding, and is now and then replaced by
// its own snapshot. A follower applies the first state's changes.
func TestEveryVoterAndFollowerReachesTheSameState(t *testing.T) {
	for seed := range uint64(5) {
		rng := rand.New(rand.NewPCG(seed, 0))
		a := newScript(t, "p", "q")
		b := newScript(t, "p", "q")
		follower := NewShared()
		epochs := map[string]uint64{}
		for step := range 400 {
			if step%40 == 0 {
				var saved bytes.Buffer
				write := b.Freeze()
				b.Apply(randomCommand(rng, b.State), b.now) // which the snapshot must not see
				err := write(&saved)
				b.State, _ = Read(&saved)
				if b.State == nil {
					t.Fatal("the snapshot cannot be read", err)
				}
			}
			c := randomCommand(rng, a.State)
			decoded := Command{}
			data, _ := codec.Marshal(c)
			codec.Unmarshal(data, &decoded)
			outcome := a.Apply(c, a.now)
			b.Apply(decoded, b.now)
			if step%10 == 9 && describe(a.State) != describe(b.State) {
				t.Fatalf("seed %d, step %d:\n%s\n%s", seed, step, describe(a.State), describe(b.State))
			}
			r := outcome.Record
			if r != nil && r.Epoch < epochs[r.ID] {
				t.Fatalf("seed %d, step %d: the epoch fell", seed, step)
			}
			if r != nil {
				epochs[r.ID] = r.Epoch
			}
		}
		for _, change := range a.Since(0).Changes {
			follower.ApplyChange(change)
		}
		if fmt.Sprint(follower) != fmt.Sprint(a.Shared) || fmt.Sprint(*b.Since(0).Whole) != fmt.Sprint(a.Shared) {
			t.Errorf("seed %d: a follower has %v", seed, follower)
		}
	}
}

func FuzzASnapshotIsReadOrRefused(f *testing.F) {
	s := newScript(nil)
	for rng := rand.New(rand.NewPCG(1, 0)); s.Clock < 60; {
		s.Apply(Command{Join: &Join{Node: Node{ID: "p", Name: "p"}}}, s.now)
		s.Apply(randomCommand(rng, s.State), s.now)
	}
	var saved bytes.Buffer
	s.Freeze()(&saved)
	f.Add(saved.Bytes())
	f.Add(append([]byte{Version + 1}, saved.Bytes()[1:]...))
	f.Fuzz(func(t *testing.T, data []byte) {
		if _, err := Read(bytes.NewReader(data)); err == nil && data[0] == Version+1 {
			t.Error("a newer format was read")
		}
	})
}

// restoreOf returns the commands that give an empty cluster what another has.
func restoreOf(s *State, node string) []Command {
	commands := []Command{{Restore: &Restore{Of: "other", Begin: true}}}
	families, _ := s.Families("", 99)
	for _, f := range families {
		commands = append(
			commands,
			Command{
				Restore: &Restore{
					Of:   "other",
					Open: &OpenStore{f.Store, node, sandbox.Replicas{Nodes: []string{node}}, f.Members[0].Record.Key},
				},
			},
			Command{Restore: &Restore{Of: "other", Fill: &FillStore{f.Store, 1, f.Members, true}}},
		)
	}
	return append(commands, Command{Restore: &Restore{Of: "other", End: new(s.Settings())}})
}

func busy(seed uint64) (s *script, commands []Command) {
	s = &script{State: New(), now: time.Unix(1e9, 0).UTC()}
	commands = []Command{{Join: &Join{Node: Node{ID: "p", Name: "p"}}}, {Join: &Join{Node: Node{ID: "q", Name: "q"}}}}
	for rng := rand.New(rand.NewPCG(seed, 0)); s.Clock < 150; s.Apply(commands[s.Clock], s.now) {
		commands = append(commands, randomCommand(rng, s.State))
	}
	return s, commands
}

func reread(t *testing.T, s *State) *State {
	var saved bytes.Buffer
	err := s.Freeze()(&saved)
	read, failure := Read(&saved)
	if err != nil || failure != nil {
		t.Fatal(err, failure)
	}
	return read
}

func TestARestoreSurvivesRetriesAndSnapshotsAtEveryStep(t *testing.T) {
	for seed := range uint64(5) {
		from, _ := busy(seed)
		to := newScript(t, "z")
		for _, c := range restoreOf(from.State, "z") {
			to.do(c, nil)
			to.State = reread(t, to.State)
			to.do(c, nil)
		}
		roots := func(s *State) (all []any) {
			families, _ := s.Families("", 99)
			for _, f := range families {
				all = append(all, f.Store, len(f.Members), f.Roots())
			}
			return all
		}
		if got, want := roots(to.State), roots(from.State); len(want) == 0 || fmt.Sprint(got) != fmt.Sprint(want) ||
			to.Restoring != "" {
			t.Errorf("seed %d: %v, want %v", seed, got, want)
		}
	}
}

// A command that made a voter panic would do so again after each restart.
func FuzzAnyCommandLeavesAStateThatCanBeSaved(f *testing.F) {
	s, commands := busy(1)
	for _, c := range append(commands[100:], restoreOf(s.State, "p")...) {
		text, _ := json.Marshal(c)
		f.Add(text, c.Restore != nil)
	}
	f.Fuzz(func(t *testing.T, text []byte, restoring bool) {
		var c Command
		if json.Unmarshal(text, &c) != nil {
			// The input is JSON, because a fuzzer varies JSON better than CBOR.
			return
		}
		state := reread(t, s.State)
		if restoring {
			state.Restoring = "other"
		}
		state.Apply(c, s.now)
		if got, want := describe(reread(t, state)), describe(state); got != want {
			t.Errorf("%s\n%s", got, want)
		}
	})
}
