package placement

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// fsm adapts the state machine to Raft, and lets others read it.
type fsm struct {
	mu    sync.RWMutex
	state *state.State
	// broken is set by an entry that this build cannot read. Nothing is applied
	// after it, and no snapshot drops it from the log.
	broken error
}

func (f *fsm) Apply(entry *raft.Log) any {
	var c state.Command
	err := json.Unmarshal(entry.Data, &c)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.broken == nil && (err != nil || c.Version != state.Version) {
		f.broken = fmt.Errorf("log entry %d has format %d and this build reads format %d; upgrade sandbar", entry.Index, c.Version, state.Version)
	}
	if f.broken != nil {
		return state.Outcome{Err: f.broken}
	}
	return f.state.Apply(entry.Index, c)
}

func (f *fsm) Snapshot() (raft.FSMSnapshot, error) {
	f.mu.RLock()
	defer f.mu.RUnlock()
	return frozen(f.state.Freeze()), f.broken
}

func (f *fsm) Restore(from io.ReadCloser) error {
	defer from.Close()
	restored, err := state.Read(from)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.state = restored
	return nil
}

type frozen func(io.Writer) error

func (write frozen) Persist(sink raft.SnapshotSink) error {
	buffered := bufio.NewWriter(sink)
	if err := cmp.Or(write(buffered), buffered.Flush()); err != nil {
		sink.Cancel()
		return err
	}
	return sink.Close()
}

func (frozen) Release() {}
