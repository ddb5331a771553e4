package oci

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Past bombBytes, a layer may grow to bombRatio times its compressed size. Real ones grow about 3 times.
const bombBytes, bombRatio = 256 << 20, 200

// A Layer is a tar archive that is not compressed.
type Layer struct {
	Digest string
	*io.SectionReader
}

// A Spool holds decompressed data in temporary files, which are unlinked as soon as they are created.
type Spool struct {
	Dir string
	// Limit bounds the layers of an image together.
	Limit int64
	// Admit fails if the disk has no more room.
	Admit func() error

	files []*os.File
}

// Close frees the files.
func (s *Spool) Close() {
	for _, f := range s.files {
		f.Close()
	}
}

// Keep stores what fill writes, and returns a reader of it.
func (s *Spool) Keep(fill func(io.Writer) error) (*io.SectionReader, error) {
	f, err := os.CreateTemp(s.Dir, "layer")
	if err != nil {
		return nil, err
	}
	s.files = append(s.files, f)
	if err := cmp.Or(os.Remove(f.Name()), fill(f)); err != nil {
		return nil, err
	}
	size, err := f.Seek(0, io.SeekCurrent)
	return io.NewSectionReader(f, 0, size), err
}

// A compressedBlob adapts a stream to the interface that go-containerregistry needs in order to decompress it.
type compressedBlob struct{ io.Reader }

func (s compressedBlob) Compressed() (io.ReadCloser, error) { return io.NopCloser(s.Reader), nil }
func (compressedBlob) Digest() (v1.Hash, error)             { return v1.Hash{}, nil }
func (compressedBlob) Size() (int64, error)                 { return -1, nil }
func (compressedBlob) MediaType() (types.MediaType, error)  { return types.OCILayer, nil }

// A checkedCounter counts the bytes that are written to it, and fails once check fails.
type checkedCounter struct {
	bytes atomic.Int64 // zstd reads ahead, in a goroutine
	check func(bytes int64) error
}

func (c *checkedCounter) Write(p []byte) (int, error) {
	return len(p), c.check(c.bytes.Add(int64(len(p))))
}

// inflate decompresses a stream into the spool, and copies the result to also. The stream may be gzip, zstd or
// uncompressed. Before is how many bytes of the spool's limit are already used.
func (s *Spool) inflate(ctx context.Context, from io.Reader, before int64, also io.Writer) (*io.SectionReader, error) {
	in := &checkedCounter{check: func(bytes int64) error {
		if bytes > s.Limit {
			return s.tooLarge()
		}
		return context.Cause(ctx)
	}}
	from = io.TeeReader(bufio.NewReaderSize(from, sandbox.BlockSize), in)
	// CompressedToLayer cannot fail.
	layer, _ := partial.CompressedToLayer(compressedBlob{from})
	plain, err := layer.Uncompressed()
	if err != nil {
		return nil, err
	}
	defer plain.Close()
	out := &checkedCounter{check: func(bytes int64) error {
		if before+bytes > s.Limit {
			return s.tooLarge()
		}
		if read := in.bytes.Load(); bytes > bombBytes && bytes/bombRatio > read {
			return fmt.Errorf("it is a decompression bomb: %d KiB of it have grown to %d MiB", read>>10, bytes>>20)
		}
		return cmp.Or(context.Cause(ctx), s.Admit())
	}}
	return s.Keep(func(f io.Writer) error {
		_, err := io.CopyBuffer(io.MultiWriter(out, f, also), struct{ io.Reader }{plain}, make([]byte, 1<<20))
		return err
	})
}

func (s *Spool) tooLarge() error {
	return fmt.Errorf("it unpacks to more than the limit of %d MiB", s.Limit>>20)
}

// Layers fetches the image's layers, and verifies the digest of each, both compressed and decompressed.
func (i *Image) Layers(ctx context.Context, spool *Spool, log io.Writer) (layers []Layer, _ error) {
	var total int64
	for n, b := range i.blobs {
		content, err := b.fetch(ctx, spool, total, i.diffIDs[n])
		if err != nil {
			return nil, fmt.Errorf("layer %d: %w", n+1, err)
		}
		layers, total = append(layers, Layer{i.diffIDs[n].String(), content}), total+content.Size()
		fmt.Fprintf(
			log,
			"Layer %d of %d: %.12s, %.1f MiB\n",
			n+1,
			len(i.blobs),
			i.diffIDs[n].Hex,
			float64(content.Size())/(1<<20),
		)
	}
	return layers, nil
}

func (b blob) fetch(ctx context.Context, spool *Spool, before int64, diffID v1.Hash) (*io.SectionReader, error) {
	from, err := b.open()
	if err != nil {
		return nil, err
	}
	defer from.Close()
	outer := sha256.New()
	inner := sha256.New()
	content, err := spool.inflate(ctx, io.TeeReader(from, outer), before, inner)
	if err != nil {
		return nil, err
	}
	for want, got := range map[*v1.Hash][]byte{&b.digest: outer.Sum(nil), &diffID: inner.Sum(nil)} {
		if want.Hex != fmt.Sprintf("%x", got) && (want == &diffID || *want != v1.Hash{}) {
			return nil, fmt.Errorf("it has the wrong digest: sha256:%x, where the image says %s", got, want)
		}
	}
	return content, nil
}
