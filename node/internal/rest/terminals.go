package rest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/service"
)

const (
	terminalSuffix = "/terminal"
	asciicast      = "application/x-asciicast"
)

type (
	// A TerminalRequest may be left out.
	TerminalRequest struct {
		Shell string `json:"shell,omitempty" enum:"bash,js" doc:"bash by default, or js if the tier is isolate"`
		sandbox.Window
		Command string            `json:"command,omitempty" doc:"A line for bash, in place of a prompt"`
		Argv    []string          `json:"argv,omitempty" doc:"In place of command"`
		Cwd     string            `json:"cwd,omitempty" maxLength:"4096"`
		Env     map[string]string `json:"env,omitempty"`
		User    string            `json:"user,omitempty" maxLength:"64"`
	}
	// A TerminalList is in order of name, and leaves out activity.
	TerminalList struct {
		Terminals []sandbox.Terminal `json:"terminals" nullable:"false"`
	}
	// A RecordingList is newest first.
	RecordingList struct {
		Recordings []sandbox.Recording `json:"recordings" nullable:"false"`
	}
)

// AtTerminal is the part of a request that names a session.
type AtTerminal struct {
	Named
	Session string `path:"session"`
}

func (at AtTerminal) request(kind op.Kind) op.Request {
	r := at.Named.request(kind)
	r.Terminal = &op.Terminal{Session: at.Session}
	return r
}

func (d *door) terminalRoutes() {
	const all, one = sandboxPath + "/terminals", sandboxPath + "/terminals/{session}"
	register(
		d,
		route{"GET", sandboxPath + terminalSuffix, "attachTerminal", "Attach to a terminal session, as a WebSocket"},
		d.attach,
		func(o *huma.Operation) {
			o.DefaultStatus = http.StatusSwitchingProtocols
			o.Description = "Binary frames are bytes, both ways. Text frames are JSON: resize from the client, " +
				"and ready, exit, error, chunk and resize from the server."
		},
	)
	register(d, route{"GET", all, "listTerminals", "List terminal sessions"},
		func(ctx context.Context, in *Named) (*answer[TerminalList], error) {
			e, err := d.one(ctx, in.request(op.Terminals))
			return answering(TerminalList{listed(e.Terminals)}, err)
		})
	register(
		d,
		route{"PUT", one, "startTerminal", "Start a session, unless it is running"},
		d.startTerminal,
		func(o *huma.Operation) {
			o.Responses["201"] = &huma.Response{
				Description: "Started",
				Content:     content[sandbox.Terminal](d, "application/json"),
			}
		},
	)
	register(d, route{"DELETE", one, "killTerminal", "End a session's program"},
		func(ctx context.Context, in *AtTerminal) (*struct{}, error) {
			return d.noContent(ctx, in.request(op.KillTerminal))
		})
	register(
		d,
		route{"POST", one + "/input", "typeIntoTerminal", "Type the body into a session"},
		d.typeInto,
		status(http.StatusNoContent),
	)
	d.api.OpenAPI().Paths[one+"/input"].Post.RequestBody = &huma.RequestBody{
		Content: binary("application/octet-stream"),
	}

	register(
		d,
		route{
			"POST",
			sandboxPath + "/tickets",
			"createTicket",
			"Make a ticket, with which a page attaches to one session",
		},
		func(ctx context.Context, in *struct {
			Named
			Body *service.TicketRequest
		}) (*answer[service.IssuedTicket], error) {
			return answering(
				d.IssueTicket(
					ctx,
					caller(ctx),
					in.request(op.Ticket).Key.Name,
					*cmp.Or(in.Body, &service.TicketRequest{}),
				),
			)
		},
		status(http.StatusCreated),
	)
	register(
		d,
		route{
			"DELETE",
			sandboxPath + "/tickets",
			"revokeTickets",
			"Revoke all of a sandbox's tickets, and end their connections",
		},
		func(ctx context.Context, in *Named) (*struct{}, error) {
			return d.noContent(ctx, in.request(op.RevokeTickets))
		},
	)

	register(d, route{"GET", sandboxPath + "/recordings", "listRecordings", "List the recordings of terminal sessions"},
		func(ctx context.Context, in *Named) (*answer[RecordingList], error) {
			e, err := d.one(ctx, in.request(op.Recordings))
			return answering(RecordingList{listed(e.Recordings)}, err)
		})
	register(
		d,
		route{"GET", sandboxPath + "/recordings/{id}", "getRecording", "Download a recording, in asciicast v2"},
		d.recording,
		func(o *huma.Operation) {
			o.Responses["200"] = &huma.Response{Description: "OK", Content: binary(asciicast)}
		},
	)
	register(d, route{"DELETE", sandboxPath + "/recordings/{id}", "deleteRecording", "Delete a recording"},
		func(ctx context.Context, in *AtRecording) (*struct{}, error) {
			return d.noContent(ctx, in.request(op.DropRecording))
		})
}

