package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Node is a member of the cluster.
type Node struct {
	// ID belongs to its data directory: a node that has lost that is another node.
	ID           string `json:"id"`
	Name         string `json:"name"`
	Region       string `json:"region"`
	Jurisdiction string `json:"jurisdiction,omitempty"`
	Address      string `json:"address"`
	APIPort      uint16 `json:"apiPort,omitempty"`
	// Release names its build, and Format says which commands that build knows. A command of a later
	// format may be sent only once every node knows it.
	Release string `json:"release,omitempty"`
	Format  int    `json:"format,omitempty"`
	// Capabilities are the tiers that it runs.
	Capabilities []string `json:"capabilities"`
	// Bucket, if set, holds the chunks of the sandboxes that are first placed on it.
	Bucket string `json:"bucket,omitempty"`

	// Seat names the lock that its process holds, so no two processes that run have the same. It may be empty.
	Seat string `json:"seat,omitempty"`

	// Session is the clock when its present lease began, or its last if it is not
	// Live. Nonce marks the Join that asked for it.
	Session uint64    `json:"session"`
	Nonce   string    `json:"nonce"`
	Live    bool      `json:"live"`
	EndedAt time.Time `json:"endedAt,omitzero"`
	// Leaving says that its process is stopping or has stopped of its own accord.
	// Draining is an operator's wish, and outlasts restarts.
	Leaving  bool `json:"leaving,omitempty"`
	Draining bool `json:"draining,omitempty"`
	// Released is the clock when either last began.
	Released uint64 `json:"released,omitempty"`
	// Bequeathed says that it has since handed over its audit log and usage.
	Bequeathed bool `json:"bequeathed,omitempty"`
}

// Serving reports whether the node takes sandboxes.
func (n Node) Serving() bool { return n.Live && !n.Leaving && !n.Draining }

// Holds reports whether the node still owns a sandbox that it was given when the
// clock read since. One that drains lets go of each as soon as it sleeps.
func (n Node) Holds(since uint64, awake bool) bool {
	return n.Live && since > n.Session && (awake || since > n.Released)
}

// Within reports whether the node may hold data that is bound to a jurisdiction.
func (n Node) Within(jurisdiction string) bool {
	return jurisdiction == "" || jurisdiction == n.Jurisdiction
}

// Fits reports whether the node could own a sandbox whose chunks are in a bucket,
// or on nodes if that is empty.
func (n Node) Fits(spec sandbox.Spec, bucket string) bool {
	return n.Within(spec.Jurisdiction) && n.Runs(spec) && (bucket == "" || bucket == n.Bucket)
}

// Named returns the node that has a name.
func (s *Shared) Named(name string) (Node, bool) {
	for _, n := range s.Nodes {
		if n.Name == name {
			return n, true
		}
	}
	return Node{}, false
}

// Join gives a node's process a lease. Its earlier one must have ended, unless
// Alone says that no other process can hold it, or its holder had this Seat and so has ended.
type Join struct {
	Node  Node `json:"node"`
	Alone bool `json:"alone,omitempty"`
	// Succeeds is the session of that holder, so that a delayed Join cannot end a later one's.
	Succeeds uint64 `json:"succeeds,omitempty"`
}

func (j Join) ousts(was Node) bool {
	return was.ID == j.Node.ID && (j.Alone || was.Seat != "" && was.Seat == j.Node.Seat && was.Session == j.Succeeds)
}

// A Lease names one process's lease and, to revoke it, the last renewal seen.
type Lease struct {
	Node    string `json:"node"`
	Session uint64 `json:"session"`
	Renewal uint64 `json:"renewal,omitempty"`
}

// An Offer replaces the capabilities of a node, for as long as a lease lasts.
type Offer struct {
	Lease        Lease    `json:"lease"`
	Capabilities []string `json:"capabilities"`
}

// Drain starts or ends an operator's drain.
type Drain struct {
	Name   string `json:"name"`
	Cancel bool   `json:"cancel,omitempty"`
}

// Remove forgets a node. Without Force it refuses to lose files.
type Remove struct {
	Name  string `json:"name"`
	Force bool   `json:"force,omitempty"`
}

// The codes that pass only between nodes.
const (
	// NameInUse comes with the Session and the Renewal of the lease that is in the way.
	NameInUse sandbox.Code = "name_in_use"
	// Barred and Removed are refusals to admit a node that waiting will not change.
	Removed    sandbox.Code = "removed"
	Barred     sandbox.Code = "barred"
	LeaseEnded sandbox.Code = "lease_ended"
)

// checkingTakes is how long the replicas of a lost node's sandboxes get to find that they
// are whole, before its successor is told that they are not.
const checkingTakes = 20 * time.Second

