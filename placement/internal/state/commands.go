package state

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	maxSnapshots = 1000
	maxTokens    = 1_000_000
)

// A Command is one entry of the Raft log. One of its operations is set.
type Command struct {
	Version int       `json:"version"`
	At      time.Time `json:"at"`

	// Join announces a new process of a node, which has lost the old one's variables.
	Join        *Node        `json:"join,omitempty"`
	Create      *Create      `json:"create,omitempty"`
	SetPolicy   *SetPolicy   `json:"setPolicy,omitempty"`
	AddToken    *AddToken    `json:"addToken,omitempty"`
	RevokeToken sandbox.Hash `json:"revokeToken,omitzero"`

	// The rest act on the sandbox that Fence names.
	Fence        Fence          `json:"fence,omitzero"`
	Wake         bool           `json:"wake,omitempty"`
	Sleep        *Sleep         `json:"sleep,omitempty"`
	Reset        bool           `json:"reset,omitempty"` // its variables were lost
	Commit       *Head          `json:"commit,omitempty"`
	Patch        *sandbox.Patch `json:"patch,omitempty"`
	Snapshot     *Saved         `json:"snapshot,omitempty"`
	DropSnapshot string         `json:"dropSnapshot,omitempty"`
	Fork         *Fork          `json:"fork,omitempty"`
	Delete       bool           `json:"delete,omitempty"`
}

// Create makes a sandbox. If it exists, Create only checks Spec against it.
type Create struct {
	sandbox.Key
	Nonce string       `json:"nonce"`
	Spec  sandbox.Spec `json:"spec"`
	Owner string       `json:"owner"`
	Awake bool         `json:"awake,omitempty"`
}

// Sleep says whether variables were lost, and when the sandbox was last used.
type Sleep struct {
	Lost      bool      `json:"lost,omitempty"`
	IdleSince time.Time `json:"idleSince"`
}

// Fork makes a sandbox with the same spec and store, at Root.
type Fork struct {
	Name  string       `json:"name"`
	Nonce string       `json:"nonce"`
	Root  sandbox.Hash `json:"root"`
}

// SetPolicy replaces a namespace's settings.
type SetPolicy struct {
	Namespace string `json:"namespace"`
	Policy    Policy `json:"policy"`
}

// AddToken adds a token under the hash of its secret.
type AddToken struct {
	Hash  sandbox.Hash `json:"hash"`
	Token Token        `json:"token"`
}

// An Outcome is what a command did. Record is the sandbox that it made or changed.
type Outcome struct {
	Record  *Record
	Created bool
	Err     error
}

// Apply applies the command at a log index. One that fails changes nothing.
func (s *State) Apply(index uint64, c Command) Outcome {
	switch {
	case c.Join != nil:
		s.join(*c.Join, c.At)
	case c.Create != nil:
		return s.create(index, *c.Create, c.At)
	case c.SetPolicy != nil:
		s.Policies[c.SetPolicy.Namespace] = c.SetPolicy.Policy
	case c.AddToken != nil:
		return Outcome{Err: s.addToken(index, *c.AddToken, c.At)}
	case !c.RevokeToken.IsZero():
		delete(s.Tokens, c.RevokeToken)
	default:
		r := s.Record(c.Fence.Key)
		switch {
		case r == nil || r.ID != c.Fence.ID:
			return Outcome{Err: sandbox.SandboxNotFound.Errorf("sandbox %q was deleted", c.Fence.Name)}
		case r.Epoch != c.Fence.Epoch:
			return Outcome{Err: sandbox.StaleOwner.Errorf("sandbox %q has another owner now; try again", r.Name)}
		}
		return s.change(index, *r, c)
	}
	return Outcome{}
}

func (s *State) join(n Node, at time.Time) {
	s.Nodes[n.Name] = n
	for _, owned := range slices.Collect(s.Records(sandbox.Key{})) {
		if r := *owned; r.Owner == n.Name {
			if r.Epoch++; r.Awake {
				r.Awake, r.Generation, r.IdleSince = false, r.Generation+1, at
			}
			s.put(r)
		}
	}
}

func (s *State) addToken(index uint64, add AddToken, at time.Time) error {
	if index%256 == 0 || len(s.Tokens) >= maxTokens { // now and then, since it reads them all
		maps.DeleteFunc(s.Tokens, func(_ sandbox.Hash, t Token) bool { return !t.ExpiresAt.IsZero() && t.ExpiresAt.Before(at) })
	}
	if len(s.Tokens) >= maxTokens {
		return sandbox.LimitReached.Errorf("the cluster holds its limit of %d tokens; revoke some", maxTokens)
	}
	s.Tokens[add.Hash] = add.Token
	return nil
}

