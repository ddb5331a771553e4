package templates

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/internal/share"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

const (
	// maxBuilds may be in progress for one namespace, through one node.
	maxBuilds = 8
	// cleanUpTimeout bounds the removal of a build's sandboxes. Any that are left delete themselves later.
	cleanUpTimeout = time.Minute
)

// builds counts each namespace's builds in progress.
type builds struct{ inProgress share.Ledger }

func (all *builds) serveBuild(_ context.Context, in *struct {
	AtTemplate
	Body sandbox.Build
}) (*rest.Streamed, error) {
	return rest.RunJob(func(ctx context.Context, progress rest.Progress) (sandbox.Template, error) {
		if err := cmp.Or(sandbox.CheckTemplateName(in.Template), in.Body.Check()); err != nil {
			return sandbox.Template{}, err
		}
		c := rest.Client(ctx)
		count, _ := all.inProgress.Add(c.Namespace, 1)
		defer all.inProgress.Add(c.Namespace, -1)
		if count > maxBuilds {
			return sandbox.Template{}, sandbox.Overloaded.Errorf(
				"the namespace has its limit of %d builds in progress on this node; try again", maxBuilds)
		}
		b := newBuild(c, in.Template, in.Body, progress)
		err := b.runWithinLimits(ctx)
		b.audit(err)
		return b.template.Template, err
	})
}

// A build makes a new version of a template. If it fails, new sandboxes get the same version as before.
type build struct {
	sandbox.Build
	client   *pipeline.Client
	progress rest.Progress
	// template is the version as far as it has been built.
	template sandbox.StoredTemplate
	// temporary names the sandboxes that the build must delete.
	temporary []string
}

func newBuild(c *pipeline.Client, name string, request sandbox.Build, progress rest.Progress) *build {
	b := &build{Build: request, client: c, progress: progress}
	b.template = sandbox.StoredTemplate{
		Namespace: c.Namespace,
		ID:        sandbox.NewID(),
		Deadline:  time.Now().Add(request.Timeout()),
		Template: sandbox.Template{
			Name:        name,
			State:       sandbox.Building,
			Source:      cmp.Or(request.Archive, request.Image, "Dockerfile"),
			Size:        request.Size,
			Application: request.Application,
		},
	}
	b.template.StartSandbox = b.sandboxNameFor("start")
	return b
}

func (b *build) runWithinLimits(ctx context.Context) error {
	c := b.client
	ctx, cancel := context.WithDeadlineCause(ctx, b.template.Deadline,
		sandbox.BuildFailed.Errorf("the build took longer than its limit of %v; raise timeoutMs", b.Timeout()))
	defer cancel()
	if err := cmp.Or(c.May(auth.Write, ""), c.May(auth.Run, ""), c.Registry.Policies.AwaitFresh(ctx)); err != nil {
		return err
	}
	return c.Admit(ctx, func(ctx context.Context) error {
		defer b.cleanUp(ctx)
		err := b.run(ctx)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		return err
	})
}

func (b *build) audit(err error) {
	e := audit.Event{Action: "template.build", Target: b.template.Name}
	if err == nil {
		e.Target = fmt.Sprint(b.template.Name, ":", b.template.Version)
		e.Settings, _ = json.Marshal(map[string]string{"source": b.template.Source, "digest": b.template.Digest})
	}
	b.client.Ledger.RecordCaller(b.client.Caller, b.client.Namespace, e, err)
}

func (b *build) run(ctx context.Context) error {
	if err := cmp.Or(b.chooseJurisdiction(ctx), b.checkApplication(ctx)); err != nil {
		return err
	}
	network, err := b.fetchingNetwork(ctx)
	if err != nil {
		return err
	}
	if err := b.progress.Started(); err != nil {
		return err
	}
	imageSandbox, source, err := b.prepareImage(ctx, network)
	if err != nil {
		return err
	}
	if err := advance(ctx, b, unpack, imageSandbox, unpackInput{source, b.template}); err != nil {
		return err
	}
	if b.template.Start != nil {
		b.deleteSandboxes(ctx)
		if err := b.takeHotSnapshot(ctx); err != nil {
			return err
		}
	}
	ready := b.template
	ready.State = sandbox.Built
	stored, err := b.client.Registry.Templates.Set(ctx, &ready)
	if err == nil {
		b.template = *stored
	}
	return err
}

