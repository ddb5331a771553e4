package terminals

import (
	"cmp"
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

const defaultTicketTTL, maxTicketTTL = time.Hour, 7 * 24 * time.Hour

// A TicketRequest may be left out.
type TicketRequest struct {
	Mode    string           `json:"mode,omitempty" enum:"watch,control" doc:"Whether the ticket allows only watching, or also typing. The default is watch"`
	Session string           `json:"session,omitempty" doc:"The session that the ticket opens. The default is activity, or main if the mode is control"`
	TTL     sandbox.Duration `json:"ttl,omitempty" doc:"How long the ticket and its connections last. The default is 1h, and the maximum is 168h"`
}

// An IssuedTicket can be used any number of times.
type IssuedTicket struct {
	Ticket    string    `json:"ticket"`
	Mode      string    `json:"mode" enum:"watch,control"`
	Session   string    `json:"session"`
	ExpiresAt time.Time `json:"expiresAt" doc:"When the ticket expires. The ticket also ends when the token that created it ends"`
}

type passRequest struct {
	Session string
	Control bool
}

// getPass answers with the sandbox's ID and its count of revocations. A new ticket carries both, and works only
// while both are unchanged.
var getPass = op.Define(
	op.Traits{Name: "ticket.create", Scope: auth.Read, OrScope: auth.Run},
	op.Steps[passRequest, sandbox.Pass]{
		Validate: func(in *passRequest) error {
			if in.Control {
				return checkControllable(in.Session)
			}
			return sandbox.CheckSession(in.Session)
		},
		Authorize: func(c auth.Caller, name string, in passRequest) error {
			if in.Control {
				return c.May(auth.Run, name)
			}
			return nil
		},
		Audit: func(in passRequest) op.Audit { return auditSession(in.Session) },
		Owned: func(_ context.Context, s *host.Owned, call *op.Call[passRequest, sandbox.Pass]) error {
			return call.Answer(host.PassOf(s.Record()))
		},
	},
)

// RevokeTickets revokes all of a sandbox's tickets, and ends the connections that use them.
var RevokeTickets = op.Define(
	op.Traits{Name: "ticket.revoke", Scope: auth.Write, OrScope: auth.Run, Frees: true},
	op.Steps[op.None, op.None]{
		Owned: func(_ context.Context, s *host.Owned, _ *op.Call[op.None, op.None]) error { return s.RevokeTickets() },
	},
)

// issueTicket makes a ticket for a sandbox that exists.
func issueTicket(ctx context.Context, c *pipeline.Client, name string, want TicketRequest) (IssuedTicket, error) {
	ttl, given := want.TTL.Value()
	if want.TTL != "" && (!given || ttl <= 0 || ttl > maxTicketTTL) {
		return IssuedTicket{}, sandbox.Invalid.Errorf(
			`ttl is %.40q; give a duration such as "10m", of up to 168h`,
			want.TTL,
		)
	}
	ticket := auth.Ticket{Key: sandbox.Key{Namespace: c.Namespace, Name: name}, Control: want.Mode == "control"}
	ticket.Session = cmp.Or(want.Session, sandbox.Activity)
	if ticket.Control {
		ticket.Session = cmp.Or(want.Session, sandbox.MainSession)
	}
	pass, err := getPass.Call(ctx, c.At(name), passRequest{ticket.Session, ticket.Control})
	if err != nil {
		return IssuedTicket{}, err
	}
	ticket.Pass = pass
	ticket.ExpiresAt = time.Now().Add(cmp.Or(ttl, defaultTicketTTL)).UTC().Truncate(time.Millisecond)
	return IssuedTicket{
		Ticket:    c.Tokens.Seal(c.Principal, ticket),
		Mode:      cmp.Or(want.Mode, "watch"),
		Session:   ticket.Session,
		ExpiresAt: ticket.ExpiresAt,
	}, nil
}

// redeem refuses a view that the caller's ticket does not cover. Otherwise it gives the caller the one scope that the
// ticket stands for.
func redeem(c auth.Caller, w view) (auth.Caller, view, error) {
	t := c.Ticket
	w.session = cmp.Or(w.session, t.Session)
	switch {
	case w.sandbox != t.Key.Name:
		return c, w, sandbox.Forbidden.Errorf("the ticket is for another sandbox")
	case w.session != t.Session:
		return c, w, sandbox.Forbidden.Errorf("the ticket is for session %q", t.Session)
	case w.mode == "control" && !t.Control:
		return c, w, sandbox.Forbidden.Errorf("the ticket is only for watching")
	}
	c.Scopes = []string{auth.Run}
	if !t.Control {
		c.Scopes = []string{auth.Read}
		w.mode = "watch"
	}
	return c, w, nil
}
