package state

import (
	"bytes"
	"errors"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

type script struct {
	*State
	t     *testing.T
	index uint64
}

func (s *script) do(c Command, want error) *Record {
	s.t.Helper()
	s.index++
	outcome := s.Apply(s.index, c)
	if !errors.Is(outcome.Err, want) {
		s.t.Fatalf("command %d: %v, want %v", s.index, outcome.Err, want)
	}
	return outcome.Record
}

var (
	key    = sandbox.Key{Namespace: "n", Name: "a"}
	create = Command{Create: &Create{Key: key, Nonce: "x", Owner: "one", Awake: true}}
)

func TestCommitsApplyOnlyInSequenceAndUnderThePresentEpoch(t *testing.T) {
	s := &script{State: New(), t: t}
	old := s.do(create, nil).Fence()
	s.do(Command{Fence: old, Commit: &Head{1, sandbox.Hash{1}}}, nil)
	s.do(Command{Fence: old, Commit: &Head{1, sandbox.Hash{1}}}, nil) // a retry
	s.do(Command{Fence: old, Commit: &Head{1, sandbox.Hash{2}}}, sandbox.StaleOwner)
	s.do(Command{Fence: old, Commit: &Head{3, sandbox.Hash{2}}}, sandbox.StaleOwner)
	s.do(Command{Join: &Node{Name: "one"}}, nil)
	s.do(Command{Fence: old, Commit: &Head{2, sandbox.Hash{2}}}, sandbox.StaleOwner)
	now := s.Record(key)
	if now.Head.Root != (sandbox.Hash{1}) || now.Epoch != 2 || now.Generation != 2 || now.Awake {
		t.Errorf("%+v", now)
	}
	s.do(Command{Fence: now.Fence(), Delete: true}, nil)
	if again := s.do(create, nil); again.ID == old.ID || again.Epoch != old.Epoch {
		t.Errorf("%+v", again)
	}
	s.do(Command{Fence: old, Commit: &Head{1, sandbox.Hash{3}}}, sandbox.SandboxNotFound)
}

func TestASnapshotOfTheStateIsWholeAndFrozen(t *testing.T) {
	s := &script{State: New(), t: t}
	a := s.do(create, nil)
	s.do(Command{Fence: a.Fence(), Snapshot: &Saved{Root: sandbox.Hash{7}}}, nil)
	s.do(Command{Fence: a.Fence(), Fork: &Fork{Name: "b", Root: sandbox.Hash{8}}}, nil)
	s.do(Command{AddToken: &AddToken{sandbox.Hash{9}, Token{ID: "t"}}}, nil)
	s.do(Command{SetPolicy: &SetPolicy{"n", Policy{MaxSandboxes: 2}}}, nil)
	write := s.Freeze()
	s.do(Command{Fence: a.Fence(), Delete: true}, nil)
	s.do(Command{RevokeToken: sandbox.Hash{9}}, nil)

	var saved bytes.Buffer
	write(&saved)
	if _, err := Read(strings.NewReader(strings.Replace(saved.String(), `"version":1`, `"version":2`, 1))); err == nil {
		t.Error("a newer format was read")
	}
	var err error
	if s.State, err = Read(&saved); err != nil || len(s.Roots(a.Store)) != 3 || s.Tokens[sandbox.Hash{9}].ID != "t" {
		t.Fatalf("%v, %+v", err, s.State)
	}
	s.do(Command{Fence: a.Fence(), Fork: &Fork{Name: "c"}}, sandbox.LimitReached)
}
