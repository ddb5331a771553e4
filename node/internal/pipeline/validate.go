package pipeline

import (
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/languages"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const maxIdempotencyKeyBytes = 255

// validate refuses bad input. It also replaces an alias of a run's language with that language's name.
func validate(r op.Request, table languages.Table) error {
	if !r.Op.WithoutSandbox {
		if err := sandbox.CheckName(r.Key.Name); err != nil {
			return err
		}
	}
	if err := checkIdempotencyKey(r.IdempotencyKey); err != nil {
		return err
	}
	if err := r.Validate(); err != nil {
		return err
	}
	if err := checkCode(r.Code(), table); err != nil {
		return err
	}
	if settings := r.Settings(); settings != nil {
		return settings.Set.Check()
	}
	return nil
}

func checkIdempotencyKey(key string) error {
	unprintable := func(c rune) bool { return c < ' ' || c > '~' }
	if len(key) > maxIdempotencyKeyBytes || strings.ContainsFunc(key, unprintable) {
		return sandbox.Invalid.Errorf("an Idempotency-Key takes up to 255 printable ASCII characters; a UUID will do")
	}
	return nil
}

func checkCode(code op.Code, table languages.Table) error {
	if code.Exec != nil {
		return code.Exec.Check()
	}
	run := code.Run
	if run == nil {
		return nil
	}
	language, err := table.Find(run.Language)
	if err != nil {
		return err
	}
	run.Language = language.Name
	if !language.Cells && (run.Input != nil || run.Context != "") {
		return sandbox.Invalid.Errorf(
			"%s runs as a whole program, which has neither input nor a context; give it stdin or args", language.Name)
	}
	return run.Check()
}
