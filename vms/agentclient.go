package vms

import (
	"cmp"
	"context"
	"errors"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// An agentClient calls the guest agent that supervises one set of processes.
//
// The client outlives a checkpoint. A checkpoint ends the guest and restores the same processes in a new guest, so
// the client looks up the current guest for each call.
type agentClient struct {
	// ctx ends, with the reason, when the processes have been lost or put to sleep.
	ctx context.Context
	end context.CancelCauseFunc
	// lockGuest returns the current guest, which is neither saved nor stopped until unlock is called.
	lockGuest func() (_ *guest, unlock func())
	// confirmSynced must succeed before the guest's output reaches a user; see machineStore.confirmSynced.
	confirmSynced func(context.Context) error
}

func newAgentClient(ctx context.Context, lockGuest func() (*guest, func()),
	confirmSynced func(context.Context) error) *agentClient {
	a := &agentClient{lockGuest: lockGuest, confirmSynced: confirmSynced}
	a.ctx, a.end = context.WithCancelCause(ctx)
	return a
}

// exclusiveClient returns a client for a caller that has g to itself, such as one that is still starting g.
// The client takes no lock, confirms no writes, and ends with g.
func exclusiveClient(g *guest) *agentClient {
	return &agentClient{
		ctx:           g.ctx,
		lockGuest:     func() (*guest, func()) { return g, func() {} },
		confirmSynced: func(context.Context) error { return nil },
	}
}

// withGuest calls use with the current guest. A checkpoint waits for use to return, so use must be quick.
func (a *agentClient) withGuest(use func(*guest) error) error {
	g, unlock := a.lockGuest()
	defer unlock()
	if a.ctx.Err() != nil {
		return context.Cause(a.ctx)
	}
	return use(g)
}

// currentGuest waits for any checkpoint to finish and returns the guest. The next checkpoint may end that guest.
func (a *agentClient) currentGuest() (current *guest, _ error) {
	err := a.withGuest(func(g *guest) error {
		current = g
		return nil
	})
	return current, err
}

// ask makes a call that the agent answers at once. No checkpoint can interrupt the call.
func ask[In, Out any](a *agentClient, method channel.Method[In, Out], in In) (out Out, err error) {
	err = a.withGuest(func(g *guest) (err error) {
		out, err = callWithin(g, answerHeartbeats, method, in)
		return err
	})
	return out, err
}

// poll makes a call that may wait for a long time. It repeats a call that a checkpoint interrupts, so the method
// must be idempotent. The answer may be passed on to users.
func poll[In, Out any](ctx context.Context, a *agentClient, method channel.Method[In, Out], in In) (out Out, _ error) {
	for {
		g, err := a.currentGuest()
		if err != nil {
			return out, err
		}
		out, err = call(ctx, g, method, in)
		if err == nil {
			return out, a.confirmSynced(ctx)
		}
		if !errors.Is(err, channel.ErrParked) && err != errDiscarded {
			return out, err
		}
	}
}

// writeInput sends data to a process's standard input, as fast as the process reads it.
func (a *agentClient) writeInput(ctx context.Context, id string, data []byte, thenClose bool) error {
	for {
		part := data[:min(len(data), sandbox.BlockSize)]
		isLast := len(part) == len(data)
		taken, err := ask(a, channel.Write, channel.WriteRequest{ID: id, Data: part, Close: thenClose && isLast})
		if err = cmp.Or(err, context.Cause(ctx)); err != nil {
			return err
		}
		data = data[min(max(taken, 0), len(part)):]
		if len(data) == 0 {
			return nil
		}
	}
}

// flushAfter brings the writes of a command or a run into the tree. A failure is reported together with outcome,
// which says how the command or the run ended.
func (a *agentClient) flushAfter(outcome string) error {
	err := a.withGuest((*guest).flush)
	if public, ok := errors.AsType[*sandbox.Error](err); ok {
		return public.Code.Errorf("%s, and its last changes to files may be lost: %s", outcome, public.Detail)
	}
	return err
}

// dial connects to a TCP port in the guest. It tries again if a checkpoint interrupts it.
func (a *agentClient) dial(ctx context.Context, port int) (*Conn, error) {
	for {
		g, err := a.currentGuest()
		if err != nil {
			return nil, err
		}
		session := g.session.Load()
		stream, err := channel.Dial.Open(ctx, session, port)
		if err != nil {
			return nil, err
		}
		if err = stream.Receive(&channel.Nothing{}); err == nil {
			return &Conn{ctx: ctx, stream: stream, confirmSynced: a.confirmSynced}, nil
		}
		stream.Close(nil)
		if err != channel.ErrParked {
			return nil, g.explainFailure(session, channel.UnexpectedEnd(err))
		}
	}
}
