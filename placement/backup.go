package placement

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// These types are the parts of a backup. A Family is the sandboxes that share one store.
type (
	Family       = state.Family
	FamilyMember = state.Member
	Settings     = state.Settings
	Keyring      = state.Keyring
)

// Backups reads the cluster's records for a backup, and writes them back in a restore.
type Backups struct {
	*process
	client  *leaderClient
	local   *LocalCopy
	secrets *Secrets
}

type familyQuery struct {
	From  string `json:"from"`
	Limit int    `json:"limit"`
}

type familyPage struct {
	Families []Family `json:"families"`
	Next     string   `json:"next"`
}

var (
	listFamilies  = mesh.Method[familyQuery, familyPage]{Name: "families", Lane: mesh.Repair}
	getNamespaces = mesh.Method[struct{}, []string]{Name: "namespaces", Lane: mesh.Repair}
	getSettings   = mesh.Method[struct{}, Settings]{Name: "settings", Lane: mesh.Repair}
)

// Families calls each with every family, one page at a time. Each page is up to date when it is fetched.
func (b *Backups) Families(ctx context.Context, each func([]Family) error) error {
	for q := (familyQuery{Limit: 256}); ; {
		page, err := askWhileQuorum(ctx, b.client, listFamilies, q)
		if err == nil {
			err = each(page.Families)
		}
		q.From = page.Next
		if err != nil || q.From == "" {
			return err
		}
	}
}

// Family returns the up-to-date family of a store, or nil.
func (b *Backups) Family(ctx context.Context, store string) (*Family, error) {
	page, err := askWhileQuorum(ctx, b.client, listFamilies, familyQuery{store, 1})
	if err != nil || len(page.Families) == 0 || page.Families[0].Store != store {
		return nil, err
	}
	return &page.Families[0], nil
}

// Settings returns the cluster's up-to-date settings.
func (b *Backups) Settings(ctx context.Context) (Settings, error) {
	return askWhileQuorum(ctx, b.client, getSettings, struct{}{})
}
