// Package raftlog keeps Raft's log and votes in a Pebble database. Pebble's file system can be replaced, which lets
// tests simulate a loss of power.
package raftlog

import (
	"context"
	"encoding/binary"
	"fmt"
	"log/slog"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/hashicorp/raft"

	"github.com/sandbar-edge/sandbar/internal/disk"
)

// A key starts with entryPrefix for a log entry, or with stablePrefix for one of Raft's own values, such as a vote. The
// value of a log entry is an entryHeader followed by the entry's data.
const (
	formatVersion = 2
	entryPrefix   = 'e'
	stablePrefix  = 's'
)

type entryHeader struct {
	Term uint64
	Type raft.LogType
}

// A Store is a raft.LogStore and a raft.StableStore.
type Store struct {
	db    *pebble.DB
	guard *disk.Guard
	// written counts the bytes of the entries that have been stored since Open.
	written atomic.Int64
}

// Open opens or creates the store in dir.
func Open(fs vfs.FS, dir string, guard *disk.Guard, log *slog.Logger) (*Store, error) {
	db, err := disk.OpenDB(fs, dir, formatVersion, log)
	return &Store{db: db, guard: guard}, err
}

func (s *Store) Close() error { return s.db.Close() }

func entryKey(index uint64) []byte { return binary.BigEndian.AppendUint64([]byte{entryPrefix}, index) }

func (s *Store) FirstIndex() (uint64, error) { return s.edge((*pebble.Iterator).First) }
func (s *Store) LastIndex() (uint64, error)  { return s.edge((*pebble.Iterator).Last) }

func (s *Store) edge(seek func(*pebble.Iterator) bool) (uint64, error) {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{entryPrefix}, UpperBound: []byte{entryPrefix + 1}})
	if err != nil {
		return 0, err
	}
	defer it.Close()
	if !seek(it) {
		return 0, it.Error()
	}
	return binary.BigEndian.Uint64(it.Key()[1:]), nil
}

func (s *Store) GetLog(index uint64, entry *raft.Log) error {
	value, err := disk.Get(s.db, entryKey(index))
	if err != nil {
		return err
	}
	if value == nil {
		return raft.ErrLogNotFound
	}
	var header entryHeader
	n, err := binary.Decode(value, binary.BigEndian, &header)
	if err != nil {
		return fmt.Errorf("log entry %d: %w", index, err)
	}
	*entry = raft.Log{Index: index, Term: header.Term, Type: header.Type, Data: value[n:]}
	return nil
}

func (s *Store) StoreLog(entry *raft.Log) error { return s.StoreLogs([]*raft.Log{entry}) }

func (s *Store) StoreLogs(entries []*raft.Log) error {
	s.guard.Free()
	batch := s.db.NewBatch()
	defer batch.Close()
	for _, entry := range entries {
		value, _ := binary.Append(nil, binary.BigEndian, entryHeader{entry.Term, entry.Type})
		batch.Set(entryKey(entry.Index), append(value, entry.Data...), nil)
	}
	s.written.Add(int64(batch.Len()))
	return batch.Commit(pebble.Sync)
}

// Written returns the bytes of the entries that have been stored since the store was opened.
func (s *Store) Written() int64 { return s.written.Load() }

// LatestWithin counts how many of the latest entries fit in the given number of bytes. It counts up to limit.
func (s *Store) LatestWithin(bytes int64, limit uint64) (count uint64, _ error) {
	it, err := s.db.NewIter(&pebble.IterOptions{LowerBound: []byte{entryPrefix}, UpperBound: []byte{entryPrefix + 1}})
	if err != nil {
		return 0, err
	}
	for valid := it.Last(); valid && count < limit; valid = it.Prev() {
		bytes -= int64(len(it.Value()))
		if bytes < 0 {
			break
		}
		count++
	}
	return count, it.Close()
}

// Shrink returns the space of deleted entries to the file system. Pebble would do so only after many more writes.
func (s *Store) Shrink(ctx context.Context) error {
	first, err := s.FirstIndex()
	if err != nil || first == 0 {
		return err
	}
	return s.db.Compact(ctx, entryKey(0), entryKey(first), false)
}

func (s *Store) DeleteRange(first, last uint64) error {
	return s.db.DeleteRange(entryKey(first), entryKey(last+1), pebble.Sync)
}

// Clear removes every entry and vote.
func (s *Store) Clear() error {
	return s.db.DeleteRange([]byte{entryPrefix}, []byte{stablePrefix + 1}, pebble.Sync)
}

func stableKey(key []byte) []byte { return append([]byte{stablePrefix}, key...) }

func (s *Store) Set(key, value []byte) error    { return s.db.Set(stableKey(key), value, pebble.Sync) }
func (s *Store) Get(key []byte) ([]byte, error) { return disk.Get(s.db, stableKey(key)) }

func (s *Store) SetUint64(key []byte, value uint64) error {
	return s.Set(key, binary.BigEndian.AppendUint64(nil, value))
}

func (s *Store) GetUint64(key []byte) (uint64, error) {
	value, err := s.Get(key)
	if len(value) != 8 {
		return 0, err
	}
	return binary.BigEndian.Uint64(value), nil
}
