package service

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Templates lists the versions of the caller's namespace's own, by name and then oldest first. A name limits that.
func (s *Service) Templates(ctx context.Context, c Caller, name string) (list []sandbox.Template, _ error) {
	if err := cmp.Or(c.May(auth.Read, ""), s.Registry.Trusted(ctx)); err != nil {
		return nil, err
	}
	for _, t := range s.Registry.Templates(c.Namespace) {
		if name == "" || t.Name == name {
			list = append(list, t.Template)
		}
	}
	slices.SortStableFunc(list, func(a, b sandbox.Template) int { return cmp.Compare(a.Name, b.Name) })
	if name != "" && list == nil {
		return nil, sandbox.NotFound.Errorf(
			`the namespace has no template %.80q of its own; "sandbar template build" makes one`,
			name,
		)
	}
	return list, nil
}

// DeleteTemplate deletes a version, or with 0 each that no sandbox has. It fails if any is left for that.
func (s *Service) DeleteTemplate(ctx context.Context, c Caller, name string, version int) error {
	e := c.did(audit.Event{Action: "template.delete", Target: name})
	if version != 0 {
		e.Target += ":" + strconv.Itoa(version)
	}
	err := cmp.Or(c.May(auth.Write, ""), sandbox.CheckTemplateName(name), s.Registry.Trusted(ctx))
	if err == nil {
		err = s.admitted(ctx, c, func(ctx context.Context) (err error) {
			for _, t := range s.Registry.Templates(c.Namespace) {
				if t.Name == name && t.Version == cmp.Or(version, t.Version) {
					err = cmp.Or(s.Registry.RemoveTemplate(ctx, t), err)
				}
			}
			return err
		})
	}
	e.Outcome = outcome(op.Event{}, err)
	s.record(c.Namespace, e)
	return err
}

// clearLitter, on the leader, removes the versions whose builds were lost, and erases what no version
// needs. What fails is found again.
func (s *Service) clearLitter(ctx context.Context) error {
	abandoned, unneeded := s.Registry.Litter()
	for _, t := range abandoned {
		s.Registry.RemoveTemplate(ctx, t)
	}
	for _, key := range unneeded {
		s.router.Do(ctx, op.Request{Kind: op.Delete, Key: key}, nil, nil)
	}
	return nil
}
