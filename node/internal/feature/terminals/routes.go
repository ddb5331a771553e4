package terminals

import (
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	asciicastType = "application/x-asciicast"
	maxInputBytes = 4 << 20
)

// Routes adds terminals, tickets and recordings to the REST door.
func Routes(a *rest.API, viewers *Viewers) {
	const all, one = rest.SandboxPath + "/terminals", rest.SandboxPath + "/terminals/{session}"
	rest.Register(a, rest.Get(rest.SandboxPath+rest.TicketSuffix, "attachTerminal",
		"Attach to a terminal session, as a WebSocket"),
		func(_ context.Context, in *Attachment) (*rest.Streamed, error) { return serveAttach(a, viewers, in) },
		rest.WebSocket("Binary frames carry the terminal's input and output. Text frames are JSON messages. "+
			"The client sends resize, and the server sends ready, exit, error, chunk and resize."))
	rest.Register(a, rest.Get(all, "listTerminals", "List terminal sessions"), serveList)
	rest.Register(a, rest.Put(one, "startTerminal", "Start a terminal session, unless it is running"),
		serveStart, rest.MayCreate[sandbox.Terminal]("Started"))
	rest.Register(a, rest.Delete(one, "killTerminal", "End a terminal session's program"), serveKill)
	rest.Register(a, rest.Post(one+"/input", "typeIntoTerminal", "Send input to a terminal session"),
		serveType, rest.Status(http.StatusNoContent), rest.TakesBytes(rest.BytesType))

	const tickets = rest.SandboxPath + "/tickets"
	rest.Register(a, rest.Post(tickets, "createTicket", "Create a ticket for one terminal session"),
		serveTicket, rest.Status(http.StatusCreated))
	rest.Register(
		a,
		rest.Delete(tickets, "revokeTickets", "Revoke all of a sandbox's tickets, and end their connections"),
		serveRevoke,
	)

	const recordings = rest.SandboxPath + "/recordings"
	rest.Register(
		a,
		rest.Get(recordings, "listRecordings", "List the recordings of terminal sessions"),
		serveRecordings,
	)
	rest.Register(a, rest.Get(recordings+"/{id}", "getRecording", "Download a recording, in asciicast v2"),
		serveRecording, rest.GivesBytes(asciicastType))
	rest.Register(a, rest.Delete(recordings+"/{id}", "deleteRecording", "Delete a recording"), serveDeleteRecording)
}

type (
	// AtTerminal names a session.
	AtTerminal struct {
		rest.Named
		Session string `path:"session"`
	}
	// AtRecording names a recording.
	AtRecording struct {
		rest.Named
		ID string `path:"id" maxLength:"100"`
	}
	// Attachment is a viewer's query.
	Attachment struct {
		rest.Named
		Session string `query:"session" doc:"The session's name. The default is main, or the ticket's session if a ticket is given"`
		Cols    int    `query:"cols" minimum:"2" maximum:"1000"`
		Rows    int    `query:"rows" minimum:"1" maximum:"500"`
		Shell   string `query:"shell" enum:"bash,js" doc:"The shell to run, if this request starts the session"`
		Mode    string `query:"mode" enum:"watch,control"`
		Cursor  string `query:"cursor" pattern:"^[0-9]{1,18}$" doc:"The offset in the output from which to resume. The server then sends a chunk message before each binary frame"`
		ID      string `query:"id" maxLength:"64" doc:"The ID of the output stream that the cursor refers to, as a ready message gave it"`
		Sizes   bool   `query:"sizes" doc:"Send a resize message whenever the session's size changes"`
		Ticket  string `query:"ticket" doc:"A ticket, which authorises the request in place of a token"`
	}
	// A TerminalRequest may be left out.
	TerminalRequest struct {
		Shell string `json:"shell,omitempty" enum:"bash,js" doc:"The shell to run. The default is bash, or js if the sandbox's tier is isolate"`
		sandbox.Window
		Command string            `json:"command,omitempty" doc:"A command line for bash to run, in place of an interactive prompt"`
		Argv    []string          `json:"argv,omitempty" doc:"A program and its arguments, in place of command"`
		Cwd     string            `json:"cwd,omitempty" maxLength:"4096"`
		Env     map[string]string `json:"env,omitempty"`
		User    string            `json:"user,omitempty" maxLength:"64"`
	}
	// A TerminalList is in order of name, and leaves out the activity session.
	TerminalList struct {
		Terminals []sandbox.Terminal `json:"terminals" nullable:"false"`
	}
	// A RecordingList is newest first.
	RecordingList struct {
		Recordings []sandbox.Recording `json:"recordings" nullable:"false"`
	}
)

