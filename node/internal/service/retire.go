package service

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
)

var (
	// retireNode has a drained node hand over its logs, give up its lease and stop. With
	// true it stops even if nobody takes the logs.
	retireNode    = mesh.Method[bool, struct{}]{Name: "retire", Lane: mesh.Requests}
	adoptReadings = mesh.Method[usage.Readings, struct{}]{Name: "usage.adopt", Lane: mesh.Repair}
)

// On this service a node sends a node's ID, and that node's audit log as tar in pieces,
// the last of which is empty. The other answers with an error or nil.
const adoptEvents = "audit.adopt"

func (s *Service) serveRetirement() {
	m := s.Registry.Mesh()
	retireNode.Serve(m, func(ctx context.Context, _ string, force bool) (struct{}, error) {
		if err := s.Bequeath(ctx); err != nil && !force {
			s.Log.Error("cannot hand over the audit log and usage", "error", err)
			return struct{}{}, sandbox.NodeBusy.Errorf("node %q could not hand its audit log and usage to another node in its jurisdiction; try again, or lose them with --force", s.Registry.Self().Name)
		}
		s.Registry.FinishLeaving(ctx)
		time.AfterFunc(time.Second, s.retire) // after this answer
		return struct{}{}, nil
	})
	adoptReadings.Serve(m, func(_ context.Context, _ string, readings usage.Readings) (struct{}, error) {
		return struct{}{}, s.Usage.Adopt(readings)
	})
	m.Handle(adoptEvents, func(ctx context.Context, stream *mesh.Stream) {
		var node string
		if stream.Receive(&node) == nil {
			pieces := &pieces{stream: stream}
			err := s.Audit.Adopt(ctx, node, pieces)
			io.Copy(io.Discard, pieces)
			stream.Send(m.Public(ctx, adoptEvents, err))
		}
	})
}

var errNoHeir = errors.New("no other node in its jurisdiction is serving")

// Bequeath copies the node's audit log and usage to another node in its jurisdiction, so
// that they outlive it. Copying them again changes nothing.
func (s *Service) Bequeath(ctx context.Context) error {
	nodes, self := s.Registry.Nodes(), s.Registry.Self()
	ids := slices.Sorted(maps.Keys(nodes))
	i := slices.IndexFunc(ids, func(id string) bool {
		return id != self.ID && nodes[id].Serving() && nodes[id].Within(self.Jurisdiction)
	})
	if i < 0 {
		return errNoHeir
	}
	heir := ids[i]
	ctx, done := sandbox.Within(ctx, s.Registry.Tenure(heir))
	defer done()
	holders, err := s.Audit.Holders()
	for _, node := range holders {
		if err == nil && node != heir {
			err = s.sendEvents(ctx, heir, node)
		}
	}
	for from := ""; err == nil; {
		var readings usage.Readings
		if readings, from, err = s.Usage.Page(from); err == nil {
			_, err = adoptReadings.Call(ctx, s.Registry.Mesh(), heir, readings)
		}
		if from == "" {
			break
		}
	}
	return err
}

func (s *Service) sendEvents(ctx context.Context, heir, node string) error {
	stream, err := s.Registry.Mesh().Open(ctx, heir, mesh.Repair, adoptEvents)
	if err != nil {
		return err
	}
	defer stream.Close()
	if err := cmp.Or(stream.Send(node), s.Audit.Export(node, &pieces{stream: stream})); err != nil {
		return err
	}
	var refused *sandbox.Error
	if err := cmp.Or(stream.Send([]byte{}), stream.Receive(&refused)); err != nil || refused == nil {
		return err
	}
	return refused
}

// pieces are bytes as messages, so that their end can be told from a broken stream.
type pieces struct {
	stream *mesh.Stream
	rest   []byte
	ended  bool
}

func (p *pieces) Write(data []byte) (int, error) {
	if len(data) == 0 {
		return 0, nil
	}
	return len(data), p.stream.Send(data)
}

func (p *pieces) Read(into []byte) (int, error) {
	if len(p.rest) == 0 && !p.ended {
		if err := p.stream.Receive(&p.rest); err != nil {
			return 0, errors.Join(io.ErrUnexpectedEOF, err)
		}
		p.ended = len(p.rest) == 0
	}
	if p.ended {
		return 0, io.EOF
	}
	n := copy(into, p.rest)
	p.rest = p.rest[n:]
	return n, nil
}
