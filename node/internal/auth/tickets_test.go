package auth

import (
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestATicketIsLimitedToItsSandboxAndIsNeverAnAdmin(t *testing.T) {
	tokens := New(nil, "secret", nil)
	text := tokens.Seal(Principal{Token: adminToken}, Ticket{Key: sandbox.Key{Name: "a"}, Use: "door"})
	p, _, err := tokens.RedeemFor(t.Context(), "door", text)
	if err != nil || p.May(Run, "a") != nil || p.May(Run, "b") == nil || p.May(Admin, "a") == nil {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestABadTicketIsRefused(t *testing.T) {
	tokens := New(nil, "secret", nil)
	valid := Ticket{ExpiresAt: time.Now().Add(time.Hour)}
	if _, _, err := tokens.Redeem(t.Context(), tokens.Seal(Principal{}, valid)); err != nil {
		t.Fatal(err)
	}
	lapsed := Principal{signedIn: true}
	lapsed.ExpiresAt = time.Now().Add(-time.Hour)
	for name, text := range map[string]string{
		"empty":              "",
		"expired":            tokens.Seal(Principal{}, Ticket{ExpiresAt: lapsed.ExpiresAt}),
		"of an expired JWT":  tokens.Seal(lapsed, valid),
		"for another use":    tokens.Seal(Principal{}, Ticket{Use: "door", ExpiresAt: valid.ExpiresAt}),
		"of another cluster": New(nil, "other", nil).Seal(Principal{}, valid),
	} {
		if _, _, err := tokens.Redeem(t.Context(), text); err != ErrTicket {
			t.Errorf("a ticket that is %s gave %v", name, err)
		}
	}
}
