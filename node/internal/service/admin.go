package service

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/placement"
)

// A Grant asks for a token.
type Grant struct {
	Namespace string           `json:"namespace,omitempty" doc:"default, unless given. A namespace needs no creating"`
	Scopes    []string         `json:"scopes,omitempty" enum:"read,write,run,audit" minItems:"1" maxItems:"4" doc:"read, write and run by default"`
	Sandbox   string           `json:"sandbox,omitempty" doc:"Limits the token to one sandbox"`
	Label     string           `json:"label,omitempty" maxLength:"256"`
	TTL       sandbox.Duration `json:"ttl,omitempty" doc:"How long it lasts. never by default" example:"24h"`
}

// An Issued token comes with its secret, this once.
type Issued struct {
	placement.Token
	Secret string `json:"token"`
}

// IssueToken makes a token.
func (s *Service) IssueToken(ctx context.Context, c Caller, g Grant) (Issued, error) {
	token := placement.Token{
		Namespace: cmp.Or(g.Namespace, sandbox.DefaultNamespace),
		Scopes:    g.Scopes,
		Sandbox:   g.Sandbox,
		Label:     g.Label,
	}
	if err := cmp.Or(
		s.admin(c, "token.create"),
		sandbox.CheckNamespace(token.Namespace),
		g.TTL.Check("ttl"),
		sandbox.CheckName(cmp.Or(g.Sandbox, "any")),
	); err != nil {
		return Issued{}, err
	}
	if len(token.Scopes) == 0 {
		token.Scopes = []string{auth.Read, auth.Write, auth.Run}
	}
	if ttl, set := g.TTL.Value(); set {
		token.ExpiresAt = time.Now().Add(ttl).UTC().Truncate(time.Millisecond)
	}
	token, secret, err := s.Tokens.Issue(ctx, token)
	return Issued{token, secret}, s.administered(c, token.Namespace, "token.create", token.ID, err)
}

// admin refuses anyone but the admin, and records who tried.
func (s *Service) admin(c Caller, action string) error {
	err := c.May(auth.Admin, "")
	if err != nil {
		s.record(c.Namespace, c.did(audit.Event{Action: action, Outcome: string(sandbox.Forbidden)}))
	}
	return err
}

func (s *Service) administered(c Caller, namespace, action, target string, err error) error {
	if err == nil {
		s.record(namespace, c.did(audit.Event{Action: action, Target: target, Outcome: "ok"}))
	}
	return err
}

// ListTokens returns the tokens that still work.
func (s *Service) ListTokens(ctx context.Context, c Caller) ([]placement.Token, error) {
	if err := cmp.Or(c.May(auth.Admin, ""), s.Registry.Trusted(ctx)); err != nil {
		return nil, err
	}
	return s.Tokens.List(), nil
}

// RevokeToken ends a token.
func (s *Service) RevokeToken(ctx context.Context, c Caller, id string) error {
	if err := s.admin(c, "token.revoke"); err != nil {
		return err
	}
	token, err := s.Tokens.Revoke(ctx, id)
	return s.administered(c, token.Namespace, "token.revoke", id, err)
}

// Policy returns a namespace's settings, after replacing them if set is not nil.
func (s *Service) Policy(
	ctx context.Context,
	c Caller,
	namespace string,
	set *placement.Policy,
) (placement.Policy, error) {
	var err error
	if set == nil {
		err = cmp.Or(c.May(auth.Admin, ""), sandbox.CheckNamespace(namespace), s.Registry.Trusted(ctx))
	} else if err = cmp.Or(s.admin(c, "namespace.update"), sandbox.CheckNamespace(namespace)); err == nil {
		err = s.setPolicy(ctx, c, namespace, *set)
	}
	if err != nil {
		return placement.Policy{}, err
	}
	return s.Registry.Policy(namespace), nil
}

func (s *Service) setPolicy(ctx context.Context, c Caller, namespace string, p placement.Policy) (err error) {
	err = cmp.Or(p.DefaultSpec.Check(), p.AuditRetention.Check("auditRetention"), s.Registry.Trusted(ctx))
	for _, name := range *cmp.Or(p.AllowBindings, new([]string)) {
		err = cmp.Or(err, sandbox.CheckBinding("allowBindings", name))
	}
	if err != nil {
		return err
	}
	if p.Reach, p.DefaultSpec.Network, err = s.Gate.CleanReach(namespace, p.Reach, p.DefaultSpec.Network); err != nil {
		return err
	}
	if err := s.Registry.SetPolicy(ctx, namespace, p); err != nil {
		return err
	}
	// The namespace's own tokens can read its log, and these may hold the operator's credentials.
	p.DefaultSpec.Env, p.DefaultSpec.Network, p.Webhooks, p.Bindings = unvalued(
		p.DefaultSpec.Env,
	), policy.Redacted(
		p.DefaultSpec.Network,
	), unvalued(
		p.Webhooks,
	), unvalued(
		p.Bindings,
	)
	settings, _ := json.Marshal(p)
	s.record(namespace, c.did(audit.Event{Action: "namespace.update", Outcome: "ok", Settings: settings}))
	return nil
}

func unvalued(m map[string]string) map[string]string {
	m = maps.Clone(m)
	for key := range m {
		m[key] = "***"
	}
	return m
}
