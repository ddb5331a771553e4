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

// A Command has one of its operations set. Each may be sent again after an
// unknown outcome, and then has the same effect and answer.
type Command struct {
	Join  *Join  `json:"join,omitempty"`
	Renew *Lease `json:"renew,omitempty"`
	Offer *Offer `json:"offer,omitempty"`
	// Leave starts a shutdown. End finishes one, or revokes a lease.
	Leave      *Lease  `json:"leave,omitempty"`
	End        *Lease  `json:"end,omitempty"`
	Drain      *Drain  `json:"drain,omitempty"`
	Remove     *Remove `json:"remove,omitempty"`
	Bequeathed *Lease  `json:"bequeathed,omitempty"`
	// Share changes a token, a policy, a secret, a template or the keyring.
	Share *Change `json:"share,omitempty"`

	Restore *Restore `json:"restore,omitempty"`

	Reseat *Reseat `json:"reseat,omitempty"`
	Behind *Report `json:"behind,omitempty"`
	Done   *Report `json:"done,omitempty"`
	// Survey and Find change nothing. They pass through the log to be up to date.
	Survey string       `json:"survey,omitempty"`
	Find   *sandbox.Key `json:"find,omitempty"`
	// Stock reads a sandbox's, or without a name its namespace's.
	Stock *sandbox.Key `json:"stock,omitempty"`
	// Preview finds a sandbox by the ID in the host name of one.
	Preview string `json:"preview,omitempty"`

	TakeKey *Keyed `json:"takeKey,omitempty"`
	FreeKey *Keyed `json:"freeKey,omitempty"`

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
	// Version and Reseats are the state's, after the command.
	Version uint64 `json:"version"`
	Reseats uint64 `json:"reseats,omitempty"`

	// Record is the sandbox that it found, made or changed, and Fork one that it forked.
	Record   *Record                 `json:"record,omitempty"`
	Fork     *Record                 `json:"fork,omitempty"`
	Created  bool                    `json:"created,omitempty"`
	Replicas *sandbox.Replicas       `json:"replicas,omitempty"`
	Survey   *sandbox.Survey         `json:"survey,omitempty"`
	Keyed    *Keyed                  `json:"keyed,omitempty"`
	Template *sandbox.StoredTemplate `json:"template,omitempty"`
	// Stock is the one that was asked for. After a commit or an act it is that of a namespace with a limit.
	Stock *Stock `json:"stock,omitempty"`

	Session uint64 `json:"session,omitempty"`
	Renewal uint64 `json:"renewal,omitempty"`
	Chores  int    `json:"chores,omitempty"` // how many the renewing node has
}

// Error is Err as an error.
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

// Apply applies a command. One that fails changes nothing that can be seen.
func (s *State) Apply(c Command, at time.Time) Outcome {
	s.Clock++
	s.keys.expire(at)
	outcome := s.apply(c, at)
	outcome.Version = s.Version
	outcome.Reseats = s.Reseats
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
	case c.Stock != nil:
		return Outcome{Stock: s.stock(*c.Stock, at)}
	case c.Preview != "":
		return Outcome{Record: s.previewed(c.Preview)}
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
		s.end(*c.End, at)
	case c.Drain != nil:
		return failure(s.drain(*c.Drain))
	case c.Bequeathed != nil:
		s.bequeathed(*c.Bequeathed)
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
	case c.Reseat != nil:
		s.reseat(*c.Reseat)
	case c.Behind != nil:
		s.behind(*c.Behind)
	case c.Done != nil:
		s.done(*c.Done)
	}
	return Outcome{}
}
