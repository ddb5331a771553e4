package vms

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

// So many of one guest's are served at once. More wait in the guest.
const maxConnections, maxQuestions = 256, 32

// A Gate is a guest's only way out. Whatever it is given is the guest's own word.
type Gate interface {
	// Authorities returns the certificates that the guest should trust, as PEM.
	Authorities() []byte
	Lookup(context.Context, sandbox.Question) sandbox.Answer
	// Connect serves a connection until it ends, or ctx does. An error resets it.
	Connect(ctx context.Context, conn sandbox.Duplex, host string, port int) error
}

// trust is not needed for a start: the sandbox's disk may be full, or its users may have locked the files.
func (m *Machine) trust(g *guest) {
	if certificates := m.opts.Gate.Authorities(); len(certificates) > 0 {
		if err := callNoResult(g, channel.AddCertificates, certificates); err != nil {
			m.pool.cfg.Log.Debug("a guest did not take its authority", "id", m.opts.ID, "error", err)
		}
	}
}

// letOut takes a session's calls to the gate.
func (m *Machine) letOut(g *guest, session *channel.Session) {
	go m.accept(g, session, channel.AcceptRequest{Questions: true}, maxQuestions)
	m.accept(g, session, channel.AcceptRequest{}, maxConnections)
}

func (m *Machine) accept(g *guest, session *channel.Session, wanted channel.AcceptRequest, limit int) {
	ctx, release := sandbox.Within(g.ctx, session.Context())
	defer release()
	for slots := make(chan struct{}, limit); ; {
		select {
		case slots <- struct{}{}:
		case <-ctx.Done():
			return
		}
		var call channel.Outbound
		stream, err := channel.Accept.Open(ctx, session, wanted)
		if err != nil {
			return
		}
		if stream.Receive(&call) != nil {
			stream.Close(nil)
			return
		}
		go func() {
			defer func() { <-slots }()
			if m.confirmSynced(ctx) != nil { // a name or a connection can tell of a write too
				stream.Close(errReset)
			} else if call.Question != nil {
				stream.Close(stream.Send(m.opts.Gate.Lookup(stream.Context(), *call.Question)))
			} else if m.opts.Gate.Connect(ctx, &Conn{m: m, ctx: ctx, stream: stream}, call.Host, call.Port) != nil {
				stream.Close(errReset) // the reason is not for the guest's agent
			} else {
				stream.Close(stream.Send([]byte{}))
			}
		}()
	}
}
