package agent

import (
	"errors"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// A workspace keeps the guest's copy and the node's tree in step.
type workspace struct {
	watcher watcher
	index   index

	mu sync.Mutex // is held through a pull or a push
	// alone says that no other process can be using the files.
	alone bool
}

func newWorkspace(changed func()) *workspace {
	w := &workspace{alone: true}
	w.watcher.changed = changed
	w.watcher.known = func(file string) bool { s, _ := w.index.get(file); return s != 0 }
	return w
}

func (w *workspace) setAlone(alone bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.alone = alone
}

func (w *workspace) adopt(keep bool) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := filepath.WalkDir(sandbox.Root, func(name string, entry fs.DirEntry, err error) error {
		var st unix.Stat_t
		switch file := strings.TrimPrefix(name[len(sandbox.Root):], "/"); {
		case err != nil:
			return err
		case keep:
			if unix.Lstat(name, &st) == nil && typeOf(&st) != "" {
				w.index.apply(update{file, stampOf(&st), entry.IsDir()})
			}
		case file != "":
			if err = os.RemoveAll(name); err == nil && entry.IsDir() {
				err = fs.SkipDir
			}
		}
		return err
	})
	return errors.Join(err, w.watcher.start())
}

// pull changes the index only once the node has kept what was sent.
func (w *workspace) pull(scope channel.Scope, stream *channel.Stream) error {
	if scope.Top != "" {
		return channel.SendPieces(stream, func(take func(sandbox.Piece) error) error {
			return (&sender{ctx: stream.Context(), top: scope.Top, index: &index{}, take: take, outside: true}).visit(scope.Path, true, true)
		})
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if scope.Scan || scope.Path != "" {
		w.watcher.markMapped(scope.Path, math.MaxInt64)
	}
	if st := (unix.Stat_t{}); scope.Path != "" && unix.Lstat(sandbox.Absolute(scope.Path), &st) == nil && hasOtherNames(&st) {
		scope.Path = ""
	}
	dirty, scan := w.watcher.takeDirty(scope.Path)
	s := &sender{ctx: stream.Context(), top: sandbox.Root, index: &w.index, dirty: dirty, linked: map[uint64]string{}}
	err := channel.SendPieces(stream, func(take func(sandbox.Piece) error) (err error) {
		if s.take = take; scan || scope.Scan {
			err = s.visit("", true, false)
		} else { // In this order, all that is below a directory follows it directly.
			err = s.visitEach(slices.SortedFunc(maps.Keys(dirty), func(a, b string) int { return slices.Compare(strings.Split(a, "/"), strings.Split(b, "/")) }))
		}
		if err != nil {
			return err
		}
		return s.visitOtherNames()
	})
	if err == nil && len(s.updates) > 0 {
		err = stream.Receive(&channel.Nothing{})
	}
	if err != nil {
		w.watcher.giveBack(dirty, scan || scope.Scan)
		return explain(err)
	}
	for _, u := range s.updates {
		w.index.apply(u)
	}
	return nil
}

// push changes the index only once all is written. If it fails, the next pull finds what was.
func (w *workspace) push(scope channel.Scope, stream *channel.Stream) (err error) {
	r := &receiver{top: scope.Top, expect: func(string) {}}
	if scope.Top != "" {
		_, err = makeDirs(filepath.Clean(scope.Top), 0o755)
	} else {
		w.mu.Lock()
		defer w.mu.Unlock()
		r.top, r.inPlace, r.expect = sandbox.Root, w.alone, w.watcher.expect
		w.watcher.mute(w.alone)
		defer w.watcher.mute(false)
	}
	if err == nil {
		err = r.receive(channel.ReceivePieces(stream))
	}
	if err != nil {
		w.watcher.giveBack(nil, true)
		return explain(err)
	} else if scope.Top == "" {
		w.watcher.mute(false) // which takes the events while the index still tells what is new
		for _, u := range r.updates {
			w.index.apply(u)
		}
	}
	return stream.Send(channel.Nothing{})
}
