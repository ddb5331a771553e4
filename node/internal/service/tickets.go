package service

import (
	"cmp"
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const defaultTicketTTL, maxTicketTTL = time.Hour, 7 * 24 * time.Hour

// A TicketRequest may be left out.
type TicketRequest struct {
	Mode    string           `json:"mode,omitempty" enum:"watch,control" doc:"watch by default"`
	Session string           `json:"session,omitempty" doc:"By default activity, or with control, main"`
	TTL     sandbox.Duration `json:"ttl,omitempty" doc:"How long it and its connections last: 1h by default, and up to 168h"`
}

// An IssuedTicket can be used any number of times.
type IssuedTicket struct {
	Ticket    string    `json:"ticket"`
	Mode      string    `json:"mode" enum:"watch,control"`
	Session   string    `json:"session"`
	ExpiresAt time.Time `json:"expiresAt" doc:"It also ends with the token that asked for it"`
}

// IssueTicket makes one for a sandbox that exists.
func (s *Service) IssueTicket(ctx context.Context, c Caller, name string, want TicketRequest) (IssuedTicket, error) {
	ticket := auth.Ticket{Key: sandbox.Key{Namespace: c.Namespace, Name: name}, Control: want.Mode == "control"}
	ticket.Session = cmp.Or(want.Session, sandbox.Activity)
	if ticket.Control {
		ticket.Session = cmp.Or(want.Session, sandbox.MainSession)
	}
	ttl, given := want.TTL.Value()
	if want.TTL != "" && (!given || ttl <= 0 || ttl > maxTicketTTL) {
		return IssuedTicket{}, sandbox.Invalid.Errorf(
			`ttl is %.40q; give a duration such as "10m", of up to 168h`,
			want.TTL,
		)
	}
	r := op.Request{
		Kind:     op.Ticket,
		Key:      ticket.Key,
		Terminal: &op.Terminal{Session: ticket.Session, Control: ticket.Control},
	}
	if err := s.Do(ctx, c, r, nil, func(e op.Event) error {
		ticket.Pass = e.Pass
		return nil
	}); err != nil {
		return IssuedTicket{}, err
	}
	ticket.ExpiresAt = time.Now().Add(cmp.Or(ttl, defaultTicketTTL)).UTC().Truncate(time.Millisecond)
	return IssuedTicket{
		s.Tokens.Seal(c.Principal, ticket),
		cmp.Or(want.Mode, "watch"),
		ticket.Session,
		ticket.ExpiresAt,
	}, nil
}

// redeem gives a ticket's holder as much of a scope as the view that it asks for needs.
func redeem(c Caller, v View) (Caller, View, error) {
	t := c.Ticket
	v.Session = cmp.Or(v.Session, t.Session)
	switch {
	case v.Sandbox != t.Key.Name:
		return c, v, sandbox.Forbidden.Errorf("the ticket is for another sandbox")
	case v.Session != t.Session:
		return c, v, sandbox.Forbidden.Errorf("the ticket is for session %q", t.Session)
	case v.Mode == "control" && !t.Control:
		return c, v, sandbox.Forbidden.Errorf("the ticket is only for watching")
	}
	c.Scopes = []string{auth.Run}
	if !t.Control {
		c.Scopes = []string{auth.Read}
		v.Mode = "watch"
	}
	return c, v, nil
}
