//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package rest

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A browser cannot add headers to a WebSocket, but it can list protocols. So a page offers two protocols:
// socketProtocol, and its token after tokenProtocolPrefix.
const socketProtocol, tokenProtocolPrefix = "sandbar", "bearer."

func socketToken(r *http.Request) string {
	for offer := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if encoded, is := strings.CutPrefix(strings.TrimSpace(offer), tokenProtocolPrefix); is {
			token, _ := base64.RawURLEncoding.DecodeString(encoded) // A token that is cut short is simply refused.
			return string(token)
		}
	}
	return ""
}

// Socket is Stream for a route that must be a WebSocket. It checks the origin and the Upgrade header before serve
// does anything. Serve then calls Accept, once it knows that the request will not be refused.
func (a *API) Socket(serve func(context.Context, *Exchange) error) (*Streamed, error) {
	return Stream(func(ctx context.Context, x *Exchange) error {
		origin := x.Request.Header.Get("Origin")
		_, host, _ := strings.Cut(origin, "://")
		if origin != "" && !strings.EqualFold(host, x.Request.Host) && !a.Origins.allow(origin) {
			return foreign(origin)
		}
		if !strings.EqualFold(x.Request.Header.Get("Upgrade"), "websocket") {
			return sandbox.Invalid.Errorf(
				"this route is a WebSocket; if a proxy is between, have it pass the Upgrade header on",
			)
		}
		return serve(ctx, x)
	})
}

// Accept upgrades the connection. It returns nil if the handshake was malformed, and has then sent the refusal.
func (x *Exchange) Accept() *websocket.Conn {
	// Socket has checked the origin, so the library need not.
	options := &websocket.AcceptOptions{Subprotocols: []string{socketProtocol}, InsecureSkipVerify: true}
	socket, _ := websocket.Accept(x.w, x.Request, options)
	return socket
}
