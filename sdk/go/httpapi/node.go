//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package httpapi

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"strings"

	"nhooyr.io/websocket"
)

// A Node sends requests to one node of a cluster, and never repeats a request.
//
// A failed request returns a *Problem, a *StatusError, a *ConnectionError or an *EncodingError. Any other error means
// that the response could not be decoded.
type Node struct {
	URL, Token string
	// HTTPClient is http.DefaultClient by default. It must have no Timeout, which would end streams.
	HTTPClient *http.Client
	// Waiting, if it is set, is told why the node holds a request back.
	Waiting func(reason string)
}

// A client that sends "Prefer: processing" is told why its request waits, in this header of a 102 response.
const waitingHeader = "Sandbar-Waiting"

func (n Node) url(r Request) string { return strings.TrimSuffix(n.URL, "/") + r.Target() }

// Send makes a request, and returns a successful response. The caller must close the response's body.
func (n Node) Send(ctx context.Context, r Request) (*http.Response, error) {
	if r.JSON != nil {
		var body bytes.Buffer
		encoder := json.NewEncoder(&body)
		encoder.SetEscapeHTML(false) // Escapes would count toward the limit on a request's size.
		if err := encoder.Encode(r.JSON); err != nil {
			return nil, &EncodingError{err}
		}
		r.Body = &body
	}
	if n.Waiting != nil {
		r = r.WithHeader("Prefer", "processing")
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{Got1xxResponse: n.reportInterimResponse})
	}
	message, err := http.NewRequestWithContext(ctx, r.Method, n.url(r), r.Body)
	if err != nil {
		return nil, &EncodingError{err}
	}
	message.Header = n.header(r)
	response, err := cmp.Or(n.HTTPClient, http.DefaultClient).Do(message)
	if err != nil {
		// Do wraps the cause in a *url.Error, which only repeats the method and the URL.
		return nil, &ConnectionError{Err: errors.Unwrap(err), Sent: !neverConnected(err)}
	}
	if response.StatusCode >= http.StatusMultipleChoices {
		return nil, n.responseError(response)
	}
	return response, nil
}

func (n Node) header(r Request) http.Header {
	header := http.Header{"Authorization": {"Bearer " + n.Token}}
	maps.Copy(header, r.Header)
	return header
}

func (n Node) reportInterimResponse(_ int, header textproto.MIMEHeader) error {
	if reason := header.Get(waitingHeader); reason != "" {
		n.Waiting(reason)
	}
	return nil
}

// Call makes a request, and decodes the JSON of the response into result. If result is nil, Call drops the response.
func (n Node) Call(ctx context.Context, r Request, result any) error {
	response, err := n.Send(ctx, r)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return &ConnectionError{Err: err, Sent: true}
	}
	if result == nil || len(body) == 0 {
		return nil
	}
	return json.Unmarshal(body, result)
}

// Dial opens a WebSocket, with no limit on the size of a message.
func (n Node) Dial(ctx context.Context, r Request) (*websocket.Conn, error) {
	options := &websocket.DialOptions{HTTPClient: n.HTTPClient, HTTPHeader: n.header(r)}
	socket, response, err := websocket.Dial(ctx, n.url(r), options)
	if err != nil && response != nil && response.StatusCode != http.StatusSwitchingProtocols {
		return nil, n.responseError(response)
	}
	if err != nil {
		return nil, &ConnectionError{Err: err} // A handshake alone has no effect.
	}
	socket.SetReadLimit(-1)
	return socket, nil
}
