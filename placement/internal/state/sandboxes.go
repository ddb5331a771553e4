package state

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unique"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	maxSnapshots = 1000
	maxPorts     = 64
)

// These error codes pass only between nodes.
const (
	// Misplaced says that the owner was chosen from stale information. The sender should choose again.
	Misplaced sandbox.Code = "misplaced"
	// ReplicasChanged refuses a commit whose chunks were sent to an earlier set of replicas.
	ReplicasChanged sandbox.Code = "reseated"
)

// Create creates a sandbox. If the sandbox exists, Create only checks that Spec agrees with it.
type Create struct {
	sandbox.Key
	Nonce string       `json:"nonce"`
	Spec  sandbox.Spec `json:"spec,omitzero"`
	// Owner is the node that gets the sandbox. If it is empty, Create can only find an existing sandbox.
	Owner          string           `json:"owner"`
	Replicas       sandbox.Replicas `json:"replicas"`
	IdempotencyKey *IdempotencyKey  `json:"keyed,omitempty"`
}

// Claim gives a sandbox that nobody owns to a node.
type Claim struct {
	sandbox.Key
	Owner string `json:"owner"`
}

// Wake records that a node may hold a sandbox's variables from now on.
type Wake struct {
	sandbox.Key
	Lease  Lease  `json:"lease"`
	Serial uint64 `json:"ticket"`
}

// Commit moves a sandbox's head to the next in sequence.
type Commit struct {
	Fence    Fence  `json:"fence"`
	Head     Head   `json:"head"`
	Bytes    int64  `json:"bytes,omitempty"` // the size of the workspace
	Replicas uint64 `json:"replicas"`        // the version of the replicas that have the chunks
}

// An Act is any change that an owner makes to a sandbox, other than a Wake or a Commit. Exactly one operation is set.
type Act struct {
	Fence Fence `json:"fence"`
	// Serial rises with each command of the owner, which sends them one at a time. A retry therefore has the serial of
	// the last command, and a delayed duplicate has a lower serial.
	Serial uint64 `json:"ticket"`

	Sleep        *Sleep           `json:"sleep,omitempty"`
	Reset        bool             `json:"reset,omitempty"`  // the variables were lost
	Driver       string           `json:"driver,omitempty"` // the driver that will run the VM
	Expose       *sandbox.Exposed `json:"expose,omitempty"`
	Unexpose     int              `json:"unexpose,omitempty"`
	Revoke       bool             `json:"revoke,omitempty"` // revoke all tickets
	Patch        *sandbox.Patch   `json:"patch,omitempty"`
	Snapshot     *SavedSnapshot   `json:"snapshot,omitempty"`
	DropSnapshot string           `json:"dropSnapshot,omitempty"`
	Fork         *Fork            `json:"fork,omitempty"`
	Move         string           `json:"move,omitempty"` // the ID of the new owner
	Delete       bool             `json:"delete,omitempty"`
}

// Sleep says whether variables were lost, and when the sandbox was last used.
type Sleep struct {
	Lost      bool      `json:"lost,omitempty"`
	IdleSince time.Time `json:"idleSince"`
}

// Fork creates a sandbox in the same store, whose files start at Root. Its spec is the parent's, with Patch applied.
type Fork struct {
	Name  string        `json:"name"`
	Nonce string        `json:"nonce"`
	Root  sandbox.Hash  `json:"root"`
	Bytes int64         `json:"bytes,omitempty"`
	Patch sandbox.Patch `json:"patch,omitzero"`
}

// newID returns an ID. The clock makes it unique, and the nonce makes it impossible to guess.
func (s *State) newID(nonce string) string { return nonce + strconv.FormatUint(s.Clock, 36) }

func stale(key sandbox.Key) Outcome { return failure(sandbox.NotOwner(key)) }

func (s *State) create(c Create, at time.Time) Outcome {
	record := s.Record(c.Key)
	if c.IdempotencyKey != nil {
		switch held, err := s.keys.check(*c.IdempotencyKey); {
		case err != nil:
			return failure(err)
		case held != nil && (record == nil || !strings.HasPrefix(record.ID, held.Nonce)):
			return failure(
				sandbox.SandboxNotFound.Errorf(
					"the sandbox %q that this Idempotency-Key created has since been deleted",
					c.Name,
				),
			)
		case held != nil:
			return Outcome{Record: record, Created: true}
		}
	}
	if record != nil {
		outcome := failure(record.Agrees(c.Spec))
		outcome.Record = record
		outcome.Created = strings.HasPrefix(record.ID, c.Nonce)
		return outcome
	}
	spec, err := s.NewSpec(c.Key, c.Spec)
	if owner := s.Nodes[c.Owner]; err != nil {
		return failure(err)
	} else if !owner.Serving() || !owner.Fits(spec, c.Replicas.Bucket) || c.Replicas.Jurisdiction != spec.Jurisdiction {
		return failure(Misplaced.Errorf("node %q cannot take sandbox %q", owner.Name, c.Name))
	}
	if err := cmp.Or(s.checkRoom(c.Namespace), spec.Check()); err != nil {
		return failure(err)
	}
	id := s.newID(c.Nonce)
	s.putStore(store{id: id, storeReplicas: storeReplicas{s.intern(c.Replicas), 1}})
	if c.IdempotencyKey != nil {
		k := *c.IdempotencyKey
		k.Nonce = c.Nonce
		s.keys.add(k, at)
	}
	r := row{c.Key, id, id, columns{spec: encodeSpec(spec), owner: unique.Make(c.Owner), since: s.Clock}}
	return Outcome{Record: s.record(s.add(r, at)), Created: true}
}

