package isolates

import (
	"runtime"
	"time"

	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// shareEvery is how often new workers are put in their namespace's cgroup. Until then, one may take more than its
// share.
const shareEvery = 250 * time.Millisecond

// A namespace is dominant while it is busy and the others together are not. After dominantAfter periods it yields to
// the others. If they become busy too, it loses one period at most.
const dominantAfter = 4

// cpuShares puts each namespace's workers in one cgroup, so that a busy node's processors are divided among namespaces
// and not among threads. It makes no cgroups while the node has only one namespace.
type cpuShares struct {
	parent, all *cgroup.Group
	parentErr   error // why there is no parent
	name        string
	groups      map[string]*cgroup.Group
	placed      map[*process]time.Duration // the workers in a cgroup, with their processor time so far
	dominant    string
	dominantFor int
}

func (p *Pool) keepShares(s *cpuShares) {
	defer func() { s.all.Remove() }()
	for sandbox.Await(p.closing, shareEvery) {
		if err := s.divide(p.assigned()); err != nil {
			p.log.Warn("namespaces will share processors by their threads", "reason", err)
			<-p.closing.Done()
			return
		}
	}
}

func (s *cpuShares) divide(workers []*process) (err error) {
	placed := map[*process]time.Duration{}
	used := map[string]time.Duration{}
	for _, w := range workers {
		used[w.group.namespace] = 0
	}
	if s.all == nil && len(used) < 2 {
		return nil
	}
	if s.parentErr != nil {
		return s.parentErr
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
			s.groups[namespace].AddToCPU(w.cmd.Process.Pid) // this fails if the worker has just ended
		}
		placed[w] = max(w.cpu(), before)
		used[namespace] += placed[w] - before
	}
	s.placed = placed
	s.findDominant(used)
	return nil
}

// findDominant finds the dominant namespace, and makes it yield a processor as soon as another namespace wants one.
// With equal weights, the other would wait for the scheduler's next tick.
func (s *cpuShares) findDominant(used map[string]time.Duration) {
	var dominant string
	var total time.Duration
	for namespace, d := range used {
		total += d
		if d > used[dominant] {
			dominant = namespace
		}
	}
	capacity := shareEvery * time.Duration(runtime.GOMAXPROCS(0))
	if used[dominant] < capacity/2 || total-used[dominant] > capacity/8 {
		dominant = ""
	}
	if dominant != s.dominant {
		s.groups[s.dominant].SetIdle(false)
		s.dominant = dominant
		s.dominantFor = 0
	}
	s.dominantFor++
	if s.dominantFor == dominantAfter {
		s.groups[dominant].SetIdle(true)
	}
}
