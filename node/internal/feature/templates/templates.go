// Package templates builds, lists and deletes a namespace's own templates.
//
// A build is a series of ordinary requests of its caller's, on temporary sandboxes (build.go). A Dockerfile is built by
// Buildah in such a sandbox (dockerfile.go). Two operations that no door offers then turn the image into a template,
// and take its hot snapshot (steps.go).
package templates

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/door/rest"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

type (
	// AtTemplate names a template.
	AtTemplate struct {
		Template string `path:"template" maxLength:"63"`
	}
	// A TemplateList has each version, by name and then oldest first.
	TemplateList struct {
		Templates []sandbox.Template `json:"templates" nullable:"false"`
	}
)

// Routes adds templates to the REST door.
func Routes(a *rest.API) {
	const all, one = "/v1/templates", "/v1/templates/{template}"
	rest.Register(a, rest.Get(all, "listTemplates", "List every version of the namespace's own templates"),
		func(ctx context.Context, _ *struct{}) (*rest.JSON[TemplateList], error) {
			return serveList(ctx, &AtTemplate{})
		})
	rest.Register(a, rest.Get(one, "getTemplate", "List a template's versions"), serveList)
	rest.Register(
		a,
		rest.Delete(one, "deleteTemplate", "Delete the versions of a template that no sandbox uses"),
		serveDelete,
	)
	rest.Register(a, rest.Post(one+"/builds", "buildTemplate", "Build a new version of a template"),
		new(builds).serveBuild, rest.GivesOutputThen[sandbox.Template](), rest.MaxBody(rest.DefaultMaxBody))
}

// serveList lists every template if the input has no name.
func serveList(ctx context.Context, in *AtTemplate) (*rest.JSON[TemplateList], error) {
	c := rest.Client(ctx)
	if err := cmp.Or(c.May(auth.Read, ""), c.Registry.Policies.AwaitFresh(ctx)); err != nil {
		return nil, err
	}
	list := []sandbox.Template{}
	for _, t := range c.Registry.Templates.List(c.Namespace) {
		if in.Template == "" || t.Name == in.Template {
			list = append(list, t.Template)
		}
	}
	if in.Template != "" && len(list) == 0 {
		return nil, sandbox.NotFound.Errorf(
			`the namespace has no template %.80q of its own; "sandbar template build" makes one`, in.Template)
	}
	slices.SortStableFunc(list, func(a, b sandbox.Template) int { return cmp.Compare(a.Name, b.Name) })
	return rest.Answer(TemplateList{list}, nil)
}

func serveDelete(ctx context.Context, in *struct {
	AtTemplate
	Version int `query:"version" minimum:"1" doc:"Delete only this version"`
}) (*rest.NoContent, error) {
	c := rest.Client(ctx)
	err := deleteVersions(ctx, c, in.Template, in.Version)
	e := audit.Event{Action: "template.delete", Target: in.Template}
	if in.Version != 0 {
		e.Target += ":" + strconv.Itoa(in.Version)
	}
	c.Ledger.RecordCaller(c.Caller, c.Namespace, e, err)
	return nil, err
}

// deleteVersions deletes one version, or with version 0 all of them. A version that a sandbox has stays, and the
// error then says so.
func deleteVersions(ctx context.Context, c *pipeline.Client, name string, version int) error {
	if err := cmp.Or(
		c.May(auth.Write, ""),
		sandbox.CheckTemplateName(name),
		c.Registry.Policies.AwaitFresh(ctx),
	); err != nil {
		return err
	}
	return c.Admit(ctx, func(ctx context.Context) (err error) {
		for _, t := range c.Registry.Templates.List(c.Namespace) {
			if t.Name == name && t.Version == cmp.Or(version, t.Version) {
				err = cmp.Or(c.Registry.Templates.Remove(ctx, t), err)
			}
		}
		return err
	})
}

// CollectGarbage acts only on the leader. It removes the versions whose builds were lost, and the stored images that no
// version needs. Whatever it fails to remove, the next call finds again.
func CollectGarbage(ctx context.Context, p *pipeline.Pipeline) {
	abandoned, unneeded := p.Registry.Templates.Garbage()
	for _, t := range abandoned {
		p.Registry.Templates.Remove(ctx, t)
	}
	for _, key := range unneeded {
		sandboxes.Delete.Do(ctx, p.System(key), op.None{})
	}
}
