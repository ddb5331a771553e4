package host

import (
	"cmp"
	"context"
	"math"
	"sync"
	"sync/atomic"

	"github.com/sandbar-edge/sandbar/internal/egress"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/node/internal/ledger/usage"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// ErrRunEnded is the error of a request that code makes after its run has ended.
var ErrRunEnded = sandbox.Interrupted.Errorf("the run has ended")

// A OneShot is a run without a sandbox. It gets a fresh isolate or VM on this node, which is then thrown away.
type OneShot struct {
	// Egress returns the way to the network. The first call makes it, since most runs need none.
	Egress func() *egress.Client

	host      *Host
	namespace string
	tier      tier
	spec      sandbox.Spec
	template  *sandbox.StoredTemplate
	endEgress func()
}

// NewOneShot prepares a run, or refuses it. Network, if set, takes the place of the default spec's network.
func (h *Host) NewOneShot(namespace string, run *sandbox.Run, network *sandbox.Network) (_ *OneShot, err error) {
	o := &OneShot{host: h, namespace: namespace, spec: h.Registry.Policies.Get(namespace).DefaultSpec}
	o.tier, err = chooseTier(run, o.spec)
	if err == nil && o.tier == vmTier {
		o.spec, err = h.Registry.Templates.NewSpec(sandbox.Key{Namespace: namespace}, sandbox.Spec{})
		o.template = h.Registry.Templates.ForSpec(namespace, o.spec)
	}
	if err := cmp.Or(err, h.memory.admit(namespace, "run")); err != nil {
		return nil, err
	}
	h.memory.expectRun()
	o.prepareEgress(cmp.Or(network, o.spec.Network))
	return o, nil
}

func (o *OneShot) prepareEgress(network *sandbox.Network) {
	var made atomic.Pointer[egress.Client]
	ctx, end := context.WithCancelCause(context.Background())
	o.Egress = sync.OnceValue(func() *egress.Client {
		made.Store(o.host.EgressClient(ctx, egress.Subject{
			Key:     sandbox.Key{Namespace: o.namespace},
			Family:  authorityOf(o.template, sandbox.NewID()),
			Check:   o.host.Registry.Policies.AwaitFresh,
			Network: func() *sandbox.Network { return network },
		}))
		return made.Load()
	})
	o.endEgress = func() {
		end(ErrRunEnded)
		if client := made.Load(); client != nil {
			sent, received := client.Traffic()
			o.host.Ledger.Spent(o.namespace, "", usage.Totals{EgressBytes: sent, IngressBytes: received})
		}
	}
}

// Run runs the job. Call it once at most.
func (o *OneShot) Run(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
	defer o.endEgress()
	job.Run.Env = sandbox.MergeMaps(o.spec.Env, job.Run.Env)
	if o.tier == vmTier {
		return o.runInVM(ctx, job)
	}
	o.host.capCPU(o.namespace, &job.Run)
	job.Files = func() sandbox.Workspace { return storage.Scratch() }
	return o.host.Isolates.RunOnce(ctx, isolates.Tenant{Namespace: o.namespace, Python: job.Run.Python()}, job)
}

func (o *OneShot) runInVM(ctx context.Context, job isolates.Job) (sandbox.Result, error) {
	h := o.host
	language, err := h.Languages.Find(job.Run.Language)
	if err != nil {
		return sandbox.Result{}, err
	}
	spec := o.spec
	if spec.Template == sandbox.DefaultSpec().Template {
		spec.Template = cmp.Or(language.Template, spec.Template)
	}
	if err := o.checkThisNodeBoots(ctx, spec); err != nil {
		return sandbox.Result{}, err
	}
	h.memory.makeRoomForVM(o.namespace, spec)
	// What the run overwrites stays on the node's disk until the run ends, so the limit is on the bytes written.
	maxWritten := 2 * sandbox.Sizes[spec.Size].DiskGB << 30
	noQuota := func() storage.Quota { return storage.Quota{Bytes: math.MaxInt64, Entries: math.MaxInt64} }
	options := storage.Options{Quota: noQuota, Owner: new(o.template.FileOwner())}
	tree := h.Storage.Temporary(o.namespace, maxWritten, options)
	defer tree.Close()
	vm := vms.Throwaway{Namespace: o.namespace, Spec: spec, Template: o.template, Gate: o.Egress(), Tree: tree}
	return withOutput(ctx, job, func(print func(sandbox.Output) error) (sandbox.Result, error) {
		return h.VMs.RunOnce(ctx, vm, language, job.Run, print)
	})
}

func (o *OneShot) checkThisNodeBoots(ctx context.Context, spec sandbox.Spec) error {
	h := o.host
	if t := o.template; t != nil && !h.Registry.Members.Self().Within(t.Jurisdiction) {
		return sandbox.Unplaceable.Errorf(
			"a run without a sandbox stays on its node, and template %q in jurisdiction %q; name a sandbox",
			t.Name, t.Jurisdiction)
	}
	return h.VMs.AfterSetup(ctx, func() error {
		if h.Registry.Members.Self().Boots(spec, "") {
			return nil
		}
		return sandbox.NotSetUp(`a run without a sandbox stays on its node, and this one cannot start a microVM of `+
			`template %q; name a sandbox, or run "sandbar setup %[1]s" and "sandbar doctor" on the node`, spec.Template)
	})
}
