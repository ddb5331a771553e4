package state

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Shared is the part of the state that every node follows, voter or not.
type Shared struct {
	// Version counts changes.
	Version  uint64                 `json:"version"`
	Nodes    map[string]Node        `json:"nodes"` // by ID
	Tokens   map[sandbox.Hash]Token `json:"tokens"`
	Policies map[string]Policy      `json:"policies"`
}

// NewShared returns it as it is before any change.
func NewShared() Shared {
	return Shared{Nodes: map[string]Node{}, Tokens: map[sandbox.Hash]Token{}, Policies: map[string]Policy{}}
}

// Clone returns a copy that later changes leave alone.
func (s Shared) Clone() Shared {
	return Shared{s.Version, maps.Clone(s.Nodes), maps.Clone(s.Tokens), maps.Clone(s.Policies)}
}

// A Change is one step of Shared. One of its fields is set.
type Change struct {
	Node        *Node        `json:"node,omitempty"`
	RemoveNode  string       `json:"removeNode,omitempty"`
	AddToken    *AddToken    `json:"addToken,omitempty"`
	RevokeToken sandbox.Hash `json:"revokeToken,omitzero"`
	SetPolicy   *SetPolicy   `json:"setPolicy,omitempty"`
}

// AddToken adds a token under the hash of its secret.
type AddToken struct {
	Hash  sandbox.Hash `json:"hash"`
	Token Token        `json:"token"`
}

// SetPolicy replaces a namespace's settings.
type SetPolicy struct {
	Namespace string `json:"namespace"`
	Policy    Policy `json:"policy"`
}

// Take applies the next change.
func (s *Shared) Take(c Change) {
	switch s.Version++; {
	case c.Node != nil:
		s.Nodes[c.Node.ID] = *c.Node
	case c.RemoveNode != "":
		delete(s.Nodes, c.RemoveNode)
	case c.AddToken != nil:
		s.Tokens[c.AddToken.Hash] = c.AddToken.Token
	case c.SetPolicy != nil:
		s.Policies[c.SetPolicy.Namespace] = c.SetPolicy.Policy
	default:
		delete(s.Tokens, c.RevokeToken)
	}
}

// keptChanges is how far a follower may fall behind before it gets a whole copy.
const keptChanges = 4096

func (s *State) share(c Change) {
	if s.Take(c); len(s.changes) == 2*keptChanges {
		s.changes = append([]Change(nil), s.changes[keptChanges:]...)
	}
	s.changes = append(s.changes, c)
}

// An Update brings a follower's Shared up to date.
type Update struct {
	Whole   *Shared  `json:"whole,omitempty"`
	Changes []Change `json:"changes,omitempty"`
}

// Since returns what has happened after a version.
func (s *State) Since(version uint64) Update {
	if version >= s.Version {
		return Update{}
	}
	if missed := s.Version - version; missed <= uint64(len(s.changes)) {
		return Update{Changes: s.changes[len(s.changes)-int(missed):]}
	}
	return Update{Whole: new(s.Shared.Clone())}
}

const maxTokens = 1_000_000

func (s *State) addToken(add AddToken, at time.Time) error {
	// Now and then, since it reads them all.
	if s.Clock%256 == 0 || len(s.Tokens) >= maxTokens {
		for _, hash := range expiredTokens(s.Tokens, at) {
			s.share(Change{RevokeToken: hash})
		}
	}
	if len(s.Tokens) >= maxTokens {
		return sandbox.LimitReached.Errorf("the cluster holds its limit of %d tokens; revoke some", maxTokens)
	}
	s.share(Change{AddToken: &add})
	return nil
}

// expiredTokens are in order, so that every voter has the same list of changes.
func expiredTokens(tokens map[sandbox.Hash]Token, at time.Time) (expired []sandbox.Hash) {
	for hash, t := range tokens {
		if !t.ExpiresAt.IsZero() && t.ExpiresAt.Before(at) {
			expired = append(expired, hash)
		}
	}
	slices.SortFunc(expired, func(a, b sandbox.Hash) int { return bytes.Compare(a[:], b[:]) })
	return expired
}

// A Token grants access to one namespace. Its secret is kept only as a hash.
type Token struct {
	ID        string    `json:"id"`
	Namespace string    `json:"namespace"`
	Scopes    []string  `json:"scopes"`
	Sandbox   string    `json:"sandbox,omitempty" doc:"If set, the only sandbox that it reaches"`
	Label     string    `json:"label,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero" required:"false"`
}

// Policy is a namespace's settings. An empty field takes its default.
type Policy struct {
	DefaultSpec    sandbox.Spec     `json:"defaultSpec,omitzero" required:"false" doc:"What its new sandboxes start from"`
	WorkspaceMB    int64            `json:"workspaceMb,omitempty" minimum:"1" maximum:"1073741824" doc:"Each workspace's quota. 10,240 by default"`
	WorkspaceFiles int64            `json:"workspaceFiles,omitempty" minimum:"1" doc:"Files and directories in each workspace. 1,000,000 by default"`
	MaxSandboxes   int              `json:"maxSandboxes,omitempty" minimum:"1" doc:"1,000,000 by default"`
	MaxRequests    int              `json:"maxRequests,omitempty" minimum:"1" doc:"Requests in progress on each node, watches included. 1,024 by default"`
	AuditRetention sandbox.Duration `json:"auditRetention,omitempty" doc:"720h by default; never keeps events for good"`
	AuditCode      string           `json:"auditCode,omitempty" enum:"text,hash" doc:"Whether events hold code, or only its hash. text by default"`
}

// WithDefaults fills every empty field.
func (p Policy) WithDefaults() Policy {
	return Policy{
		DefaultSpec:    sandbox.DefaultSpec().Merge(p.DefaultSpec),
		WorkspaceMB:    cmp.Or(p.WorkspaceMB, 10<<10),
		WorkspaceFiles: cmp.Or(p.WorkspaceFiles, 1_000_000),
		MaxSandboxes:   cmp.Or(p.MaxSandboxes, 1_000_000),
		MaxRequests:    cmp.Or(p.MaxRequests, 1024),
		AuditRetention: cmp.Or(p.AuditRetention, "720h"),
		AuditCode:      cmp.Or(p.AuditCode, "text"),
	}
}
