// Package backups copies a running cluster into a file, restores an empty cluster from that file, and checks what a
// cluster stores.
//
// A backup is a sequence of frames, which package backup encodes. It has a Start frame, then the sandboxes, each
// node's logs, the shared images, the cluster's settings, and a Finish frame. A family is a sandbox and its forks,
// which share one store of chunks. A part is a header frame, such as a family's, followed by Data frames. A part ends
// with Whole, or with Void if its source failed midway and the reader must ignore the part.
//
// A backup stops no write and no sweep. Each family is copied as it is at some moment during the backup. If a sweep
// erases the files of that moment before they can be pinned, the family is copied again.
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
	// Share copies the images and base snapshots that this node's sandboxes have used to the cluster's shared store.
	Share func(context.Context) error
	Log   *slog.Logger
}

// Backups takes, restores and checks backups through one node.
type Backups struct {
	Config
	restoring sync.Mutex
	last      atomic.Int64
}

// These types are the values of frames, so their JSON names are part of the backup format.
type (
	start struct {
		Cluster   string    `json:"cluster"`
		Release   string    `json:"release"`
		StartedAt time.Time `json:"startedAt"`
		// Keyring is set if there are secrets, so that a restore without the right key fails at once.
		Keyring *placement.Keyring `json:"keyring,omitempty"`
		// Jurisdictions are those of the nodes whose files and logs the backup may have.
		Jurisdictions []string `json:"jurisdictions"`
		Buckets       []string `json:"buckets,omitempty"`
	}
	family struct {
		placement.Family
		// Holed says that the cluster had lost some of the family's chunks.
		Holed bool `json:"holed,omitempty"`
	}
	logsHeader struct {
		Jurisdiction string         `json:"jurisdiction"`
		Chain        string         `json:"chain,omitempty"`
		Readings     usage.Readings `json:"readings,omitempty"`
	}
)

// A loadRequest asks a node to store a family's chunks, which follow the request, and then to add the family's
// records. Of is the ID of the cluster that was backed up.
type loadRequest struct {
	Of string `json:"of"`
	family
}

var (
	exportStore = mesh.Transfer[storage.Contents]{Name: "store.export"}
	loadStore   = mesh.Transfer[loadRequest]{Name: "store.load"}
	shareImages = mesh.Method[struct{}, struct{}]{Name: "seeds.share", Lane: mesh.Repair}
)

// Serve returns a node's Backups, and starts to answer the requests of other nodes.
func Serve(cfg Config) *Backups {
	b := &Backups{Config: cfg}
	m := cfg.Registry.Members.Mesh()
	exportStore.Serve(m, func(ctx context.Context, c storage.Contents, _ io.Reader, w io.Writer) error {
		return b.Storage.Export(ctx, c, w)
	})
	loadStore.Serve(m, b.load)
	shareImages.Serve(m, func(ctx context.Context, _ string, _ struct{}) (struct{}, error) {
		return struct{}{}, b.Share(ctx)
	})
	b.serveChecks()
	return b
}

// Last returns when this process last took a backup without --partial, in Unix seconds, or 0 if it has taken none.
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

// maxOmissions is how many omissions a summary lists. Any more are only counted.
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

// omit records something that was left out, once.
func (t *tally) omit(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case len(t.summary.Omissions) == maxOmissions:
		t.more++
	case !slices.Contains(t.summary.Omissions, text):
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
