package rest

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

type (
	// A LanguageList is a node's.
	LanguageList struct {
		Languages []sandbox.Language `json:"languages" nullable:"false"`
	}
	// A ContextList is oldest first.
	ContextList struct {
		Contexts []sandbox.Context `json:"contexts" nullable:"false"`
	}
	// An InterruptRequest may be left out.
	InterruptRequest struct {
		Context string `json:"context,omitempty" maxLength:"64" doc:"main by default"`
	}
	// A ChartList is oldest first.
	ChartList struct {
		Charts []sandbox.Chart `json:"charts" nullable:"false"`
	}
)

func (d *door) contextRoutes() {
	register(d, route{"GET", "/v1/languages", "listLanguages", "List the languages that runs can have"},
		func(context.Context, *struct{}) (*answer[LanguageList], error) {
			return answering(LanguageList{d.Languages}, nil)
		})
	register(
		d,
		route{"POST", sandboxPath + "/interrupt", "interrupt", "Cancel the runs that are in progress in a context"},
		func(ctx context.Context, in *struct {
			Named
			Body *InterruptRequest
		}) (*struct{}, error) {
			r := in.request(op.Interrupt)
			if in.Body != nil {
				r.Name = in.Body.Context
			}
			return d.noContent(ctx, r)
		},
	)
	register(d, route{"GET", sandboxPath + "/contexts", "listContexts", "List the sets of variables in a sandbox's VM"},
		func(ctx context.Context, in *Named) (*answer[ContextList], error) {
			e, err := d.one(ctx, in.request(op.Contexts))
			return answering(ContextList{listed(e.Contexts)}, err)
		})
	register(
		d,
		route{"DELETE", sandboxPath + "/contexts/{context}", "deleteContext", "Drop a context's variables in the VM"},
		func(ctx context.Context, in *struct {
			Named
			Context string `path:"context" maxLength:"64"`
		}) (*struct{}, error) {
			r := in.request(op.DropContext)
			r.Name = in.Context
			return d.noContent(ctx, r)
		},
	)
	register(
		d,
		route{
			"GET",
			sandboxPath + "/charts",
			"listCharts",
			"Show the latest images that a sandbox's runs made, without waking it",
		},
		func(ctx context.Context, in *struct {
			Named
			After string `query:"after" maxLength:"32" doc:"An id: only later ones"`
		}) (*answer[ChartList], error) {
			r := in.request(op.Charts)
			r.After = in.After
			e, err := d.one(ctx, r)
			return answering(ChartList{listed(e.Charts)}, err)
		},
	)
}
