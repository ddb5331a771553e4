package runs

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// Routes adds runs, contexts and charts to the REST door.
func Routes(a *rest.API) {
	const sandboxPath = rest.SandboxPath
	result := rest.GivesOutputThen[sandbox.Result]()
	rest.Register(a, rest.Post("/v1/run", "runOnce", "Run code in a fresh isolate that is then thrown away"),
		serveRunOnce, result)
	rest.Register(a, rest.Post(sandboxPath+"/run", "run", "Run code in a sandbox, which keeps its variables and files"),
		serveRun, result)
	socketRoutes(a)
	rest.Register(
		a,
		rest.Get("/v1/languages", "listLanguages", "List the supported languages"),
		serveLanguages,
	)
	rest.Register(
		a,
		rest.Post(sandboxPath+"/interrupt", "interrupt", "Cancel the runs that are in progress in a context"),
		serveInterrupt,
	)
	rest.Register(a, rest.Get(sandboxPath+"/contexts", "listContexts", "List the interpreter contexts in a VM"),
		serveContexts)
	rest.Register(a, rest.Delete(sandboxPath+"/contexts/{context}", "deleteContext",
		"Drop a context's variables in the VM"), serveDropContext)
	rest.Register(a, rest.Get(sandboxPath+"/charts", "listCharts",
		"Show the latest images that a sandbox's runs made, without waking it"), serveCharts)
}

type (
	// A OneShot is a run without a sandbox.
	OneShot struct {
		sandbox.Run
		Network *sandbox.Network `json:"network,omitempty" doc:"What the code may reach. The default is the network policy of the namespace's default spec"`
	}
	// A LanguageList has the languages of the node that answers.
	LanguageList struct {
		Languages []sandbox.Language `json:"languages" nullable:"false"`
	}
	// An InterruptRequest may be left out.
	InterruptRequest struct {
		Context string `json:"context,omitempty" maxLength:"64" doc:"The context whose runs are cancelled. The default is main"`
	}
	// A ContextList is oldest first.
	ContextList struct {
		Contexts []sandbox.Context `json:"contexts" nullable:"false"`
	}
	// A ChartList is oldest first.
	ChartList struct {
		Charts []sandbox.Chart `json:"charts" nullable:"false"`
	}
)

func (o OneShot) input() OnceInput {
	return OnceInput{Run: o.Run, Settings: sandbox.Patch{Set: sandbox.Spec{Network: o.Network}}}
}

func serveRunOnce(ctx context.Context, in *struct {
	rest.Keyed
	Body OneShot
}) (*rest.Streamed, error) {
	return rest.RunToEnd(RunOnce, rest.Client(ctx).At("").WithIdempotencyKey(in.IdempotencyKey), in.Body.input())
}

func serveRun(ctx context.Context, in *struct {
	rest.Named
	rest.Keyed
	Body sandbox.Run
}) (*rest.Streamed, error) {
	return rest.RunToEnd(Run, in.Target(ctx).WithIdempotencyKey(in.IdempotencyKey), in.Body)
}

func serveLanguages(ctx context.Context, _ *struct{}) (*rest.JSON[LanguageList], error) {
	return rest.Answer(LanguageList{rest.Client(ctx).Host.Languages}, nil)
}

func serveInterrupt(ctx context.Context, in *struct {
	rest.Named
	Body *InterruptRequest
}) (*rest.NoContent, error) {
	return nil, Interrupt.Do(ctx, in.Target(ctx), rest.OrZero(in.Body).Context)
}

func serveContexts(ctx context.Context, in *rest.Named) (*rest.JSON[ContextList], error) {
	contexts, err := ListContexts.Call(ctx, in.Target(ctx), op.None{})
	return rest.Answer(ContextList{rest.NeverNull(contexts)}, err)
}

func serveDropContext(ctx context.Context, in *struct {
	rest.Named
	Context string `path:"context" maxLength:"64"`
}) (*rest.NoContent, error) {
	return nil, DropContext.Do(ctx, in.Target(ctx), DropInput{Context: in.Context})
}

func serveCharts(ctx context.Context, in *struct {
	rest.Named
	After string `query:"after" maxLength:"32" doc:"List only the charts that are later than the chart with this ID"`
}) (*rest.JSON[ChartList], error) {
	charts, err := ListCharts.Call(ctx, in.Target(ctx), in.After)
	return rest.Answer(ChartList{rest.NeverNull(charts)}, err)
}
