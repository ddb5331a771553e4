// Package state is the cluster's replicated state machine: the nodes and their leases, the sandboxes and their owners,
// the stores and their replicas, and the settings of namespaces.
//
// A node sends a Command to the leader, Raft orders it, and every voter calls State.Apply, which returns an Outcome.
// Start reading at commands.go. The machine is pure: every time and every random value arrives inside a command, so all
// voters reach the same state.
//
// A store is the set of chunks that a sandbox shares with its forks. Shared is the small part of the state of which
// every node keeps a copy, including nodes that do not vote.
package state

import (
	"maps"
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
)

// Version is the format version of log entries and snapshots.
const Version = 5

// Format is this build's Node.Format. Format 6 added the Offer command.
const Format = 6

// State is the whole replicated state. Many goroutines may read it at once, or one may change it.
type State struct {
	Shared
	// Clock counts the applied commands. It orders events, and makes IDs unique.
	Clock uint64 `json:"clock"`
	// Renewals holds the clock at each live node's last renewal of its lease.
	Renewals map[string]uint64 `json:"renewals"`
	// Awake counts the sandboxes that are awake, by live node and then by store.
	Awake map[string]map[string]int `json:"awake"`
	// Removed holds the IDs of the nodes that may not return.
	Removed map[string]bool `json:"removed"`
	// LastLoss is when a lease last ended. A sandbox that was awake on a lost node counts as idle from this time.
	LastLoss time.Time `json:"lastLoss"`
	// ReplicaChanges counts changes to the replicas of any store. While it stays the same, an owner knows that its
	// information about replicas is current.
	ReplicaChanges uint64 `json:"reseats"`
	// PendingSweeps lists, for each node or bucket, the stores that it must sweep or repair. The value is the clock at
	// the latest request.
	PendingSweeps map[string]map[string]uint64 `json:"chores"`
	// StorageUsage is by namespace, and remains after the namespace's sandboxes are deleted.
	StorageUsage map[string]StorageUsage `json:"stocks"`
	// Retired holds, by namespace and template, the highest version that has been deleted.
	Retired map[string]map[string]int `json:"retired"`
	// Restoring is the ID of the cluster whose backup is being restored, if any. Loading maps each store that is not
	// yet complete to the node that is writing its chunks.
	Restoring string            `json:"restoring,omitempty"`
	Loading   map[string]string `json:"loading,omitempty"`

	rows   table[columns]
	stores table[storeReplicas]
	keys   keyTable

	// The remaining fields are derived from the others, and are not in snapshots.
	counts           map[string]int // sandboxes, by namespace
	recordBytes      share.Usage    // the approximate size of the records, by namespace
	totalRecordBytes int64
	sets             map[string]*replicaSet
	forks            map[string]map[sandbox.Key]struct{} // each store's sandboxes, except store.first
	previews         map[string]sandbox.Key              // the sandboxes with exposed ports, by ID
	uses             map[versionKey]int                  // how many sandboxes use each template version
	changes          []Change                            // the latest changes to Shared
}

// New returns the state of a cluster in which nothing has happened.
func New() *State {
	return &State{
		Shared:        NewShared(),
		Renewals:      map[string]uint64{},
		Awake:         map[string]map[string]int{},
		Removed:       map[string]bool{},
		PendingSweeps: map[string]map[string]uint64{},
		StorageUsage:  map[string]StorageUsage{},
		Retired:       map[string]map[string]int{},
		keys:          newKeyTable(),
		counts:        map[string]int{},
		sets:          map[string]*replicaSet{},
		previews:      map[string]sandbox.Key{},
		recordBytes:   share.Usage{},
		Loading:       map[string]string{},
		uses:          map[versionKey]int{},
		rows:          newTable[columns](),
		stores:        newTable[storeReplicas](),
		forks:         map[string]map[sandbox.Key]struct{}{},
	}
}

func (s *State) row(key sandbox.Key) *row {
	if text, c, found := s.rows.get(joinKey(key)); found {
		return newRow(key, text, c)
	}
	return nil
}