func (s *State) checkRoom(namespace string) error {
	if s.Restoring != "" && namespace != sandbox.ImageNamespace {
		// A name that looks free may be about to get its files back from the backup.
		return sandbox.Unavailable.Errorf(
			`the cluster is being restored from a backup; try again once "sandbar restore" has finished`,
		)
	}
	if limit := s.Policies[namespace].WithDefaults().MaxSandboxes; s.counts[namespace] >= limit {
		return sandbox.LimitReached.Errorf(
			"namespace %q has its limit of %d sandboxes; delete some, or raise maxSandboxes",
			namespace,
			limit,
		)
	}
	return nil
}

func (s *State) add(r row, at time.Time) *row {
	r.epoch, r.generation, r.createdAt, r.idleSince = 1, 1, at.UnixMilli(), at.UnixMilli()
	return s.put(r)
}

func (s *State) takes(node string, r *row) bool {
	return s.Nodes[node].Serving() && s.Nodes[node].Fits(r.decodeSpec(), s.store(r.store).set.Bucket)
}

// claim gives an unowned sandbox to a node. It answers with the resulting record, whoever the owner is.
func (s *State) claim(c Claim) Outcome {
	stored := s.row(c.Key)
	if stored == nil {
		return Outcome{}
	}
	if r := s.current(stored); r.since == 0 && s.takes(c.Owner, &r) {
		r.owner = unique.Make(c.Owner)
		r.since = s.Clock
		stored = s.put(r)
	}
	return Outcome{Record: s.record(stored)}
}

func (s *State) wake(c Wake) Outcome {
	stored := s.row(c.Key)
	if _, err := s.leased(c.Lease); err != nil || stored == nil {
		return stale(c.Key)
	}
	r := s.current(stored)
	if r.since == 0 || r.owner.Value() != c.Lease.Node || c.Serial < r.serial {
		return stale(c.Key)
	}
	if c.Serial > r.serial {
		if r.awake {
			// The sandbox's last sleep was never recorded, so its variables were lost.
			r.generation++
		}
		s.setAwake(&r, true)
		r.serial = c.Serial
		stored = s.put(r)
	}
	return Outcome{Record: s.record(stored)}
}

func (s *State) setAwake(r *row, awake bool) {
	stores := s.Awake[r.owner.Value()]
	if awake && !r.awake {
		stores[r.store]++
	} else if r.awake && !awake {
		stores[r.store]--
		if stores[r.store] == 0 {
			delete(stores, r.store)
		}
	}
	r.awake = awake
}

// admits reports whether a fence belongs to the present owner, who alone may change the sandbox.
func (r *row) admits(f Fence) bool { return r.epoch == f.Epoch }

func (s *State) commit(c Commit, at time.Time) Outcome {
	stored := s.row(c.Fence.Key)
	if stored == nil || stored.id != c.Fence.ID {
		return stale(c.Fence.Key)
	}
	var outcome Outcome
	r := s.current(stored)
	replicas := s.store(stored.store).replicas()
	switch {
	case c.Head == r.head:
		// This is a retry of a commit that succeeded.
	case !r.admits(c.Fence) || c.Head.Sequence != r.head.Sequence+1:
		return stale(c.Fence.Key)
	case c.Replicas != replicas.Version:
		outcome = failure(ReplicasChanged.Errorf("the sandbox has other replicas now"))
	default:
		r.head = c.Head
		s.resize(&r, c.Bytes+r.savedBytes(), at)
		s.put(r)
	}
	outcome.Replicas, outcome.StorageUsage = &replicas, s.usageIfLimited(r.Namespace)
	return outcome
}

func (s *State) act(c Act, at time.Time) Outcome {
	stored := s.row(c.Fence.Key)
	if stored == nil || stored.id != c.Fence.ID {
		if c.Delete {
			return Outcome{}
		}
		return stale(c.Fence.Key)
	}
	r := s.current(stored)
	switch {
	case stored.epoch == c.Fence.Epoch && stored.serial == c.Serial:
		// This is a retry of an act that succeeded.
	case !r.admits(c.Fence) || c.Serial < r.serial:
		return stale(c.Fence.Key)
	case c.Delete:
		if err := s.checkUnneeded(r.Key); err != nil {
			return failure(err)
		}
		s.delete(r, at)
		return Outcome{StorageUsage: s.usageIfLimited(r.Namespace)}
	default:
		r.serial = c.Serial
		if err := s.change(&r, c, at); err != nil {
			return failure(err)
		}
		stored = s.put(r)
	}
	outcome := Outcome{Record: s.record(stored), StorageUsage: s.usageIfLimited(r.Namespace)}
	if c.Fork != nil {
		outcome.Fork = s.Record(sandbox.Key{Namespace: c.Fence.Namespace, Name: c.Fork.Name})
	}
	return outcome
}

