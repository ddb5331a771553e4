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

// ticketPrefix lets secret scanners recognise a ticket, and names the version of the format.
const ticketPrefix = "sbk1_"

// A Ticket opens one terminal session, or one sandbox through another door. The cluster does not store tickets: the
// holder has the whole ticket, encrypted and authenticated.
type Ticket struct {
	Key       sandbox.Key  `cbor:"1,keyasint"`
	Pass      sandbox.Pass `cbor:"2,keyasint"`
	Session   string       `cbor:"3,keyasint"`
	Control   bool         `cbor:"4,keyasint"`
	ExpiresAt time.Time    `cbor:"5,keyasint"`
	// Issuer is the Hash of the principal who issued the ticket. The ticket ends when that principal does.
	Issuer sandbox.Hash `cbor:"6,keyasint"`
	// Use is empty for a terminal's ticket, and otherwise names what the ticket is for. With a Use, ExpiresAt is
	// ignored.
	Use string `cbor:"7,keyasint,omitempty"`
	// SignedIn takes the place of Issuer for the holder of a JWT, of which the cluster has no record.
	SignedIn *placement.Token `cbor:"8,keyasint,omitempty"`
}

// ticketSeal is the same on the nodes that have the same admin token.
func ticketSeal(admin string) cipher.AEAD { return sandbox.Sealer([]byte(admin), "tickets") }

// Seal returns a ticket as text. The ticket is valid only as long as its issuer is.
func (t *Tokens) Seal(issuer Principal, ticket Ticket) string {
	ticket.Issuer = issuer.Hash
	if issuer.signedIn {
		ticket.SignedIn = &issuer.Token
	}
	data, _ := codec.Marshal(ticket) // A ticket is plain data.
	return ticketPrefix + base64.RawURLEncoding.EncodeToString(t.seal.Seal(nil, nil, data, nil))
}

// ErrTicket refuses a ticket, and on purpose does not say why.
var ErrTicket = sandbox.Unauthorized.Errorf("the ticket is unknown, expired or revoked")

// Redeem opens a terminal's ticket. It also returns the ticket's issuer, without any scope.
func (t *Tokens) Redeem(ctx context.Context, text string) (Principal, *Ticket, error) {
	issuer, ticket, err := t.RedeemFor(ctx, "", text)
	issuer.ID = issuer.ID + "/ticket"
	issuer.Scopes = nil
	return issuer, ticket, err
}

// RedeemFor opens a ticket that has the given Use. It also returns the issuer, limited to the ticket's sandbox.
func (t *Tokens) RedeemFor(ctx context.Context, use, text string) (Principal, *Ticket, error) {
	ticket := t.unseal(text)
	if ticket == nil || ticket.Use != use || ticket.expired() {
		return Principal{}, nil, ErrTicket
	}
	issuer, err := t.issuerOf(ctx, ticket)
	issuer.Sandbox = ticket.Key.Name
	issuer.Scopes = slices.DeleteFunc(slices.Clone(issuer.Scopes), func(scope string) bool { return scope == Admin })
	return issuer, ticket, err
}

// unseal returns nil unless Seal wrote the text, on a node with the same admin token.
func (t *Tokens) unseal(text string) *Ticket {
	encoded, marked := strings.CutPrefix(text, ticketPrefix)
	sealed, err := base64.RawURLEncoding.DecodeString(encoded)
	if !marked || err != nil {
		return nil
	}
	var ticket Ticket
	data, err := t.seal.Open(nil, nil, sealed, nil)
	if err != nil || codec.Unmarshal(data, &ticket) != nil {
		return nil
	}
	return &ticket
}

func (t *Ticket) expired() bool {
	if t.SignedIn != nil && expired(*t.SignedIn) {
		return true
	}
	return t.Use == "" && time.Now().After(t.ExpiresAt)
}

func (t *Tokens) issuerOf(ctx context.Context, ticket *Ticket) (Principal, error) {
	switch {
	case ticket.SignedIn != nil:
		return Principal{Token: *ticket.SignedIn, signedIn: true}, t.stored.AwaitFresh(ctx)
	case !ticket.Issuer.IsZero():
		return t.owner(ctx, ticket.Issuer, ErrTicket)
	}
	return Principal{Token: adminToken}, nil
}
