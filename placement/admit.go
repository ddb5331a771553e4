package placement

import (
	"github.com/sandbar-edge/sandbar/internal/codec"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// This file has the leader refuse commands before they reach the log. The state machine cannot, since what a node
// understands and has room for differs between nodes.

// submitAdmitted submits the commands that this node understands and has room for, and refuses each of the others.
func (r *Registry) submitAdmitted(encoded []codec.Raw) ([]state.Outcome, error) {
	admitted := share.Usage{}
	defer func() {
		for namespace, bytes := range admitted {
			r.arriving.Add(namespace, -bytes)
		}
	}()
	admit := func(c state.Command) error {
		if err := r.admitKey(c); err != nil {
			return err
		}
		namespace, bytes, err := r.takeRoom(c)
		if bytes > 0 {
			admitted[namespace] += bytes
		}
		return err
	}
	return submitKnown(encoded, admit, r.group.Submit)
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

// recordRoom is how many bytes all records may take. A voter has them in memory, and in up to three snapshots on
// its disk. The leader takes the other voters to be of its own size.
func (r *Registry) recordRoom() int64 {
	room := r.cfg.MemoryLimit / 4
	if disk := r.cfg.Guard.Size(); disk > 0 {
		room = min(room, disk/32)
	}
	return max(room, 4<<20)
}

func (r *Registry) admitKey(c state.Command) (err error) {
	if c.TakeKey != nil || c.Create != nil && c.Create.IdempotencyKey != nil {
		r.group.Read(func(s *state.State) { err = s.AdmitKey(c, r.recordRoom()) })
	}
	return err
}

// takeRoom adds what a command may add to its namespace's records to r.arriving, unless that is past its share.
func (r *Registry) takeRoom(c state.Command) (namespace string, bytes int64, _ error) {
	if c.Create == nil && c.Act == nil && c.Share == nil {
		return "", 0, nil
	}
	var held, total int64
	r.group.Read(func(s *state.State) {
		namespace, bytes = s.Growth(c)
		if bytes > 0 {
			held, total = s.RecordBytes(namespace)
		}
	})
	if bytes == 0 || namespace == sandbox.Shelf {
		return "", 0, nil
	}
	arriving, allArriving := r.arriving.Add(namespace, bytes)
	if share.Allows(held+arriving, r.recordRoom()-total-allArriving) {
		return namespace, bytes, nil
	}
	r.arriving.Add(namespace, -bytes)
	return "", 0, sandbox.LimitReached.Errorf(
		"namespace %q has its share of the room for the cluster's records, %d MiB; "+
			"delete sandboxes, snapshots, secrets or templates, keep less in env and labels, or use larger nodes",
		namespace,
		(held+arriving)>>20,
	)
}

func (r *Registry) keepLogSmall() { r.group.KeepSmall(r.ctx, min(r.recordRoom(), 256<<20)) }
