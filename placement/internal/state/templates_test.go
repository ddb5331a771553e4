package state

import (
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func (s *script) setTemplate(t sandbox.StoredTemplate, state string, remove bool, want error) *sandbox.StoredTemplate {
	s.t.Helper()
	t.Namespace = key.Namespace
	t.Name = "app"
	t.State = state
	return s.do(Command{Share: &Change{SetTemplate: &SetTemplate{&t, remove}}}, want).Template
}

func TestAVersionIsUnusableUntilItIsBuiltAndGarbageIfItNeverIs(t *testing.T) {
	s := newScript(t, "one")
	layers := []sandbox.Layer{{ID: "base", Bytes: 100}, {ID: "own", Bytes: 10}}
	first := sandbox.StoredTemplate{ID: "1", Layers: layers[:1]}
	second := sandbox.StoredTemplate{ID: "2", Layers: layers, Deadline: s.now.Add(time.Hour)}
	s.setTemplate(first, sandbox.Built, false, sandbox.BuildFailed)
	s.setTemplate(first, sandbox.Building, false, nil)
	s.setTemplate(first, sandbox.Built, false, nil)
	s.setTemplate(first, sandbox.Building, true, nil) // by a leader that took the build for lost
	for range 2 {
		if got := s.setTemplate(second, sandbox.Building, false, nil); got.Version != 2 ||
			storedBytes(s.Templates[key.Namespace]) != 110 {
			t.Fatalf("%+v", s.Templates)
		}
	}
	own := sandbox.Key{Namespace: sandbox.ImageNamespace, Name: "n/own/layer"}
	s.do(Command{Create: &Create{Key: own, Nonce: "x", Owner: "one"}}, nil)
	s.do(Command{Create: &Create{Key: key, Nonce: "y", Owner: "one", Spec: sandbox.Spec{Template: "app"}}}, nil)
	s.setTemplate(first, sandbox.Built, true, sandbox.TemplateInUse)

	if abandoned, unneeded := s.TemplateGarbage(s.now); len(abandoned)+len(unneeded) > 0 {
		t.Errorf("%v and %v are litter during the build", abandoned, unneeded)
	} else {
		abandoned, _ = s.TemplateGarbage(s.now.Add(2 * time.Hour))
		if len(abandoned) != 1 || abandoned[0].ID != "2" {
			t.Errorf("%v are abandoned", abandoned)
		}
	}
	s.setTemplate(second, sandbox.Building, true, nil)
	if _, unneeded := s.TemplateGarbage(s.now); len(unneeded) != 1 || unneeded[0] != own {
		t.Errorf("%v are unneeded", unneeded)
	}
}
