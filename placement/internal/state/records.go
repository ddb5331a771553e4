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

	// Owner is a node's ID. It has had the sandbox since the clock read Since; if
	// Since is 0 nobody has it, and Owner had it last.
	Owner string `json:"owner"`
	Since uint64 `json:"since,omitempty"`
	Epoch uint64 `json:"epoch"`
	// Awake says that its owner may hold variables, which a crash would lose.
	Awake      bool   `json:"awake,omitempty"`
	Generation uint64 `json:"generation"`
	// IdleSince is exact while it sleeps.
	IdleSince time.Time `json:"idleSince"`

	// Driver is the one that last ran its VM, if any has.
	Driver string            `json:"driver,omitempty"`
	Ports  []sandbox.Exposed `json:"ports,omitempty"`
	// Revocations counts the times that its tickets were revoked.
	Revocations uint64 `json:"revocations,omitempty"`
	// NetworkPinned says that it has had a patch with PinNetwork.
	NetworkPinned bool `json:"networkPinned,omitempty"`

	// Store names the chunks that it shares with its forks.
	Store     string           `json:"store"`
	Replicas  sandbox.Replicas `json:"replicas"`
	Head      Head             `json:"head"`
	Snapshots []Saved          `json:"snapshots,omitempty"`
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

// Saved is a snapshot with its root.
type Saved struct {
	sandbox.Snapshot
	Root sandbox.Hash `json:"root"`
}

// A Fence names one ownership of one sandbox. A command under an older one fails.
type Fence struct {
	sandbox.Key
	ID    string `json:"id"`
	Epoch uint64 `json:"epoch"`
}

// Fence returns the fence of the record's present owner.
func (r *Record) Fence() Fence { return Fence{r.Key, r.ID, r.Epoch} }

// A row is a Record as a voter keeps a million of them: what many have in common
// is shared. Each that the state returns is a copy.
type row struct {
	sandbox.Key
	id, store string
	columns
}

// columns are a row's value in its table. Its text there is the ID, a space, and the store unless that is the same.
type columns struct {
	spec, owner          unique.Handle[string] // spec is JSON
	since, epoch         uint64
	generation           uint64
	ticket               uint64 // of the owner's last command
	createdAt, idleSince int64  // Unix milliseconds
	head                 Head
	stock                Stock
	snapshots            *[]Saved
	extras               *extras
	awake                bool
}

// extras are the columns that most rows lack. A sandbox has them once it has used Linux, revoked its tickets or
// pinned its network.
type extras struct {
	Driver      string            `json:"driver,omitempty"`
	Ports       []sandbox.Exposed `json:"ports,omitempty"`
	Revocations uint64            `json:"revocations,omitempty"`

	NetworkPinned bool `json:"networkPinned,omitempty"`
}

// editExtras gives the row a copy of its extras, which others may share, and returns that to be changed.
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

// joinKey keeps the order of namespaces and names, since no namespace has a NUL.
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

func (r *row) saved() []Saved {
	if r.snapshots == nil {
		return nil
	}
	return *r.snapshots
}

func encodeSpec(spec sandbox.Spec) unique.Handle[string] {
	data, _ := json.Marshal(spec) // which orders the keys of maps
	return unique.Make(string(data))
}

var specs = sync.OnceValue(func() *lru.Cache[unique.Handle[string], sandbox.Spec] {
	c, _ := lru.New[unique.Handle[string], sandbox.Spec](1024)
	return c
})

func (r *row) decodeSpec() sandbox.Spec {
	spec, ok := specs().Get(r.spec)
	if !ok {
		json.Unmarshal([]byte(r.spec.Value()), &spec) // encodeSpec made it
		specs().Add(r.spec, spec)
	}
	return spec
}

// current returns a row as it is now. A node's loss changes none of the rows that
// it owned, however many they are: each is read as released from then on.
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
	r.ticket = 0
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
