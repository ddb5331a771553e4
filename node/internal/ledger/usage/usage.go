// Package usage meters what each sandbox has used on this node. A sandbox's usage is the sum over every node that has
// owned it.
//
// Add counts in memory, and Save adds those counts to a database. The database has one reading for each sandbox and
// node. A reading only ever rises, so a node can adopt another node's readings any number of times, by keeping the
// larger value.
package usage

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/disk"
)

// A key is a sandbox's ID, "/" and a node's ID. Its value is Totals, as CBOR.
const formatVersion = 1

// Totals are what a sandbox or a namespace has used. They only ever rise.
type Totals struct {
	Runs              int64   `json:"runs"`
	CPUMs             float64 `json:"cpuMs" doc:"The processor time of isolates, VMs, code scans and terminal screens. Time spent waiting is not counted"`
	WallMs            float64 `json:"wallMs" doc:"The total duration of runs"`
	MemoryByteSeconds float64 `json:"memoryByteSeconds" doc:"The memory that isolates and VMs held, multiplied by the time for which they held it"`
	BytesRead         int64   `json:"bytesRead" doc:"The bytes of files and archives that were downloaded"`
	BytesWritten      int64   `json:"bytesWritten" doc:"The bytes of files and archives that were uploaded"`
	EgressBytes       int64   `json:"egressBytes" doc:"The bytes that were sent through the egress gate"`
	IngressBytes      int64   `json:"ingressBytes" doc:"The bytes that were received through the egress gate"`
}

// Plus returns the sum.
func (t Totals) Plus(u Totals) Totals {
	return Totals{
		t.Runs + u.Runs,
		t.CPUMs + u.CPUMs,
		t.WallMs + u.WallMs,
		t.MemoryByteSeconds + u.MemoryByteSeconds,
		t.BytesRead + u.BytesRead,
		t.BytesWritten + u.BytesWritten,
		t.EgressBytes + u.EgressBytes,
		t.IngressBytes + u.IngressBytes,
	}
}

// Later returns the later of two readings of one meter.
func (t Totals) Later(u Totals) Totals {
	return Totals{
		max(t.Runs, u.Runs),
		max(t.CPUMs, u.CPUMs),
		max(t.WallMs, u.WallMs),
		max(t.MemoryByteSeconds, u.MemoryByteSeconds),
		max(t.BytesRead, u.BytesRead),
		max(t.BytesWritten, u.BytesWritten),
		max(t.EgressBytes, u.EgressBytes),
		max(t.IngressBytes, u.IngressBytes),
	}
}

// OfNamespace returns the ID under which a whole namespace is metered. Its readings outlast its sandboxes.
func OfNamespace(namespace string) string { return "@" + namespace }

// Readings are totals by key.
type Readings map[string]Totals

// A Meter holds this node's totals, and any that it has taken over from other nodes.
type Meter struct {
	node string

	saving sync.Mutex // guards db, and is taken before mu
	db     *pebble.DB

	mu      sync.Mutex
	unsaved Readings // to be added
}

// Open opens the meter of the node with an ID.
func Open(fs vfs.FS, dir, node string, log *slog.Logger) (*Meter, error) {
	db, err := disk.OpenDB(fs, dir, formatVersion, log)
	return &Meter{node: node, db: db, unsaved: Readings{}}, err
}

// Add adds to a sandbox's totals. The addition is durable after the next Save.
func (m *Meter) Add(sandboxID string, t Totals) {
	key := sandboxID + "/" + m.node
	m.mu.Lock()
	defer m.mu.Unlock()
	m.unsaved[key] = m.unsaved[key].Plus(t)
}

// Save makes what has been added durable.
func (m *Meter) Save() error { return m.saveThen(func() error { return nil }) }

var errClosed = errors.New("the meter is closed")

// saveThen saves, and then calls use with the database locked.
func (m *Meter) saveThen(use func() error) error {
	m.saving.Lock()
	defer m.saving.Unlock()
	if m.db == nil {
		return errClosed
	}
	m.mu.Lock()
	unsaved := m.unsaved
	m.unsaved = Readings{}
	m.mu.Unlock()
	if err := m.merge(unsaved, Totals.Plus); err != nil {
		return err
	}
	return use()
}

func (m *Meter) merge(readings Readings, combine func(was, with Totals) Totals) error {
	if len(readings) == 0 {
		return nil
	}
	batch := m.db.NewBatch()
	defer batch.Close()
	for key, t := range readings {
		var was Totals
		value, err := disk.Get(m.db, []byte(key))
		if value != nil {
			err = codec.Unmarshal(value, &was)
		}
		if err != nil {
			return err
		}
		value, _ = codec.Marshal(combine(was, t))
		batch.Set([]byte(key), value, nil)
	}
	return batch.Commit(pebble.Sync)
}

// rangeOf returns the bounds of a sandbox's keys. The character after "/" is "0".
func rangeOf(sandboxID string) (from, before string) { return sandboxID + "/", sandboxID + "0" }

// Of returns the readings of one sandbox.
func (m *Meter) Of(sandboxID string) (Readings, error) {
	from, before := rangeOf(sandboxID)
	readings, _, err := m.scan(from, before, 1<<16)
	return readings, err
}

// Page returns readings from a key on, and the key to go on from, which is empty at the end.
func (m *Meter) Page(from string) (Readings, string, error) { return m.scan(from, "\xff", 10_000) }

func (m *Meter) scan(from, before string, limit int) (readings Readings, next string, _ error) {
	readings = Readings{}
	err := m.saveThen(func() error {
		it, err := m.db.NewIter(&pebble.IterOptions{LowerBound: []byte(max(from, "\x01")), UpperBound: []byte(before)})
		if err != nil {
			return err
		}
		for it.First(); it.Valid() && err == nil && next == ""; it.Next() {
			var t Totals
			err = codec.Unmarshal(it.Value(), &t)
			if len(readings) == limit {
				next = string(it.Key())
			} else {
				readings[string(it.Key())] = t
			}
		}
		return errors.Join(err, it.Close())
	})
	return readings, next, err
}

// Adopt takes over readings from another node's meter.
func (m *Meter) Adopt(readings Readings) error {
	return m.saveThen(func() error { return m.merge(readings, Totals.Later) })
}

// Forget drops the readings of a sandbox that has been deleted.
func (m *Meter) Forget(sandboxID string) error {
	m.mu.Lock()
	delete(m.unsaved, sandboxID+"/"+m.node)
	m.mu.Unlock()
	m.saving.Lock()
	defer m.saving.Unlock()
	if m.db == nil {
		return nil
	}
	from, before := rangeOf(sandboxID)
	it, err := m.db.NewIter(&pebble.IterOptions{LowerBound: []byte(from), UpperBound: []byte(before)})
	if err != nil {
		return err
	}
	for it.First(); it.Valid() && err == nil; it.Next() {
		err = m.db.Delete(it.Key(), pebble.NoSync)
	}
	return errors.Join(err, it.Close())
}

// Close saves and closes the meter.
func (m *Meter) Close() error {
	return m.saveThen(func() error {
		defer func() { m.db = nil }()
		return m.db.Close()
	})
}
