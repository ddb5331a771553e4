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
	private, files, clusters := []byte("-----BEGIN a private key"), map[string][]byte{}, keys.New()
	s := &store{
		own:  certmagic.FileStorage{Path: t.TempDir()},
		keys: func(context.Context) (*keys.Keys, error) { return clusters, nil },
		shelf: func(_ context.Context, _ string, r op.Request, body io.Reader, emit op.Emit) (err error) {
			switch {
			case r.Kind == op.WriteFile:
				files[r.Path], err = io.ReadAll(body)
			case r.Kind == op.Remove:
				delete(files, r.Path)
			case files[r.Path] == nil:
				err = sandbox.FileNotFound.Errorf("none")
			default:
				err = emit(op.Event{Data: files[r.Path]})
			}
			return err
		},
	}
	files["first-release.key"] = private
	s.Store(t.Context(), "new.key", private)
	for _, name := range []string{"new.key", "first-release.key", "first-release.key"} {
		if got, err := s.Load(t.Context(), name); !bytes.Equal(got, private) || bytes.Contains(files[name], private) {
			t.Errorf("%s loads as %q, %v, and is stored as %q", name, got, err, files[name])
		}
	}
	clusters = keys.New()
	if _, err := s.Load(t.Context(), "new.key"); err != fs.ErrNotExist || s.Exists(t.Context(), "new.key") {
		t.Errorf("a key that cannot be opened must make way for another: %v", err)
	}
}
