package cluster

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/handoff"
	"github.com/sandbar-edge/sandbar/placement"
)

// This file is a node's own side of a drain and of a removal.

// retireNode has a drained node hand its logs over, give up its lease and stop. If its input is true, the node stops
// even if no other node takes the logs.
var retireNode = mesh.Method[bool, struct{}]{Name: "retire", Lane: mesh.Requests}

// ServeRetirement lets other nodes remove this one. Stop is called once that has happened.
func ServeRetirement(members *placement.Members, logs handoff.Logs, log *slog.Logger, stop func()) {
	retireNode.Serve(members.Mesh(), func(ctx context.Context, _ string, force bool) (struct{}, error) {
		if err := logs.HandOver(ctx); err != nil && !force {
			log.Error("cannot hand over the audit log and usage", "error", err)
			return struct{}{}, sandbox.NodeBusy.Errorf(
				"node %q could not hand its audit log and usage to another node in its jurisdiction; "+
					"try again, or lose them with --force", members.Self().Name)
		}
		members.FinishLeaving(ctx)
		time.AfterFunc(time.Second, stop) // The delay lets this answer get out.
		return struct{}{}, nil
	})
}

// HandOverLogsIfDrained hands the logs over once in each drain, when the last sandbox has gone. If no node may take
// them, the drain ends without that.
func HandOverLogsIfDrained(ctx context.Context, h *host.Host, logs handoff.Logs) error {
	self := h.Registry.Members.Node(h.Registry.Members.Self().ID)
	if !self.Draining || self.LogsHandedOff || !h.Registry.Lease.Valid() || h.AwakeCount() > 0 {
		return nil
	}
	err := logs.HandOver(ctx)
	if errors.Is(err, handoff.ErrNoReceiver) {
		h.Log.Warn("the audit log and usage stay on this node alone", "reason", err)
	} else if err != nil {
		sandbox.Pause(ctx, time.Second) // This keeps a lasting failure from flooding the log.
		return err
	}
	return h.Registry.Members.ReportLogsHandedOff(ctx)
}
