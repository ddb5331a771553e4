//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package rest

import (
	"encoding/base64"
	"net/http"
	"strings"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A browser's WebSocket can have no header but its protocols. So it offers protocol, and beside that its token.
const protocol, tokenProtocol = "sandbar", "bearer."

func socketToken(r *http.Request) string {
	for offer := range strings.SplitSeq(r.Header.Get("Sec-WebSocket-Protocol"), ",") {
		if encoded, is := strings.CutPrefix(strings.TrimSpace(offer), tokenProtocol); is {
			token, _ := base64.RawURLEncoding.DecodeString(encoded) // a part of one opens nothing
			return string(token)
		}
	}
	return ""
}

// checkSocket comes before anything is done for a request that must be a WebSocket's.
func (d *door) checkSocket(r *http.Request) error {
	origin := r.Header.Get("Origin")
	if _, host, _ := strings.Cut(
		origin,
		"://",
	); origin != "" && !strings.EqualFold(host, r.Host) &&
		!d.origins.allow(origin) {
		return foreign(origin)
	}
	if !strings.EqualFold(r.Header.Get("Upgrade"), "websocket") {
		return sandbox.Invalid.Errorf(
			"this route is a WebSocket; if a proxy is between, have it pass the Upgrade header on",
		)
	}
	return nil
}

// accept returns nil if it has answered with a refusal.
func (x *exchange) accept() *websocket.Conn {
	// checkSocket has seen the origin
	socket, _ := websocket.Accept(
		x.w,
		x.r,
		&websocket.AcceptOptions{Subprotocols: []string{protocol}, InsecureSkipVerify: true},
	)
	return socket
}
