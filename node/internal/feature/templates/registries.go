package templates

import (
	"context"
	"errors"
	"slices"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/oci"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
)

// fetchingNetwork returns the network of the sandbox that fetches images. No other sandbox gets the registries'
// secrets.
func (b *build) fetchingNetwork(ctx context.Context) (*sandbox.Network, error) {
	network := sandbox.Network{Preset: sandbox.Balanced}
	if b.Network != nil {
		network = *b.Network
	} else if b.Dockerfile == "" {
		network.Preset = sandbox.Open // A registry may send its blobs from anywhere, and no code runs in a pull.
	}
	key := sandbox.Key{Namespace: b.client.Namespace}
	if _, err := b.client.Gate.CleanNetwork("network", key, &network); err != nil {
		return nil, err
	}
	for _, registry := range b.Registries {
		rules, err := rulesForRegistry(ctx, b.client.Host, key, registry)
		if err != nil {
			return nil, err
		}
		_, err = b.client.Gate.CleanNetwork("its login", key, &sandbox.Network{Rules: rules})
		if errors.Is(err, sandbox.Invalid) {
			return nil, sandbox.Invalid.Errorf(
				"registry %s takes its password at %s: %v",
				registry.Host,
				rules[0].Host,
				err,
			)
		}
		network.Rules = slices.Concat(rules, network.Rules)
	}
	return &network, nil
}

// rulesForRegistry asks a registry where it takes its password, and returns the rules that let a build log in there.
func rulesForRegistry(
	ctx context.Context,
	h *host.Host,
	key sandbox.Key,
	registry sandbox.Registry,
) ([]sandbox.Rule, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	open := &sandbox.Network{Preset: sandbox.Open}
	client := h.EgressClient(
		ctx,
		egress.Subject{
			Key:     key,
			Check:   h.Registry.Policies.AwaitFresh,
			Network: func() *sandbox.Network { return open },
		},
	)
	return oci.Rules(ctx, client.Fetch, registry)
}