func (s *State) join(j Join, at time.Time) Outcome {
	n := j.Node
	was, known := s.Named(n.Name)
	switch {
	case s.Removed[n.ID]:
		return failure(
			Removed.Errorf(
				"node %q was removed from the cluster, or replaced by another of its name; "+
					"empty its data directory to join as a new node",
				n.Name,
			),
		)
	case was.ID == n.ID && was.Nonce == n.Nonce: // a retry
		return s.renew(Lease{Node: n.ID, Session: was.Session})
	case was.Live && !j.ousts(was):
		outcome := failure(
			NameInUse.Errorf(
				"a node named %q is running at %s; give each node its own --name and data directory",
				n.Name,
				was.Address,
			),
		)
		outcome.Renewal = s.Renewals[was.ID]
		outcome.Session = was.Session
		return outcome
	case was.ID == n.ID && was.Jurisdiction != "" && was.Jurisdiction != n.Jurisdiction:
		return failure(
			Barred.Errorf(
				"node %q is in jurisdiction %q, and may hold files that are bound to it; "+
					"start it with --jurisdiction %[2]s, or drain and remove it",
				n.Name,
				was.Jurisdiction,
			),
		)
	case was.ID == n.ID:
		n.Draining = was.Draining
		if was.Live {
			s.LastLoss = at
		}
	case known: // its data directory was lost
		stores := s.onlyOn(was.ID)
		if stores > 0 && at.Sub(was.EndedAt) < checkingTakes && len(s.Chores) > 0 {
			return failure(NameInUse.Errorf("the other replicas are checking their copies"))
		}
		if stores > 0 {
			return failure(
				Barred.Errorf(
					`node %q had another data directory, with the only whole copy of %d sandboxes; `+
						`put it back, or give those up with "sandbar cluster remove --force %[1]s"`,
					n.Name,
					stores,
				),
			)
		}
		s.forget(was, at)
	}
	s.doubt(n.ID)
	n.Session = s.Clock
	n.Live = true
	s.Awake[n.ID] = map[string]int{}
	s.share(Change{Node: &n})
	return s.renew(Lease{Node: n.ID, Session: n.Session})
}

func (s *State) leased(l Lease) (Node, error) {
	n := s.Nodes[l.Node]
	if !n.Live || n.Session != l.Session {
		return n, LeaseEnded.Errorf("the node's lease has ended")
	}
	return n, nil
}

func (s *State) renew(l Lease) Outcome {
	n, err := s.leased(l)
	if err != nil {
		return failure(err)
	}
	s.Renewals[n.ID] = s.Clock
	return Outcome{Session: n.Session, Chores: len(s.Chores[n.ID]) + len(s.Chores[n.Bucket])}
}

// end ends a lease. With a Renewal, it does so only if there has been none since.
func (s *State) end(l Lease, at time.Time) {
	if n, err := s.leased(l); err == nil && (l.Renewal == 0 || l.Renewal == s.Renewals[n.ID]) {
		n.Live = false
		n.EndedAt = at
		s.LastLoss = at
		n.Leaving = l.Renewal == 0
		delete(s.Renewals, n.ID)
		s.doubt(n.ID)
		s.share(Change{Node: &n})
	}
}

func (s *State) leave(l Lease) error {
	n, err := s.leased(l)
	if err == nil {
		n.Leaving = true
		n.Released = s.Clock
		s.share(Change{Node: &n})
	}
	return err
}

func (s *State) offer(o Offer) error {
	n, err := s.leased(o.Lease)
	if err == nil {
		n.Capabilities = o.Capabilities
		s.share(Change{Node: &n})
	}
	return err
}

func (s *State) bequeathed(l Lease) {
	if n, err := s.leased(l); err == nil && n.Draining {
		n.Bequeathed = true
		s.share(Change{Node: &n})
	}
}

func noSuchNode(name string) error {
	return sandbox.NotFound.Errorf(`there is no node %.80q; "sandbar cluster" lists them`, name)
}

func (s *State) drain(d Drain) error {
	n, known := s.Named(d.Name)
	if !known {
		return noSuchNode(d.Name)
	}
	if !d.Cancel {
		if err := s.checkHeirs(n); err != nil {
			return err
		}
		n.Released = s.Clock
		n.Bequeathed = false
	}
	n.Draining = !d.Cancel
	s.share(Change{Node: &n})
	return nil
}

// checkHeirs refuses to leave sandboxes with nowhere to run.
func (s *State) checkHeirs(n Node) error {
	heir := func(jurisdiction, bucket string) bool {
		for _, other := range s.Nodes {
			if other.ID != n.ID && other.Serving() && other.Fits(sandbox.Spec{Jurisdiction: jurisdiction}, bucket) {
				return true
			}
		}
		return false
	}
	if !heir("", "") {
		return sandbox.NodeBusy.Errorf("no other node is serving, so node %q cannot drain; add one first", n.Name)
	}
	stranded := 0
	for _, set := range s.sets {
		if n.Fits(sandbox.Spec{Jurisdiction: set.Jurisdiction}, set.Bucket) && !heir(set.Jurisdiction, set.Bucket) {
			stranded += set.stores
		}
	}
	if stranded > 0 {
		return sandbox.NodeBusy.Errorf(
			"%d sandboxes can run only on node %q, for its jurisdiction or its bucket; "+
				"add a node like it first, or delete them",
			stranded,
			n.Name,
		)
	}
	return nil
}

func (s *State) removeNode(r Remove, at time.Time) error {
	n, known := s.Named(r.Name)
	stores := s.onlyOn(n.ID)
	switch {
	case !known:
		return noSuchNode(r.Name)
	case n.Live && !n.Draining:
		return sandbox.NodeBusy.Errorf(
			`node %q is serving; stop it, or run "sandbar cluster drain %[1]s", first`,
			n.Name,
		)
	case stores > 0 && !r.Force:
		return sandbox.NodeBusy.Errorf(
			"node %q has the only whole copy of %d sandboxes; let it run until they are copied, "+
				"or lose their files with --force",
			n.Name,
			stores,
		)
	case n.Live: // it lets go when it learns of this, and until then its lease must hold
		return NameInUse.Errorf("node %q is still running", n.Name)
	}
	s.forget(n, at)
	return nil
}

func (s *State) forget(n Node, at time.Time) {
	s.Removed[n.ID] = true
	s.LastLoss = at
	delete(s.Chores, n.ID)
	s.share(Change{RemoveNode: n.ID})
}
