package storage

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
	"github.com/sandbar-edge/sandbar/storage/internal/replicas"
	"github.com/sandbar-edge/sandbar/storage/internal/tree"
)

// Contents name the chunks that some roots of a store reach.
type Contents = replicas.Contents

// Export writes the chunks of c. If some are lost, it writes the rest and then fails with Corrupt.
func (s *Storage) Export(ctx context.Context, c Contents, to io.Writer) error {
	lost, err := s.replicas.Walk(ctx, c, func(_ *chunks.Pin, r chunks.Record, _ bool) error {
		_, err := to.Write(r.Bytes)
		return err
	})
	if len(lost) > 0 {
		return chunks.Lost(c.Store, lost[0], errors.New("no node has it"))
	}
	return err
}

// Import reads what Export wrote into a new store, and calls commit once the chunks are on enough replicas. Incomplete
// says that Export failed with Corrupt, so missing chunks are expected.
func (s *Storage) Import(c Contents, from io.Reader, incomplete bool, commit replicas.Commit) error {
	if len(c.Roots) > 0 {
		return s.replicas.Load(c, from, incomplete, commit)
	}
	for {
		now, committed, err := commit(sandbox.Hash{}, c.Replicas.Version)
		c.Replicas = now
		if committed || err != nil {
			return err
		}
	}
}

// Checked is what Check found.
type Checked struct {
	Chunks   int64 `json:"chunks"`
	Bytes    int64 `json:"bytes"`
	Repaired int64 `json:"repaired"`
	// Damaged lists, for each root that reaches a lost chunk, some of the affected paths.
	Damaged map[sandbox.Hash][]string `json:"damaged,omitempty"`
}

// Check reads this node's whole copy of c, and fetches the chunks that are missing or damaged.
func (s *Storage) Check(ctx context.Context, c Contents) (found Checked, _ error) {
	lost, err := s.replicas.Walk(ctx, c, func(pin *chunks.Pin, r chunks.Record, fetched bool) error {
		found.Chunks = found.Chunks + 1
		found.Bytes = found.Bytes + int64(len(r.Bytes))
		if !fetched {
			return nil
		}
		if err := pin.Admit(int64(len(r.Bytes))); err != nil {
			return err
		}
		found.Repaired++
		return cmp.Or(pin.PutRecord(r), pin.Sync())
	})
	if len(lost) == 0 {
		return found, err
	}
	_, handle, err := s.replicas.Link("", c.Store, c.Replicas, sandbox.Hash{})
	if err != nil {
		return found, err
	}
	defer handle.Release()
	found.Damaged = tree.Damaged(handle, c.Roots, lost)
	return found, nil
}

// CheckLocal is Check for the node's own workspace, which has no other copy.
func (s *Storage) CheckLocal(ctx context.Context) (Checked, error) {
	for {
		root, err := s.db.Head(localStore)
		if err != nil {
			return Checked{}, err
		}
		pin := s.db.Pin(localStore, root)
		defer pin.Release()
		if now, _ := s.db.Head(localStore); now == root {
			// The root was still the head after it was pinned, so no sweep can have begun to remove it.
			return s.Check(ctx, Contents{Store: localStore, Roots: []sandbox.Hash{root}})
		}
	}
}

// ClearLocal empties the Local workspace in the data directory of a stopped node.
func ClearLocal(cfg Config) error {
	db, err := chunks.Open(cfg.FS, cfg.Dir, cfg.Guard, cfg.Log)
	if err != nil {
		return err
	}
	return errors.Join(db.SetHead(localStore, sandbox.Hash{}), db.Close())
}
