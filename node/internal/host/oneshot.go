package host

import (
	"cmp"
	"context"
	"io"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/usage"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

func (h *Host) runOnce(ctx context.Context, r op.Request, body io.Reader, emit op.Emit) error {
	spec := h.Registry.Policy(r.Key.Namespace).DefaultSpec
	inVM, err := r.Run.InVM(spec)
	var template *sandbox.StoredTemplate
	if inVM && err == nil {
		spec, err = h.Registry.NewSpec(sandbox.Key{Namespace: r.Key.Namespace}, sandbox.Spec{})
		template = h.Registry.TemplateOf(r.Key.Namespace, spec)
	}
	if err := cmp.Or(err, h.memory.admit(r.Key.Namespace, "run")); err != nil {
		return err
	}
	h.memory.watch()
	// Most runs need no way out.
	var made atomic.Pointer[egress.Client]
	lasting, end := context.WithCancelCause(context.Background())
	network := cmp.Or(r.Patch.Set.Network, spec.Network)
	client := sync.OnceValue(func() *egress.Client {
		made.Store(
			h.client(
				lasting,
				egress.Subject{
					Key:    sandbox.Key{Namespace: r.Key.Namespace},
					Family: familyOf(template, sandbox.NewID()),
					Check:  h.Registry.Trusted,
					Network: func() *sandbox.Network {
						return network
					},
				},
			),
		)
		return made.Load()
	})
	return h.runWith(ctx, r, body, emit, client, func(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
		defer func() {
			end(errRunEnded)
			if made.Load() != nil {
				sent, received := made.Load().Traffic()
				h.Spent(r.Key.Namespace, "", usage.Totals{EgressBytes: sent, IngressBytes: received})
			}
		}()
		job.Run.Env = sandbox.MergeMaps(spec.Env, job.Run.Env)
		if inVM {
			return h.runOnceInVM(ctx, r.Key.Namespace, spec, template, client(), job)
		}
		job.Files = func() sandbox.Workspace { return storage.Scratch() }
		return h.Isolates.RunOnce(
			ctx,
			isolates.Tenant{Namespace: r.Key.Namespace, Python: job.Run.Python()},
			h.capped(r.Key.Namespace, job),
		)
	})
}

var errRunEnded = sandbox.Interrupted.Errorf("the run has ended")

func (h *Host) runOnceInVM(ctx context.Context, namespace string, spec sandbox.Spec, template *sandbox.StoredTemplate,
	client *egress.Client, job isolates.Job) (sandbox.Result, error) {
	language, err := h.Languages.Find(job.Run.Language)
	if err != nil {
		return sandbox.Result{}, err
	}
	if spec.Template == sandbox.DefaultSpec().Template {
		spec.Template = cmp.Or(language.Template, spec.Template)
	}
	if template != nil && !h.Registry.Self().Within(template.Jurisdiction) {
		return sandbox.Result{}, sandbox.Unplaceable.Errorf(
			"a run without a sandbox stays on its node, and template %q in jurisdiction %q; name a sandbox",
			template.Name,
			template.Jurisdiction,
		)
	}
	err = h.VMs.AfterSetup(ctx, func() error {
		if h.Registry.Self().Boots(spec, "") {
			return nil
		}
		return sandbox.NotSetUp(`a run without a sandbox stays on its node, and this one cannot start a microVM of `+
			`template %q; name a sandbox, or run "sandbar setup %[1]s" and "sandbar doctor" on the node`, spec.Template)
	})
	if err != nil {
		return sandbox.Result{}, err
	}
	wholeDisk := func() storage.Quota { return storage.Quota{Bytes: math.MaxInt64, Entries: math.MaxInt64} }
	written := 2 * sandbox.Sizes[spec.Size].DiskGB << 30 // what it overwrites stays until it ends
	h.makeRoomForVM(namespace, spec)
	tree := h.Storage.Temporary(namespace, written, storage.Options{Quota: wholeDisk, Owner: new(template.FileOwner())})
	defer tree.Close()
	return printing(ctx, job, func(print func(sandbox.Output) error) (sandbox.Result, error) {
		throwaway := vms.Throwaway{Namespace: namespace, Spec: spec, Template: template, Gate: client, Tree: tree}
		return h.VMs.RunOnce(ctx, throwaway, language, job.Run, print)
	})
}
