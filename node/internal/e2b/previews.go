package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

// visited has the namespaces of the IDs that were found, and bounds what strangers who guess at
// others can ask of the leader at once.
type visited struct {
	namespaces *lru.Cache[string, string]
	lookups    chan struct{}
}

func newVisited() visited {
	namespaces, _ := lru.New[string, string](10_000)
	return visited{namespaces, make(chan struct{}, 16)}
}

// Previews serves the host names PORT-ID.DOMAIN of this door's sandboxes, and passes others on.
func (d *Door) Previews(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		port, id, is := d.links.Match(r.Host)
		if !is || len(id) != idLength || !strings.HasPrefix(id, idPrefix) {
			next.ServeHTTP(w, r)
		} else if err := d.preview(w, r, port, id); errors.Is(err, sandbox.SandboxNotFound) {
			reply(w, http.StatusBadGateway, problem{http.StatusBadGateway, err.Error()})
		} else if err != nil {
			refuse(w, err)
		}
	})
}

func (d *Door) namespaceOf(ctx context.Context, id string) (string, error) {
	if namespace, known := d.visited.namespaces.Get(id); known {
		return namespace, nil
	}
	select {
	case d.visited.lookups <- struct{}{}:
		defer func() { <-d.visited.lookups }()
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
	all, err := d.service.Registry.Namespaces(ctx)
	i := slices.IndexFunc(all, func(namespace string) bool { return strings.HasSuffix(id, namespaceDigest(namespace)) })
	if i < 0 {
		return "", cmp.Or(err, gone(id))
	}
	namespace := all[i]
	if record, err := d.service.Registry.Find(ctx, sandbox.Key{Namespace: namespace, Name: id}); err != nil || record == nil {
		return "", cmp.Or(err, gone(id))
	}
	d.visited.namespaces.Add(id, namespace)
	return namespace, nil
}

func (d *Door) preview(w http.ResponseWriter, r *http.Request, port int, id string) error {
	namespace, err := d.namespaceOf(r.Context(), id)
	if err != nil {
		return err
	}
	var visitor auth.Principal
	visitor.ID, visitor.Namespace, visitor.Sandbox, visitor.Scopes = "preview", namespace, id, []string{auth.Read, auth.Write, auth.Run}
	c := &call{d, service.CallerOf(visitor, r), r.Context(), w, r}
	b, err := c.find(id)
	if err == nil && !b.has(publicLabel) {
		issuer, ticket, failure := d.service.Tokens.RedeemFor(c.ctx, forTraffic, r.Header.Get(trafficHeader))
		if failure != nil || ticket.Pass.SandboxID != b.ID {
			return sandbox.Forbidden.Errorf("the sandbox's ports are not public; send its traffic access token as %s", trafficHeader)
		}
		c.caller, err = service.CallerOf(issuer, r), issuer.May(auth.Run, id)
	}
	if err == nil && b.paused() {
		_, err = c.running(id, true)
	}
	if err != nil {
		return err
	}
	conn, err := d.service.Dial(c.ctx, c.caller, op.Request{Kind: op.Dial, Key: sandbox.Key{Name: id}, Port: port, Visitor: &sandbox.Visitor{SandboxID: b.ID, Admitted: true}})
	if err != nil {
		return err
	}
	defer conn.Close()
	r.Header.Del(trafficHeader)
	d.links.Proxy(conn, d.service.Log, refuse).ServeHTTP(w, r)
	return nil
}
