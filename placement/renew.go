package placement

import (
	"context"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement/internal/state"
)

// A renewal is the answer to a Join or a Renew.
type renewal struct {
	Outcome state.Outcome `json:"outcome"`
	Voters  []string      `json:"voters"`
}

var renewLease = mesh.Method[state.Command, renewal]{Name: "lease", Lane: mesh.Control}

// An answer is a renewal, with when it was asked for and under which lease.
type answer struct {
	renewal
	asked   time.Duration
	session uint64
}

// keepLease asks for a lease or its renewal on every tick, whether or not the last
// request has been answered.
func (r *Registry) keepLease() {
	tick := time.NewTicker(renewEvery)
	defer tick.Stop()
	answers := make(chan answer)
	join := state.Join{Node: r.cfg.Node}
	join.Node.Nonce = sandbox.NewID()
	rivals := map[uint64]bool{}
	first := true
	for {
		lease, _ := r.currentLease()
		sent := join
		sent.Node.Capabilities = r.Self().Capabilities
		r.tasks.Go(func() { r.askForLease(sent, lease, answers) })
		for waiting := true; waiting; {
			select {
			case <-r.ctx.Done():
				return
			case <-tick.C:
				waiting = false
			case a := <-answers:
				r.heard(a)
				switch lease, _ := r.currentLease(); {
				case a.session != lease.Session: // overtaken
				case a.Outcome.Err == nil:
					clear(rivals)
					r.extend(a)
				case a.Outcome.Err.Code == state.LeaseEnded:
					r.endLease()
					join.Node.Nonce = sandbox.NewID()
					first = false
					waiting = false
				case a.Outcome.Err.Code == state.NameInUse && first:
					// The lease may be that of a process that crashed here, which nobody need wait for.
					join.Succeeds = a.Outcome.Session
					first = false
					waiting = false
				case a.Outcome.Err.Code == state.NameInUse && len(rivals) < 3:
					// An earlier process's lease lapses. Another process's is renewed.
					rivals[a.Outcome.Renewal] = true
				default:
					r.stop(a.Outcome.Err)
				}
			}
		}
		if r.lease.missed.Add(1) > cutOffAfter && r.InTouch().Err() == nil {
			r.lease.mu.Lock()
			r.lease.cutOff(errCutOff)
			r.lease.mu.Unlock()
			r.cfg.Log.Warn("cannot reach a quorum; named sandboxes answer 503 until that changes")
		}
	}
}

func (r *Registry) askForLease(join state.Join, lease state.Lease, answers chan<- answer) {
	ctx, cancel := context.WithTimeout(r.ctx, leaseTerm)
	defer cancel()
	for {
		r.lease.mu.Lock()
		finished := r.lease.finished
		r.lease.mu.Unlock()
		c := state.Command{Renew: &lease}
		if lease.Session == 0 && !finished {
			join.Alone = r.group.Alone()
			c = state.Command{Join: new(join)}
		} else if lease.Session == 0 {
			c = state.Command{} // to stay in touch
		}
		asked := now()
		got, again, err := attempt(ctx, r, renewLease, c, leaseTerm)
		if again == nil && err == nil {
			select {
			case answers <- answer{got, asked, lease.Session}:
			case <-r.ctx.Done():
			}
		}
		if again == nil || !again.pause(ctx, r) {
			return
		}
	}
}

// heard notes that a quorum has answered.
func (r *Registry) heard(a answer) {
	r.leader.mu.Lock()
	r.leader.voters = a.Voters
	if r.lease.missed.Swap(0) > 4 { // older calls may be stuck on a connection that is about to time out
		r.leader.restartCalls()
	}
	r.leader.mu.Unlock()
	r.lease.chores.Store(int64(a.Outcome.PendingSweeps))
	r.lease.reseats.Store(a.Outcome.ReplicaChanges)
	r.trustAt(a.Outcome.Version, a.asked+trustFor)

	r.lease.mu.Lock()
	defer r.lease.mu.Unlock()
	if r.lease.touch.Err() != nil {
		r.lease.touch, r.lease.cutOff = context.WithCancelCause(r.ctx)
		r.cfg.Log.Info("in touch with a quorum again")
	}
}

// extend times the lease from when it was asked for, which is before any voter
// could start to time it.
func (r *Registry) extend(a answer) {
	l := &r.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.Outcome.Session == 0 {
		return
	}
	if l.session == 0 {
		l.session = a.Outcome.Session
		l.held = true
		l.owning, l.revoke = context.WithCancelCause(r.ctx)
	} else if lapse := now() - time.Duration(l.until.Load()); lapse > 0 {
		r.lapses.Add(1)
		r.cfg.Log.Warn(
			"the node's lease lapsed, and its sandboxes were suspended",
			"for",
			lapse.Round(time.Millisecond).String(),
		)
	}
	l.until.Store(max(l.until.Load(), int64(a.asked+leaseTerm)))
	l.changed.fire()
}

func (r *Registry) endLease() {
	l := &r.lease
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == 0 {
		return
	}
	if !l.finished {
		r.lapses.Add(1)
		r.cfg.Log.Warn("the node's lease was revoked, so its sandboxes go to other nodes")
	}
	l.revoke(errRevoked)
	l.session = 0
	l.until.Store(0)
	l.changed.fire()
}
