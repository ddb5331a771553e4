package vms

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// The node serves this many connections and DNS questions of one guest at once. Further ones wait in the guest.
const maxConnections, maxQuestions = 256, 32

// A Gate is a guest's only way to the network. Its arguments come from the guest, so it must not trust them.
type Gate interface {
	// Authorities returns the certificates that the guest should trust, as PEM.
	Authorities() []byte
	Lookup(context.Context, sandbox.Question) sandbox.Answer
	// Connect serves a connection until the connection or ctx ends. An error resets the connection.
	Connect(ctx context.Context, conn sandbox.Duplex, host string, port int) error
}

// egress passes a guest's outgoing connections and DNS questions to its sandbox's gate.
type egress struct {
	gate Gate
	// confirmSynced is called first, because even a host name can reveal a write; see machineStore.confirmSynced.
	confirmSynced func(context.Context) error
}

// start serves the guest in the background, until the session ends.
func (e egress) start(g *guest, session *channel.Session) {
	go e.accept(g, session, channel.AcceptRequest{Questions: true}, maxQuestions)
	go e.accept(g, session, channel.AcceptRequest{}, maxConnections)
}

// accept asks the agent for one request after another, and serves up to limit of them at once.
func (e egress) accept(g *guest, session *channel.Session, wanted channel.AcceptRequest, limit int) {
	ctx, release := sandbox.Within(g.ctx, session.Context())
	defer release()
	slots := make(chan struct{}, limit)
	for {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		stream, err := channel.Accept.Open(ctx, session, wanted)
		if err != nil {
			return
		}
		var request channel.Outbound
		if stream.Receive(&request) != nil {
			stream.Close(nil)
			return
		}
		go func() {
			defer func() { <-slots }()
			stream.Close(e.serve(ctx, stream, request))
		}()
	}
}

func (e egress) serve(ctx context.Context, stream *channel.Stream, request channel.Outbound) error {
	if e.confirmSynced(ctx) != nil {
		return errReset
	}
	if request.Question != nil {
		return stream.Send(e.gate.Lookup(stream.Context(), *request.Question))
	}
	conn := &Conn{ctx: ctx, stream: stream, confirmSynced: e.confirmSynced}
	if e.gate.Connect(ctx, conn, request.Host, request.Port) != nil {
		return errReset // the guest must not learn the gate's reason
	}
	return conn.CloseWrite()
}
