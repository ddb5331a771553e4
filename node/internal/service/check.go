package service

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// check also gives a run's language its own name.
func (s *Service) check(r op.Request) error {
	var name, detail error
	if r.Kind != op.RunOnce {
		name = sandbox.CheckName(r.Key.Name)
	}
	switch r.Kind {
	case op.Run, op.RunOnce:
		detail = s.checkRun(r.Run)
	case op.Exec, op.Spawn:
		detail = r.Exec.Check()
	case op.Attach, op.StartTerminal, op.KillTerminal, op.Type, op.Frames, op.Ticket:
		detail = checkTerminal(r)
		if detail == nil && r.Exec != nil {
			detail = r.Exec.Check()
		}
	case op.Wait:
		detail = checkUntil(r.Until)
	case op.Create, op.Patch:
		detail = r.Patch.Set.Check()
	case op.Fork:
		detail = cmp.Or(sandbox.CheckName(r.Name), r.Patch.Set.Check())
	case op.Move:
		if (r.Name == "") == (r.Region == "") {
			detail = sandbox.Invalid.Errorf("give either a region or a node to move to")
		}
	}
	if key := r.IdempotencyKey; len(key) > 255 || strings.ContainsFunc(key, func(c rune) bool {
		return c < ' ' || c > '~'
	}) {
		detail = sandbox.Invalid.Errorf("an Idempotency-Key takes up to 255 printable ASCII characters; a UUID will do")
	}
	return cmp.Or(name, detail)
}

func (s *Service) checkRun(run *sandbox.Run) error {
	language, err := s.Languages.Find(run.Language)
	if err != nil {
		return err
	}
	run.Language = language.Name
	if !language.Cells && (run.Input != nil || run.Context != "") {
		return sandbox.Invalid.Errorf(
			"%s runs as a whole program, which has neither input nor a context; give it stdin or args",
			language.Name,
		)
	}
	return run.Check()
}

func checkUntil(u *op.Until) error {
	given := slices.DeleteFunc([]bool{u.Exit, u.Log != "", u.Port != 0}, func(given bool) bool { return !given })
	if _, err := regexp.Compile(u.Log); err != nil {
		return sandbox.Invalid.Errorf("log is not a regular expression: %v", err)
	}
	if len(given) != 1 {
		return sandbox.Invalid.Errorf("give one of exit, log and port to wait for")
	}
	return nil
}

func checkTerminal(r op.Request) error {
	t := r.Terminal
	switch watches := r.Kind == op.Frames || r.Kind == op.Ticket && !t.Control; {
	case t.Session == sandbox.Activity && !watches:
		return sandbox.Invalid.Errorf("the session %q can only be watched", sandbox.Activity)
	case r.Exec != nil && t.Shell == "js":
		return sandbox.Invalid.Errorf(`the shell "js" takes no command, cwd, env or user`)
	case t.Window != sandbox.Window{}:
		return cmp.Or(t.Window.Check(), sandbox.CheckSession(t.Session))
	}
	return sandbox.CheckSession(t.Session)
}
