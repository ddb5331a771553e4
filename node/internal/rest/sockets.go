//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package rest

import (
	"net/http"
	"strings"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// checkSocket comes before anything is done for a request that must be a WebSocket's.
func (d *door) checkSocket(r *http.Request) error {
	origin := r.Header.Get("Origin")
	if _, host, _ := strings.Cut(origin, "://"); origin != "" && !strings.EqualFold(host, r.Host) && !d.origins.allow(origin) {
		return foreign(origin)
	} else if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return sandbox.Invalid.Errorf("this route is a WebSocket; if a proxy is between, have it pass the Upgrade header on")
	}
	return nil
}

// accept returns nil if it has answered with a refusal.
func (x *exchange) accept() *websocket.Conn {
	socket, _ := websocket.Accept(x.w, x.r, &websocket.AcceptOptions{InsecureSkipVerify: true}) // checkSocket has seen the origin
	return socket
}
