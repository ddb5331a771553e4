package state

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Node is a member of the cluster.
type Node struct {
	// ID belongs to the node's data directory. A node that has lost its directory joins as a new node.
	ID           string `json:"id"`
	Name         string `json:"name"`
	Region       string `json:"region"`
	Jurisdiction string `json:"jurisdiction,omitempty"`
	Address      string `json:"address"`
	APIPort      uint16 `json:"apiPort,omitempty"`
	// Release names the node's build, and Format says which commands the build knows. A command of a later format may
	// be sent only once every node knows that format.
	Release string `json:"release,omitempty"`
	Format  int    `json:"format,omitempty"`
	// Capabilities list the tiers, drivers and templates that the node can run.
	Capabilities []string `json:"capabilities"`
	// Bucket, if set, holds the chunks of the sandboxes that are created on this node.
	Bucket string `json:"bucket,omitempty"`

	// ProcessLock identifies a file lock that the node's process holds, so two running processes never have the same
	// value. It may be empty.
	ProcessLock string `json:"seat,omitempty"`

	// Session is the value of State.Clock when the node's latest lease began. Nonce identifies the Join that asked for
	// that lease.
	Session uint64    `json:"session"`
	Nonce   string    `json:"nonce"`
	Live    bool      `json:"live"`
	EndedAt time.Time `json:"endedAt,omitzero"`
	// Leaving says that the node's process is shutting down, or has shut down cleanly. Draining says that an operator
	// wants the node emptied, and stays set through restarts.
	Leaving  bool `json:"leaving,omitempty"`
	Draining bool `json:"draining,omitempty"`
	// Released is the value of State.Clock when the node last began to leave or to drain.
	Released uint64 `json:"released,omitempty"`
	// LogsHandedOff says that the node has given its audit log and usage to another node since it began to drain.
	LogsHandedOff bool `json:"bequeathed,omitempty"`
}

// Serving reports whether the node takes sandboxes.
func (n Node) Serving() bool { return n.Live && !n.Leaving && !n.Draining }

// Holds reports whether the node still owns a sandbox that it was given when State.Clock read since. A node that is
// draining or leaving gives up each sandbox as soon as the sandbox sleeps.
func (n Node) Holds(since uint64, awake bool) bool {
	return n.Live && since > n.Session && (awake || since > n.Released)
}

// Within reports whether the node may hold data that is bound to a jurisdiction.
func (n Node) Within(jurisdiction string) bool {
	return jurisdiction == "" || jurisdiction == n.Jurisdiction
}

// Fits reports whether the node could own a sandbox. Bucket is where the sandbox's chunks are, or "" for nodes.
func (n Node) Fits(spec sandbox.Spec, bucket string) bool {
	return n.Within(spec.Jurisdiction) && n.Runs(spec) && (bucket == "" || bucket == n.Bucket)
}

// Named returns the node with the given name.
func (s *Shared) Named(name string) (Node, bool) {
	for _, n := range s.Nodes {
		if n.Name == name {
			return n, true
		}
	}
	return Node{}, false
}

// Join gives a node's process a lease. The node's earlier lease must have ended, with two exceptions. Alone says that
// the node is the only voter, so no other process can hold the lease. Or the earlier holder had the same ProcessLock,
// which proves that its process has exited.
type Join struct {
	Node  Node `json:"node"`
	Alone bool `json:"alone,omitempty"`
	// Succeeds is the session of the earlier holder. It keeps a delayed Join from ending a later process's lease.
	Succeeds uint64 `json:"succeeds,omitempty"`
}

func (j Join) replaces(was Node) bool {
	return was.ID == j.Node.ID &&
		(j.Alone || was.ProcessLock != "" && was.ProcessLock == j.Node.ProcessLock && was.Session == j.Succeeds)
}

// A Lease names one process's lease. In a revocation, Renewal is the last renewal that the leader saw.
type Lease struct {
	Node    string `json:"node"`
	Session uint64 `json:"session"`
	Renewal uint64 `json:"renewal,omitempty"`
}

