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

// A LogPosition says how far a stopped node's Raft log goes. To find the later of two logs, compare Term and then
// Index.
type LogPosition struct {
	Name, Cluster string
	Voter         bool
	Term, Index   uint64
}

var clusterPattern = regexp.MustCompile(`^[a-z2-7]{16}$`)

// Recover works on the data directory of a stopped node, after the cluster has lost its quorum for good. With found,
// the node becomes the only voter of a cluster that has the records in its log. With follow, the node forgets its log
// and joins the cluster that has this ID. With neither, Recover only reports the log's position.
//
// A recovered cluster has a new ID. If the lost voters come back after all, they cannot mix their history with the
// recovered history, although a quorum of them would continue as a separate cluster. Before any change, Recover keeps a
// copy of the directory beside the original.
func Recover(cfg Config, found bool, follow string) (LogPosition, error) {
	id := &identity{}
	if err := id.read(cfg); err != nil || id.Cluster == "" {
		return LogPosition{}, errors.Join(
			errors.New("the data directory holds no cluster; give that of a node that has run"),
			err,
		)
	}
	if follow != "" && !clusterPattern.MatchString(follow) {
		return LogPosition{}, fmt.Errorf(
			`%.40q is not a cluster's ID; give the one that "sandbar recover quorum" printed`,
			follow,
		)
	}
	if found || follow != "" {
		if err := os.CopyFS(cfg.Dir+time.Now().UTC().Format(".before-20060102-150405.000"),
			os.DirFS(cfg.Dir)); err != nil {
			return LogPosition{}, fmt.Errorf("nothing was changed, since no copy could be kept: %w", err)
		}
		syscall.Sync()
	}
	stopped, err := consensus.OpenStopped(
		consensus.Config{FS: cfg.FS, Dir: cfg.Dir, Guard: cfg.Guard, Log: cfg.Log},
		id.ID,
	)
	if err != nil {
		return LogPosition{}, err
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
	return LogPosition{id.Name, id.Cluster, stopped.Voter, stopped.Term, stopped.Index}, err
}
