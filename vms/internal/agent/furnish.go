package agent

import (
	"context"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

var imageUser atomic.Pointer[sandbox.Owner]

// owner gets what the file API makes.
func owner() (uid, gid int) {
	o := imageUser.Load()
	if o == nil {
		o = &sandbox.DefaultOwner
	}
	return int(o.UID), int(o.GID)
}

func (w *workspace) furnish(ctx context.Context, f channel.Furnishing) (_ channel.Nothing, err error) {
	imageUser.Store(&f.Owner)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.watcher.mute(true)
	defer w.watcher.mute(false)
	if f.Copy {
		err = (&receiver{top: sandbox.Root, inPlace: true, expect: func(string) {}}).receive(func(take func(sandbox.Piece) error) error {
			return (&sender{ctx: ctx, top: sandbox.Furniture, index: &index{}, take: take, outside: true}).visit("", true, true)
		})
	}
	if f.Unknown {
		w.index.mu.Lock()
		w.index.top = folder{}
		w.index.mu.Unlock()
		w.watcher.giveBack(nil, true)
	}
	return channel.Nothing{}, explain(err)
}
