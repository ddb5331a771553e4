package certs

import (
	"bytes"
	"context"
	"io/fs"
	"testing"

	"github.com/caddyserver/certmagic"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

type filesInMemory struct {
	SharedFiles
	files map[string][]byte
}

func (m filesInMemory) Read(_ context.Context, path string) ([]byte, string, error) {
	if m.files[path] == nil {
		return nil, "", sandbox.FileNotFound.Errorf("none")
	}
	return m.files[path], "tag", nil
}

func (m filesInMemory) Stat(ctx context.Context, path string) (sandbox.FileInfo, error) {
	_, _, err := m.Read(ctx, path)
	return sandbox.FileInfo{}, err
}

func (m filesInMemory) Write(_ context.Context, path string, content []byte, _ sandbox.Put) error {
	m.files[path] = content
	return nil
}

func (m filesInMemory) Remove(_ context.Context, path string) error {
	delete(m.files, path)
	return nil
}

func (m filesInMemory) List(context.Context, string) (all []sandbox.FileInfo, _ error) {
	for name := range m.files {
		all = append(all, sandbox.FileInfo{Name: name})
	}
	return all, nil
}

func TestPrivateKeysAreSealedInTheSharedFiles(t *testing.T) {
	private := []byte("-----BEGIN a private key")
	files := map[string][]byte{}
	clusters := keys.New()
	s := &store{
		own:    certmagic.FileStorage{Path: t.TempDir()},
		keys:   func(context.Context) (*keys.Keys, error) { return clusters, nil },
		shared: filesInMemory{files: files},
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