// An Offer replaces a node's capabilities for the rest of its lease.
type Offer struct {
	Lease        Lease    `json:"lease"`
	Capabilities []string `json:"capabilities"`
}

// Drain starts or ends an operator's drain.
type Drain struct {
	Name   string `json:"name"`
	Cancel bool   `json:"cancel,omitempty"`
}

// Remove makes the cluster forget a node. Without Force, it fails if the node has the only copy of some files.
type Remove struct {
	Name  string `json:"name"`
	Force bool   `json:"force,omitempty"`
}

// These error codes pass only between nodes.
const (
	// NameInUse comes with the Session and the Renewal of the lease that is in the way.
	NameInUse sandbox.Code = "name_in_use"
	// Removed and Barred refuse a Join for a reason that waiting will not change.
	Removed    sandbox.Code = "removed"
	Barred     sandbox.Code = "barred"
	LeaseEnded sandbox.Code = "lease_ended"
)

// replicaCheckTime is how long the other replicas get to confirm that their copies are complete, after a node has lost
// its data directory. Until then, a new node of the same name is asked to wait, and is not barred.
const replicaCheckTime = 20 * time.Second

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
	case was.ID == n.ID && was.Nonce == n.Nonce:
		// This is a retry of a Join that succeeded.
		return s.renew(Lease{Node: n.ID, Session: was.Session})
	case was.Live && !j.replaces(was):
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
	case known:
		// The name belongs to a node with another ID, so that node's data directory was lost.
		stores := s.onlyOn(was.ID)
		if stores > 0 && at.Sub(was.EndedAt) < replicaCheckTime && len(s.PendingSweeps) > 0 {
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
	s.markUnchecked(n.ID)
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
	return Outcome{Session: n.Session, PendingSweeps: len(s.PendingSweeps[n.ID]) + len(s.PendingSweeps[n.Bucket])}
}

// endLease ends a lease. If l has a Renewal, the lease ends only if it has not been renewed since.
func (s *State) endLease(l Lease, at time.Time) {
	if n, err := s.leased(l); err == nil && (l.Renewal == 0 || l.Renewal == s.Renewals[n.ID]) {
		n.Live = false
		n.EndedAt = at
		s.LastLoss = at
		n.Leaving = l.Renewal == 0
		delete(s.Renewals, n.ID)
		s.markUnchecked(n.ID)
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

func (s *State) logsHandedOff(l Lease) {
	if n, err := s.leased(l); err == nil && n.Draining {
		n.LogsHandedOff = true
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
		if err := s.checkOthersCanTakeOver(n); err != nil {
			return err
		}
		n.Released = s.Clock
		n.LogsHandedOff = false
	}
	n.Draining = !d.Cancel
	s.share(Change{Node: &n})
	return nil
}

// checkOthersCanTakeOver refuses a drain that would leave some sandboxes with no node to run on.
func (s *State) checkOthersCanTakeOver(n Node) error {
	hasSuccessor := func(jurisdiction, bucket string) bool {
		for _, other := range s.Nodes {
			if other.ID != n.ID && other.Serving() && other.Fits(sandbox.Spec{Jurisdiction: jurisdiction}, bucket) {
				return true
			}
		}
		return false
	}
	if !hasSuccessor("", "") {
		return sandbox.NodeBusy.Errorf("no other node is serving, so node %q cannot drain; add one first", n.Name)
	}
	stranded := 0
	for _, set := range s.sets {
		if n.Fits(sandbox.Spec{Jurisdiction: set.Jurisdiction}, set.Bucket) &&
			!hasSuccessor(set.Jurisdiction, set.Bucket) {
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
	case n.Live:
		// The node must first give up its lease, because it may act for its sandboxes until then.
		return NameInUse.Errorf("node %q is still running", n.Name)
	}
	s.forget(n, at)
	return nil
}

func (s *State) forget(n Node, at time.Time) {
	s.Removed[n.ID] = true
	s.LastLoss = at
	delete(s.PendingSweeps, n.ID)
	s.share(Change{RemoveNode: n.ID})
}
