package certs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"path"
	"strings"
	"sync"
	"time"

	"github.com/caddyserver/certmagic"

	"github.com/sandbar-edge/sandbar/internal/egress/keys"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// A Shelf carries out a request on a sandbox of the cluster's own, which has a name.
type Shelf func(ctx context.Context, name string, r op.Request, body io.Reader, emit op.Emit) error

// Keys returns the cluster's keys. They seal the private keys on the shelf, which every backup has.
type Keys func(context.Context) (*keys.Keys, error)

// drawer is the sandbox that has the account, the certificates and the challenges.
const drawer = "acme"

// A store is a certmagic.Storage that all nodes share. Each also keeps the certificates that it has read, so that
// it can be reached while the cluster has no quorum, which is when its operator needs it.
type store struct {
	shelf   Shelf
	keys    Keys
	lasting context.Context
	own     certmagic.FileStorage
	locks   sync.Map // of functions that unlock, by name
}

// do goes on while the cluster is away, unless it is to give up, since the library takes most failures for final.
func (s *store) do(ctx context.Context, r op.Request, content []byte, giveUp bool) (last op.Event, err error) {
	for {
		var data []byte
		err = s.shelf(ctx, drawer, r, bytes.NewReader(content), func(e op.Event) error {
			e.File = cmp.Or(e.File, last.File)
			last = e
			data = append(data, e.Data...)
			return nil
		})
		last.Data = data
		if errors.Is(err, sandbox.FileNotFound) || errors.Is(err, sandbox.SandboxNotFound) {
			return last, fs.ErrNotExist
		}
		if err == nil || giveUp || sandbox.Public(err).Code.HTTPStatus() != http.StatusServiceUnavailable ||
			!sandbox.Pause(ctx, time.Second) {
			return last, err
		}
	}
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
	old, err := s.do(ctx, op.Request{Kind: op.ReadFile, Path: key}, nil, false)
	if err != nil || !isUnsealed(old.Data) {
		return err
	}
	err = s.write(ctx, key, old.Data, sandbox.Put{IfMatch: old.File.ETag})
	if errors.Is(err, sandbox.PreconditionFailed) {
		return nil
	}
	return err
}

// unseal opens a private key.
func (s *store) unseal(ctx context.Context, key string, stored []byte) ([]byte, error) {
	if isUnsealed(stored) { // sealOldKeys has not reached it yet
		return stored, nil
	}
	k, err := s.keys(ctx)
	if err != nil {
		return nil, err
	}
	value, err := k.Open(stored, []byte(key))
	if err != nil { // the cluster has lost the keys that sealed it, so the authority must give another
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
	_, err := s.do(ctx, op.Request{Kind: op.WriteFile, Path: key, Put: how}, value, false)
	return err
}

func (s *store) Load(ctx context.Context, key string) ([]byte, error) {
	kept, _ := s.own.Load(ctx, key)
	e, err := s.do(
		ctx,
		op.Request{Kind: op.ReadFile, Path: key},
		nil,
		kept != nil || strings.Contains(key, "challenge"),
	)
	if err == nil && isPrivate(key) {
		e.Data, err = s.unseal(ctx, key, e.Data)
	}
	if err != nil && err != fs.ErrNotExist && kept != nil {
		return kept, nil
	}
	if err == nil && strings.HasPrefix(key, "certificates/") && !bytes.Equal(kept, e.Data) {
		s.own.Store(ctx, key, e.Data) // it is only a fallback
	}
	return e.Data, err
}

func (s *store) Delete(ctx context.Context, key string) error {
	if _, err := s.do(ctx, op.Request{Kind: op.Remove, Path: key, Recursive: true}, nil, false); err != fs.ErrNotExist {
		return err
	}
	return nil
}

func (s *store) Stat(ctx context.Context, key string) (certmagic.KeyInfo, error) {
	e, err := s.do(ctx, op.Request{Kind: op.Stat, Path: key}, nil, false)
	if err != nil {
		return certmagic.KeyInfo{}, err
	}
	info := e.Entries[0]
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
	e, err := s.do(ctx, op.Request{Kind: op.List, Path: dir, Limit: 10_000}, nil, false)
	for _, info := range e.Entries {
		keys = append(keys, path.Join(dir, info.Name))
		if recursive && info.Type == sandbox.TypeDir && err == nil {
			var below []string
			below, err = s.List(ctx, path.Join(dir, info.Name), true)
			keys = append(keys, below...)
		}
	}
	return keys, err
}

// Lock takes the turn of an empty sandbox, which ends with this node if that comes first. Locks nest, so each has its
// own.
func (s *store) Lock(ctx context.Context, name string) (err error) {
	for err = s.lock(ctx, name); err != nil && sandbox.Pause(ctx, time.Second); {
		err = s.lock(ctx, name)
	}
	return err
}

func (s *store) lock(ctx context.Context, name string) error {
	own := fmt.Sprintf("%s-lock-%.8x", drawer, sha256.Sum256([]byte(name)))
	if err := s.shelf(ctx, own, op.Request{Kind: op.Create}, nil, func(op.Event) error { return nil }); err != nil {
		return err
	}
	held, unlock := context.WithCancel(s.lasting)
	defer context.AfterFunc(ctx, unlock)()
	outcome := make(chan error, 2)
	go func() {
		err := s.shelf(held, own, op.Request{Kind: op.Turn, Stream: true}, nil, func(op.Event) error {
			outcome <- nil
			return nil
		})
		outcome <- cmp.Or(err, context.Canceled)
	}()
	if err := <-outcome; err != nil {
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
