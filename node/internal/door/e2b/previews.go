package e2b

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/preview"
	"github.com/sandbar-edge/sandbar/node/internal/feature/ports"
)

// Previews serves the host names PORT-ID.DOMAIN of this door's sandboxes, and passes other requests to next.
func (d *Door) Previews(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		port, id, isPreview := d.links.Match(r.Host)
		if !isPreview || len(id) != idLength || !strings.HasPrefix(id, idPrefix) {
			next.ServeHTTP(w, r)
			return
		}
		if err := d.preview(w, r, port, id); err != nil {
			refuseAsProxy(w, err)
		}
	})
}

// refuseAsProxy answers as the proxy in front of E2B's sandboxes does, for which a missing sandbox is a bad gateway.
func refuseAsProxy(w http.ResponseWriter, err error) {
	if errors.Is(err, sandbox.SandboxNotFound) {
		refuseWith(w, http.StatusBadGateway, err)
		return
	}
	refuse(w, err)
}

// lookUp finds a sandbox by its E2B ID alone.
func (d *Door) lookUp(ctx context.Context, id string) (sandbox.Key, error) {
	all, err := d.pipeline.Registry.Sandboxes.Namespaces(ctx)
	i := slices.IndexFunc(all, func(namespace string) bool { return strings.HasSuffix(id, namespaceDigest(namespace)) })
	if i < 0 {
		return sandbox.Key{}, cmp.Or(err, notFound(id))
	}
	key := sandbox.Key{Namespace: all[i], Name: id}
	if record, err := d.pipeline.Registry.Sandboxes.Find(ctx, key); err != nil || record == nil {
		return sandbox.Key{}, cmp.Or(err, notFound(id))
	}
	return key, nil
}

// admitVisitor finds a preview's sandbox, and returns a call that may reach the sandbox's ports. Anyone may visit a
// public sandbox. Any other sandbox requires its traffic token, and the visitor then acts as that token's issuer.
func (d *Door) admitVisitor(w http.ResponseWriter, r *http.Request, id string) (*call, e2bSandbox, error) {
	key, err := d.visited(r.Context(), id)
	if err != nil {
		return nil, e2bSandbox{}, err
	}
	var visitor auth.Principal
	visitor.ID = "preview"
	visitor.Namespace = key.Namespace
	visitor.Sandbox = id
	visitor.Scopes = []string{auth.Read, auth.Write, auth.Run}
	c := d.newCall(auth.CallerOf(visitor, r), w, r)
	b, err := c.find(id)
	if err != nil || b.has(publicLabel) {
		return c, b, err
	}
	issuer, ticket, err := d.pipeline.Tokens.RedeemFor(c.ctx, forTraffic, r.Header.Get(trafficHeader))
	if err != nil || ticket.Pass.SandboxID != b.ID {
		const format = "the sandbox's ports are not public; send its traffic access token as %s"
		return nil, b, sandbox.Forbidden.Errorf(format, trafficHeader)
	}
	return d.newCall(auth.CallerOf(issuer, r), w, r), b, issuer.May(auth.Run, id)
}

func (d *Door) preview(w http.ResponseWriter, r *http.Request, port int, id string) error {
	c, b, err := d.admitVisitor(w, r, id)
	if err != nil {
		return err
	}
	if b.paused() {
		if _, err := c.running(id, true); err != nil {
			return err
		}
	}
	admitted := &sandbox.Visitor{SandboxID: b.ID, Admitted: true}
	conn, err := ports.Dial(c.ctx, c.at(id), ports.DialInput{Port: port, Visitor: admitted})
	if err != nil {
		return err
	}
	defer conn.Close()
	r.Header.Del(trafficHeader)
	preview.Proxy(conn, d.links, d.pipeline.Log, refuse).ServeHTTP(w, r)
	return nil
}
