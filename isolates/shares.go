package isolates

import (
	"time"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// shareEvery is how long a namespace's new worker may take more than its share.
const shareEvery = 250 * time.Millisecond

// shares gives each namespace's workers one cgroup, so that a busy node's processors are divided
// among namespaces, and not among threads. While one namespace has the node to itself, it needs none.
type shares struct {
	parent, all *cgroup.Group
	unable      error // why there is no parent
	name        string
	groups      map[string]*cgroup.Group
	placed      map[*process]bool
}

func (p *Pool) keepShares(s *shares) {
	defer func() { s.all.Remove() }()
	for sandbox.Await(p.closing, shareEvery) {
		if err := s.divide(p.assigned()); err != nil {
			p.log.Warn("namespaces will share processors by their threads", "reason", err)
			<-p.closing.Done()
			return
		}
	}
}

func (s *shares) divide(workers []*process) (err error) {
	namespaces, placed := map[string]bool{}, map[*process]bool{}
	for _, w := range workers {
		namespaces[w.group.namespace] = true
	}
	if s.all == nil && len(namespaces) < 2 {
		return nil
	} else if s.unable != nil {
		return s.unable
	} else if s.all == nil {
		if s.all, err = s.parent.Nest(s.name, 0); err != nil {
			return err
		}
		s.groups = map[string]*cgroup.Group{}
	}
	for namespace, g := range s.groups {
		if !namespaces[namespace] {
			g.Remove()
			delete(s.groups, namespace)
		}
	}
	for _, w := range workers {
		namespace := w.group.namespace
		if s.groups[namespace] == nil {
			if s.groups[namespace], err = s.all.Make("namespace-"+namespace, nil, nil); err != nil {
				return err
			}
		}
		if placed[w] = true; !s.placed[w] && !w.dead() {
			s.groups[namespace].TakeProcessors(w.cmd.Process.Pid) // it may have just ended
		}
	}
	s.placed = placed
	return nil
}