// Record returns a sandbox's record, or nil.
func (s *State) Record(key sandbox.Key) *Record {
	if r := s.row(key); r != nil {
		return s.record(r)
	}
	return nil
}

// Sandboxes counts the users' sandboxes, without the shared images.
func (s *State) Sandboxes() int { return s.rows.size - s.counts[sandbox.ImageNamespace] }

// A Query asks for sandboxes in order of namespace and name.
type Query struct {
	From sandbox.Key `json:"from"`
	// Labels must all match. Each is "key" or "key=value". If Expired is set, the query finds the sandboxes of every
	// namespace that have expired by that time. Otherwise it stays in From's namespace.
	Labels  []string  `json:"labels,omitempty"`
	Expired time.Time `json:"expired,omitzero"`
	// Search, which is in lower case, must be part of the sandbox's name.
	Search string `json:"search,omitempty"`
	Limit  int    `json:"limit"`
}

// A Page is part of a query's answer. The query continues at Next, even if this page is short or empty.
type Page struct {
	Records []*Record    `json:"records"`
	Next    *sandbox.Key `json:"next,omitempty"`
}

// maxScan bounds the rows that one query reads, and so how long it keeps commands waiting.
const maxScan = 10_000

// Find answers a query.
func (s *State) Find(q Query) (page Page) {
	scanned := 0
	matches := map[unique.Handle[string]]bool{}
	s.rows.ascend(joinKey(q.From), func(key, text string, c columns) bool {
		r := newRow(splitKey(key), text, c)
		if q.Expired.IsZero() && r.Namespace != q.From.Namespace {
			return false
		}
		scanned++
		if scanned > maxScan || len(page.Records) == q.Limit {
			page.Next = new(r.Key)
			return false
		}
		match, known := matches[r.spec]
		if !known {
			match = q.matches(r)
			matches[r.spec] = match
		}
		if match && (q.Search == "" || strings.Contains(strings.ToLower(r.Name), q.Search)) {
			if record := s.record(r); q.Expired.IsZero() || record.Expired(q.Expired) {
				page.Records = append(page.Records, record)
			}
		}
		return true
	})
	return page
}

func (q Query) matches(r *row) bool {
	// This avoids decoding the spec. Only deleteAt can follow deleteAfter in the JSON, and a label or a variable cannot
	// imitate the suffix, because its quotes are escaped.
	if !q.Expired.IsZero() {
		return !strings.HasSuffix(r.spec.Value(), `"deleteAfter":"never"}`)
	}
	labels := r.decodeSpec().Labels
	for _, label := range q.Labels {
		key, want, exact := strings.Cut(label, "=")
		if value, ok := labels[key]; label != "" && (!ok || exact && value != want) {
			return false
		}
	}
	return true
}

// put stores a row, whose store must exist.
func (s *State) put(r row) *row {
	if was, replaced := s.rows.put(joinKey(r.Key), r.text(), r.columns); replaced {
		s.addRecordBytes(r.Namespace, r.size()-was.size())
	} else {
		s.addRecordBytes(r.Namespace, r.size())
		s.counts[r.Namespace]++
		s.countUse(&r, 1)
		s.addMember(s.store(r.store), r.Key)
	}
	if len(r.readExtras().Ports) > 0 {
		s.previews[r.id] = r.Key
	} else if r.extras != nil {
		delete(s.previews, r.id)
	}
	return &r
}

func (s *State) remove(r *row) {
	s.rows.delete(joinKey(r.Key))
	delete(s.previews, r.id)
	s.countUse(r, -1)
	s.addRecordBytes(r.Namespace, -r.size())
	s.counts[r.Namespace]--
	if s.counts[r.Namespace] == 0 {
		delete(s.counts, r.Namespace)
	}
	s.removeMember(s.store(r.store), r.Key)
}

// Namespaces returns the namespaces that have sandboxes, sorted.
func (s *State) Namespaces() []string { return slices.Sorted(maps.Keys(s.counts)) }
