package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// An Entry is one entry of the Raft log: the commands that a node sent together.
type Entry struct {
	Version  int       `json:"version"`
	At       time.Time `json:"at"`
	Commands []Command `json:"commands"`
}

// A Command has exactly one operation set. Every command is idempotent: a node may send it again after an unknown
// outcome, and it then has the same effect and the same answer.
type Command struct {
	Join  *Join  `json:"join,omitempty"`
	Renew *Lease `json:"renew,omitempty"`
	Offer *Offer `json:"offer,omitempty"`
	// Leave starts a node's shutdown. End finishes the shutdown, or revokes a lease that has lapsed.
	Leave         *Lease  `json:"leave,omitempty"`
	End           *Lease  `json:"end,omitempty"`
	Drain         *Drain  `json:"drain,omitempty"`
	Remove        *Remove `json:"remove,omitempty"`
	LogsHandedOff *Lease  `json:"bequeathed,omitempty"`
	// Share changes a token, a policy, a secret, a template or the keyring.
	Share *Change `json:"share,omitempty"`

	Restore *Restore `json:"restore,omitempty"`

	SetReplicas *SetReplicas `json:"reseat,omitempty"`
	Behind      *Report      `json:"behind,omitempty"`
	Swept       *Report      `json:"done,omitempty"`
	// Survey reads a store, and Find reads a sandbox. Both change nothing, and pass through the log so that their
	// answers are up to date.
	Survey string       `json:"survey,omitempty"`
	Find   *sandbox.Key `json:"find,omitempty"`
	// StorageUsage reads what a sandbox stores. If the key has no name, it reads what the namespace stores.
	StorageUsage *sandbox.Key `json:"stock,omitempty"`
	// Preview finds a sandbox by its ID, which is part of a preview's host name.
	Preview string `json:"preview,omitempty"`

	TakeKey *IdempotencyKey `json:"takeKey,omitempty"`
	FreeKey *IdempotencyKey `json:"freeKey,omitempty"`

	Create *Create `json:"create,omitempty"`
	Claim  *Claim  `json:"claim,omitempty"`
	// Discard deletes a sandbox that nobody owns.
	Discard *Fence  `json:"discard,omitempty"`
	Wake    *Wake   `json:"wake,omitempty"`
	Commit  *Commit `json:"commit,omitempty"`
	Act     *Act    `json:"act,omitempty"`
}

// An Outcome is what a command did.
type Outcome struct {
	Err *sandbox.Error `json:"err,omitempty"`
	// Version and ReplicaChanges are the state's counters after the command.
	Version        uint64 `json:"version"`
	ReplicaChanges uint64 `json:"reseats,omitempty"`

	// Record is the sandbox that the command found, created or changed. Fork is the sandbox that a fork created.
	Record         *Record                 `json:"record,omitempty"`
	Fork           *Record                 `json:"fork,omitempty"`
	Created        bool                    `json:"created,omitempty"`
	Replicas       *sandbox.Replicas       `json:"replicas,omitempty"`
	Survey         *sandbox.Survey         `json:"survey,omitempty"`
	IdempotencyKey *IdempotencyKey         `json:"keyed,omitempty"`
	Template       *sandbox.StoredTemplate `json:"template,omitempty"`
	// StorageUsage answers the command of the same name. After a Commit or an Act, it is the namespace's usage, if the
	// namespace has a storage limit.
	StorageUsage *StorageUsage `json:"stock,omitempty"`

	Session       uint64 `json:"session,omitempty"`
	Renewal       uint64 `json:"renewal,omitempty"`
	PendingSweeps int    `json:"chores,omitempty"` // how many sweeps the renewing node owes
}

// Error returns Err as an error, which is nil if the command succeeded.
func (o Outcome) Error() error {
	if o.Err == nil {
		return nil
	}
	return o.Err
}

func failure(err error) Outcome {
	if err == nil {
		return Outcome{}
	}
	return Outcome{Err: sandbox.Public(err)}
}

// Apply applies a command at the time that the leader stamped on it. A command that fails has no visible effect.
func (s *State) Apply(c Command, at time.Time) Outcome {
	s.Clock++
	s.keys.expire(at)
	outcome := s.apply(c, at)
	outcome.Version = s.Version
	outcome.ReplicaChanges = s.ReplicaChanges
	return outcome
}

func (s *State) apply(c Command, at time.Time) Outcome {
	switch {
	case c.Commit != nil:
		return s.commit(*c.Commit, at)
	case c.Act != nil:
		return s.act(*c.Act, at)
	case c.Wake != nil:
		return s.wake(*c.Wake)
	case c.Create != nil:
		return s.create(*c.Create, at)
	case c.Claim != nil:
		return s.claim(*c.Claim)
	case c.Discard != nil:
		return s.discard(*c.Discard, at)
	case c.Find != nil:
		return Outcome{Record: s.Record(*c.Find)}
	case c.StorageUsage != nil:
		return Outcome{StorageUsage: s.usageOf(*c.StorageUsage, at)}
	case c.Preview != "":
		return Outcome{Record: s.findByPreview(c.Preview)}
	case c.Survey != "":
		return Outcome{Survey: new(s.Survey(c.Survey))}
	case c.TakeKey != nil:
		return s.keys.take(*c.TakeKey, at)
	case c.FreeKey != nil:
		s.keys.free(*c.FreeKey, at)

	case c.Join != nil:
		return s.join(*c.Join, at)
	case c.Renew != nil:
		return s.renew(*c.Renew)
	case c.Offer != nil:
		return failure(s.offer(*c.Offer))
	case c.Leave != nil:
		return failure(s.leave(*c.Leave))
	case c.End != nil:
		s.endLease(*c.End, at)
	case c.Drain != nil:
		return failure(s.drain(*c.Drain))
	case c.LogsHandedOff != nil:
		s.logsHandedOff(*c.LogsHandedOff)
	case c.Remove != nil:
		return failure(s.removeNode(*c.Remove, at))
	case c.Share != nil && c.Share.AddToken != nil:
		return failure(s.addToken(*c.Share.AddToken, at))
	case c.Share != nil && c.Share.SetSecret != nil && s.checkSecret(*c.Share.SetSecret) != nil:
		return failure(s.checkSecret(*c.Share.SetSecret))
	case c.Share != nil && c.Share.SetTemplate != nil:
		return s.setTemplate(*c.Share.SetTemplate, at)
	case c.Share != nil:
		s.share(*c.Share)

	case c.Restore != nil:
		return s.restore(*c.Restore, at)
	case c.SetReplicas != nil:
		s.setReplicas(*c.SetReplicas)
	case c.Behind != nil:
		s.behind(*c.Behind)
	case c.Swept != nil:
		s.swept(*c.Swept)
	}
	return Outcome{}
}
