package rest

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/danielgtaylor/huma/v2"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

type (
	// A TemplateList has each version, by name and then oldest first.
	TemplateList struct {
		Templates []sandbox.Template `json:"templates" nullable:"false"`
	}
	// A KitsRequest has kits in the order in which they apply.
	KitsRequest struct {
		Kits []sandbox.Kit `json:"kits" minItems:"1" maxItems:"64" nullable:"false"`
	}
	// Applied is what came of that.
	Applied struct {
		Changed bool `json:"changed" doc:"False if the sandbox already had all of them"`
	}
)

// AtTemplate is the part of a request that names one.
type AtTemplate struct {
	Template string `path:"template" maxLength:"63"`
}

func (d *door) templateRoutes() {
	const all, one = "/v1/templates", "/v1/templates/{template}"
	list := func(ctx context.Context, name string) (*answer[TemplateList], error) {
		templates, err := d.Templates(ctx, caller(ctx), name)
		return answering(TemplateList{listed(templates)}, err)
	}
	register(d, route{"GET", all, "listTemplates", "List every version of the namespace's own templates"},
		func(ctx context.Context, _ *struct{}) (*answer[TemplateList], error) { return list(ctx, "") })
	register(d, route{"GET", one, "getTemplate", "List a template's versions"},
		func(ctx context.Context, in *AtTemplate) (*answer[TemplateList], error) {
			return list(ctx, in.Template)
		})
	register(
		d,
		route{"DELETE", one, "deleteTemplate", "Delete a template's versions, but for those that sandboxes have"},
		func(ctx context.Context, in *struct {
			AtTemplate
			Version int `query:"version" minimum:"1" doc:"Only this one"`
		}) (*struct{}, error) {
			return nil, d.DeleteTemplate(ctx, caller(ctx), in.Template, in.Version)
		},
	)
	register(d, route{"POST", one + "/builds", "buildTemplate", "Build a new version of a template"},
		func(_ context.Context, in *struct {
			AtTemplate
			Body sandbox.Build
		}) (*huma.StreamResponse, error) {
			return logged(
				func(ctx context.Context, started func() error, print func(sandbox.Output) error) (any, error) {
					return d.Build(ctx, caller(ctx), in.Template, in.Body, started, print)
				},
			)
		}, streams[sandbox.Template](d), func(o *huma.Operation) { o.MaxBodyBytes = maxBodyBytes })
	register(
		d,
		route{"POST", sandboxPath + "/kits", "applyKits", "Give a sandbox the files, settings and set-up of some kits"},
		func(_ context.Context, in *struct {
			Named
			Body KitsRequest
		}) (*huma.StreamResponse, error) {
			return logged(
				func(ctx context.Context, started func() error, print func(sandbox.Output) error) (any, error) {
					changed, err := d.ApplyKits(ctx, caller(ctx), in.request(op.Create), in.Body.Kits, started, print)
					return Applied{changed}, err
				},
			)
		},
		streams[Applied](d),
	)
}

// logTail is how much of a log a problem has, if the caller did not ask for a stream.
const logTail = 8 << 10

// logged answers with the result of work that has a log.
func logged(
	work func(ctx context.Context, started func() error, print func(sandbox.Output) error) (any, error),
) (*huma.StreamResponse, error) {
	return raw(func(x *exchange) error {
		if x.wantsEvents() {
			events := &eventStream{x: x}
			result, err := work(x.ctx, events.start, func(output sandbox.Output) error {
				return events.send(output.Stream(), Chunk{output.Data})
			})
			if err == nil {
				err = events.send("result", result)
			}
			return events.finish(err)
		}
		var tail []byte
		result, err := work(x.ctx, func() error { return nil }, func(output sandbox.Output) error {
			tail = append(tail, output.Data...)
			tail = tail[max(len(tail)-logTail, 0):]
			return nil
		})
		if public, ok := errors.AsType[*sandbox.Error](err); ok && len(tail) > 0 {
			return public.Code.Errorf("%s. The log ends:\n%s", public.Detail, strings.ToValidUTF8(string(tail), ""))
		}
		if err != nil {
			return err
		}
		x.start(http.StatusOK, "application/json")
		return encode(x, result)
	})
}
