package placement

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/plan"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A Restore fills this cluster from another cluster's backup. Call Begin, then Open and Fill for each family, and then
// End. Every step may be repeated.
type Restore struct {
	backups *Backups
	of      string
}

// NewRestore prepares to restore a backup of the cluster with the given ID. Nothing changes until Begin.
func (b *Backups) NewRestore(of string) Restore { return Restore{b, of} }

func (r Restore) step(ctx context.Context, c state.Restore) (state.Outcome, error) {
	c.Of = r.of
	return r.backups.client.request(ctx, state.Command{Restore: &c})
}

// Begin fails unless the cluster is empty, or holds an unfinished restore of the same cluster. No sandbox can be
// created until End.
func (r Restore) Begin(ctx context.Context) error {
	_, err := r.step(ctx, state.Restore{Begin: true})
	return err
}

// Open creates a family's store, and returns the store's replicas. It returns nil if the family is already restored.
func (r Restore) Open(ctx context.Context, f Family) (*sandbox.Replicas, error) {
	self := r.backups.cfg.Node
	replicas := plan.Nodes(r.backups.local.nodes()).First(self, f.Replicas.Jurisdiction)
	outcome, err := r.step(
		ctx,
		state.Restore{
			Open: &state.OpenStore{Store: f.Store, Node: self.ID, Replicas: replicas, First: f.Members[0].Record.Key},
		},
	)
	return outcome.Replicas, err
}

// Fill adds a family's sandboxes, unless the replicas have changed from version. In both cases it returns the present
// replicas.
func (r Restore) Fill(
	ctx context.Context,
	f Family,
	version uint64,
) (replicas sandbox.Replicas, filled bool, _ error) {
	left := len(f.Members)
	for some := range slices.Chunk(f.Members, 16) {
		left -= len(some)
		outcome, err := r.step(
			ctx,
			state.Restore{Fill: &state.FillStore{Store: f.Store, Version: version, Members: some, Last: left == 0}},
		)
		if errors.Is(err, state.ReplicasChanged) {
			return *outcome.Replicas, false, nil
		}
		if err != nil {
			return replicas, false, err
		}
		replicas = *outcome.Replicas
	}
	return replicas, true, nil
}

// End adds the backup's settings, and opens the cluster for use. Copies are the backup's root key, wrapped by this
// node, and that key becomes the cluster's. If copies is nil, the backup's secrets are left out.
func (r Restore) End(ctx context.Context, was Settings, copies [][]byte) error {
	var all errgroup.Group
	all.SetLimit(maxBatch)
	share := func(c state.Change) error {
		_, err := r.step(ctx, state.Restore{Share: &c})
		return err
	}
	if copies == nil {
		was.Secrets = nil
	} else {
		ring, _ := r.backups.secrets.Keyring()
		wrap := state.Wrap{Node: r.backups.cfg.Node.ID, Root: was.Keyring.Root, Copies: copies, Replaces: ring.Root}
		if err := share(state.Change{Wrap: &wrap}); err != nil {
			return err
		}
	}
	for hash, token := range was.Tokens {
		all.Go(func() error { return share(state.Change{AddToken: &state.AddToken{Hash: hash, Token: token}}) })
	}
	for namespace, policy := range was.Policies {
		all.Go(func() error {
			return share(state.Change{SetPolicy: &state.SetPolicy{Namespace: namespace, Policy: policy}})
		})
	}
	for namespace, secrets := range was.Secrets {
		for _, secret := range secrets {
			all.Go(func() error {
				return share(state.Change{SetSecret: &state.SetSecret{Namespace: namespace, Secret: secret}})
			})
		}
	}
	for _, versions := range was.Templates {
		all.Go(func() (err error) {
			for _, t := range versions {
				// A template's versions must be added in order.
				err = cmp.Or(err, share(state.Change{SetTemplate: &state.SetTemplate{Template: t}}))
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	return r.backups.client.announce(
		ctx,
		state.Command{
			Restore: &state.Restore{Of: r.of, End: &Settings{StorageUsage: was.StorageUsage, Retired: was.Retired}},
		},
	)
}
