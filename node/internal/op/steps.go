package op

import (
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
)

// This file lets the pipeline and the router run an operation's Steps without knowing its types.

// ErrNeedsWaking is what an Owned handler returns to pass its request on to the Awake handler.
var ErrNeedsWaking = errors.New("the request needs its sandbox awake")

// untypedSteps is implemented by every instance of Steps. Each input is a pointer to the input type.
type untypedSteps interface {
	validate(input any) error
	authorize(c auth.Caller, name string, input any) error
	audit(input any) Audit
	code(input any) Code
	settings(input any) *sandbox.Patch
	skipsRateLimit(input any) bool
	afterResume(input any) any
	decodeInput(data []byte) (any, error)
	decodeAnswer(data []byte) (any, error)
	handle(ctx context.Context, h *host.Host, x Exchange) error
}

// Validate runs the operation's own validation.
func (r Request) Validate() error { return r.Op.steps.validate(r.Input) }

// Authorize fails unless the caller passes the operation's own check, and has its scope.
func (r Request) Authorize(c auth.Caller) error {
	if err := r.Op.steps.authorize(c, r.Key.Name, r.Input); err != nil {
		return err
	}
	if r.Op.OrScope != "" && c.May(r.Op.OrScope, r.Key.Name) == nil {
		return nil
	}
	return c.May(r.Op.Scope, r.Key.Name)
}

// Audit returns the operation's own part of the audit event.
func (r Request) Audit() Audit { return r.Op.steps.audit(r.Input) }

// Code returns the run or the command in the input. Both are nil if there is none.
func (r Request) Code() Code { return r.Op.steps.code(r.Input) }

// Settings points to the input's changes to a spec. It is nil if the operation makes none.
func (r Request) Settings() *sandbox.Patch { return r.Op.steps.settings(r.Input) }

// SkipsRateLimit reports whether the request is exempt from the namespace's requestsPerSecond.
func (r Request) SkipsRateLimit() bool { return r.Op.steps.skipsRateLimit(r.Input) }

// AfterResume returns the answer that tells the caller of a gap in the stream.
func (r Request) AfterResume() any { return r.Op.steps.afterResume(r.Input) }

// DecodeInput reads an input that another node has sent.
func (o *Operation) DecodeInput(data []byte) (any, error) { return o.steps.decodeInput(data) }

// DecodeAnswer reads an answer that another node has sent.
func (o *Operation) DecodeAnswer(data []byte) (any, error) { return o.steps.decodeAnswer(data) }

// An Exchange is a request on the node that carries it out, with its streams.
type Exchange struct {
	Request
	Body io.Reader
	Emit Emit
	// FollowUp becomes Call.FollowUp.
	FollowUp Doer
}

// Handle runs the operation's handler.
func (x Exchange) Handle(ctx context.Context, h *host.Host) error {
	return x.Op.steps.handle(ctx, h, x)
}

func (s Steps[In, Out]) validate(input any) error {
	if s.Validate == nil {
		return nil
	}
	return s.Validate(input.(*In))
}

func (s Steps[In, Out]) authorize(c auth.Caller, name string, input any) error {
	if s.Authorize == nil {
		return nil
	}
	return s.Authorize(c, name, *input.(*In))
}

func (s Steps[In, Out]) audit(input any) Audit {
	if s.Audit == nil {
		return Audit{}
	}
	return s.Audit(*input.(*In))
}

func (s Steps[In, Out]) code(input any) Code {
	if s.Code == nil {
		return Code{}
	}
	return s.Code(input.(*In))
}

func (s Steps[In, Out]) settings(input any) *sandbox.Patch {
	if s.Settings == nil {
		return nil
	}
	return s.Settings(input.(*In))
}

func (s Steps[In, Out]) skipsRateLimit(input any) bool {
	return s.SkipsRateLimit != nil && s.SkipsRateLimit(*input.(*In))
}

func (s Steps[In, Out]) afterResume(input any) any { return s.AfterResume(*input.(*In)) }

func (Steps[In, Out]) decodeInput(data []byte) (any, error) {
	input := new(In)
	return input, codec.Unmarshal(data, input)
}

func (Steps[In, Out]) decodeAnswer(data []byte) (any, error) {
	var answer Out
	err := codec.Unmarshal(data, &answer)
	return answer, err
}

func (s Steps[In, Out]) handle(ctx context.Context, h *host.Host, x Exchange) error {
	call := &Call[In, Out]{In: *x.Input.(*In), Envelope: x.Envelope, Body: x.Body, FollowUp: x.FollowUp, emit: x.Emit}
	if x.Record != nil {
		return call.Answer(s.FromRecord(h, x.Record, x.Created))
	}
	if s.OnHost != nil {
		return s.OnHost(ctx, h, call)
	}
	// A pass is checked before the wake, so that a revoked ticket cannot wake a sandbox.
	if s.Owned != nil || x.Pass.SandboxID != "" {
		if err := s.handleOwned(ctx, h, call); err != ErrNeedsWaking {
			return err
		}
	}
	return h.WhileAwake(ctx, x.Key, func(awake *host.Awake) error {
		if !x.Op.Reads && !x.Op.Interactive {
			awake.RefreshQuota(ctx)
		}
		return s.Awake(ctx, awake, call)
	})
}

func (s Steps[In, Out]) handleOwned(ctx context.Context, h *host.Host, call *Call[In, Out]) error {
	owned, err := h.Own(ctx, call.Key)
	if err != nil {
		return err
	}
	if err := call.Pass.Check(host.PassOf(owned.Record())); err != nil {
		return err
	}
	if s.Owned == nil {
		return ErrNeedsWaking
	}
	return s.Owned(ctx, owned, call)
}
