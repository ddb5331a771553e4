package placement

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const identityVersion = 1

// An identity is what a data directory remembers of its node. Once the registry is
// open, only seek changes it.
type identity struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	ID      string `json:"id"`
	Cluster string `json:"cluster,omitempty"`
	// Founding says that the cluster is this node's own, and may not have a log yet.
	Founding bool `json:"founding,omitempty"`
	// Peers are the other nodes' last addresses, by ID.
	Peers map[string]string `json:"peers,omitempty"`
}

func identityPath(cfg Config) string { return cfg.FS.PathJoin(cfg.Dir, "node.json") }

func loadIdentity(cfg Config) (*identity, error) {
	id := &identity{}
	f, err := cfg.FS.Open(identityPath(cfg))
	if errors.Is(err, fs.ErrNotExist) {
		id = &identity{Version: identityVersion, Name: cfg.Node.Name, ID: cfg.Node.Name + "." + sandbox.NewID()[:8]}
	} else if err != nil {
		return nil, err
	} else {
		defer f.Close()
		if err := json.NewDecoder(f).Decode(id); err != nil {
			return nil, fmt.Errorf("%s: %w", identityPath(cfg), err)
		}
	}
	_, noLog := cfg.FS.Stat(cfg.FS.PathJoin(cfg.Dir, "log"))
	switch {
	case id.Version != identityVersion:
		return nil, fmt.Errorf("%s has format %d and this build reads format %d; upgrade sandbar", identityPath(cfg), id.Version, identityVersion)
	case id.Name != cfg.Node.Name:
		return nil, fmt.Errorf("the data directory belongs to node %q; start it with --name %[1]s", id.Name)
	case id.Cluster == "" && !cfg.Bootstrap && len(cfg.Join) == 0:
		return nil, errors.New("the data directory holds no cluster; pass --join to join one, or --bootstrap to found one")
	case id.Cluster != "" && noLog != nil: // a voter that forgot its votes could elect two leaders
		return nil, fmt.Errorf("the data directory has lost its Raft log (%w); empty it to join as a new node", noLog)
	}
	return id, nil
}

func (id *identity) save(cfg Config) error {
	path := identityPath(cfg)
	data, _ := json.MarshalIndent(id, "", "  ")
	f, err := cfg.FS.Create(path+".new", vfs.WriteCategoryUnspecified)
	if err != nil {
		return err
	}
	_, err = io.WriteString(f, string(data)+"\n")
	if err := cmp.Or(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return cmp.Or(cfg.FS.Rename(path+".new", path), disk.SyncDir(cfg.FS, cfg.Dir))
}
