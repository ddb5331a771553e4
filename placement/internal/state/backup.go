package state

import (
	"bytes"
	"maps"
	"slices"
	"time"
	"unique"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Family is the sandboxes that share one store: an original and its forks. It is part of a backup's format.
type Family struct {
	Store    string           `json:"store"`
	Replicas sandbox.Replicas `json:"replicas"`
	Members  []Member         `json:"members"`
}

// A Member is one sandbox of a Family.
type Member struct {
	Record *Record      `json:"record"`
	Usage  StorageUsage `json:"stock"`
}

// Roots returns the distinct roots of the family's heads and snapshots, sorted.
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

// IsSharedImage reports whether the family holds a shared image, and not a user's sandboxes.
func (f Family) IsSharedImage() bool { return f.Members[0].Record.Namespace == sandbox.ImageNamespace }

// Families returns a page of families, starting at the store ID from. The page has about limit sandboxes. Next is where
// the following page starts, or "" at the end.
func (s *State) Families(from string, limit int) (page []Family, next string) {
	next = s.Stores(from, func(id string, r sandbox.Replicas) bool {
		f := Family{Store: id, Replicas: r}
		for _, stored := range s.members(s.store(id)) {
			f.Members = append(f.Members, Member{s.record(stored), stored.usage})
		}
		limit -= len(f.Members)
		if len(f.Members) > 0 {
			page = append(page, f)
		}
		return limit > 0
	})
	return page, next
}

// Settings are everything in a backup besides families and logs. They are part of a backup's format.
type Settings struct {
	Shared
	StorageUsage map[string]StorageUsage   `json:"stocks"`
	Retired      map[string]map[string]int `json:"retired"`
}

// Settings returns a copy of the cluster's settings.
func (s *State) Settings() Settings {
	return Settings{s.Shared.Clone(), maps.Clone(s.StorageUsage), cloneAll(s.Retired)}
}

// A Restore is one step in filling an empty cluster from another cluster's backup. Exactly one operation is set.
type Restore struct {
	// Of is the ID of the cluster that was backed up.
	Of    string     `json:"of"`
	Begin bool       `json:"begin,omitempty"`
	Open  *OpenStore `json:"open,omitempty"`
	Fill  *FillStore `json:"fill,omitempty"`
	// Share adds a token, a policy, a secret or a template without checks, or replaces the root key.
	Share *Change `json:"share,omitempty"`
	// End finishes the restore. Only its StorageUsage and Retired are read.
	End *Settings `json:"end,omitempty"`
}

// An OpenStore command creates a store, in which Node may pin chunks as an owner would. It has no effect, and its
// outcome has no Replicas, if the store is already complete, or if First names a shared image that the cluster already
// has.
type OpenStore struct {
	Store    string           `json:"store"`
	Node     string           `json:"node"`
	Replicas sandbox.Replicas `json:"replicas"`
	First    sandbox.Key      `json:"first"`
}

// A FillStore command adds sandboxes to an opened store. Their chunks were synced to the replicas that Version names.
type FillStore struct {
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
	case c.End != nil && s.Restoring == "":
		// This is a retry of the last step.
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
			s.StorageUsage[namespace] = s.StorageUsage[namespace].plus(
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

func (s *State) open(c OpenStore) Outcome {
	if s.store(c.Store) == nil && (c.First.Namespace != sandbox.ImageNamespace || s.row(c.First) == nil) {
		s.putStore(store{id: c.Store, storeReplicas: storeReplicas{s.intern(c.Replicas), 1}})
	} else if s.Loading[c.Store] == "" {
		return Outcome{}
	}
	s.Loading[c.Store] = c.Node
	return Outcome{Replicas: new(s.store(c.Store).replicas())}
}

func (s *State) fill(c FillStore, at time.Time) Outcome {
	st := s.store(c.Store)
	if st == nil {
		return failure(
			sandbox.SandboxNotFound.Errorf("a sandbox was deleted while it was being restored; repeat the restore"),
		)
	}
	outcome := Outcome{Replicas: new(st.replicas())}
	if s.Loading[c.Store] == "" {
		// This is a retry, and the store is already complete.
		return outcome
	}
	if c.Version != st.version {
		outcome.Err = sandbox.Public(ReplicasChanged.Errorf("the sandbox has other replicas now"))
		return outcome
	}
	for _, m := range c.Members {
		// A name may have been deleted and used again while the backups were taken. The later sandbox wins.
		was := s.row(m.Record.Key)
		if was != nil && was.Namespace != sandbox.ImageNamespace && was.store != c.Store &&
			was.createdAt < m.Record.CreatedAt.UnixMilli() {
			s.delete(*was, at)
		}
		if s.row(m.Record.Key) == nil {
			s.put(s.restoredRow(m, c.Store, at))
		}
	}
	if c.Last && len(s.members(s.store(c.Store))) > 0 {
		// A store without sandboxes stays in Loading, so that endRestore removes it.
		delete(s.Loading, c.Store)
	}
	return outcome
}

// restoredRow returns the row of a restored sandbox, which is asleep and has no owner. Its idle time starts again, so
// that deleteAfter does not delete the sandboxes of an old backup as they arrive.
func (s *State) restoredRow(m Member, store string, at time.Time) row {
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
			usage:      StorageUsage{ByteSeconds: m.Usage.ByteSeconds},
		},
	}
	if len(was.Snapshots) > 0 {
		r.snapshots = &was.Snapshots
	}
	if was.Driver != "" || len(was.Ports) > 0 || was.Revocations > 0 || was.NetworkPinned {
		r.extras = &extras{was.Driver, was.Ports, was.Revocations, was.NetworkPinned}
	}
	s.resize(&r, m.Usage.Bytes, at)
	return r
}

func (s *State) endRestore(was Settings, at time.Time) {
	for id := range s.Loading {
		if st := s.store(id); st != nil && len(s.members(st)) == 0 {
			s.requestSweeps(st)
			s.stores.delete(id)
			s.leaveSet(st.set)
		}
	}
	for namespace, usage := range was.StorageUsage {
		now := s.StorageUsage[namespace].plus(0, at)
		now.ByteSeconds += usage.ByteSeconds
		s.StorageUsage[namespace] = now
	}
	maps.Copy(s.Retired, was.Retired)
	s.Restoring = ""
	s.Loading = map[string]string{}
}
