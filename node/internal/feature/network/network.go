// Package network has the routes about what leaves a sandbox: secrets, checks of network rules, scans of code, and the
// keys that verify a sandbox's identity. The gate itself is in internal/egress.
package network

import (
	"cmp"
	"context"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/codepolicy"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// Routes adds secrets, policy checks and the identity keys to the REST door.
func Routes(a *rest.API) {
	const secret = "/v1/secrets/{secret}"
	rest.Register(
		a,
		rest.Put(secret, "setSecret", "Set or replace a secret, which rules then add to requests"),
		setSecret,
	)
	rest.Register(
		a,
		rest.Delete(secret, "deleteSecret", "Delete a secret, and end the requests that use it"),
		deleteSecret,
	)
	rest.Register(a, rest.Get("/v1/secrets", "listSecrets", "List secrets, without their values"), listSecrets)
	rest.Register(
		a,
		rest.Post("/v1/policy/check", "checkPolicy", "Explain the verdict that a request would get"),
		checkPolicy,
	)
	rest.Register(a, rest.Post("/v1/policy/scan", "scanCode", "Scan code, without running it"),
		scanCode, rest.MaxBody(sandbox.MaxRunBytes))
	identityRoutes(a)
}

// A Trial asks for the verdict on a request, without making that request.
type Trial struct {
	Target  string           `json:"target" maxLength:"4096" doc:"The URL of a request, or the HOST:PORT of a connection"`
	Method  string           `json:"method,omitempty" maxLength:"20" doc:"The request's HTTP method. The default is GET"`
	Sandbox string           `json:"sandbox,omitempty" doc:"The sandbox whose network policy is checked. By default the policy of the namespace's default spec is checked"`
	Network *sandbox.Network `json:"network,omitempty" doc:"A network policy to check in place of the stored policy"`
}

func checkPolicy(ctx context.Context, in *struct{ Body Trial }) (*rest.JSON[egress.Explanation], error) {
	c := rest.Client(ctx)
	check := in.Body
	key := sandbox.Key{Namespace: c.Namespace, Name: cmp.Or(check.Sandbox, c.Sandbox)}
	if err := cmp.Or(
		sandbox.CheckOptionalName(key.Name),
		c.May(auth.Read, key.Name),
		c.Registry.Policies.AwaitFresh(ctx),
	); err != nil {
		return nil, err
	}
	network, err := networkToTry(ctx, c, key, check.Network)
	if err != nil {
		return nil, err
	}
	var verdict egress.Explanation
	err = c.Admit(ctx, func(ctx context.Context) (err error) {
		verdict, err = c.Gate.Explain(ctx, key, network, check.Method, check.Target)
		return err
	})
	return rest.Answer(verdict, err)
}

func networkToTry(
	ctx context.Context,
	c *pipeline.Client,
	key sandbox.Key,
	given *sandbox.Network,
) (*sandbox.Network, error) {
	if given != nil {
		patch := sandbox.Patch{Set: sandbox.Spec{Network: given}}
		err := c.CleanNetwork(ctx, key, &patch)
		return patch.Set.Network, err
	}
	if key.Name == "" {
		return c.Registry.Policies.Get(c.Namespace).DefaultSpec.Network, nil
	}
	record, err := op.FindRecord(ctx, c.Registry.Sandboxes, key)
	if err != nil {
		return nil, err
	}
	return record.Spec.Network, nil
}

// A ScanRequest has code that is only to be scanned.
type ScanRequest struct {
	Code     string `json:"code"`
	Language string `json:"language,omitempty" doc:"The code's language: javascript (the default), typescript, python or bash"`
}

func scanCode(ctx context.Context, in *struct{ Body ScanRequest }) (*rest.JSON[codepolicy.Scan], error) {
	c := rest.Client(ctx)
	source := sandbox.Source{
		Name:     "code",
		Language: strings.ToLower(cmp.Or(in.Body.Language, "javascript")),
		Code:     in.Body.Code,
	}
	if !codepolicy.CanScan(source.Language) {
		return nil, sandbox.Invalid.Errorf(
			"language %.40q cannot be scanned; use javascript, typescript, python or bash", source.Language)
	}
	asRun := sandbox.Run{Code: source.Code}
	err := cmp.Or(
		asRun.Check(),
		c.May(auth.Run, c.Sandbox),
		c.Registry.Policies.AwaitFresh(ctx),
		c.Ledger.Quotas.AdmitWork(c.Namespace),
	)
	if err != nil {
		return nil, err
	}
	var scan codepolicy.Scan
	err = c.Admit(ctx, func(ctx context.Context) (err error) {
		scan, err = c.CodePolicy.Scan(ctx, c.Namespace, source)
		return err
	})
	return rest.Answer(scan, err)
}
