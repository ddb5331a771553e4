package tree

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// countingChunks is a store in memory that counts the chunks that are put.
type countingChunks struct {
	chunks.Memory
	puts int
}

func (c *countingChunks) Put(chunk chunks.Chunk) (sandbox.Hash, error) {
	c.puts++
	return c.Memory.Put(chunk)
}

// must returns an entry from an operation that cannot fail on a store in memory.
func must(e Entry, err error) Entry {
	if err != nil {
		panic(err)
	}
	return e
}

// largeDir returns a saved directory of 5,000 empty files, which needs three levels of the B-tree.
func largeDir(c Chunks) Entry {
	dir := Entry{Kind: Dir}
	for i := range 5000 {
		dir = must(dir.With(c, fmt.Sprintf("%04d", i), &Entry{Kind: File}))
	}
	return must(dir.Save(c))
}

func TestAChangeInALargeDirectoryRewritesOneChunkOfEachLevel(t *testing.T) {
	c := &countingChunks{}
	before := largeDir(c)
	c.puts = 0
	after := must(must(before.With(c, "2500", &Entry{Kind: File, Size: 7})).Save(c))
	if c.puts != 3 || after.Count != 5000 || after.Size != 7 {
		t.Errorf("%d chunks were put; the directory has %d entries and %d bytes", c.puts, after.Count, after.Size)
	}
	if old, _ := before.Lookup(c, "2500"); old.Size != 0 {
		t.Error("the change reached the earlier version")
	}
}

func TestDiffListsExactlyTheChangedPathsInOrder(t *testing.T) {
	c := &chunks.Memory{}
	inner := largeDir(c)
	before := must(must(Entry{Kind: Dir}.With(c, "dir", &inner)).Save(c))
	after := must(before.Graft(c, []string{"dir", "0007"}, nil, 0))
	after = must(after.Graft(c, []string{"dir", "2500"}, &Entry{Kind: File, Mode: 0o600}, 0))
	after = must(after.Graft(c, []string{"dir", "4000a"}, &Entry{Kind: File}, 0))

	var got []string
	err := Diff(c, "/", before, must(after.Save(c)), func(path string, was, is *Entry) error {
		got = append(got, fmt.Sprint(path, " ", was != nil, is != nil))
		return nil
	})
	want := []string{"/dir true true", "/dir/0007 true false", "/dir/2500 true true", "/dir/4000a false true"}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestTwoVersionsThatAppendToOneBlockKeepTheirOwnBytes(t *testing.T) {
	c := &chunks.Memory{}
	// The second write appends, which leaves spare capacity in the block's array.
	base := must(must(Entry{Kind: File}.WriteAt(c, []byte("a"), 0)).WriteAt(c, []byte("b"), 1))
	left := must(base.WriteAt(c, []byte("L"), 2))
	right := must(base.WriteAt(c, []byte("R"), 2))
	for want, file := range map[string]Entry{"ab": base, "abL": left, "abR": right} {
		data := make([]byte, 8)
		if n, err := file.ReadAt(c, data, 0); string(data[:n]) != want {
			t.Errorf("got %q, %v; want %q", data[:n], err, want)
		}
	}
}

func TestEqualContentHasOneRootHoweverItWasWritten(t *testing.T) {
	c := &chunks.Memory{}
	content := append(make([]byte, 2*BlockSize), "end"...)
	filled := must(Entry{Kind: File}.Fill(c, bytes.NewReader(content), func(int64) error { return nil }))

	sparse := must(Entry{Kind: File}.WriteAt(c, []byte("endless"), 2*BlockSize))
	sparse = must(must(sparse.WriteAt(c, []byte("far"), 1000*BlockSize)).Save(c))
	sparse = must(must(sparse.Truncate(c, int64(len(content)))).Save(c))
	if sparse.Ref() != filled.Ref() || filled.Ref().IsZero() {
		t.Errorf("the roots are %.12s and %.12s", sparse.Ref(), filled.Ref())
	}
}
