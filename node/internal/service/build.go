package service

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

const (
	// maxBuilds are in progress for one namespace, through one node.
	maxBuilds = 8
	// cleanUpTimeout bounds the removal of what a build has made. What is left goes at its deadline.
	cleanUpTimeout = time.Minute
)

// A build is a series of ordinary requests of its caller's, on sandboxes that it makes and deletes.
type build struct {
	*Service
	sandbox.Build
	caller   Caller
	template sandbox.StoredTemplate
	print    func(sandbox.Output) error
	made     []string
}

// Build makes a new version of a template. Started is called once it has been accepted. If it fails,
// new sandboxes get the version that they would have without it.
func (s *Service) Build(
	ctx context.Context,
	c Caller,
	name string,
	request sandbox.Build,
	started func() error,
	print func(sandbox.Output) error,
) (built sandbox.Template, err error) {
	if err := cmp.Or(sandbox.CheckTemplateName(name), request.Check()); err != nil {
		return built, err
	}
	b := &build{Service: s, Build: request, caller: c, print: print}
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
	b.template.Trial = b.nameFor("start")
	defer s.builds.Add(c.Namespace, -1)
	if count, _ := s.builds.Add(c.Namespace, 1); count > maxBuilds {
		return built, sandbox.Overloaded.Errorf(
			"the namespace has its limit of %d builds in progress on this node; try again",
			maxBuilds,
		)
	}
	ctx, cancel := context.WithDeadlineCause(
		ctx,
		b.template.Deadline,
		sandbox.BuildFailed.Errorf("the build took longer than its limit of %v; raise timeoutMs", request.Timeout()),
	)
	defer cancel()
	if err = cmp.Or(c.May(auth.Write, ""), c.May(auth.Run, ""), s.Registry.Trusted(ctx)); err == nil {
		err = s.admitted(ctx, c, func(ctx context.Context) error {
			defer b.cleanUp(ctx)
			err := b.run(ctx, started)
			if err != nil && ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return err
		})
	}
	e := c.did(audit.Event{Action: "template.build", Target: name, Outcome: outcome(op.Event{}, err)})
	if err == nil {
		e.Target = fmt.Sprint(name, ":", b.template.Version)
		e.Settings, _ = json.Marshal(map[string]string{"source": b.template.Source, "digest": b.template.Digest})
	}
	s.record(c.Namespace, e)
	return b.template.Template, err
}

func (b *build) nameFor(step string) string {
	return fmt.Sprintf("template-%s-%s-%s", b.template.Name, step, b.template.ID)
}

func (b *build) say(format string, args ...any) error {
	return b.print(sandbox.Output{Data: fmt.Appendf(nil, format+"\n", args...)})
}

// step makes a request, prints its output, and takes up the template that it answers with.
func (b *build) step(ctx context.Context, name string, r op.Request) (last op.Event, _ error) {
	r.Key.Name = name
	r.Existing = r.Kind != op.Create
	r.Stream = true
	err := b.Do(ctx, b.caller, r, nil, func(e op.Event) error {
		last = e
		if e.Template != nil {
			b.template = *e.Template
		} else if e.Output != nil {
			return b.print(*e.Output)
		}
		return nil
	})
	return last, err
}

// create makes a sandbox that does not outlast the build, even if this node does not.
func (b *build) create(ctx context.Context, name string, spec sandbox.Spec) error {
	spec.Jurisdiction = b.template.Jurisdiction
	spec.Labels = map[string]string{"sandbar.build": b.template.Name}
	spec.SleepMode, spec.MaxLifetime, spec.DeleteAt = "disk", sandbox.Never, sandbox.At(
		b.template.Deadline.Add(cleanUpTimeout),
	)
	b.made = append(b.made, name)
	_, err := b.step(ctx, name, op.Request{Kind: op.Create, Patch: sandbox.Patch{Set: spec}})
	return err
}

func (b *build) deleteSandboxes(ctx context.Context) {
	for _, name := range b.made {
		b.router.Do(
			ctx,
			op.Request{
				Kind:  op.Delete,
				Key:   sandbox.Key{Namespace: b.caller.Namespace, Name: name},
				Actor: op.Actor{ID: b.caller.ID, Client: b.caller.Address},
			},
			nil,
			nil,
		)
	}
	b.made = nil
}

func (b *build) cleanUp(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	b.deleteSandboxes(ctx)
	if b.template.State == sandbox.Building {
		b.Registry.RemoveTemplate(ctx, &b.template)
	}
}

