package service

import (
	"cmp"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

func scope(kind op.Kind) string {
	switch {
	case slices.Contains([]op.Kind{op.Run, op.RunOnce, op.Exec, op.Spawn, op.Stdin, op.Signal, op.Resize, op.Interrupt,
		op.DropContext, op.Dial, op.Expose, op.Unexpose, op.Ports, op.Attach, op.StartTerminal, op.KillTerminal,
		op.Type}, kind):
		return auth.Run
	case kind.Reads():
		return auth.Read
	}
	return auth.Write
}

func authorise(c Caller, r op.Request) error {
	switch runs := c.May(auth.Run, r.Key.Name); {
	case runs != nil && r.Patch.Set.Labels[sandbox.PublicLabel] == "true": // as to expose a port
		return runs
	case r.Kind == op.Fork: // it reads one sandbox and writes another
		return cmp.Or(c.May(auth.Read, r.Key.Name), c.May(auth.Write, r.Name))
	case r.Kind == op.Ticket && r.Terminal.Control,
		runs == nil && slices.Contains([]op.Kind{op.Ticket, op.RevokeTickets, op.Frames, op.Terminals}, r.Kind):
		return runs // whoever may type may also watch
	case r.Kind == op.Ticket:
		return c.May(auth.Read, r.Key.Name)
	}
	return c.May(scope(r.Kind), r.Key.Name)
}
