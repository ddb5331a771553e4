//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package ports

import (
	"cmp"
	"context"
	"io"

	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

type (
	// AtPort names a port.
	AtPort struct {
		rest.Named
		Port int `path:"port" minimum:"1" maximum:"65535"`
	}
	// A PortRequest may be left out.
	PortRequest struct {
		Public bool `json:"public,omitempty" doc:"Whether anyone who knows the host name may use the preview, without a token"`
	}
	// A PortList is in order of number.
	PortList struct {
		Ports []Port `json:"ports" nullable:"false"`
	}
)

// Routes adds previews and tunnels to the REST door.
func Routes(a *rest.API, links *Links) {
	const all, one = rest.SandboxPath + "/ports", rest.SandboxPath + "/ports/{port}"
	rest.Register(a, rest.Put(one, "exposePort", "Give a port a preview URL"), links.serveExpose)
	rest.Register(a, rest.Delete(one, "unexposePort", "Remove a port's preview, with its token and its connections"),
		serveUnexpose)
	rest.Register(a, rest.Get(all, "listPorts", "List the ports that have previews"), links.serveList)
	rest.Register(a, rest.Get(one+"/tunnel", "tunnel", "Open a TCP connection to any port, as a WebSocket"),
		func(_ context.Context, in *AtPort) (*rest.Streamed, error) { return a.Socket(in.tunnel) },
		rest.WebSocket("Binary messages carry the connection's bytes. "+
			"The client sends a text message to end its input."))
}

func (l *Links) serveExpose(ctx context.Context, in *struct {
	AtPort
	Body *PortRequest
}) (*rest.JSON[Port], error) {
	exposure, err := Expose.Call(ctx, in.Target(ctx), ExposeInput{in.Port, rest.OrZero(in.Body).Public})
	for _, exposed := range exposure.Ports {
		if exposed.Port == in.Port {
			return rest.Answer(l.describe(exposure.SandboxID, exposed), err)
		}
	}
	return nil, cmp.Or(err, error(sandbox.ErrNoPreview)) // Another request has taken the preview away again.
}

func serveUnexpose(ctx context.Context, in *AtPort) (*rest.NoContent, error) {
	return nil, Unexpose.Do(ctx, in.Target(ctx), in.Port)
}

func (l *Links) serveList(ctx context.Context, in *rest.Named) (*rest.JSON[PortList], error) {
	exposure, err := List.Call(ctx, in.Target(ctx), op.None{})
	list := []Port{}
	for _, exposed := range exposure.Ports {
		list = append(list, l.describe(exposure.SandboxID, exposed))
	}
	return rest.Answer(PortList{list}, err)
}

func (at *AtPort) tunnel(ctx context.Context, x *rest.Exchange) error {
	conn, err := Dial(ctx, at.Target(ctx), DialInput{Port: at.Port})
	if err != nil {
		return err
	}
	defer conn.Close()
	socket := x.Accept()
	if socket == nil {
		return nil
	}
	defer socket.CloseNow()
	socket.SetReadLimit(-1)
	go copyToGuest(ctx, conn, socket)
	buffer := make([]byte, 32<<10)
	for {
		n, err := conn.Read(buffer)
		if err == io.EOF {
			socket.Close(websocket.StatusNormalClosure, "")
		}
		if err != nil || socket.Write(ctx, websocket.MessageBinary, buffer[:n]) != nil {
			return nil
		}
	}
}

// copyToGuest closes the connection once the client has left.
func copyToGuest(ctx context.Context, conn *Conn, socket *websocket.Conn) {
	defer conn.Close()
	for {
		kind, message, err := socket.Reader(ctx)
		if err != nil {
			return
		}
		var to io.Writer = conn
		if kind == websocket.MessageText {
			conn.CloseWrite()
			to = io.Discard
		}
		if _, err := io.Copy(to, message); err != nil {
			return
		}
	}
}
