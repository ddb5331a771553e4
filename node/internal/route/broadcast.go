package route

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// broadcastLimit is how long a node has to answer before it counts as missing.
const broadcastLimit = 10 * time.Second

// AskAll calls a method on every node, this one included. It returns the answers, and the names of the nodes that
// gave none.
func AskAll[In, Out any](
	ctx context.Context, members *placement.Members, log *slog.Logger, method mesh.Method[In, Out], in In,
) (answers []Out, missing []string) {
	ctx, cancel := context.WithTimeout(ctx, broadcastLimit)
	defer cancel()
	self := members.Self()
	var mu sync.Mutex
	ask := func(n placement.Node) {
		ctx, done := sandbox.Within(ctx, members.LeaseContext(n.ID))
		defer done()
		var out Out
		err := mesh.ErrUnsent
		if n.Live || n.ID == self.ID {
			out, err = method.Call(ctx, members.Mesh(), n.ID, in)
		}
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			answers = append(answers, out)
			return
		}
		missing = append(missing, n.Name)
		if n.ID == self.ID {
			log.Error("this node cannot answer a query", "query", method.Name, "error", err)
		}
	}
	var others sync.WaitGroup
	for id, n := range members.Nodes() {
		if id != self.ID {
			others.Go(func() { ask(n) })
		}
	}
	ask(self)
	others.Wait()
	slices.Sort(missing)
	return answers, missing
}