func (s *State) discard(f Fence, at time.Time) Outcome {
	if stored := s.row(f.Key); stored != nil && stored.id == f.ID {
		if s.current(stored).since != 0 {
			return stale(f.Key)
		}
		if err := s.checkUnneeded(f.Key); err != nil {
			return failure(err)
		}
		s.delete(s.current(stored), at)
	}
	return Outcome{}
}

func (s *State) delete(r row, at time.Time) {
	s.resize(&r, 0, at)
	if !r.head.Root.IsZero() || r.snapshots != nil {
		s.requestSweeps(s.store(r.store))
	}
	s.setAwake(&r, false)
	s.remove(&r)
}

func (s *State) change(r *row, c Act, at time.Time) error {
	switch {
	case c.Sleep != nil:
		s.setAwake(r, false)
		r.idleSince = c.Sleep.IdleSince.UnixMilli()
		if c.Sleep.Lost {
			r.generation++
		}
	case c.Reset:
		r.generation++
	case c.Driver != "":
		r.editExtras().Driver = c.Driver
	case c.Revoke:
		r.editExtras().Revocations++
	case c.Expose != nil || c.Unexpose != 0:
		r.idleSince = at.UnixMilli()
		return r.expose(c.Expose, c.Unexpose)
	case c.Patch != nil:
		patch := *c.Patch
		if r.readExtras().NetworkPinned && !patch.PinNetwork {
			patch.Set.Network = nil
		}
		spec, err := patch.Apply(r.decodeSpec())
		if owner := s.Nodes[r.owner.Value()]; err == nil && !owner.Runs(spec) {
			err = NoTier(spec)
		}
		r.spec, r.idleSince = encodeSpec(spec), at.UnixMilli()
		if c.Patch.PinNetwork {
			r.editExtras().NetworkPinned = true
		}
		return err
	case c.Snapshot != nil:
		if len(r.saved()) >= maxSnapshots {
			return sandbox.LimitReached.Errorf(
				"sandbox %q has its limit of %d snapshots; delete some",
				r.Name,
				maxSnapshots,
			)
		}
		if err := s.checkStorageLimit(r.Namespace, "snapshot", c.Snapshot.Bytes); err != nil {
			return err
		}
		s.resize(r, r.usage.Bytes+c.Snapshot.Bytes, at)
		saved := *c.Snapshot
		saved.ID = s.newID(saved.ID)
		saved.CreatedAt = at
		r.snapshots = new(append(slices.Clip(r.saved()), saved))
	case c.DropSnapshot != "":
		r.idleSince = at.UnixMilli()
		if kept := slices.DeleteFunc(slices.Clone(r.saved()), func(saved SavedSnapshot) bool {
			return saved.ID == c.DropSnapshot
		}); len(kept) < len(r.saved()) {
			head := r.usage.Bytes - r.savedBytes()
			r.snapshots = &kept
			s.resize(r, head+r.savedBytes(), at)
			s.requestSweeps(s.store(r.store))
		}
	case c.Fork != nil:
		key := sandbox.Key{Namespace: r.Namespace, Name: c.Fork.Name}
		if s.row(key) != nil {
			return sandbox.SandboxExists.Errorf(
				"sandbox %q already exists; choose another name, or delete it",
				c.Fork.Name,
			)
		}
		spec, err := c.Fork.Patch.Apply(r.decodeSpec())
		if err := cmp.Or(err, s.checkRoom(r.Namespace),
			s.checkStorageLimit(r.Namespace, "fork", c.Fork.Bytes)); err != nil {
			return err
		}
		// A fork has no owner until it is first used, so that many forks spread over the nodes.
		fork := row{
			key,
			s.newID(c.Fork.Nonce),
			r.store,
			columns{spec: encodeSpec(spec), owner: r.owner, head: Head{Root: c.Fork.Root}},
		}
		if from := r.readExtras(); from.Driver != "" || from.NetworkPinned {
			fork.extras = &extras{Driver: from.Driver, NetworkPinned: from.NetworkPinned}
		}
		s.resize(&fork, c.Fork.Bytes, at)
		s.add(fork, at)
	case c.Move != "":
		if !s.takes(c.Move, r) {
			return sandbox.Unavailable.Errorf("node %q no longer takes sandboxes; try again", s.Nodes[c.Move].Name)
		}
		s.setAwake(r, false)
		r.release()
		r.owner = unique.Make(c.Move)
		r.since = s.Clock
	}
	return nil
}
