// Package chunks keeps immutable, content-addressed chunks on one node's disk.
//
// A DB holds many stores, and a caller reads and writes a store through a Pin. Put appends a chunk to a pack file: a
// large chunk to one of the store's own packs, and a small chunk to a pack that all stores share. Sync flushes the
// packs, and only then records the chunks in the index, which is a Pebble database.
//
// Sweep is the garbage collector. It keeps the chunks that a root or a Pin reaches, and erases the others. Memory and
// File are stores without a DB, for files that need not last.
package chunks

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/zstd"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxChunk bounds what a damaged record can make the decoder allocate.
const maxChunk = 4 << 20

// A Chunk is data, and the hashes of the chunks that it refers to. The references are kept apart from the data, so that
// sweeps and replication need not understand the data.
type Chunk struct {
	Refs []sandbox.Hash
	Data []byte
}

// header is the part of a chunk's encoding that comes before its data.
func (c Chunk) header() []byte {
	out := binary.AppendUvarint(make([]byte, 0, 4+32*len(c.Refs)), uint64(len(c.Refs)))
	for _, ref := range c.Refs {
		out = append(out, ref[:]...)
	}
	return out
}

// Hash returns the chunk's name: the SHA-256 of its encoding.
func (c Chunk) Hash() (h sandbox.Hash) {
	sum := sha256.New()
	sum.Write(c.header())
	sum.Write(c.Data)
	sum.Sum(h[:0])
	return h
}

var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(
			nil,
			zstd.WithEncoderLevel(zstd.SpeedFastest),
			zstd.WithEncoderCRC(false),
			zstd.WithWindowSize(512<<10),
		)
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(maxChunk))
		return d
	})
)

// A Record is a compressed chunk, as it is stored in a pack and sent between nodes.
type Record struct {
	Hash sandbox.Hash `json:"hash"`
	// Bytes are the hash, a 4-byte length, and a zstd frame of that length. A pack
	// can thus be read without the index.
	Bytes   []byte `json:"bytes"`
	HasRefs bool   `json:"hasRefs,omitempty"`
}

const recordHeader = 32 + 4

// Record encodes the chunk.
func (c Chunk) Record() Record { return c.record(c.Hash()) }

func (c Chunk) record(h sandbox.Hash) Record {
	plain := append(c.header(), c.Data...)
	out := make([]byte, recordHeader, recordHeader+len(plain)+64)
	copy(out, h[:])
	out = encoder().EncodeAll(plain, out)
	binary.BigEndian.PutUint32(out[32:], uint32(len(out)-recordHeader))
	return Record{h, out, len(c.Refs) > 0}
}

var errDamaged = errors.New("its bytes do not match its hash")

// Parse decodes a record's bytes, and checks that they are the chunk h.
func Parse(h sandbox.Hash, record []byte) (Chunk, error) {
	if len(record) < recordHeader {
		return Chunk{}, errDamaged
	}
	plain, err := decoder().DecodeAll(record[recordHeader:], nil)
	if err != nil || sha256.Sum256(plain) != h {
		return Chunk{}, errDamaged
	}
	count, n := binary.Uvarint(plain)
	// The count must have its shortest encoding, so that a chunk has only one hash.
	if n != len(binary.AppendUvarint(nil, count)) || count > uint64(len(plain)-n)/32 {
		return Chunk{}, errDamaged
	}
	c := Chunk{Refs: make([]sandbox.Hash, count), Data: plain[n+32*int(count):]}
	for i := range c.Refs {
		copy(c.Refs[i][:], plain[n+32*i:])
	}
	return c, nil
}

// Read reads and verifies the next record from a stream of records. At the end it returns io.EOF.
func Read(from io.Reader) (Record, Chunk, error) {
	record := make([]byte, recordHeader)
	if _, err := io.ReadFull(from, record); err != nil {
		return Record{}, Chunk{}, err
	}
	h := sandbox.Hash(record)
	size := min(binary.BigEndian.Uint32(record[32:]), 2*maxChunk)
	record = append(record, make([]byte, size)...)
	if _, err := io.ReadFull(from, record[recordHeader:]); err != nil && err != io.EOF {
		return Record{}, Chunk{}, err
	}
	c, err := Parse(h, record)
	if err != nil {
		return Record{}, c, sandbox.InvalidArchive.Errorf("chunk %.12s is damaged: %v", h, err)
	}
	return Record{h, record, len(c.Refs) > 0}, c, nil
}
