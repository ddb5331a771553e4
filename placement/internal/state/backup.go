package state

import (
	"bytes"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Family is the sandboxes of one store: one and its forks. It is part of a backup's format.
type Family struct {
	Store    string           `json:"store"`
	Replicas sandbox.Replicas `json:"replicas"`
	Members  []Member         `json:"members"`
}

// A Member is one of them.
type Member struct {
	Record *Record `json:"record"`
	Stock  Stock   `json:"stock"`
}

// Roots are its heads and snapshots, in order.
func (f Family) Roots() (roots []sandbox.Hash) {
	for _, m := range f.Members {
		roots = append(roots, m.Record.Head.Root)
		for _, saved := range m.Record.Snapshots {
			roots = append(roots, saved.Root)
		}
	}
	slices.SortFunc(roots, func(a, b sandbox.Hash) int { return bytes.Compare(a[:], b[:]) })
	return slices.DeleteFunc(slices.Compact(roots), sandbox.Hash.IsZero)
}

// OnShelf reports whether it is no user's.
func (f Family) OnShelf() bool { return f.Members[0].Record.Namespace == sandbox.Shelf }

// Families returns those from a store's ID on, with about limit sandboxes, and where to go on from.
func (s *State) Families(from string, limit int) (page []Family, next string) {
	next = s.Stores(from, func(id string, r sandbox.Replicas) bool {
		f := Family{Store: id, Replicas: r}
		for _, stored := range s.members(s.store(id)) {
			f.Members = append(f.Members, Member{s.record(stored), stored.stock})
		}
		limit -= len(f.Members)
		if len(f.Members) > 0 {
			page = append(page, f)
		}
		return limit > 0
	})
	return page, next
}

// Settings are all that a backup has beside families and logs, and are part of its format.
type Settings struct {
	Shared
	Stocks  map[string]Stock          `json:"stocks"`
	Retired map[string]map[string]int `json:"retired"`
}

// Settings returns a copy.
func (s *State) Settings() Settings {
	return Settings{s.Shared.Clone(), maps.Clone(s.Stocks), cloneAll(s.Retired)}
}

// A Restore is one step of filling an empty cluster from the backup of another. One of its operations is set.
type Restore struct {
	// Of is that other's ID.
	Of    string   `json:"of"`
	Begin bool     `json:"begin,omitempty"`
	Open  *Opening `json:"open,omitempty"`
	Fill  *Filling `json:"fill,omitempty"`
	// Share adds a token, a policy, a secret or a template as it is, or replaces the root of the keys.
	Share *Change `json:"share,omitempty"`
	// End has only Stocks and Retired.
	End *Settings `json:"end,omitempty"`
}

// An Opening makes a store for which Node pins chunks, as an owner would. It has no effect, and
// no Replicas in its outcome, if the store is complete, or its First is on the shelf already.
type Opening struct {
	Store    string           `json:"store"`
	Node     string           `json:"node"`
	Replicas sandbox.Replicas `json:"replicas"`
	First    sandbox.Key      `json:"first"`
}

// A Filling gives that store sandboxes, whose chunks were synced under a version of its replicas.
type Filling struct {
	Store   string   `json:"store"`
	Version uint64   `json:"version"`
	Members []Member `json:"members"`
	Last    bool     `json:"last,omitempty"`
}

func (s *State) restore(c Restore, at time.Time) Outcome {
	switch {
	case c.Begin && s.Restoring == "" && s.Sandboxes()+len(s.Secrets)+len(s.Templates) > 0:
		return failure(
			sandbox.SandboxExists.Errorf(
				"the cluster has %d sandboxes, and secrets or templates in %d namespaces; "+
					"restore into a new, empty one",
				s.Sandboxes(),
				max(len(s.Secrets), len(s.Templates)),
			),
		)
	case c.Begin && s.Restoring == "":
		s.Restoring = c.Of
	case c.End != nil && s.Restoring == "": // a retry
	case s.Restoring == "":
		return failure(sandbox.SandboxExists.Errorf("another request has finished the restore"))
	case s.Restoring != c.Of:
		return failure(
			sandbox.SandboxExists.Errorf(
				"the cluster holds part of a backup of cluster %s; finish that, or restore into a new, empty one",
				s.Restoring,
			),
		)
	case c.Open != nil:
		return s.open(*c.Open)
	case c.Fill != nil:
		return s.fill(*c.Fill, at)
	case c.Share != nil:
		if set := c.Share.SetTemplate; set != nil {
			namespace := set.Template.Namespace
			s.Stocks[namespace] = s.Stocks[namespace].plus(
				storedBytes(s.withTemplate(*set))-storedBytes(s.Templates[namespace]),
				at,
			)
		}
		s.share(*c.Share)
	case c.End != nil:
		s.endRestore(*c.End, at)
	}
	return Outcome{}
}

func (s *State) open(c Opening) Outcome {
	if s.store(c.Store) == nil && (c.First.Namespace != sandbox.Shelf || s.row(c.First) == nil) {
		s.putStore(store{id: c.Store, seating: seating{s.intern(c.Replicas), 1}})
	} else if s.Loading[c.Store] == "" {
		return Outcome{}
	}
	s.Loading[c.Store] = c.Node
	return Outcome{Replicas: new(s.store(c.Store).replicas())}
}

func (s *State) fill(c Filling, at time.Time) Outcome {
	st := s.store(c.Store)
	if st == nil {
		return failure(
			sandbox.SandboxNotFound.Errorf("a sandbox was deleted while it was being restored; repeat the restore"),
		)
	}
	outcome := Outcome{Replicas: new(st.replicas())}
	if s.Loading[c.Store] == "" { // a retry
		return outcome
	}
	if c.Version != st.version {
		outcome.Err = sandbox.Public(Reseated.Errorf("the sandbox has other replicas now"))
		return outcome
	}
	for _, m := range c.Members {
		// If a name was deleted and used again while the backups were taken, its later sandbox counts.
		if was := s.row(
			m.Record.Key,
		); was != nil && was.Namespace != sandbox.Shelf && was.store != c.Store &&
			was.createdAt < m.Record.CreatedAt.UnixMilli() {
			s.delete(*was, at)
		}
		if s.row(m.Record.Key) == nil {
			s.put(s.restored(m, c.Store, at))
		}
	}
	if c.Last && len(s.members(s.store(c.Store))) > 0 { // an empty store is erased at the end
		delete(s.Loading, c.Store)
	}
	return outcome
}

// restored is asleep and has no owner. Its idleness starts again, so that an old backup is not deleted as it arrives.
func (s *State) restored(m Member, store string, at time.Time) row {
	was := m.Record
	r := row{
		was.Key,
		was.ID,
		store,
		columns{
			spec: encodeSpec(
				was.Spec,
			),
			owner:      unique.Make(s.Loading[store]),
			epoch:      was.Epoch + 1,
			generation: was.Generation + 1,
			createdAt:  was.CreatedAt.UnixMilli(),
			idleSince:  at.UnixMilli(),
			head:       was.Head,
			stock:      Stock{ByteSeconds: m.Stock.ByteSeconds},
		},
	}
	if len(was.Snapshots) > 0 {
		r.snapshots = &was.Snapshots
	}
	if was.Driver != "" || len(was.Ports) > 0 || was.Revocations > 0 || was.NetworkPinned {
		r.extras = &extras{was.Driver, was.Ports, was.Revocations, was.NetworkPinned}
	}
	s.resize(&r, m.Stock.Bytes, at)
	return r
}

func (s *State) endRestore(was Settings, at time.Time) {
	for id := range s.Loading {
		if st := s.store(id); st != nil && len(s.members(st)) == 0 {
			s.erase(st)
			s.stores.delete(id)
			s.leaveSet(st.set)
		}
	}
	for namespace, stock := range was.Stocks {
		now := s.Stocks[namespace].plus(0, at)
		now.ByteSeconds += stock.ByteSeconds
		s.Stocks[namespace] = now
	}
	maps.Copy(s.Retired, was.Retired)
	s.Restoring = ""
	s.Loading = map[string]string{}
}
