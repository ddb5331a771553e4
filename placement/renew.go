package placement

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A renewal is the leader's answer to a Join or a Renew.
type renewal struct {
	Outcome state.Outcome `json:"outcome"`
	Voters  []string      `json:"voters"`
}

var renewLease = mesh.Method[state.Command, renewal]{Name: "lease", Lane: mesh.Control}

// A leaseAnswer is a renewal, together with the time of its request and the session that the node had at that time.
type leaseAnswer struct {
	renewal
	asked   time.Duration
	session uint64
}

// keep asks for a lease or its renewal on every tick, whether or not the last request has been answered.
func (l *Lease) keep() {
	tick := time.NewTicker(renewEvery)
	defer tick.Stop()
	answers := make(chan leaseAnswer)
	join := state.Join{Node: l.cfg.Node}
	join.Node.Nonce = sandbox.NewID()
	// rivalRenewals holds the renewals that have been seen of a lease that blocks this node's name.
	rivalRenewals := map[uint64]bool{}
	firstJoin := true
	for {
		lease, _ := l.current()
		sent := join
		sent.Node.Capabilities = *l.capabilities.Load()
		l.tasks.Go(func() { l.request(sent, lease, answers) })
		for waiting := true; waiting; {
			select {
			case <-l.ctx.Done():
				return
			case <-tick.C:
				waiting = false
			case a := <-answers:
				l.noteAnswer(a)
				switch lease, _ := l.current(); {
				case a.session != lease.Session:
					// The lease has changed since the request was sent, so the answer is out of date.
				case a.Outcome.Err == nil:
					clear(rivalRenewals)
					l.extend(a)
				case a.Outcome.Err.Code == state.LeaseEnded:
					l.end()
					join.Node.Nonce = sandbox.NewID()
					firstJoin = false
					waiting = false
				case a.Outcome.Err.Code == state.NameInUse && firstJoin:
					// The lease may belong to a process that crashed on this data directory. Ask to replace it at once.
					join.Succeeds = a.Outcome.Session
					firstJoin = false
					waiting = false
				case a.Outcome.Err.Code == state.NameInUse && len(rivalRenewals) < 3:
					// A dead process's lease will lapse. If the lease keeps being renewed, another process has the
					// name.
					rivalRenewals[a.Outcome.Renewal] = true
				default:
					l.stop(a.Outcome.Err)
				}
			}
		}
		if l.missed.Add(1) > cutOffAfter {
			l.client.noteCutOff()
		}
	}
}

// request renews a lease, or sends join if the node has none. It tries for up to leaseTerm, and delivers any answer.
func (l *Lease) request(join state.Join, lease state.Lease, answers chan<- leaseAnswer) {
	ctx, cancel := context.WithTimeout(l.ctx, leaseTerm)
	defer cancel()
	for {
		l.mu.Lock()
		finished := l.finished
		l.mu.Unlock()
		c := state.Command{Renew: &lease}
		if lease.Session == 0 && !finished {
			join.Alone = l.client.group.Alone()
			c = state.Command{Join: new(join)}
		} else if lease.Session == 0 {
			// An empty command still shows whether a quorum can be reached.
			c = state.Command{}
		}
		asked := l.now()
		got, again, err := attempt(ctx, l.client, renewLease, c, leaseTerm)
		if again == nil && err == nil {
			select {
			case answers <- leaseAnswer{got, asked, lease.Session}:
			case <-l.ctx.Done():
			}
		}
		if again == nil || !again.pause(ctx, l.client) {
			return
		}
	}
}

// noteAnswer records that a quorum has answered, whether or not it granted the lease.
func (l *Lease) noteAnswer(a leaseAnswer) {
	// After a long silence, older calls may be stuck on a connection that is about to time out.
	longSilence := l.missed.Swap(0) > 4
	l.client.belief.setVoters(a.Voters, longSilence)
	l.pendingSweeps.Store(int64(a.Outcome.PendingSweeps))
	l.replicaChanges.Store(a.Outcome.ReplicaChanges)
	l.local.noteCurrent(a.Outcome.Version, a.asked+freshFor)
	l.client.noteQuorum()
}

// extend starts or extends the lease. The term runs from the time of the request, which is before any voter saw the
// renewal. The node therefore stops acting before the leader can revoke the lease.
func (l *Lease) extend(a leaseAnswer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.Outcome.Session == 0 {
		return
	}
	if l.session == 0 {
		l.session = a.Outcome.Session
		l.held = true
		l.owning, l.revoke = context.WithCancelCause(l.ctx)
	} else if lapse := l.now() - time.Duration(l.until.Load()); lapse > 0 {
		l.lapses.Add(1)
		length := lapse.Round(time.Millisecond).String()
		l.cfg.Log.Warn("the node's lease lapsed, and its sandboxes were suspended", "for", length)
	}
	l.until.Store(max(l.until.Load(), int64(a.asked+leaseTerm)))
	l.changed.fire()
}

// end ends the present lease on this node, and with it the ownership of every sandbox.
func (l *Lease) end() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == 0 {
		return
	}
	if !l.finished {
		l.lapses.Add(1)
		l.cfg.Log.Warn("the node's lease was revoked, so its sandboxes go to other nodes")
	}
	l.revoke(errRevoked)
	l.session = 0
	l.until.Store(0)
	l.changed.fire()
}