func (s *State) create(index uint64, c Create, at time.Time) Outcome {
	if r := s.Record(c.Key); r != nil {
		return Outcome{Record: r, Err: r.Agrees(c.Spec)}
	}
	spec := s.Policies[c.Namespace].WithDefaults().DefaultSpec.Merge(c.Spec)
	id := newID(c.Nonce, index)
	return s.add(Record{Key: c.Key, ID: id, Spec: spec, Owner: c.Owner, Awake: c.Awake, Store: id, Replicas: []string{c.Owner}}, at)
}

// newID is unique because the index is, and cannot be guessed because of the nonce.
func newID(nonce string, index uint64) string { return nonce + strconv.FormatUint(index, 36) }

// Agrees fails if a field that spec gives differs from the record's.
func (r *Record) Agrees(spec sandbox.Spec) error {
	if field := r.Spec.Conflict(spec); field != "" {
		return sandbox.SpecConflict.Errorf("sandbox %q exists with a different %s; change it with PATCH, or leave it out", r.Name, field)
	}
	return nil
}

func (s *State) add(r Record, at time.Time) Outcome {
	if limit := s.Policies[r.Namespace].WithDefaults().MaxSandboxes; s.counts[r.Namespace] >= limit {
		return Outcome{Err: sandbox.LimitReached.Errorf("namespace %q has its limit of %d sandboxes; delete some, or raise maxSandboxes", r.Namespace, limit)}
	}
	if err := s.placeable(r.Spec, r.Owner); err != nil {
		return Outcome{Err: err}
	}
	r.Epoch, r.Generation, r.CreatedAt, r.IdleSince = 1, 1, at, at
	return Outcome{Record: s.put(r), Created: true}
}

// placeable refuses a spec that its owner cannot honour.
func (s *State) placeable(spec sandbox.Spec, owner string) error {
	switch {
	case spec.Jurisdiction != "" && spec.Jurisdiction != s.Nodes[owner].Jurisdiction:
		return sandbox.Unplaceable.Errorf("no node is in jurisdiction %q; start one with --jurisdiction, or leave it out", spec.Jurisdiction)
	case spec.Tier == "vm" || spec.Isolation == "hardware":
		return sandbox.Unplaceable.Errorf(`tier "vm" and isolation "hardware" need a microVM, and no node runs those; use tier "auto" and isolation "process"`)
	}
	return spec.Check()
}

func (s *State) change(index uint64, r Record, c Command) Outcome {
	var err error
	switch {
	case c.Wake:
		r.Awake = true
	case c.Sleep != nil:
		if r.Awake, r.IdleSince = false, c.Sleep.IdleSince; c.Sleep.Lost {
			r.Generation++
		}
	case c.Reset:
		r.Generation++
	case c.Commit != nil:
		// The same commit again is a retry after an unknown outcome.
		if *c.Commit != r.Head && c.Commit.Sequence != r.Head.Sequence+1 {
			err = sandbox.StaleOwner.Errorf("commit %d of sandbox %q does not follow commit %d", c.Commit.Sequence, r.Name, r.Head.Sequence)
		}
		r.Head = *c.Commit
	case c.Patch != nil:
		r.IdleSince = c.At
		if r.Spec, err = c.Patch.Apply(r.Spec); err == nil {
			err = s.placeable(r.Spec, r.Owner)
		}
	case c.Snapshot != nil:
		if len(r.Snapshots) >= maxSnapshots {
			err = sandbox.LimitReached.Errorf("sandbox %q has its limit of %d snapshots; delete some", r.Name, maxSnapshots)
		}
		saved := *c.Snapshot
		saved.ID, saved.CreatedAt = newID(saved.ID, index), c.At
		r.Snapshots = append(slices.Clip(r.Snapshots), saved)
	case c.DropSnapshot != "":
		r.IdleSince = c.At
		r.Snapshots = slices.DeleteFunc(slices.Clone(r.Snapshots), func(saved Saved) bool { return saved.ID == c.DropSnapshot })
	case c.Fork != nil:
		key := sandbox.Key{Namespace: r.Namespace, Name: c.Fork.Name}
		if s.Record(key) != nil {
			return Outcome{Err: sandbox.SandboxExists.Errorf("sandbox %q already exists; choose another name, or delete it", key.Name)}
		}
		return s.add(Record{Key: key, ID: newID(c.Fork.Nonce, index), Spec: r.Spec, Owner: r.Owner, Store: r.Store, Replicas: r.Replicas, Head: Head{Root: c.Fork.Root}}, c.At)
	case c.Delete:
		s.remove(&r)
		return Outcome{Record: &r}
	}
	if err != nil {
		return Outcome{Err: err}
	}
	return Outcome{Record: s.put(r)}
}
