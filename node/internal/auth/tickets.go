package auth

import (
	"context"
	"crypto/cipher"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// ticketPrefix is for scanners, and names the format.
const ticketPrefix = "sbk1_"

// A Ticket opens one terminal session. It is kept nowhere: its holder has it, sealed.
type Ticket struct {
	Key       sandbox.Key  `cbor:"1,keyasint"`
	Pass      sandbox.Pass `cbor:"2,keyasint"`
	Session   string       `cbor:"3,keyasint"`
	Control   bool         `cbor:"4,keyasint"`
	ExpiresAt time.Time    `cbor:"5,keyasint"`
	// Issuer is the Hash of the principal that it ends with.
	Issuer sandbox.Hash `cbor:"6,keyasint"`
	// Use, if set, makes it another door's, and not a terminal's. It then does not expire.
	Use string `cbor:"7,keyasint,omitempty"`
	// SignedIn takes the place of Issuer for the holder of a JWT, of which the cluster has no record.
	SignedIn *placement.Token `cbor:"8,keyasint,omitempty"`
}

// ticketSeal is the same on the nodes that have the same admin token.
func ticketSeal(admin string) cipher.AEAD { return sandbox.Sealer([]byte(admin), "tickets") }

// Seal returns a ticket as text. It ends with its issuer.
func (t *Tokens) Seal(issuer Principal, ticket Ticket) string {
	ticket.Issuer = issuer.Hash
	if issuer.signedIn {
		ticket.SignedIn = &issuer.Token
	}
	data, _ := codec.Marshal(ticket) // which is plain data
	return ticketPrefix + base64.RawURLEncoding.EncodeToString(t.seal.Seal(nil, nil, data, nil))
}

// ErrTicket does not say which is so.
var ErrTicket = sandbox.Unauthorized.Errorf("the ticket is unknown, expired or revoked")

// Redeem returns a ticket, and its issuer without any scope.
func (t *Tokens) Redeem(ctx context.Context, text string) (Principal, *Ticket, error) {
	issuer, ticket, err := t.RedeemFor(ctx, "", text)
	issuer.ID = issuer.ID + "/ticket"
	issuer.Scopes = nil
	return issuer, ticket, err
}

// RedeemFor returns a ticket with some Use, and its issuer as a token for that one sandbox.
func (t *Tokens) RedeemFor(ctx context.Context, use, text string) (Principal, *Ticket, error) {
	encoded, marked := strings.CutPrefix(text, ticketPrefix)
	sealed, malformed := base64.RawURLEncoding.DecodeString(encoded)
	data, forged := t.seal.Open(nil, nil, sealed, nil)
	var ticket Ticket
	if !marked || malformed != nil || forged != nil || codec.Unmarshal(data, &ticket) != nil || ticket.Use != use ||
		use == "" && time.Now().After(ticket.ExpiresAt) {
		return Principal{}, nil, ErrTicket
	}
	issuer := Principal{Token: adminToken}
	err := error(nil)
	if ticket.SignedIn != nil && expired(*ticket.SignedIn) {
		return Principal{}, nil, ErrTicket
	}
	if ticket.SignedIn != nil {
		issuer, err = Principal{Token: *ticket.SignedIn, signedIn: true}, t.stored.AwaitFresh(ctx)
	} else if !ticket.Issuer.IsZero() {
		issuer, err = t.owner(ctx, ticket.Issuer, ErrTicket)
	}
	issuer.Sandbox = ticket.Key.Name
	issuer.Scopes = slices.DeleteFunc(slices.Clone(issuer.Scopes), func(scope string) bool { return scope == Admin })
	return issuer, &ticket, err
}
