package state

import (
	"bytes"
	"maps"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxSecrets is the limit for each namespace. Every node holds all secrets in memory.
const maxSecrets = 10_000

// SetSecret adds or replaces a secret. If the secret has no value, SetSecret removes it.
type SetSecret struct {
	Namespace string               `json:"namespace"`
	Secret    sandbox.SealedSecret `json:"secret"`
	// If, when set, makes the change conditional: the secret must still have this sealed value.
	If []byte `json:"if,omitempty"`
}

// A Keyring holds the cluster's root key. Each node stores copies that are wrapped under the operator's keys with which
// the node was last started. An operator's key that no node has any more therefore opens nothing. A Keyring is never
// changed in place.
type Keyring struct {
	Root  string             `json:"root,omitempty"` // the root key's ID
	Nodes map[string]Wrapped `json:"nodes,omitempty"`
}

// Wrapped is one node's part of a Keyring.
type Wrapped struct {
	Copies [][]byte `json:"copies,omitempty"`
	// Locked says that none of the node's present keys opens the root key.
	Locked bool `json:"locked,omitempty"`
}

// Wrap replaces a node's wrapped copies of a root key. A Wrap without copies says that the node is locked out.
type Wrap struct {
	Node   string   `json:"node"`
	Root   string   `json:"root"`
	Copies [][]byte `json:"copies,omitempty"`
	// Replaces is the ID of the root key that Root is meant to replace, if any.
	Replaces string `json:"replaces,omitempty"`
}

// MayReplaceRoot reports whether a new root key would lose nothing: no secret exists, and no node can open the present
// root key.
func (s *Shared) MayReplaceRoot() bool { return len(s.Secrets) == 0 && !s.othersOpenRoot("") }

func (s *Shared) othersOpenRoot(than string) bool {
	for id, w := range s.Keyring.Nodes {
		if _, member := s.Nodes[id]; member && id != than && !w.Locked {
			return true
		}
	}
	return false
}

func (s *Shared) wrap(w Wrap) {
	ring := Keyring{w.Root, map[string]Wrapped{}}
	if w.Root == s.Keyring.Root {
		maps.Copy(ring.Nodes, s.Keyring.Nodes)
	} else if len(w.Copies) == 0 || !s.MayReplaceRoot() && w.Replaces != s.Keyring.Root {
		return
	}
	if len(w.Copies) == 0 {
		// The node's old copies stay, since it may have been started with a wrong key by mistake.
		ring.Nodes[w.Node] = Wrapped{ring.Nodes[w.Node].Copies, true}
	} else {
		maps.DeleteFunc(ring.Nodes, func(id string, _ Wrapped) bool { return s.Nodes[id].ID == "" })
		ring.Nodes[w.Node] = Wrapped{Copies: w.Copies}
	}
	s.Keyring = ring
}

func (s *Shared) setSecret(set SetSecret) {
	if set.If != nil && !bytes.Equal(set.If, s.Secrets[set.Namespace][set.Secret.Name].Value) {
		return
	}
	if s.Secrets[set.Namespace] == nil {
		s.Secrets[set.Namespace] = map[string]sandbox.SealedSecret{}
	}
	own := s.Secrets[set.Namespace]
	own[set.Secret.Name] = set.Secret
	if len(set.Secret.Value) == 0 {
		delete(own, set.Secret.Name)
		if len(own) == 0 {
			delete(s.Secrets, set.Namespace)
		}
	}
}

func (s *State) checkSecret(set SetSecret) error {
	own := s.Secrets[set.Namespace]
	if _, replaces := own[set.Secret.Name]; !replaces && len(set.Secret.Value) > 0 && len(own) >= maxSecrets {
		return sandbox.LimitReached.Errorf(
			"namespace %q has its limit of %d secrets; delete some",
			set.Namespace,
			maxSecrets,
		)
	}
	return nil
}