// prepareImage returns the name of a sandbox from which the image can be read, and says where the image is there.
func (b *build) prepareImage(ctx context.Context, network *sandbox.Network) (string, sandbox.Build, error) {
	source := sandbox.Build{Image: b.Image, Archive: b.Archive, Registries: b.Registries}
	switch {
	case b.Dockerfile != "":
		name := b.sandboxNameFor("build")
		source.Archive = builtImage
		return name, source, b.buildDockerfile(ctx, name, network)
	case b.Archive != "":
		return b.Sandbox, source, nil
	}
	name := b.sandboxNameFor("pull")
	if err := b.say("Pulling %s", b.Image); err != nil {
		return "", source, err
	}
	spec := sandbox.Spec{Tier: "auto", Template: "base", Network: network}
	return name, source, b.createSandbox(ctx, name, spec)
}

// advance carries out a step that answers with the template's new state.
func advance[In any](
	ctx context.Context,
	b *build,
	step op.Typed[In, *sandbox.StoredTemplate],
	name string,
	in In,
) error {
	t, err := step.Stream(ctx, b.at(name), in, op.Streams[*sandbox.StoredTemplate]{Output: b.progress.Print})
	if t != nil {
		b.template = *t
	}
	return err
}

func (b *build) chooseJurisdiction(ctx context.Context) error {
	otherwise := b.client.Registry.Policies.Get(b.client.Namespace).DefaultSpec.Jurisdiction
	if b.Sandbox != "" {
		source, err := sandboxes.Get.Call(ctx, b.at(b.Sandbox), op.None{})
		if err != nil {
			return err
		}
		otherwise = source.Spec.Jurisdiction // An archive is unpacked on its sandbox's node.
		if b.Jurisdiction != "" && b.Jurisdiction != otherwise {
			return sandbox.Invalid.Errorf(
				"sandbox %q is not in jurisdiction %q; upload the files to one that is", b.Sandbox, b.Jurisdiction)
		}
	}
	b.template.Jurisdiction = cmp.Or(b.Jurisdiction, otherwise)
	return nil
}

// checkApplication applies the namespace's code policy to the template's commands now, since no request starts them
// later.
func (b *build) checkApplication(ctx context.Context) error {
	for _, command := range b.template.Commands() {
		_, err := b.client.CodePolicy.Check(ctx, sandbox.Key{Namespace: b.client.Namespace}, op.Code{Exec: command})
		if err != nil {
			return err
		}
	}
	return nil
}

func (b *build) takeHotSnapshot(ctx context.Context) error {
	t := b.template
	// The commands are checked again, because they may have come from the image.
	if err := cmp.Or(b.checkApplication(ctx), b.say("Starting %s", t.Start.Line())); err != nil {
		return err
	}
	network := cmp.Or(b.Network, &sandbox.Network{Preset: sandbox.Balanced})
	spec := sandbox.Spec{Tier: "vm", Template: t.Name, TemplateVersion: t.Version, Network: network}
	if err := b.createSandbox(ctx, t.StartSandbox, spec); err != nil {
		return err
	}
	if err := advance(ctx, b, bake, t.StartSandbox, op.None{}); err != nil {
		return err
	}
	return b.say("Took a hot snapshot of %.1f MiB", float64(b.template.HotSnapshotBytes)/(1<<20))
}

func (b *build) say(format string, args ...any) error {
	return b.progress.Print(sandbox.Output{Data: fmt.Appendf(nil, format+"\n", args...)})
}