func serveAttach(a *rest.API, viewers *Viewers, in *Attachment) (*rest.Streamed, error) {
	w := view{
		sandbox:  in.SandboxName(),
		session:  in.Session,
		shell:    in.Shell,
		mode:     in.Mode,
		window:   sandbox.Window{Cols: in.Cols, Rows: in.Rows},
		existing: in.Existing,
	}
	if cursor, err := strconv.ParseInt(in.Cursor, 10, 64); err == nil {
		w.from = &sandbox.Position{ID: in.ID, Cursor: cursor}
	}
	return a.Socket(func(ctx context.Context, x *rest.Exchange) error {
		v, err := viewers.attach(ctx, a.Closing, rest.Client(ctx).Caller, w)
		if err != nil {
			return err
		}
		v.Chunks = w.from != nil
		v.Sizes = in.Sizes
		socket := x.Accept()
		if socket == nil {
			v.close()
			return nil
		}
		// A new goroutine lets the request end, which frees the large stack that served it.
		go func() {
			defer v.close()
			v.Serve(v.ctx, socket)
		}()
		return nil
	})
}

func serveList(ctx context.Context, in *rest.Named) (*rest.JSON[TerminalList], error) {
	list, err := List.Call(ctx, in.Target(ctx), op.None{})
	return rest.Answer(TerminalList{rest.NeverNull(list)}, err)
}

func (want TerminalRequest) launch(session string) host.Launch {
	launch := host.Launch{Session: session, Shell: want.Shell, Window: want.Window}
	if want.Command+want.Cwd+want.User == "" && len(want.Env)+len(want.Argv) == 0 {
		return launch
	}
	launch.Exec = &sandbox.Exec{Command: want.Command, Argv: want.Argv, Cwd: want.Cwd, Env: want.Env, User: want.User}
	if want.Command == "" && len(want.Argv) == 0 {
		launch.Exec.Argv = []string{"bash"}
	}
	return launch
}

func serveStart(ctx context.Context, in *struct {
	AtTerminal
	Body *TerminalRequest
}) (*rest.MaybeCreated[sandbox.Terminal], error) {
	started, err := Start.Call(ctx, in.Target(ctx), rest.OrZero(in.Body).launch(in.Session))
	return rest.AnswerCreated(started.Terminal, started.New, err)
}

func serveKill(ctx context.Context, in *AtTerminal) (*rest.NoContent, error) {
	return nil, Kill.Do(ctx, in.Target(ctx), in.Session)
}

func serveType(_ context.Context, in *AtTerminal) (*rest.Streamed, error) {
	return rest.Upload(func(ctx context.Context, x *rest.Exchange) error {
		return rest.Client(ctx).HoldBody(maxInputBytes, func() error {
			input, err := io.ReadAll(io.LimitReader(x, maxInputBytes+1))
			if len(input) > maxInputBytes {
				return sandbox.TooLarge.Errorf(
					"the input is over the limit of %d MiB, so none was typed; send it in parts", maxInputBytes>>20)
			}
			if err != nil {
				return err
			}
			return Type.Do(ctx, in.Target(ctx), Keys{Session: in.Session, Data: input})
		})
	})
}

func serveTicket(ctx context.Context, in *struct {
	rest.Named
	Body *TicketRequest
}) (*rest.JSON[IssuedTicket], error) {
	return rest.Answer(issueTicket(ctx, rest.Client(ctx), in.SandboxName(), rest.OrZero(in.Body)))
}

func serveRevoke(ctx context.Context, in *rest.Named) (*rest.NoContent, error) {
	return nil, RevokeTickets.Do(ctx, in.Target(ctx), op.None{})
}

func serveRecordings(ctx context.Context, in *rest.Named) (*rest.JSON[RecordingList], error) {
	list, err := ListRecordings.Call(ctx, in.Target(ctx), op.None{})
	return rest.Answer(RecordingList{rest.NeverNull(list)}, err)
}

func serveRecording(_ context.Context, in *AtRecording) (*rest.Streamed, error) {
	return rest.Stream(func(ctx context.Context, x *rest.Exchange) error {
		start := func(size int64) error {
			x.Header().Set("Content-Length", strconv.FormatInt(size, 10))
			x.Start(http.StatusOK, asciicastType)
			return nil
		}
		_, err := ReadRecording.Stream(ctx, in.Target(ctx), in.ID, op.Streams[int64]{Answer: start, Data: x})
		return err
	})
}

func serveDeleteRecording(ctx context.Context, in *AtRecording) (*rest.NoContent, error) {
	return nil, DeleteRecording.Do(ctx, in.Target(ctx), in.ID)
}
