// Package backups copies a cluster into a file while it serves, fills an empty one from that, and checks
// what is stored.
//
// A backup stops no sweep and no write. Each family is copied as it is at some moment between the
// start and the end, and again if its files of that moment were erased before they could be pinned.
package backups

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sandbar-edge/sandbar/internal/backup"
	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/gate"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/handoff"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/storage"
)

// Config is what Backups need of their node.
type Config struct {
	Registry *placement.Registry
	Storage  *storage.Storage
	Logs     handoff.Logs
	Gate     *gate.Gate
	// Share puts the seeds and images that this node's sandboxes have used on the shelf.
	Share func(context.Context) error
	Log   *slog.Logger
}

// Backups are one node's part in all that.
type Backups struct {
	Config
	restoring sync.Mutex
	last      atomic.Int64
}

// These are the frames' values, and so part of the format.
type (
	start struct {
		Cluster   string    `json:"cluster"`
		Release   string    `json:"release"`
		StartedAt time.Time `json:"startedAt"`
		// Keyring is set if there are secrets, so that a restore can tell at once that it cannot open them.
		Keyring *placement.Keyring `json:"keyring,omitempty"`
		// Jurisdictions are those of the nodes whose files and logs it may have.
		Jurisdictions []string `json:"jurisdictions"`
		Buckets       []string `json:"buckets,omitempty"`
	}
	family struct {
		placement.Family
		// Holed says that the cluster had lost some of its chunks.
		Holed bool `json:"holed,omitempty"`
	}
	logged struct {
		Jurisdiction string         `json:"jurisdiction"`
		Chain        string         `json:"chain,omitempty"`
		Readings     usage.Readings `json:"readings,omitempty"`
	}
)

// loading asks a node to put a family's chunks, which follow, and then to add its records.
type loading struct {
	Of string `json:"of"`
	family
}

var (
	exportStore = mesh.Transfer[storage.Contents]{Name: "store.export"}
	loadStore   = mesh.Transfer[loading]{Name: "store.load"}
	shareSeeds  = mesh.Method[struct{}, struct{}]{Name: "seeds.share", Lane: mesh.Repair}
)

// Serve answers the other nodes.
func Serve(cfg Config) *Backups {
	b := &Backups{Config: cfg}
	m := cfg.Registry.Members.Mesh()
	exportStore.Serve(m, func(ctx context.Context, c storage.Contents, _ io.Reader, w io.Writer) error {
		return b.Storage.Export(ctx, c, w)
	})
	loadStore.Serve(m, b.load)
	shareSeeds.Serve(m, func(ctx context.Context, _ string, _ struct{}) (struct{}, error) {
		return struct{}{}, b.Share(ctx)
	})
	b.serveChecks()
	return b
}

// Last is when a backup through this process that was not partial last succeeded, in Unix seconds, or 0.
func (b *Backups) Last() int64 { return b.last.Load() }

func contentsOf(f placement.Family) storage.Contents {
	return storage.Contents{Store: f.Store, Replicas: f.Replicas, Roots: f.Roots()}
}

func nameOf(f placement.Family) string {
	r := f.Members[0].Record
	if len(f.Members) > 1 {
		return fmt.Sprintf("sandbox %q of namespace %q, or its forks", r.Name, r.Namespace)
	}
	return fmt.Sprintf("sandbox %q of namespace %q", r.Name, r.Namespace)
}

// maxOmissions are listed, and the rest counted.
const maxOmissions = 1000

// A tally gathers a summary from many goroutines.
type tally struct {
	mu      sync.Mutex
	summary backup.Summary
	more    int
}

func (t *tally) add(f placement.Family) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if j := f.Replicas.Jurisdiction; j != "" && !slices.Contains(t.summary.Jurisdictions, j) {
		t.summary.Jurisdictions = append(t.summary.Jurisdictions, j)
	}
	if len(f.Members) > 0 && !f.IsSharedImage() {
		t.summary.Sandboxes += len(f.Members)
		for _, member := range f.Members {
			if member.Record.Awake && member.Record.Driver != "" {
				t.summary.AwakeVMs++
			}
		}
	}
}

func (t *tally) addLogs(jurisdiction string) {
	t.add(placement.Family{Replicas: sandbox.Replicas{Jurisdiction: jurisdiction}})
}

func (t *tally) omit(format string, args ...any) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if text := fmt.Sprintf(format, args...); len(t.summary.Omissions) == maxOmissions {
		t.more++
	} else if !slices.Contains(t.summary.Omissions, text) {
		t.summary.Omissions = append(t.summary.Omissions, text)
	}
}

func (t *tally) total() backup.Summary {
	slices.Sort(t.summary.Jurisdictions)
	if t.more > 0 {
		t.summary.Omissions = append(t.summary.Omissions, fmt.Sprintf("and %d more", t.more))
	}
	return t.summary
}
