package placement

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Secret returns one of a namespace's, expired or not.
func (r *Registry) Secret(namespace, name string) (sandbox.SealedSecret, bool) {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	secret, ok := r.shared.Secrets[namespace][name]
	return secret, ok
}

// Secrets returns them all, by name.
func (r *Registry) Secrets(namespace string) []sandbox.Secret {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	all := []sandbox.Secret{}
	for _, sealed := range r.shared.Secrets[namespace] {
		all = append(all, sealed.Secret)
	}
	slices.SortFunc(all, func(a, b sandbox.Secret) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// SetSecret replaces one, or without a value removes it.
func (r *Registry) SetSecret(ctx context.Context, namespace string, secret sandbox.SealedSecret) error {
	return r.announce(
		ctx,
		state.Command{Share: &state.Change{SetSecret: &state.SetSecret{Namespace: namespace, Secret: secret}}},
	)
}

// Keyring returns the wrapped root of the cluster's keys, and whether another may take its place.
func (r *Registry) Keyring() (_ state.Keyring, replaceable bool) {
	r.shared.mu.RLock()
	defer r.shared.mu.RUnlock()
	return r.shared.Keyring, r.shared.MayReplaceRoot()
}

// Wrap records this node's copies of a root, or with none that it cannot open that. It has no
// effect if the cluster has another root, which it still needs, and which it is not said to replace.
func (r *Registry) Wrap(ctx context.Context, root string, copies [][]byte, replaces string) error {
	return r.announce(
		ctx,
		state.Command{
			Share: &state.Change{Wrap: &state.Wrap{Node: r.Self().ID, Root: root, Copies: copies, Replaces: replaces}},
		},
	)
}

// Reseal gives every secret another sealed value, unless it changes meanwhile, and returns how many there were.
func (r *Registry) Reseal(
	ctx context.Context,
	seal func(namespace string, s sandbox.SealedSecret) ([]byte, error),
) (count int, _ error) {
	current, err := r.Settings(ctx)
	var all errgroup.Group
	all.SetLimit(maxBatch)
	for namespace, secrets := range current.Secrets {
		for _, secret := range secrets {
			count++
			all.Go(func() (err error) {
				set := state.SetSecret{Namespace: namespace, Secret: secret, If: secret.Value}
				if set.Secret.Value, err = seal(namespace, secret); err == nil {
					_, err = r.request(ctx, state.Command{Share: &state.Change{SetSecret: &set}})
				}
				return err
			})
		}
	}
	return count, cmp.Or(err, all.Wait())
}
