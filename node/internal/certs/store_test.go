package certs

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func TestPrivateKeysAreSealedOnTheShelf(t *testing.T) {
	private := []byte("-----BEGIN a private key")
	files := map[string][]byte{}
	clusters := keys.New()
	s := &store{
		own:  certmagic.FileStorage{Path: t.TempDir()},
		keys: func(context.Context) (*keys.Keys, error) { return clusters, nil },
		shelf: func(_ context.Context, _ string, r op.Request, body io.Reader, emit op.Emit) (err error) {
			switch {
			case r.Kind == op.WriteFile:
				files[r.Path], err = io.ReadAll(body)
			case r.Kind == op.Remove:
				delete(files, r.Path)
			case r.Kind == op.List:
				var listing op.Event
				for name := range files {
					listing.Entries = append(listing.Entries, sandbox.FileInfo{Name: name})
				}
				err = emit(listing)
			case files[r.Path] == nil:
				err = sandbox.FileNotFound.Errorf("none")
			default:
				emit(op.Event{File: &op.File{ETag: "tag"}})
				err = emit(op.Event{Data: files[r.Path]})
			}
			return err
		},
	}
	files["first-release.key"] = private
	s.Store(t.Context(), "new.key", private)
	if got, err := s.Load(t.Context(), "first-release.key"); !bytes.Equal(got, private) {
		t.Errorf("before it is sealed, an old key loads as %q, %v", got, err)
	}
	if err := s.sealOldKeys(t.Context()); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"new.key", "first-release.key"} {
		if got, err := s.Load(t.Context(), name); !bytes.Equal(got, private) || bytes.Contains(files[name], private) {
			t.Errorf("%s loads as %q, %v, and is stored as %q", name, got, err, files[name])
		}
	}
	clusters = keys.New()
	if _, err := s.Load(t.Context(), "new.key"); err != fs.ErrNotExist || s.Exists(t.Context(), "new.key") {
		t.Errorf("a key that cannot be opened must make way for another: %v", err)
	}
}
