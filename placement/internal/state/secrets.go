package state

import (
	"bytes"
	"maps"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxSecrets is for each namespace. Every node holds them all.
const maxSecrets = 10_000

// SetSecret replaces a secret, or without a value removes it.
type SetSecret struct {
	Namespace string               `json:"namespace"`
	Secret    sandbox.SealedSecret `json:"secret"`
	// If, when set, is the value that it must still have.
	If []byte `json:"if,omitempty"`
}

// A Keyring holds the root of the cluster's keys, as each node has wrapped it under the keys that
// it was last started with. So a key that no node has any more opens nothing. It is replaced, never changed.
type Keyring struct {
	Root  string             `json:"root,omitempty"` // its ID
	Nodes map[string]Wrapped `json:"nodes,omitempty"`
}

// Wrapped is one node's part of a Keyring.
type Wrapped struct {
	Copies [][]byte `json:"copies,omitempty"`
	// Locked says that the node now has no key that opens the root.
	Locked bool `json:"locked,omitempty"`
}

// Wrap replaces a node's copies of a root. Without any, it says that the node is locked out.
type Wrap struct {
	Node   string   `json:"node"`
	Root   string   `json:"root"`
	Copies [][]byte `json:"copies,omitempty"`
	// Replaces names a root whose place this one is meant to take.
	Replaces string `json:"replaces,omitempty"`
}

// MayReplaceRoot reports whether there is none, or none that any node can open or any secret needs.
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
	if len(w.Copies) == 0 { // its old ones stay, since it may have been given a wrong key by mistake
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