// Attachment is the query of a viewer.
type Attachment struct {
	Named
	Session string `query:"session" doc:"main by default, or a ticket's"`
	Cols    int    `query:"cols" minimum:"2" maximum:"1000"`
	Rows    int    `query:"rows" minimum:"1" maximum:"500"`
	Shell   string `query:"shell" enum:"bash,js" doc:"For a session that this starts"`
	Mode    string `query:"mode" enum:"watch,control"`
	Cursor  string `query:"cursor" pattern:"^[0-9]{1,18}$" doc:"The byte to start at. Each binary frame then follows a chunk message"`
	ID      string `query:"id" maxLength:"64" doc:"That of the output which the cursor is in, from ready"`
	Sizes   bool   `query:"sizes" doc:"Send a resize message whenever the session's size changes"`
	Ticket  string `query:"ticket" doc:"In place of a token"`
}

func (d *door) attach(_ context.Context, in *Attachment) (*huma.StreamResponse, error) {
	view := service.View{
		Sandbox:  in.request(op.Attach).Key.Name,
		Session:  in.Session,
		Shell:    in.Shell,
		Mode:     in.Mode,
		Window:   sandbox.Window{Cols: in.Cols, Rows: in.Rows},
		Existing: in.Existing,
	}
	if cursor, err := strconv.ParseInt(in.Cursor, 10, 64); err == nil {
		view.From = &sandbox.Position{ID: in.ID, Cursor: cursor}
	}
	return raw(func(x *exchange) error {
		if err := d.checkSocket(x.r); err != nil {
			return err
		}
		v, err := d.Attach(x.ctx, d.closing, caller(x.ctx), view)
		if err != nil {
			return err
		}
		v.Chunks = view.From != nil
		v.Sizes = in.Sizes
		if socket := x.accept(); socket == nil {
			v.Close()
		} else {
			go func() { // which frees the request, and the large stack that served it
				defer v.Close()
				v.Serve(v.Context, socket)
			}()
		}
		return nil
	})
}

type startedTerminal struct {
	Status int
	Body   sandbox.Terminal
}

func (d *door) startTerminal(ctx context.Context, in *struct {
	AtTerminal
	Body *TerminalRequest
}) (*startedTerminal, error) {
	r := in.request(op.StartTerminal)
	want := cmp.Or(in.Body, &TerminalRequest{})
	r.Terminal.Shell = want.Shell
	r.Terminal.Window = want.Window
	if want.Command+want.Cwd+want.User != "" || len(want.Env)+len(want.Argv) > 0 {
		r.Exec = (&sandbox.Exec{Command: want.Command, Argv: want.Argv, Cwd: want.Cwd, Env: want.Env, User: want.User})
		if want.Command == "" && len(want.Argv) == 0 {
			r.Exec.Argv = []string{"bash"}
		}
	}
	e, err := d.one(ctx, r)
	if err != nil {
		return nil, err
	}
	if e.Created {
		return &startedTerminal{http.StatusCreated, e.Terminals[0]}, nil
	}
	return &startedTerminal{http.StatusOK, e.Terminals[0]}, nil
}

func (d *door) typeInto(_ context.Context, in *AtTerminal) (*huma.StreamResponse, error) {
	const maxInput = 4 << 20
	return raw(func(x *exchange) (err error) {
		r := in.request(op.Type)
		held := d.Holding(caller(x.ctx), maxInput, func() {
			r.Terminal.Input, err = io.ReadAll(io.LimitReader(x, maxInput+1))
			if len(r.Terminal.Input) > maxInput {
				err = sandbox.TooLarge.Errorf(
					"the input is over the limit of %d MiB, so none was typed; send it in parts",
					maxInput>>20,
				)
			} else if err == nil {
				_, err = d.one(x.ctx, r)
			}
		})
		if err = cmp.Or(held, err); err == nil {
			x.w.WriteHeader(http.StatusNoContent)
		}
		return err
	})
}

// AtRecording is the part of a request that names one.
type AtRecording struct {
	Named
	ID string `path:"id" maxLength:"100"`
}

func (at AtRecording) request(kind op.Kind) op.Request {
	r := at.Named.request(kind)
	r.Name = at.ID
	return r
}

func (d *door) recording(_ context.Context, in *AtRecording) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		return d.Do(x.ctx, caller(x.ctx), in.request(op.Recording), nil, func(e op.Event) (err error) {
			if e.File != nil {
				x.w.Header().Set("Content-Length", strconv.FormatInt(e.File.Length, 10))
				x.start(http.StatusOK, asciicast)
			} else {
				_, err = x.Write(e.Data)
			}
			return err
		})
	})
}
