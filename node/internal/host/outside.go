package host

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/audit"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// client returns a way out, whose verdicts are audited.
func (h *Host) client(ctx context.Context, subject egress.Subject) *egress.Client {
	subject.Record = func(e egress.Event) {
		h.Record(
			subject.Key,
			subject.ID,
			audit.Event{Action: e.Action, Target: e.Target, Rule: e.By, Secrets: e.Secrets},
			e.Err,
		)
	}
	return h.Gate.Client(ctx, subject)
}

// checkBindings refuses a run with one that nobody would answer.
func (h *Host) checkBindings(r op.Request) error {
	for _, name := range r.Run.Bindings {
		if binding, _, _ := strings.Cut(
			name,
			".",
		); !r.Duplex &&
			h.Registry.Policy(r.Key.Namespace).Bindings[binding] == "" {
			return sandbox.Invalid.Errorf(
				"the namespace has no binding %q; have the operator register its URL, "+
					"or open the run as a WebSocket and answer its calls",
				binding,
			)
		}
	}
	return nil
}

// equip gives a job its way out, and its bindings.
func (h *Host) equip(job *isolates.Job, namespace string, client func() *egress.Client, caller *caller) {
	job.Imports = h.Registry.Policy(namespace).AllowImports
	job.Fetch = func(r *http.Request) (*http.Response, error) { return client().Fetch(r) }
	job.Call = func(ctx context.Context, call sandbox.Call) (value json.RawMessage, err error) {
		c := client()
		policy := h.Registry.Policy(namespace)
		if err := c.Pace(ctx); err != nil {
			return nil, errRunEnded
		}
		switch endpoint := policy.Bindings[call.Binding]; {
		case policy.AllowBindings != nil && !sandbox.Grants(*policy.AllowBindings, call.Name()):
			err = sandbox.PolicyDenied.Errorf("it is not in the namespace's allowBindings")
		case endpoint != "":
			value, err = c.Call(ctx, endpoint, call)
		default:
			if err = c.Check(ctx); err == nil {
				value, err = caller.call(ctx, call)
			}
		}
		if err != nil {
			err = sandbox.BindingFailed.Errorf("env.%s failed: %.2000v", call.Name(), err)
		}
		h.Record(c.Key, c.ID, audit.Event{Action: "binding.call", Target: call.Name()}, err)
		return value, err
	}
}
