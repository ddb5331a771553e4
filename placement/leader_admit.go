package placement

import (
	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// This file makes the leader refuse commands before they reach the log. The state machine cannot refuse them itself,
// because nodes differ in which commands they understand and in how much room they have.

// submitAdmitted submits the commands that this node understands and has room for, and refuses each of the others.
func (ld *leaderRole) submitAdmitted(encoded []codec.Raw) ([]state.Outcome, error) {
	admitted := share.Usage{}
	defer func() {
		for namespace, bytes := range admitted {
			ld.arriving.Add(namespace, -bytes)
		}
	}()
	admit := func(c state.Command) error {
		if err := ld.admitKey(c); err != nil {
			return err
		}
		namespace, bytes, err := ld.reserveRoom(c)
		if bytes > 0 {
			admitted[namespace] += bytes
		}
		return err
	}
	return submitKnown(encoded, admit, ld.group.Submit)
}

var errUnknownCommand = sandbox.Unavailable.Errorf(
	"the cluster's leader runs an earlier release, which cannot do this; upgrade every node")

// submitKnown submits the commands that this build understands and that admit accepts.
func submitKnown(encoded []codec.Raw, admit func(state.Command) error,
	submit func(...state.Command) ([]state.Outcome, error)) ([]state.Outcome, error) {
	all := make([]state.Outcome, len(encoded))
	var known []state.Command
	var places []int
	for i, data := range encoded {
		var command state.Command
		if codec.UnmarshalStrict(data, &command) != nil {
			all[i].Err = sandbox.Public(errUnknownCommand)
		} else if err := admit(command); err != nil {
			all[i].Err = sandbox.Public(err)
		} else {
			known = append(known, command)
			places = append(places, i)
		}
	}
	outcomes, err := submit(known...)
	for i, outcome := range outcomes {
		all[places[i]] = outcome
	}
	return all, err
}

// recordRoom returns how many bytes all records may take. A voter keeps them in memory, and in up to three snapshots on
// its disk. The leader assumes that the other voters are as large as itself.
func (ld *leaderRole) recordRoom() int64 {
	room := ld.cfg.MemoryLimit / 4
	if disk := ld.cfg.Guard.Size(); disk > 0 {
		room = min(room, disk/32)
	}
	return max(room, 4<<20)
}

func (ld *leaderRole) admitKey(c state.Command) (err error) {
	if c.TakeKey != nil || c.Create != nil && c.Create.IdempotencyKey != nil {
		ld.group.Read(func(s *state.State) { err = s.AdmitKey(c, ld.recordRoom()) })
	}
	return err
}

// reserveRoom counts a command's growth in ld.arriving. It refuses the command if the namespace would pass its share.
func (ld *leaderRole) reserveRoom(c state.Command) (namespace string, bytes int64, _ error) {
	if c.Create == nil && c.Act == nil && c.Share == nil {
		return "", 0, nil
	}
	var held, total int64
	ld.group.Read(func(s *state.State) {
		namespace, bytes = s.Growth(c)
		if bytes > 0 {
			held, total = s.RecordBytes(namespace)
		}
	})
	if bytes == 0 || namespace == sandbox.ImageNamespace {
		return "", 0, nil
	}
	arriving, allArriving := ld.arriving.Add(namespace, bytes)
	if share.Allows(held+arriving, ld.recordRoom()-total-allArriving) {
		return namespace, bytes, nil
	}
	ld.arriving.Add(namespace, -bytes)
	return "", 0, sandbox.LimitReached.Errorf(
		"namespace %q has its share of the room for the cluster's records, %d MiB; "+
			"delete sandboxes, snapshots, secrets or templates, keep less in env and labels, or use larger nodes",
		namespace,
		(held+arriving)>>20,
	)
}

func (ld *leaderRole) keepLogSmall() { ld.group.KeepSmall(ld.ctx, min(ld.recordRoom(), 256<<20)) }
