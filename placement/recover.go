package placement

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"syscall"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/consensus"
)

// A Standing is how far a stopped node's log goes. The higher term is the later, and then the higher index.
type Standing struct {
	Name, Cluster string
	Voter         bool
	Term, Index   uint64
}

var clusterPattern = regexp.MustCompile(`^[a-z2-7]{16}$`)

// Recover works on the directory of a stopped node, and returns its standing. With found, the node becomes
// the only voter of what it knew. With follow, it forgets its log and belongs to the cluster with that ID.
// With neither, nothing changes.
//
// A recovered cluster has a new ID. So if the lost voters come back after all, they never mix their
// history with its own, though enough of them would go on as a cluster apart. Before any change, the
// directory is copied beside itself.
func Recover(cfg Config, found bool, follow string) (Standing, error) {
	id := &identity{}
	if err := id.read(cfg); err != nil || id.Cluster == "" {
		return Standing{}, errors.Join(
			errors.New("the data directory holds no cluster; give that of a node that has run"),
			err,
		)
	}
	if follow != "" && !clusterPattern.MatchString(follow) {
		return Standing{}, fmt.Errorf(
			`%.40q is not a cluster's ID; give the one that "sandbar recover quorum" printed`,
			follow,
		)
	}
	if found || follow != "" {
		if err := os.CopyFS(
			cfg.Dir+time.Now().UTC().Format(".before-20060102-150405.000"),
			os.DirFS(cfg.Dir),
		); err != nil {
			return Standing{}, fmt.Errorf("nothing was changed, since no copy could be kept: %w", err)
		}
		syscall.Sync()
	}
	stopped, err := consensus.OpenStopped(
		consensus.Config{FS: cfg.FS, Dir: cfg.Dir, Guard: cfg.Guard, Log: cfg.Log},
		id.ID,
	)
	if err != nil {
		return Standing{}, err
	}
	defer stopped.Close()
	switch {
	case found && !stopped.Voter:
		err = fmt.Errorf(
			"node %q was no voter, so it lacks the records; recover on one that was, or restore a backup",
			id.Name,
		)
	case found:
		id.Cluster = sandbox.NewID()
		if err = id.save(cfg); err == nil {
			err = stopped.StandAlone()
		}
	case follow == id.Cluster:
		err = fmt.Errorf("node %q already belongs to cluster %s; start it", id.Name, follow)
	case follow != "":
		if err = stopped.Forget(); err == nil {
			id.Cluster = follow
			err = id.save(cfg)
		}
	}
	return Standing{id.Name, id.Cluster, stopped.Voter, stopped.Term, stopped.Index}, err
}
