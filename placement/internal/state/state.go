// Package state is the cluster's replicated state machine. It is pure: every
// time and every random value arrives inside a command.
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

// Version is that of commands and of snapshots of the state.
const Version = 5

// Format is this build's Node.Format. Format 6 has added Offer.
const Format = 6

// State may be read by many goroutines, or changed by one.
type State struct {
	Shared
	// Clock counts commands. It orders them, and makes IDs unique.
	Clock uint64 `json:"clock"`
	// Renewals holds the clock at each live node's last renewal of its lease.
	Renewals map[string]uint64 `json:"renewals"`
	// Awake counts each live node's sandboxes that are awake, by store.
	Awake map[string]map[string]int `json:"awake"`
	// Removed holds the IDs of the nodes that may not return.
	Removed map[string]bool `json:"removed"`
	// LastLoss is when a lease last ended. A sandbox that was awake under one counts
	// as idle from then.
	LastLoss time.Time `json:"lastLoss"`
	// Reseats counts changes to replicas, so that an owner can tell that its are current.
	Reseats uint64 `json:"reseats"`
	// Chores holds, by node or bucket, the stores that it must sweep or repair, and
	// the clock when that last came to be so.
	Chores map[string]map[string]uint64 `json:"chores"`
	// Stocks are by namespace, and outlast its sandboxes.
	Stocks map[string]Stock `json:"stocks"`
	// Retired holds, by namespace and template, the highest version that has been deleted.
	Retired map[string]map[string]int `json:"retired"`
	// Restoring is the ID of the cluster whose backup is coming in, if any. Loading has the stores that are
	// not yet complete, each with the node that is putting its chunks.
	Restoring string            `json:"restoring,omitempty"`
	Loading   map[string]string `json:"loading,omitempty"`

	rows   table[columns]
	stores table[seating]
	keys   keys

	// The rest is derived.
	counts      map[string]int // sandboxes, by namespace
	weights     share.Usage    // about how many bytes their records take
	totalWeight int64
	sets        map[string]*set
	forks       map[string]map[sandbox.Key]struct{} // by store, its sandboxes but for the first
	previews    map[string]sandbox.Key              // of the sandboxes with exposed ports, by ID
	uses        map[versionKey]int                  // sandboxes, by the version of their template
	changes     []Change                            // the latest
}

// New returns the state of a cluster in which nothing has happened.
func New() *State {
	return &State{
		Shared:   NewShared(),
		Renewals: map[string]uint64{},
		Awake:    map[string]map[string]int{},
		Removed:  map[string]bool{},
		Chores:   map[string]map[string]uint64{},
		Stocks:   map[string]Stock{},
		Retired:  map[string]map[string]int{},
		keys:     newKeys(),
		counts:   map[string]int{},
		sets:     map[string]*set{},
		previews: map[string]sandbox.Key{},
		weights:  share.Usage{},
		Loading:  map[string]string{},
		uses:     map[versionKey]int{},
		rows:     newTable[columns](),
		stores:   newTable[seating](),
		forks:    map[string]map[sandbox.Key]struct{}{},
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

// Sandboxes counts those of users.
func (s *State) Sandboxes() int { return s.rows.size - s.counts[sandbox.Shelf] }

// A Query asks for sandboxes in order of namespace and name.
type Query struct {
	From sandbox.Key `json:"from"`
	// Labels, each "key" or "key=value", must all match. The query stays in From's
	// namespace unless it asks for those that are Expired at a time.
	Labels  []string  `json:"labels,omitempty"`
	Expired time.Time `json:"expired,omitzero"`
	// Search, in lower case, must be part of the name.
	Search string `json:"search,omitempty"`
	Limit  int    `json:"limit"`
}

// A Page may be short, or empty, and still have a Next to go on from.
type Page struct {
	Records []*Record    `json:"records"`
	Next    *sandbox.Key `json:"next,omitempty"`
}

// maxScan bounds how long a query keeps commands waiting.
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
	// without decoding, since only deleteAt can follow; a quote inside a label or a variable is escaped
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
		s.addWeight(r.Namespace, r.weight()-was.weight())
	} else {
		s.addWeight(r.Namespace, r.weight())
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
	s.addWeight(r.Namespace, -r.weight())
	s.counts[r.Namespace]--
	if s.counts[r.Namespace] == 0 {
		delete(s.counts, r.Namespace)
	}
	s.removeMember(s.store(r.store), r.Key)
}

// Namespaces returns those that have sandboxes.
func (s *State) Namespaces() []string { return slices.Sorted(maps.Keys(s.counts)) }
