//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package rest

import (
	"context"
	"io"
	"net/http"

	"github.com/danielgtaylor/huma/v2"
	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/preview"
)

type (
	// A PortRequest may be left out.
	PortRequest struct {
		Public bool `json:"public,omitempty" doc:"Anyone who has the host name may use it"`
	}
	// A PortList is in order of number.
	PortList struct {
		Ports []preview.Port `json:"ports" nullable:"false"`
	}
)

// AtPort is the part of a request that names one.
type AtPort struct {
	Named
	Port int `path:"port" minimum:"1" maximum:"65535"`
}

func (at AtPort) request(kind op.Kind) op.Request {
	r := at.Named.request(kind)
	r.Port = at.Port
	return r
}

// ports returns those that a request leaves, or the one that it names.
func (d *door) ports(ctx context.Context, r op.Request) ([]preview.Port, error) {
	e, err := d.one(ctx, r)
	list := []preview.Port{}
	for _, exposed := range e.Ports {
		if r.Port == 0 || r.Port == exposed.Port {
			list = append(list, d.links.Port(e.SandboxID, exposed))
		}
	}
	return list, err
}

func (d *door) portRoutes() {
	const one = sandboxPath + "/ports/{port}"
	register(d, route{"PUT", one, "exposePort", "Give a port a preview URL"},
		func(ctx context.Context, in *struct {
			AtPort
			Body *PortRequest
		}) (*answer[preview.Port], error) {
			r := in.request(op.Expose)
			r.Public = in.Body != nil && in.Body.Public
			list, err := d.ports(ctx, r)
			if err != nil {
				return nil, err
			}
			if len(list) == 0 {
				return nil, sandbox.ErrNoPreview // it was taken away at once
			}
			return answering(list[0], nil)
		})
	register(d, route{"DELETE", one, "unexposePort", "Take a port's preview away, with its token and its connections"},
		func(ctx context.Context, in *AtPort) (*struct{}, error) {
			return d.noContent(ctx, in.request(op.Unexpose))
		})
	register(d, route{"GET", sandboxPath + "/ports", "listPorts", "List the ports that have previews"},
		func(ctx context.Context, in *Named) (*answer[PortList], error) {
			list, err := d.ports(ctx, in.request(op.Ports))
			return answering(PortList{list}, err)
		})
	register(
		d,
		route{"GET", one + "/tunnel", "tunnel", "Open a TCP connection to any port, as a WebSocket"},
		d.tunnel,
		func(o *huma.Operation) {
			o.DefaultStatus = http.StatusSwitchingProtocols
			o.Description = "Binary messages are the bytes. A text message from the client ends what it sends."
		},
	)
}

func (d *door) tunnel(_ context.Context, in *AtPort) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		if err := d.checkSocket(x.r); err != nil {
			return err
		}
		conn, err := d.Dial(x.ctx, caller(x.ctx), in.request(op.Dial))
		if err != nil {
			return err
		}
		defer conn.Close()
		socket := x.accept()
		if socket == nil {
			return nil
		}
		defer socket.CloseNow()
		socket.SetReadLimit(-1)
		go func() {
			defer conn.Close()
			for {
				kind, message, err := socket.Reader(x.ctx)
				if err == nil && kind == websocket.MessageText {
					conn.CloseWrite()
					_, err = io.Copy(io.Discard, message)
				} else if err == nil {
					_, err = io.Copy(conn, message)
				}
				if err != nil {
					return
				}
			}
		}()
		for buffer := make([]byte, 32<<10); ; {
			n, err := conn.Read(buffer)
			if err == io.EOF {
				socket.Close(websocket.StatusNormalClosure, "")
			}
			if err != nil || socket.Write(x.ctx, websocket.MessageBinary, buffer[:n]) != nil {
				return nil
			}
		}
	})
}
