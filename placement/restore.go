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

// A Restoring fills the cluster from the backup of another, whose ID it has. Each step may be repeated.
type Restoring struct {
	r  *Registry
	of string
}

// Restoring has no effect until Begin.
func (r *Registry) Restoring(of string) Restoring { return Restoring{r, of} }

func (g Restoring) step(ctx context.Context, c state.Restore) (state.Outcome, error) {
	c.Of = g.of
	return g.r.request(ctx, state.Command{Restore: &c})
}

// Begin fails unless the cluster is empty, or holds part of the same. No sandbox can be created until End.
func (g Restoring) Begin(ctx context.Context) error {
	_, err := g.step(ctx, state.Restore{Begin: true})
	return err
}

// Open gives a family's store replicas, with this node among them. It returns nil if there is nothing left to do.
func (g Restoring) Open(ctx context.Context, f Family) (*sandbox.Replicas, error) {
	self := g.r.cfg.Node
	replicas := plan.Nodes(g.r.Nodes()).First(self, f.Replicas.Jurisdiction)
	outcome, err := g.step(
		ctx,
		state.Restore{
			Open: &state.Opening{Store: f.Store, Node: self.ID, Replicas: replicas, First: f.Members[0].Record.Key},
		},
	)
	return outcome.Replicas, err
}

// Fill adds its sandboxes, unless the replicas are no longer at version. It returns them as they are.
func (g Restoring) Fill(
	ctx context.Context,
	f Family,
	version uint64,
) (replicas sandbox.Replicas, filled bool, _ error) {
	left := len(f.Members)
	for some := range slices.Chunk(f.Members, 16) {
		left -= len(some)
		outcome, err := g.step(
			ctx,
			state.Restore{Fill: &state.Filling{Store: f.Store, Version: version, Members: some, Last: left == 0}},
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

// End adds the settings, and opens the cluster. With copies, which this node has wrapped, the
// root of the backup's keys becomes the cluster's; without, its secrets are left out.
func (g Restoring) End(ctx context.Context, was Settings, copies [][]byte) error {
	var all errgroup.Group
	all.SetLimit(maxBatch)
	share := func(c state.Change) error {
		_, err := g.step(ctx, state.Restore{Share: &c})
		return err
	}
	if ring, _ := g.r.Keyring(); copies == nil {
		was.Secrets = nil
	} else if err := share(state.Change{Wrap: &state.Wrap{Node: g.r.cfg.Node.ID, Root: was.Keyring.Root, Copies: copies,
		Replaces: ring.Root}}); err != nil {
		return err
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
			for _, t := range versions { // in order
				err = cmp.Or(err, share(state.Change{SetTemplate: &state.SetTemplate{Template: t}}))
			}
			return err
		})
	}
	if err := all.Wait(); err != nil {
		return err
	}
	return g.r.announce(
		ctx,
		state.Command{
			Restore: &state.Restore{Of: g.of, End: &Settings{StorageUsage: was.StorageUsage, Retired: was.Retired}},
		},
	)
}
