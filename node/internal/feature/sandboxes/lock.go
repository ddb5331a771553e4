package sandboxes

import (
	"cmp"
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// holdLock waits until no other caller holds the sandbox's lock, and starts with the sandbox's description. It then
// holds the lock until it is cancelled, so the lock also ends if its holder's node dies. Metrics show its name.
var holdLock = op.Define(
	op.Traits{Name: "kit.turn", Scope: auth.Read, Reads: true},
	op.Steps[op.None, *sandbox.Sandbox]{
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[op.None, *sandbox.Sandbox]) error {
			ctx, release := s.UntilStop(ctx)
			defer release()
			unlock, err := s.Lock(ctx)
			if err != nil {
				return err
			}
			defer unlock()
			if err := call.StartWith(s.Host.Describe(s.Record())); err != nil {
				return err
			}
			<-ctx.Done()
			return nil
		},
	},
)

// Lock takes a sandbox's lock, which is shared by all nodes, and returns the sandbox as it is then. The lock is held
// until unlock is called or ctx ends. It keeps out only other calls of Lock.
func Lock(ctx context.Context, to op.Target) (_ *sandbox.Sandbox, unlock func(), _ error) {
	ctx, cancel := context.WithCancel(ctx)
	granted := make(chan *sandbox.Sandbox, 1)
	ended := make(chan struct{})
	var err error
	go func() {
		defer close(ended)
		_, err = holdLock.Stream(
			ctx,
			to,
			op.None{},
			op.Streams[*sandbox.Sandbox]{Answer: func(s *sandbox.Sandbox) error {
				granted <- s // The router passes on only the first start.
				return nil
			}},
		)
	}()
	unlock = func() {
		cancel()
		<-ended
	}
	select {
	case s := <-granted:
		return s, unlock, nil
	case <-ended:
		cancel()
		return nil, nil, cmp.Or(
			err,
			sandbox.Interrupted.Errorf("the sandbox stopped before its lock was free; try again"),
		)
	}
}