func (b *build) run(ctx context.Context, started func() error) (err error) {
	if err := cmp.Or(b.settleJurisdiction(ctx), b.governApplication(ctx)); err != nil {
		return err
	}
	network, err := b.network(ctx)
	if err != nil {
		return err
	}
	if err := started(); err != nil {
		return err
	}
	source := b.Sandbox
	from := sandbox.Build{Image: b.Image, Archive: b.Archive, Registries: b.Registries}
	if b.Dockerfile != "" {
		source = b.nameFor("build")
		from.Archive = builtImage
		err = b.buildDockerfile(ctx, source, network)
	} else if b.Archive == "" {
		source = b.nameFor("pull")
		err = cmp.Or(
			b.say("Pulling %s", b.Image),
			b.create(ctx, source, sandbox.Spec{Tier: "auto", Template: "base", Network: network}),
		)
	}
	if err == nil {
		_, err = b.step(ctx, source, op.Request{Kind: op.Unpack, Build: &from, Template: new(b.template)})
	}
	if err == nil && b.template.Start != nil {
		b.deleteSandboxes(ctx)
		err = b.bake(ctx)
	}
	if err != nil {
		return err
	}
	ready := b.template
	ready.State = sandbox.Built
	stored, err := b.Registry.SetTemplate(ctx, &ready)
	if err == nil {
		b.template = *stored
	}
	return err
}

func (b *build) settleJurisdiction(ctx context.Context) error {
	of := b.Registry.Policy(b.caller.Namespace).DefaultSpec.Jurisdiction
	if b.Sandbox != "" {
		e, err := b.step(ctx, b.Sandbox, op.Request{Kind: op.Get})
		if err != nil {
			return err
		}
		// An archive is unpacked where its sandbox is.
		of = e.Sandbox.Spec.Jurisdiction
		if cmp.Or(b.Jurisdiction, of) != of {
			return sandbox.Invalid.Errorf(
				"sandbox %q is not in jurisdiction %q; upload the files to one that is",
				b.Sandbox,
				b.Jurisdiction,
			)
		}
	}
	b.template.Jurisdiction = cmp.Or(b.Jurisdiction, of)
	return nil
}

// governApplication holds it to the namespace's rules once, since later starts are nobody's request.
func (b *build) governApplication(ctx context.Context) error {
	for _, e := range b.template.Commands() {
		if _, err := b.govern(ctx, op.Request{Key: sandbox.Key{Namespace: b.caller.Namespace}, Exec: e}); err != nil {
			return err
		}
	}
	return nil
}

// network is that of the sandbox that fetches images. Only there do the registries' secrets apply.
func (b *build) network(ctx context.Context) (*sandbox.Network, error) {
	n := sandbox.Network{Preset: sandbox.Balanced}
	if b.Dockerfile == "" {
		n.Preset = sandbox.Open // a registry may send its blobs from anywhere, and no code runs
	}
	n = *cmp.Or(b.Network, &n)
	if _, err := b.Gate.CleanNetwork("network", sandbox.Key{Namespace: b.caller.Namespace}, &n); err != nil {
		return nil, err
	}
	for _, registry := range b.Registries {
		rules, err := b.host.RegistryRules(ctx, b.caller.Namespace, registry)
		if err != nil {
			return nil, err
		}
		_, err = b.Gate.CleanNetwork(
			"its login",
			sandbox.Key{Namespace: b.caller.Namespace},
			&sandbox.Network{Rules: rules},
		)
		if errors.Is(err, sandbox.Invalid) {
			return nil, sandbox.Invalid.Errorf(
				"registry %s takes its password at %s: %v",
				registry.Host,
				rules[0].Host,
				err,
			)
		}
		n.Rules = slices.Concat(rules, n.Rules)
	}
	return &n, nil
}

func (b *build) bake(ctx context.Context) error {
	t := b.template
	spec := sandbox.Spec{
		Tier:            "vm",
		Template:        t.Name,
		TemplateVersion: t.Version,
		Network:         cmp.Or(b.Network, &sandbox.Network{Preset: sandbox.Balanced}),
	}
	// which may now be the image's
	if err := cmp.Or(b.governApplication(ctx), b.say("Starting %s", t.Start.Line())); err != nil {
		return err
	}
	if err := b.create(ctx, t.Trial, spec); err != nil {
		return err
	}
	if _, err := b.step(ctx, t.Trial, op.Request{Kind: op.Bake}); err != nil {
		return err
	}
	return b.say("Took a hot snapshot of %.1f MiB", float64(b.template.SeedBytes)/(1<<20))
}
