package isolates

import (
	"runtime"
	"time"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// shareEvery is how long a namespace's new worker may take more than its share.
const shareEvery = 250 * time.Millisecond

// hogAfter is for how many of those periods one namespace must have been busy, and the others
// together not, before it yields to them. It then loses one period at most if they turn busy too.
const hogAfter = 4

// shares gives each namespace's workers one cgroup, so that a busy node's processors are divided
// among namespaces, and not among threads. While one namespace has the node to itself, it needs none.
type shares struct {
	parent, all *cgroup.Group
	unable      error // why there is no parent
	name        string
	groups      map[string]*cgroup.Group
	placed      map[*process]time.Duration // with the processor time that each had used
	hog         string
	hogFor      int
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
	placed := map[*process]time.Duration{}
	used := map[string]time.Duration{}
	for _, w := range workers {
		used[w.group.namespace] = 0
	}
	if s.all == nil && len(used) < 2 {
		return nil
	}
	if s.unable != nil {
		return s.unable
	}
	if s.all == nil {
		if s.all, err = s.parent.Nest(s.name, 0); err != nil {
			return err
		}
		s.groups = map[string]*cgroup.Group{}
	}
	for namespace, g := range s.groups {
		if _, present := used[namespace]; !present {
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
		before, known := s.placed[w]
		if !known && !w.dead() {
			s.groups[namespace].TakeProcessors(w.cmd.Process.Pid) // it may have just ended
		}
		placed[w] = max(w.cpu(), before)
		used[namespace] += placed[w] - before
	}
	s.placed = placed
	s.findHog(used)
	return nil
}

// findHog has a namespace that alone keeps the node busy yield a processor as soon as another
// wants it. With equal weights the other would wait for the scheduler's next tick.
func (s *shares) findHog(used map[string]time.Duration) {
	var hog string
	var total time.Duration
	for namespace, d := range used {
		total += d
		if d > used[hog] {
			hog = namespace
		}
	}
	if machine := shareEvery * time.Duration(
		runtime.GOMAXPROCS(0),
	); used[hog] < machine/2 ||
		total-used[hog] > machine/8 {
		hog = ""
	}
	if hog != s.hog {
		s.groups[s.hog].Yield(false)
		s.hog = hog
		s.hogFor = 0
	}
	s.hogFor++
	if s.hogFor == hogAfter {
		s.groups[hog].Yield(true)
	}
}
