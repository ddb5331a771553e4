package placement

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/sandbar-edge/sandbar/internal/disk"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const identityVersion = 1

// An identity is the content of node.json, which ties a data directory to a node and a cluster. Once the registry is
// open, only the seeker changes it.
type identity struct {
	Version int    `json:"version"`
	Name    string `json:"name"`
	ID      string `json:"id"`
	Cluster string `json:"cluster,omitempty"`
	// Founding says that this node is founding the cluster, and may not have written the first log entry yet.
	Founding bool `json:"founding,omitempty"`
	// Peers are the other nodes' last addresses, by ID.
	Peers map[string]string `json:"peers,omitempty"`
}

func identityPath(cfg Config) string { return cfg.FS.PathJoin(cfg.Dir, "node.json") }

func (id *identity) read(cfg Config) error {
	f, err := cfg.FS.Open(identityPath(cfg))
	if err != nil {
		return err
	}
	defer f.Close()
	if err := json.NewDecoder(f).Decode(id); err != nil {
		return fmt.Errorf("%s: %w", identityPath(cfg), err)
	}
	if id.Version != identityVersion {
		return fmt.Errorf(
			"%s has format %d and this build reads format %d; upgrade sandbar",
			identityPath(cfg),
			id.Version,
			identityVersion,
		)
	}
	return nil
}

func loadIdentity(cfg Config) (*identity, error) {
	id := &identity{}
	if err := id.read(cfg); errors.Is(err, fs.ErrNotExist) {
		id = &identity{Version: identityVersion, Name: cfg.Node.Name, ID: cfg.Node.Name + "." + sandbox.NewID()[:8]}
	} else if err != nil {
		return nil, err
	}
	_, noLog := cfg.FS.Stat(cfg.FS.PathJoin(cfg.Dir, "log"))
	switch {
	case id.Name != cfg.Node.Name:
		return nil, fmt.Errorf("the data directory belongs to node %q; start it with --name %[1]s", id.Name)
	case id.Cluster == "" && !cfg.Bootstrap && len(cfg.Join) == 0:
		return nil, errors.New(
			"the data directory holds no cluster; pass --join to join one, or --bootstrap to found one",
		)
	case id.Cluster != "" && noLog != nil:
		// A voter that has forgotten its votes could help to elect two leaders in one term.
		return nil, fmt.Errorf("the data directory has lost its Raft log (%w); empty it to join as a new node", noLog)
	}
	return id, nil
}

func (id *identity) save(cfg Config) error {
	data, _ := json.MarshalIndent(id, "", "  ")
	return disk.Replace(cfg.FS, identityPath(cfg), append(data, '\n'))
}
