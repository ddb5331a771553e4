package bucket

import (
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage/internal/chunks"
)

// fakeS3 serves the four calls that a Bucket makes, for a bucket named "bucket".
type fakeS3 struct {
	mu      sync.Mutex
	objects map[string][]byte
}

func (s *fakeS3) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := strings.TrimPrefix(r.URL.Path, "/bucket/")
	switch {
	case r.Method == http.MethodPut:
		s.objects[key], _ = io.ReadAll(r.Body)
	case r.Method == http.MethodDelete:
		delete(s.objects, key)
		w.WriteHeader(http.StatusNoContent)
	case key == "":
		fmt.Fprint(w, "<ListBucketResult>")
		for _, name := range slices.Sorted(maps.Keys(s.objects)) {
			fmt.Fprintf(w, "<Contents><Key>%s</Key><Size>%d</Size></Contents>", name, len(s.objects[name]))
		}
		fmt.Fprint(w, "</ListBucketResult>")
	case s.objects[key] == nil:
		http.Error(w, "<Error><Code>NoSuchKey</Code></Error>", http.StatusNotFound)
	default:
		http.ServeContent(w, r, key, time.Unix(1e9, 0), bytes.NewReader(s.objects[key]))
	}
}

func TestASweepErasesGarbageAndAnOlderCatalogStillFindsTheRest(t *testing.T) {
	server := httptest.NewServer(&fakeS3{objects: map[string][]byte{}})
	defer server.Close()
	client, _ := minio.New(server.Listener.Addr().String(), &minio.Options{Region: "any"})
	b := &Bucket{client: client, name: "bucket"}
	ctx := t.Context()

	kept := chunks.Chunk{Data: []byte("kept")}
	garbage := chunks.Chunk{Data: []byte("garbage")}
	root := chunks.Chunk{Refs: []sandbox.Hash{kept.Hash()}}
	if err := b.Put(ctx, "store", []chunks.Record{kept.Record(), garbage.Record(), root.Record()}); err != nil {
		t.Fatal(err)
	}
	reader := b.Catalog("store")
	leaves := []sandbox.Hash{kept.Hash(), garbage.Hash()}
	if found, err := reader.Fetch(ctx, leaves); len(found) != 2 {
		t.Fatalf("before the sweep, %d chunks were found: %v", len(found), err)
	}

	roots := func() ([]sandbox.Hash, error) { return []sandbox.Hash{root.Hash()}, nil }
	get := func(hashes []sandbox.Hash) ([]chunks.Record, error) { return reader.Fetch(ctx, hashes) }
	if err := b.Catalog("store").Sweep(ctx, roots, get); err != nil {
		t.Fatal(err)
	}
	// The reader's index still names the pack that the sweep has replaced.
	if found, err := reader.Fetch(ctx, leaves); err != nil || len(found) != 1 || found[0].Hash != kept.Hash() {
		t.Errorf(
			"after the sweep, %d chunks were found: %v; want only the chunk that the root reaches",
			len(found),
			err,
		)
	}
}
