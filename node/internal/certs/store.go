package certs

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// SharedFiles are files that every node of the cluster sees.
type SharedFiles interface {
	Read(ctx context.Context, path string) (content []byte, etag string, _ error)
	Write(ctx context.Context, path string, content []byte, put sandbox.Put) error
	Remove(ctx context.Context, path string) error
	Stat(ctx context.Context, path string) (sandbox.FileInfo, error)
	List(ctx context.Context, dir string) ([]sandbox.FileInfo, error)
	// Lock takes a lock that all nodes share. The lock is held until ctx ends, or until this node dies.
	Lock(ctx context.Context, name string) error
}

// Keys returns the cluster's keys. They seal the private keys among the shared files, since every backup has those
// files.
type Keys func(context.Context) (*keys.Keys, error)

// A store is a certmagic.Storage that all nodes share. Each node also keeps its own copy of the certificates that it
// has read. The node can thus be reached while the cluster has no quorum, which is when its operator needs it.
type store struct {
	shared  SharedFiles
	keys    Keys
	lasting context.Context
	own     certmagic.FileStorage
	locks   sync.Map // This maps the name of each lock that is held to its context.CancelFunc.
}

// asFSError gives a missing file the error that the library expects.
func asFSError(err error) error {
	if errors.Is(err, sandbox.FileNotFound) || errors.Is(err, sandbox.SandboxNotFound) {
		return fs.ErrNotExist
	}
	return err
}

// retryWhileUnavailable waits out a loss of quorum, since the library treats most failures as final.
func retryWhileUnavailable(ctx context.Context, try func() error) error {
	for {
		err := try()
		unavailable := err != nil && sandbox.Public(err).Code.HTTPStatus() == http.StatusServiceUnavailable
		if !unavailable || !sandbox.Pause(ctx, time.Second) {
			return asFSError(err)
		}
	}
}

func (s *store) read(ctx context.Context, key string) (content []byte, etag string, _ error) {
	err := retryWhileUnavailable(ctx, func() (err error) {
		content, etag, err = s.shared.Read(ctx, key)
		return err
	})
	return content, etag, err
}

func isPrivate(key string) bool { return strings.HasSuffix(key, ".key") }

func (s *store) awaitKeys(ctx context.Context) (*keys.Keys, error) {
	for {
		if k, err := s.keys(ctx); err == nil || !sandbox.Pause(ctx, time.Second) {
			return k, err
		}
	}
}

func isUnsealed(stored []byte) bool { return bytes.HasPrefix(stored, []byte("-----BEGIN")) }

// sealOldKeys seals the private keys that the first release stored as they are.
func (s *store) sealOldKeys(ctx context.Context) error {
	all, err := s.List(ctx, ".", true)
	if err == fs.ErrNotExist {
		return nil
	}
	for _, key := range all {
		if isPrivate(key) {
			err = errors.Join(err, s.sealOldKey(ctx, key))
		}
	}
	return err
}

// sealOldKey leaves a key alone if another node seals or renews it meanwhile.
func (s *store) sealOldKey(ctx context.Context, key string) error {
	old, etag, err := s.read(ctx, key)
	if err != nil || !isUnsealed(old) {
		return err
	}
	err = s.write(ctx, key, old, sandbox.Put{IfMatch: etag})
	if errors.Is(err, sandbox.PreconditionFailed) {
		return nil
	}
	return err
}

// unseal opens a private key.
func (s *store) unseal(ctx context.Context, key string, stored []byte) ([]byte, error) {
	if isUnsealed(stored) { // sealOldKeys has not reached this key yet.
		return stored, nil
	}
	k, err := s.keys(ctx)
	if err != nil {
		return nil, err
	}
	value, err := k.Open(stored, []byte(key))
	if err != nil { // The cluster has lost the keys that sealed this key, so a new certificate is needed.
		return nil, cmp.Or(s.Delete(ctx, key), fs.ErrNotExist)
	}
	return []byte(value), nil
}

func (s *store) Store(ctx context.Context, key string, value []byte) error {
	return s.write(ctx, key, value, sandbox.Put{})
}

func (s *store) write(ctx context.Context, key string, value []byte, how sandbox.Put) error {
	if isPrivate(key) {
		k, err := s.awaitKeys(ctx)
		if err != nil {
			return err
		}
		value = k.Seal(string(value), []byte(key))
	}
	return retryWhileUnavailable(ctx, func() error { return s.shared.Write(ctx, key, value, how) })
}

// Load falls back on this node's own copy if the cluster is unavailable.
func (s *store) Load(ctx context.Context, key string) (content []byte, err error) {
	ownCopy, _ := s.own.Load(ctx, key)
	if ownCopy != nil || strings.Contains(key, "challenge") { // A handshake waits for this, so it gets one try.
		content, _, err = s.shared.Read(ctx, key)
		err = asFSError(err)
	} else {
		content, _, err = s.read(ctx, key)
	}
	if err == nil && isPrivate(key) {
		content, err = s.unseal(ctx, key, content)
	}
	if err != nil && err != fs.ErrNotExist && ownCopy != nil {
		return ownCopy, nil
	}
	if err == nil && strings.HasPrefix(key, "certificates/") && !bytes.Equal(ownCopy, content) {
		s.own.Store(ctx, key, content) // A failure loses only the fallback.
	}
	return content, err
}

func (s *store) Delete(ctx context.Context, key string) error {
	if err := retryWhileUnavailable(ctx, func() error { return s.shared.Remove(ctx, key) }); err != fs.ErrNotExist {
		return err
	}
	return nil
}

func (s *store) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	var info sandbox.FileInfo
	err := retryWhileUnavailable(ctx, func() (err error) {
		info, err = s.shared.Stat(ctx, key)
		return err
	})
	if err != nil {
		return certmagic.KeyInfo{}, err
	}
	return certmagic.KeyInfo{
		Key:        key,
		Modified:   info.ModifiedAt,
		Size:       info.Size,
		IsTerminal: info.Type == sandbox.TypeFile,
	}, nil
}

func (s *store) Exists(ctx context.Context, key string) bool {
	_, err := s.Stat(ctx, key)
	return err == nil
}

func (s *store) List(ctx context.Context, dir string, recursive bool) (keys []string, _ error) {
	var entries []sandbox.FileInfo
	err := retryWhileUnavailable(ctx, func() (err error) {
		entries, err = s.shared.List(ctx, dir)
		return err
	})
	for _, info := range entries {
		keys = append(keys, path.Join(dir, info.Name))
		if recursive && info.Type == sandbox.TypeDir && err == nil {
			var below []string
			below, err = s.List(ctx, path.Join(dir, info.Name), true)
			keys = append(keys, below...)
		}
	}
	return keys, err
}

// Lock keeps trying until it has the lock, or ctx ends. The lock outlasts ctx.
func (s *store) Lock(ctx context.Context, name string) (err error) {
	for err = s.lock(ctx, name); err != nil && sandbox.Pause(ctx, time.Second); {
		err = s.lock(ctx, name)
	}
	return err
}

func (s *store) lock(ctx context.Context, name string) error {
	held, unlock := context.WithCancel(s.lasting)
	defer context.AfterFunc(ctx, unlock)()
	if err := s.shared.Lock(held, name); err != nil {
		unlock()
		return err
	}
	s.locks.Store(name, unlock)
	return nil
}

func (s *store) Unlock(_ context.Context, name string) error {
	if unlock, held := s.locks.LoadAndDelete(name); held {
		unlock.(context.CancelFunc)()
	}
	return nil
}
