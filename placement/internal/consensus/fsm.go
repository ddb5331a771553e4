package consensus

import (
	"cmp"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"
	"github.com/klauspost/compress/zstd"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// fsm adapts the state machine to Raft, and guards it with a lock so that other goroutines can read it.
type fsm struct {
	fail func(error)

	mu      sync.RWMutex
	state   *state.State
	applied uint64
	shared  chan struct{} // closed when state.Shared changes
	// broken is set by an entry or a snapshot that this build cannot read. No later entry is applied, and no snapshot
	// is taken, so the entry stays in the log for an upgraded build.
	broken error
}

func newFSM(fail func(error)) *fsm {
	return &fsm{fail: fail, state: state.New(), shared: make(chan struct{})}
}

func (f *fsm) Apply(log *raft.Log) any {
	var entry state.Entry
	err := codec.UnmarshalStrict(log.Data, &entry)
	f.mu.Lock()
	defer f.mu.Unlock()
	if entry.Version != state.Version {
		err = fmt.Errorf("it has format %d and this build reads format %d", entry.Version, state.Version)
	}
	if f.broken == nil && err != nil {
		f.broken = fmt.Errorf("log entry %d cannot be applied: %w; upgrade sandbar", log.Index, err)
	}
	if f.broken != nil {
		f.fail(f.broken)
		return f.broken
	}
	version := f.state.Version
	outcomes := make([]state.Outcome, len(entry.Commands))
	for i, c := range entry.Commands {
		outcomes[i] = f.state.Apply(c, entry.At)
	}
	f.applied = log.Index
	if f.state.Version != version {
		f.announce()
	}
	return outcomes
}

func (f *fsm) announce() {
	close(f.shared)
	f.shared = make(chan struct{})
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return fsmSnapshot(f.state.Freeze()), f.broken
}

func (f *fsm) Restore(from io.ReadCloser) error {
	defer from.Close()
	plain, err := zstd.NewReader(from, zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer plain.Close()
	f.mu.Lock()
	// The old state is dropped first, so that two states are never in memory at once.
	f.state = state.New()
	f.mu.Unlock()
	restored, err := state.Read(plain)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.broken = err
	if err != nil {
		// The state machine stays broken until another snapshot is read.
		return err
	}
	f.state = restored
	f.announce()
	return nil
}

// An fsmSnapshot writes the state as it was when Raft asked for a snapshot.
type fsmSnapshot func(io.Writer) error

func (write fsmSnapshot) Persist(sink raft.SnapshotSink) error {
	packed, err := zstd.NewWriter(sink, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1))
	if err == nil {
		err = cmp.Or(write(packed), packed.Close())
	}
	if err != nil {
		sink.Cancel()
		return err
	}
	return sink.Close()
}

func (fsmSnapshot) Release() {}
