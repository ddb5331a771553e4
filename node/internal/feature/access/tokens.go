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
	rest.Register(a, rest.Post("/v1/tokens", "createToken", "Make a token; its secret is shown only here"),
		createToken, rest.Status(http.StatusCreated))
	rest.Register(a, rest.Get("/v1/tokens", "listTokens", "List the tokens that still work"), listTokens)
	rest.Register(a, rest.Delete("/v1/tokens/{id}", "revokeToken", "Revoke a token, and end its requests"), revokeToken)
	rest.Register(a, rest.Get(namespace, "getNamespace", "Show a namespace's settings"), getNamespace)
	rest.Register(a, rest.Put(namespace, "setNamespace", "Replace a namespace's settings"), setNamespace)
}

type (
	// A Grant asks for a token.
	Grant struct {
		Namespace string           `json:"namespace,omitempty" doc:"default, unless given. A namespace needs no creating"`
		Scopes    []string         `json:"scopes,omitempty" enum:"read,write,run,audit" minItems:"1" maxItems:"4" doc:"read, write and run by default"`
		Sandbox   string           `json:"sandbox,omitempty" doc:"Limits the token to one sandbox"`
		Label     string           `json:"label,omitempty" maxLength:"256"`
		TTL       sandbox.Duration `json:"ttl,omitempty" doc:"How long it lasts. never by default" example:"24h"`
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
