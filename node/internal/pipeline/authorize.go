package pipeline

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// authorize refuses a request that the caller may not make. It also normalises any network in the request.
func (c *Client) authorize(ctx context.Context, r op.Request) error {
	if err := checkScopes(c.Caller, r); err != nil {
		return err
	}
	if r.Op.Deletes {
		return c.mayDelete(ctx, r.Key)
	}
	settings := r.Settings()
	if settings == nil {
		return nil
	}
	// A deletion by a clock would get round mayDelete.
	if c.Sandbox != "" && (settings.Set.DeleteAfter != "" || settings.Set.DeleteAt != "") {
		return sandbox.Forbidden.Errorf(
			"a token for one sandbox cannot set deleteAfter or deleteAt; use one for the namespace")
	}
	return c.CleanNetwork(ctx, r.Key, settings)
}

func checkScopes(c auth.Caller, r op.Request) error {
	// The public label opens every port of a sandbox, so it needs the same scope as exposing a port.
	if settings := r.Settings(); settings != nil && settings.Set.Labels[sandbox.PublicLabel] == "true" {
		if err := c.May(auth.Run, r.Key.Name); err != nil {
			return err
		}
	}
	return r.Authorize(c)
}

// mayDelete keeps a token for one sandbox from escaping that sandbox's network. The token could otherwise delete the
// sandbox, and have it created again with the default network.
func (c *Client) mayDelete(ctx context.Context, key sandbox.Key) error {
	if c.Sandbox == "" {
		return nil
	}
	record, err := c.Registry.Sandboxes.Find(ctx, key)
	defaultNetwork := c.Registry.Policies.Get(c.Namespace).DefaultSpec.Network
	if record != nil && record.Spec.Network.Text() != defaultNetwork.Text() {
		return sandbox.Forbidden.Errorf(
			"a token for one sandbox cannot delete it while it has a network of its own; use one for the namespace")
	}
	return err
}

// CleanNetwork normalises the network in a patch. It refuses a network that is not the caller's to set, or that the
// gate could not enforce.
func (c *Client) CleanNetwork(ctx context.Context, key sandbox.Key, patch *sandbox.Patch) (err error) {
	if patch.Set.Network == nil && patch.Extend == nil {
		return nil
	}
	if c.Sandbox != "" {
		return sandbox.Forbidden.Errorf("a token for one sandbox cannot set its network; use one for the namespace")
	}
	if err := c.Registry.Policies.AwaitFresh(ctx); err != nil {
		return err
	}
	extension := patch.Extend
	if extension == nil {
		patch.Set.Network, err = c.Gate.CleanNetwork("network", key, patch.Set.Network)
		return err
	}
	patch.Extend, err = c.Gate.CleanNetwork("network", key, extension)
	if err == nil {
		patch.Extend.Preset = extension.Preset // An extension without a preset must not get the default preset.
	}
	return err
}
