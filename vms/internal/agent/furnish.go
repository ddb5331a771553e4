package agent

import (
	"context"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// furnished is nil under a built-in template.
var furnished atomic.Pointer[channel.Furnishing]

// owner gets what the file API makes.
func owner() (uid, gid int) {
	o := sandbox.DefaultOwner
	if f := furnished.Load(); f != nil {
		o = f.Owner
	}
	return int(o.UID), int(o.GID)
}

func (w *workspace) furnish(ctx context.Context, f channel.Furnishing) (_ channel.Nothing, err error) {
	furnished.Store(&f)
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
