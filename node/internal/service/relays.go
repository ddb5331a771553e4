package service

import (
	"context"
	"errors"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/pty"
)

// followed names the output that a relay carries.
type followed struct {
	key                    sandbox.Key
	sandboxID, session, id string
}

// A relay is this node's one stream of a session's output, whoever owns that and however many view it.
type relay struct {
	mirror pty.Mirror
	stop   context.CancelFunc
	// flowing is done once the first frame has come, or none will.
	flowing context.Context
	flow    context.CancelFunc
	// The service's relaying guards the rest.
	seats map[*Viewing]seat
	pass  sandbox.Pass
}

type seat struct {
	pass sandbox.Pass
	end  context.CancelCauseFunc
}

func (s *Service) join(what followed, from sandbox.Position, v *Viewing, own seat) *relay {
	s.relaying.Lock()
	defer s.relaying.Unlock()
	r := s.relays[what]
	if r == nil {
		ctx, stop := context.WithCancel(s.detached)
		r = &relay{stop: stop, seats: map[*Viewing]seat{}, pass: sandbox.Pass{SandboxID: what.sandboxID}}
		r.flowing, r.flow = context.WithCancel(ctx)
		s.relays[what] = r
		go func() {
			err := s.follow(ctx, what, from, r)
			s.relaying.Lock()
			defer s.relaying.Unlock()
			s.forget(what, r)
			if err != nil {
				for _, seat := range r.seats {
					seat.end(sandbox.Public(err))
				}
			}
		}()
	}
	if err := own.pass.Check(r.pass); err != nil {
		own.end(err)
	}
	r.seats[v], v.closers = own, append(v.closers, func() {
		s.relaying.Lock()
		defer s.relaying.Unlock()
		delete(r.seats, v)
		if len(r.seats) == 0 {
			s.forget(what, r)
		}
	})
	return r
}

// forget needs s.relaying.
func (s *Service) forget(what followed, r *relay) {
	r.stop()
	if s.relays[what] == r {
		delete(s.relays, what)
	}
}

// follow goes on through changes of owner, and returns nil at the end of the session.
func (s *Service) follow(ctx context.Context, what followed, at sandbox.Position, r *relay) error {
	for {
		request := op.Request{
			Kind:     op.Follow,
			Key:      what.key,
			Pass:     sandbox.Pass{SandboxID: what.sandboxID},
			Terminal: &op.Terminal{Session: what.session, From: new(at)},
		}
		_, err := s.router.Do(ctx, request, nil, func(e op.Event) error {
			for _, frame := range e.Frames {
				r.mirror.Add(frame)
				at = frame.Position
				r.flow()
			}
			if e.Started {
				s.checkSeats(r, e.Pass)
			}
			return nil
		})
		if !errors.Is(err, sandbox.Interrupted) || !sandbox.Pause(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

func (s *Service) checkSeats(r *relay, now sandbox.Pass) {
	s.relaying.Lock()
	defer s.relaying.Unlock()
	r.pass = now
	for _, seat := range r.seats {
		if err := seat.pass.Check(now); err != nil {
			seat.end(err)
		}
	}
}

func (s *Service) Relays() int64 {
	s.relaying.Lock()
	defer s.relaying.Unlock()
	return int64(len(s.relays))
}
