// Package access has the admin's routes for tokens and for the settings of namespaces.
package access

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/placement"
)

// Routes adds tokens and namespaces to the REST door.
func Routes(a *rest.API) {
	const namespace = "/v1/namespaces/{namespace}"
	rest.Register(a, rest.Post("/v1/tokens", "createToken",
		"Create a token. Its secret is shown only in this response"),
		createToken, rest.Status(http.StatusCreated))
	rest.Register(a, rest.Get("/v1/tokens", "listTokens", "List the tokens that still work"), listTokens)
	rest.Register(a, rest.Delete("/v1/tokens/{id}", "revokeToken", "Revoke a token, and end its requests"), revokeToken)
	rest.Register(a, rest.Get(namespace, "getNamespace", "Show a namespace's settings"), getNamespace)
	rest.Register(a, rest.Put(namespace, "setNamespace", "Replace a namespace's settings"), setNamespace)
}

type (
	// A Grant asks for a token.
	Grant struct {
		Namespace string           `json:"namespace,omitempty" doc:"The token's namespace, which does not have to be created first. The default is the namespace named default"`
		Scopes    []string         `json:"scopes,omitempty" enum:"read,write,run,audit" minItems:"1" maxItems:"4" doc:"What the token may do. The default scopes are read, write and run"`
		Sandbox   string           `json:"sandbox,omitempty" doc:"If set, the only sandbox that the token can reach"`
		Label     string           `json:"label,omitempty" maxLength:"256"`
		TTL       sandbox.Duration `json:"ttl,omitempty" doc:"How long the token lasts. The default is never, which means that it does not expire" example:"24h"`
	}
	// An Issued token has its secret, which is never shown again.
	Issued struct {
		placement.Token
		Secret string `json:"token"`
	}
	// A TokenList holds no secrets.
	TokenList struct {
		Tokens []placement.Token `json:"tokens" nullable:"false"`
	}
)

// token checks the grant, and fills in its defaults.
func (g Grant) token() (placement.Token, error) {
	token := placement.Token{
		Namespace: cmp.Or(g.Namespace, sandbox.DefaultNamespace),
		Scopes:    g.Scopes,
		Sandbox:   g.Sandbox,
		Label:     g.Label,
	}
	if len(token.Scopes) == 0 {
		token.Scopes = []string{auth.Read, auth.Write, auth.Run}
	}
	if ttl, set := g.TTL.Value(); set {
		token.ExpiresAt = time.Now().Add(ttl).UTC().Truncate(time.Millisecond)
	}
	return token, cmp.Or(
		sandbox.CheckNamespace(token.Namespace),
		g.TTL.Check("ttl"),
		sandbox.CheckOptionalName(g.Sandbox),
	)
}

func createToken(ctx context.Context, in *struct{ Body Grant }) (*rest.JSON[Issued], error) {
	c := rest.Client(ctx)
	token, err := in.Body.token()
	if err := cmp.Or(c.Ledger.RequireAdmin(c.Caller, "token.create"), err); err != nil {
		return nil, err
	}
	token, secret, err := c.Tokens.Issue(ctx, token)
	if err == nil {
		c.Ledger.RecordAdmin(c.Caller, token.Namespace, "token.create", token.ID)
	}
	return rest.Answer(Issued{token, secret}, err)
}

func listTokens(ctx context.Context, _ *struct{}) (*rest.JSON[TokenList], error) {
	c := rest.Client(ctx)
	if err := cmp.Or(c.May(auth.Admin, ""), c.Registry.Policies.AwaitFresh(ctx)); err != nil {
		return nil, err
	}
	return rest.Answer(TokenList{c.Tokens.List()}, nil)
}

func revokeToken(ctx context.Context, in *struct {
	ID string `path:"id"`
}) (*rest.NoContent, error) {
	c := rest.Client(ctx)
	if err := c.Ledger.RequireAdmin(c.Caller, "token.revoke"); err != nil {
		return nil, err
	}
	token, err := c.Tokens.Revoke(ctx, in.ID)
	if err == nil {
		c.Ledger.RecordAdmin(c.Caller, token.Namespace, "token.revoke", in.ID)
	}
	return nil, err
}
