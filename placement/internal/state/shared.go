package state

import (
	"bytes"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Shared is the part of the state of which every node keeps a copy, whether or not the node is a voter.
type Shared struct {
	// Version counts changes.
	Version  uint64                 `json:"version"`
	Nodes    map[string]Node        `json:"nodes"` // by ID
	Tokens   map[sandbox.Hash]Token `json:"tokens"`
	Policies map[string]Policy      `json:"policies"`
	// Secrets are by namespace and name.
	Secrets map[string]map[string]sandbox.SealedSecret `json:"secrets"`
	Keyring Keyring                                    `json:"keyring"`
	// Templates are by namespace. A list is never changed in place.
	Templates map[string][]*sandbox.StoredTemplate `json:"templates"`
}

// NewShared returns the shared state of a new cluster.
func NewShared() Shared {
	return Shared{
		Nodes:     map[string]Node{},
		Tokens:    map[sandbox.Hash]Token{},
		Policies:  map[string]Policy{},
		Secrets:   map[string]map[string]sandbox.SealedSecret{},
		Templates: map[string][]*sandbox.StoredTemplate{},
	}
}

// Clone returns a copy that later changes leave alone.
func (s Shared) Clone() Shared {
	return Shared{
		s.Version,
		maps.Clone(s.Nodes),
		maps.Clone(s.Tokens),
		maps.Clone(s.Policies),
		cloneAll(s.Secrets),
		s.Keyring,
		maps.Clone(s.Templates),
	}
}

// A Change takes Shared from one version to the next. Exactly one field is set.
type Change struct {
	Node        *Node        `json:"node,omitempty"`
	RemoveNode  string       `json:"removeNode,omitempty"`
	AddToken    *AddToken    `json:"addToken,omitempty"`
	RevokeToken sandbox.Hash `json:"revokeToken,omitzero"`
	SetPolicy   *SetPolicy   `json:"setPolicy,omitempty"`
	SetSecret   *SetSecret   `json:"setSecret,omitempty"`
	Wrap        *Wrap        `json:"wrap,omitempty"`
	SetTemplate *SetTemplate `json:"setTemplate,omitempty"`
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

// ApplyChange applies the next change.
func (s *Shared) ApplyChange(c Change) {
	s.Version++
	switch {
	case c.Node != nil:
		s.Nodes[c.Node.ID] = *c.Node
	case c.RemoveNode != "":
		delete(s.Nodes, c.RemoveNode)
	case c.AddToken != nil:
		s.Tokens[c.AddToken.Hash] = c.AddToken.Token
	case c.SetPolicy != nil:
		s.Policies[c.SetPolicy.Namespace] = c.SetPolicy.Policy
	case c.SetSecret != nil:
		s.setSecret(*c.SetSecret)
	case c.Wrap != nil:
		s.wrap(*c.Wrap)
	case c.SetTemplate != nil:
		s.applyTemplate(*c.SetTemplate)
	default:
		delete(s.Tokens, c.RevokeToken)
	}
}

// keptChanges is how many changes a node's copy may lag before the node is sent a whole new copy.
const keptChanges = 4096

func (s *State) share(c Change) {
	namespace, before, _ := s.measureChange(c)
	s.ApplyChange(c)
	_, after, _ := s.measureChange(c)
	s.addRecordBytes(namespace, after-before)
	if len(s.changes) == 2*keptChanges {
		s.changes = append([]Change(nil), s.changes[keptChanges:]...)
	}
	s.changes = append(s.changes, c)
}

// An Update brings a node's copy of Shared up to date, with either a whole copy or a list of changes.
type Update struct {
	Whole   *Shared  `json:"whole,omitempty"`
	Changes []Change `json:"changes,omitempty"`
}

// Since returns the update for a copy that is at the given version.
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
	// Expired tokens are dropped only now and then, because finding them reads every token.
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

// expiredTokens returns the hashes of the expired tokens. They are sorted, so that every voter makes the same changes
// in the same order.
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
	Sandbox   string    `json:"sandbox,omitempty" doc:"If set, the only sandbox that the token can reach"`
	Label     string    `json:"label,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero" required:"false"`
}
