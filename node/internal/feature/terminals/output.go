package terminals

import (
	"cmp"
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/placement"
	"github.com/sandbar-edge/sandbar/pty"
)

// A screenRequest asks for a session's output.
type screenRequest struct {
	// Launch names the session. The rest of it is used only if attach starts the session.
	Launch host.Launch
	// OutputID, if set, limits the request to the session while its output has this ID.
	OutputID string
	// From asks for the output since a position. Without From, the answer redraws the screen.
	From *sandbox.Position
}

// A screen is a session's output up to now, with the pass that a ticket would get now.
type screen struct {
	Frames []sandbox.Frame
	Pass   sandbox.Pass
}

type screenCall = op.Call[screenRequest, screen]

func answerWithScreen(ctx context.Context, set *pty.Set, record *placement.Record, call *screenCall) error {
	name := call.In.Launch.Session
	if id := call.In.OutputID; id != "" {
		if _, err := set.Session(name, id); err != nil {
			return err
		}
	}
	frames, err := set.Frames(ctx, name, call.In.From)
	return call.AnswerOrFail(screen{frames, host.PassOf(record)}, err)
}

// read gives a screen to a viewer who only watches, or who has fallen behind. It wakes nothing.
var read = op.Define(
	op.Traits{Name: "terminal.read", Scope: auth.Read, OrScope: auth.Run, Reads: true},
	op.Steps[screenRequest, screen]{
		Validate: func(in *screenRequest) error {
			return cmp.Or(checkWindow(in.Launch.Window), sandbox.CheckSession(in.Launch.Session))
		},
		SkipsRateLimit: func(screenRequest) bool { return true },
		Owned: func(ctx context.Context, s *host.Owned, call *screenCall) error {
			record := s.Record()
			return s.ViewTerminals(ctx, func(set *pty.Set) error { return answerWithScreen(ctx, set, record, call) })
		},
	},
)

// attach gives a screen to a viewer who will type. It starts the session if there is none, and resizes the window.
var attach = op.Define(
	op.Traits{Name: "terminal.attach", Scope: auth.Run, WhenMissing: op.CreateOnFirstUse, Retry: op.RetryUntilAnswered},
	op.Steps[screenRequest, screen]{
		Validate: func(in *screenRequest) error { return checkLaunch(&in.Launch) },
		Audit:    func(in screenRequest) op.Audit { return auditSession(in.Launch.Session) },
		Owned:    attachToEnded,
		Awake:    attachToRunning,
	},
)

// attachToEnded shows the last screen of a session that has ended, which needs no wake.
func attachToEnded(ctx context.Context, s *host.Owned, call *screenCall) error {
	record := s.Record()
	return s.ViewTerminals(ctx, func(set *pty.Set) error {
		if session, _ := set.Session(call.In.Launch.Session, ""); session == nil || session.Running() {
			return op.ErrNeedsWaking
		}
		return answerWithScreen(ctx, set, record, call)
	})
}

func attachToRunning(ctx context.Context, s *host.Awake, call *screenCall) error {
	ctx, done := begin(ctx, s)
	defer done()
	session, _, err := s.Terminals.FindOrStart(ctx, call.In.Launch, false)
	if err != nil {
		return err
	}
	if err := s.Terminals.Resize(ctx, session, call.In.Launch.Window); err != nil {
		return err
	}
	return answerWithScreen(ctx, s.Terminals.Sessions(), s.Record(), call)
}

type followRequest struct {
	Session string
	From    sandbox.Position
}

// An update has one of its fields. The first update has the Pass, and each later one has a Frame.
type update struct {
	Pass  *sandbox.Pass  `json:"pass,omitempty"`
	Frame *sandbox.Frame `json:"frame,omitempty"`
}

// follow streams a session's output to a relay. It ends with "interrupted" when the sandbox's tickets are revoked, so
// that the relay asks again and checks its viewers against the new pass.
var follow = op.Define(
	op.Traits{Name: "terminal.follow", Scope: auth.Read, Reads: true, ManyAnswers: true, Retry: op.RetryByCaller},
	op.Steps[followRequest, update]{Owned: followSession},
)

func followSession(ctx context.Context, s *host.Owned, call *op.Call[followRequest, update]) error {
	return s.ViewTerminals(ctx, func(set *pty.Set) error {
		return s.WhileTicketsHold(ctx, func(ctx context.Context, record *placement.Record) error {
			if err := call.StartWith(update{Pass: new(host.PassOf(record))}); err != nil {
				return err
			}
			return set.Follow(ctx, call.In.Session, call.In.From, func(frame sandbox.Frame) error {
				// A node without its lease may no longer be the owner, and then must reveal nothing.
				for !s.Host.Registry.Lease.Valid() {
					if !sandbox.Pause(ctx, 50*time.Millisecond) {
						return context.Cause(ctx)
					}
				}
				return call.Answer(update{Frame: &frame})
			})
		})
	})
}
