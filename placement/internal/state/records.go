package state

import (
	"cmp"
	"encoding/json"
	"strings"
	"sync"
	"time"
	"unique"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Record is all that the cluster knows of a sandbox, at one moment.
type Record struct {
	sandbox.Key
	ID        string       `json:"id"`
	Spec      sandbox.Spec `json:"spec"`
	CreatedAt time.Time    `json:"createdAt"`

	// Owner is a node's ID. The node has owned the sandbox since State.Clock read Since. If Since is 0, the sandbox has
	// no owner, and Owner is the last node that had it.
	Owner string `json:"owner"`
	Since uint64 `json:"since,omitempty"`
	Epoch uint64 `json:"epoch"`
	// Awake says that the owner may hold variables in memory, which a crash would lose.
	Awake      bool   `json:"awake,omitempty"`
	Generation uint64 `json:"generation"`
	// IdleSince is when the sandbox was last used. It is exact only while the sandbox sleeps.
	IdleSince time.Time `json:"idleSince"`

	// Driver is the driver that last ran the sandbox's VM, if any has.
	Driver string            `json:"driver,omitempty"`
	Ports  []sandbox.Exposed `json:"ports,omitempty"`
	// Revocations counts how often the sandbox's terminal tickets were revoked.
	Revocations uint64 `json:"revocations,omitempty"`
	// NetworkPinned says that a patch with PinNetwork has been applied to the sandbox.
	NetworkPinned bool `json:"networkPinned,omitempty"`

	// Store names the set of chunks that the sandbox shares with its forks.
	Store     string           `json:"store"`
	Replicas  sandbox.Replicas `json:"replicas"`
	Head      Head             `json:"head"`
	Snapshots []SavedSnapshot  `json:"snapshots,omitempty"`
}

// Owned reports whether some node may act for the sandbox.
func (r *Record) Owned() bool { return r.Since != 0 }

// Agrees fails if a field that spec gives differs from the record's.
func (r *Record) Agrees(spec sandbox.Spec) error {
	if field := r.Spec.Conflict(spec); field != "" {
		return sandbox.SpecConflict.Errorf(
			"sandbox %q exists with a different %s; change it with PATCH, or leave it out",
			r.Name,
			field,
		)
	}
	return nil
}

// Expired reports whether a sleeping sandbox is past its deleteAfter or its deleteAt.
func (r *Record) Expired(now time.Time) bool {
	after, set := r.Spec.DeleteAfter.Value()
	return !r.Awake && (set && now.Sub(r.IdleSince) >= after || r.Spec.DeleteAt.Passed(now))
}

// A Head is the committed state of a workspace.
type Head struct {
	Sequence uint64       `json:"sequence"`
	Root     sandbox.Hash `json:"root"`
}

// A SavedSnapshot is a snapshot together with the root of its files.
type SavedSnapshot struct {
	sandbox.Snapshot
	Root sandbox.Hash `json:"root"`
}

// A Fence names one ownership of one sandbox. A command that carries an earlier owner's fence fails.
type Fence struct {
	sandbox.Key
	ID    string `json:"id"`
	Epoch uint64 `json:"epoch"`
}

// Fence returns the fence of the sandbox's present owner.
func (r *Record) Fence() Fence { return Fence{r.Key, r.ID, r.Epoch} }

// A row is the compact form of a Record, which lets a voter keep a million of them. Values that many rows have in
// common are shared. Every row that the State returns is a copy.
type row struct {
	sandbox.Key
	id, store string
	columns
}

// columns are a row's value in the table of rows. The row's text in that table is its ID, followed by a space and its
// store if the store differs from the ID.
type columns struct {
	spec, owner          unique.Handle[string] // spec is JSON
	since, epoch         uint64
	generation           uint64
	serial               uint64 // the Serial of the owner's last command
	createdAt, idleSince int64  // Unix milliseconds
	head                 Head
	usage                StorageUsage
	snapshots            *[]SavedSnapshot
	extras               *extras
	awake                bool
}

// extras are the columns that most rows lack. A sandbox gets them when it first uses a VM, exposes a port, revokes its
// tickets or pins its network.
type extras struct {
	Driver      string            `json:"driver,omitempty"`
	Ports       []sandbox.Exposed `json:"ports,omitempty"`
	Revocations uint64            `json:"revocations,omitempty"`

	NetworkPinned bool `json:"networkPinned,omitempty"`
}

// editExtras gives the row its own copy of the extras, which other rows may share, and returns the copy for editing.
func (r *row) editExtras() *extras {
	r.extras = new(r.readExtras())
	return r.extras
}

func (r *row) readExtras() extras {
	if r.extras == nil {
		return extras{}
	}
	return *r.extras
}

// joinKey returns a row's key in the table. Keys sort by namespace and then by name, since no namespace has a NUL.
func joinKey(key sandbox.Key) string { return key.Namespace + "\x00" + key.Name }

func splitKey(joined string) (key sandbox.Key) {
	key.Namespace, key.Name, _ = strings.Cut(joined, "\x00")
	return key
}

func (r *row) text() string {
	if r.store == r.id {
		return r.id
	}
	return r.id + " " + r.store
}

func newRow(key sandbox.Key, text string, c columns) *row {
	id, store, _ := strings.Cut(text, " ")
	return &row{key, id, cmp.Or(store, id), c}
}

func (r *row) saved() []SavedSnapshot {
	if r.snapshots == nil {
		return nil
	}
	return *r.snapshots
}

func encodeSpec(spec sandbox.Spec) unique.Handle[string] {
	// JSON sorts the keys of maps, so equal specs share one string.
	data, _ := json.Marshal(spec)
	return unique.Make(string(data))
}

var specs = sync.OnceValue(func() *lru.Cache[unique.Handle[string], sandbox.Spec] {
	c, _ := lru.New[unique.Handle[string], sandbox.Spec](1024)
	return c
})

func (r *row) decodeSpec() sandbox.Spec {
	spec, ok := specs().Get(r.spec)
	if !ok {
		// This cannot fail, because encodeSpec made the text.
		json.Unmarshal([]byte(r.spec.Value()), &spec)
		specs().Add(r.spec, spec)
	}
	return spec
}

// current returns a stored row with its ownership brought up to date. The loss of a node does not rewrite the rows that
// it owned, however many there are. Instead, each of those rows is read as released from then on.
func (s *State) current(stored *row) row {
	r := *stored
	if owner := s.Nodes[r.owner.Value()]; r.since != 0 && !owner.Holds(r.since, r.awake) {
		r.release()
		if r.awake {
			r.awake, r.generation, r.idleSince = false, r.generation+1, max(r.idleSince, s.LastLoss.UnixMilli())
		}
	}
	return r
}

func (r *row) release() {
	r.since = 0
	r.serial = 0
	r.epoch = r.epoch + 1
}

func (s *State) record(stored *row) *Record {
	r := s.current(stored)
	more := r.readExtras()
	return &Record{
		Key:           r.Key,
		ID:            r.id,
		Spec:          r.decodeSpec(),
		CreatedAt:     time.UnixMilli(r.createdAt).UTC(),
		Owner:         r.owner.Value(),
		Since:         r.since,
		Epoch:         r.epoch,
		Awake:         r.awake,
		Generation:    r.generation,
		IdleSince:     time.UnixMilli(r.idleSince).UTC(),
		Driver:        more.Driver,
		Ports:         more.Ports,
		Revocations:   more.Revocations,
		NetworkPinned: more.NetworkPinned,
		Store:         r.store,
		Replicas:      s.store(r.store).replicas(),
		Head:          r.head,
		Snapshots:     r.saved(),
	}
}
