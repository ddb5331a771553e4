// Package auth finds out who makes a request, and ends the request when that principal expires or is revoked.
//
// There are four kinds of credential. The admin token is a setting of the node. A stored token is kept in the
// registry, as the hash of its secret. A JWT is verified by a Provider, whose rules give its holder a namespace and
// scopes. A Ticket is sealed text that stands for its issuer, for one sandbox.
//
// A door calls Tokens.Identify to get a Caller. The pipeline then checks scopes with Principal.May, and runs the
// request under the context from Tokens.While.
package auth

import (
	"cmp"
	"context"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// The scopes of a token. The admin token has them all.
const (
	Read  = "read"  // sandboxes, files, snapshots and watches
	Write = "write" // files, specs, snapshots, forks, sleep and deletion
	Run   = "run"   // code, which can read and write its sandbox's files
	Audit = "audit" // the namespace's audit log
	// Admin manages tokens and namespaces, and cannot be granted.
	Admin = "admin"
)

// A Principal is who makes a request.
type Principal struct {
	placement.Token
	// Hash is the hash of the token's secret. It is zero for the admin and for a JWT.
	Hash sandbox.Hash
	// signedIn is set for the holder of a JWT.
	signedIn bool
}

// May fails unless the principal has a scope, for the named sandbox. An empty name
// stands for the whole namespace.
func (p Principal) May(scope, name string) error {
	switch {
	case !slices.Contains(p.Scopes, scope) && scope == Admin:
		return sandbox.Forbidden.Errorf("this needs the admin token")
	case !slices.Contains(p.Scopes, scope):
		return sandbox.Forbidden.Errorf("the token lacks the scope %q; it has %s", scope, strings.Join(p.Scopes, ", "))
	case p.Sandbox != "" && p.Sandbox != name:
		return sandbox.Forbidden.Errorf("the token reaches only sandbox %q", p.Sandbox)
	}
	return nil
}

// Tokens authenticates every kind of credential, and issues and revokes stored tokens.
type Tokens struct {
	stored   *placement.Tokens
	admin    sandbox.Hash
	seal     cipher.AEAD
	provider *Provider

	mu sync.Mutex
	// active has the requests in progress, each with the hash of its token.
	active map[*context.CancelCauseFunc]sandbox.Hash
}

// Issuer is the URL of the provider that signs users in, or "" if there is none.
func (t *Tokens) Issuer() string {
	if t.provider == nil {
		return ""
	}
	return t.provider.issuer
}

// New returns the tokens of a node with the given admin token. The provider may be nil.
func New(stored *placement.Tokens, admin string, provider *Provider) *Tokens {
	return &Tokens{
		provider: provider,
		stored:   stored,
		admin:    sha256.Sum256([]byte(admin)),
		seal:     ticketSeal(admin),
		active:   map[*context.CancelCauseFunc]sandbox.Hash{},
	}
}

var (
	errUnknown = sandbox.Unauthorized.Errorf("the token is unknown, expired or revoked")
	adminToken = placement.Token{
		ID:        "admin",
		Namespace: sandbox.DefaultNamespace,
		Scopes:    []string{Read, Write, Run, Audit, Admin},
	}
)

// Bearer returns a request's token, or "".
func Bearer(header http.Header) string {
	if scheme, secret, _ := strings.Cut(header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(secret)
	}
	return ""
}

// Derive returns bytes that nobody can guess from the parts, and that are the same on the nodes that have the same
// admin token.
func (t *Tokens) Derive(parts ...string) []byte {
	mac := hmac.New(sha256.New, t.admin[:])
	fmt.Fprintf(mac, "%q", parts)
	return mac.Sum(nil)
}

// Authenticate returns the owner of a secret.
func (t *Tokens) Authenticate(ctx context.Context, secret string) (Principal, error) {
	if secret == "" {
		return Principal{}, sandbox.Unauthorized.Errorf(`send a token, as "Authorization: Bearer TOKEN"`)
	}
	hash := sandbox.Hash(sha256.Sum256([]byte(secret)))
	if subtle.ConstantTimeCompare(hash[:], t.admin[:]) == 1 {
		return Principal{Token: adminToken}, nil
	}
	if strings.Count(secret, ".") != 2 {
		return t.owner(ctx, hash, errUnknown)
	}
	if t.provider == nil {
		return Principal{}, sandbox.Unauthorized.Errorf(
			"the token is unknown; it looks like a JWT, and the node has no oidc-issuer",
		)
	}
	if err := t.stored.AwaitFresh(ctx); err != nil { // The limits of the holder's namespace must be known.
		return Principal{}, err
	}
	return t.provider.signIn(ctx, secret)
}

// owner returns the principal of a stored token, or ifNone if the token is unknown or has expired.
func (t *Tokens) owner(ctx context.Context, hash sandbox.Hash, ifNone error) (Principal, error) {
	if err := t.stored.AwaitFresh(ctx); err != nil {
		return Principal{}, err
	}
	token, ok := t.stored.Get(hash)
	if !ok || expired(token) {
		return Principal{}, ifNone
	}
	return Principal{Token: token, Hash: hash}, nil
}

func expired(t placement.Token) bool { return !t.ExpiresAt.IsZero() && time.Now().After(t.ExpiresAt) }

// While returns a context that ends when the token with a hash is revoked, or at the time until. Either may be zero.
func (t *Tokens) While(ctx context.Context, hash sandbox.Hash, until time.Time) (_ context.Context, done func()) {
	if hash.IsZero() && until.IsZero() {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	if !hash.IsZero() {
		t.mu.Lock()
		t.active[&cancel] = hash
		t.mu.Unlock()
		if _, ok := t.stored.Get(hash); !ok {
			cancel(errUnknown)
		}
	}
	stopTimer := func() bool { return false }
	if !until.IsZero() {
		stopTimer = time.AfterFunc(time.Until(until), func() { cancel(errUnknown) }).Stop
	}
	return ctx, func() {
		stopTimer()
		cancel(nil)
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.active, &cancel)
	}
}

// Enforce ends the requests of tokens as they are revoked, on any node, until ctx ends.
func (t *Tokens) Enforce(ctx context.Context) {
	for ctx.Err() == nil {
		changed := t.stored.Changed()
		t.mu.Lock()
		for cancel, hash := range t.active {
			if _, ok := t.stored.Get(hash); !ok {
				(*cancel)(errUnknown)
			}
		}
		t.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// newSecret returns 130 random bits, with a prefix that scanners can look for.
func newSecret() string { return "sbt_" + strings.ToLower(rand.Text()) }

// Issue records a token, and returns it with its secret.
func (t *Tokens) Issue(ctx context.Context, token placement.Token) (placement.Token, string, error) {
	secret := newSecret()
	token.ID = sandbox.NewID()
	token.CreatedAt = time.Now().UTC().Truncate(time.Millisecond)
	return token, secret, t.stored.Add(ctx, sha256.Sum256([]byte(secret)), token)
}

// List returns the tokens that have not expired, oldest first.
func (t *Tokens) List() []placement.Token {
	list := []placement.Token{}
	for _, token := range t.stored.All() {
		if !expired(token) {
			list = append(list, token)
		}
	}
	slices.SortFunc(list, func(a, b placement.Token) int {
		return cmp.Or(a.CreatedAt.Compare(b.CreatedAt), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// Revoke ends a token, and the requests that it has in progress.
func (t *Tokens) Revoke(ctx context.Context, id string) (placement.Token, error) {
	for hash, token := range t.stored.All() {
		if token.ID == id {
			return token, t.stored.Revoke(ctx, hash)
		}
	}
	return placement.Token{}, sandbox.NotFound.Errorf("there is no token with ID %q", id)
}
