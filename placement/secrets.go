package placement

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// Secrets holds the namespaces' encrypted secrets, and the wrapped root key that opens them.
type Secrets struct{ *LocalCopy }

// Get returns a secret, even if it has expired.
func (ss *Secrets) Get(namespace, name string) (sandbox.SealedSecret, bool) {
	ss.mu.RLock()
	defer ss.mu.RUnlock()
	secret, ok := ss.shared.Secrets[namespace][name]
	return secret, ok
}

// List returns a namespace's secrets without their values, sorted by name.
func (ss *Secrets) List(namespace string) []sandbox.Secret {
	ss.mu.RLock()
	defer ss.mu.RUnlock()
	all := []sandbox.Secret{}
	for _, sealed := range ss.shared.Secrets[namespace] {
		all = append(all, sealed.Secret)
	}
	slices.SortFunc(all, func(a, b sandbox.Secret) int { return cmp.Compare(a.Name, b.Name) })
	return all
}

// Set adds or replaces a secret. If the secret has no value, Set removes it.
func (ss *Secrets) Set(ctx context.Context, namespace string, secret sandbox.SealedSecret) error {
	return ss.client.announce(
		ctx,
		state.Command{Share: &state.Change{SetSecret: &state.SetSecret{Namespace: namespace, Secret: secret}}},
	)
}

// Keyring returns the wrapped root key, and whether a new root key could replace it without loss.
func (ss *Secrets) Keyring() (_ state.Keyring, replaceable bool) {
	ss.mu.RLock()
	defer ss.mu.RUnlock()
	return ss.shared.Keyring, ss.shared.MayReplaceRoot()
}

// Wrap records this node's wrapped copies of a root key. No copies means that the node cannot open the key. If the
// cluster has another root key that is still needed, Wrap has no effect unless replaces names that key.
func (ss *Secrets) Wrap(ctx context.Context, root string, copies [][]byte, replaces string) error {
	return ss.client.announce(
		ctx,
		state.Command{
			Share: &state.Change{
				Wrap: &state.Wrap{Node: ss.cfg.Node.ID, Root: root, Copies: copies, Replaces: replaces},
			},
		},
	)
}

// Reseal replaces the encrypted value of every secret with the result of seal, and returns the number of secrets. It
// leaves alone a secret that changes meanwhile.
func (ss *Secrets) Reseal(
	ctx context.Context,
	seal func(namespace string, s sandbox.SealedSecret) ([]byte, error),
) (count int, _ error) {
	current, err := askWhileQuorum(ctx, ss.client, getSettings, struct{}{})
	var all errgroup.Group
	all.SetLimit(maxBatch)
	for namespace, secrets := range current.Secrets {
		for _, secret := range secrets {
			count++
			all.Go(func() (err error) {
				set := state.SetSecret{Namespace: namespace, Secret: secret, If: secret.Value}
				if set.Secret.Value, err = seal(namespace, secret); err == nil {
					_, err = ss.client.request(ctx, state.Command{Share: &state.Change{SetSecret: &set}})
				}
				return err
			})
		}
	}
	return count, cmp.Or(err, all.Wait())
}
