package chunks

import (
	"bytes"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Memory is a store that is never swept and never reaches the disk.
type Memory struct {
	// Limit bounds the bytes of all chunks that are ever put, including the chunks of overwritten data.
	Limit int64

	mu     sync.Mutex
	chunks map[sandbox.Hash]Chunk
	size   int64
}

func (m *Memory) Get(h sandbox.Hash) (Chunk, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, ok := m.chunks[h]
	if !ok {
		return c, sandbox.Corrupt.Errorf("chunk %.12s is not in memory", h)
	}
	return c, nil
}

func (m *Memory) Put(c Chunk) (sandbox.Hash, error) {
	h := c.Hash()
	m.mu.Lock()
	defer m.mu.Unlock()
	if _, ok := m.chunks[h]; !ok {
		if m.chunks == nil {
			m.chunks = map[sandbox.Hash]Chunk{}
		}
		m.chunks[h] = Chunk{Refs: c.Refs, Data: bytes.Clone(c.Data)}
		m.size += int64(len(c.Data) + 32*len(c.Refs) + 128)
	}
	return h, nil
}

func (m *Memory) PutRecord(r Record) error {
	c, err := Parse(r.Hash, r.Bytes)
	if err == nil {
		_, err = m.Put(c)
	}
	return err
}

func (m *Memory) Admit(n int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.size+n > m.Limit {
		return sandbox.QuotaExceeded.Errorf(
			"a run without a sandbox may write %d MiB; use a named sandbox for more",
			m.Limit>>20,
		)
	}
	return nil
}

func (m *Memory) Hold(sandbox.Hash)              {}
func (m *Memory) Sync() error                    { return nil }
func (m *Memory) Lost() error                    { return nil }
func (m *Memory) Another(...sandbox.Hash) Handle { return m }
func (m *Memory) Release()                       {}
