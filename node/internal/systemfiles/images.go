// Package systemfiles stores the files that belong to the cluster itself: base snapshots, images, layers and
// certificates.
//
// Each of them lives in a sandbox of a hidden namespace, so it gets replicas, jurisdictions, repair and backups like
// any user's file. The VM pool and the certificate manager declare small interfaces, and the types here implement them.
package systemfiles

import (
	"context"
	"errors"
	"io"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/feature/files"
	"github.com/sandbar-edge/sandbar/node/internal/feature/sandboxes"
	"github.com/sandbar-edge/sandbar/node/internal/op"
	"github.com/sandbar-edge/sandbar/node/internal/pipeline"
)

// imagePath is where the content is, in a sandbox that holds one image. Clusters store this name.
const imagePath = "parcel"

func hidden(p *pipeline.Pipeline, name string) op.Target {
	return p.System(sandbox.Key{Namespace: sandbox.ImageNamespace, Name: name})
}

// ForVMs is a vms.Cluster.
type ForVMs struct{ Pipeline *pipeline.Pipeline }

// Share stores content under a name, unless it is stored already. A part of a template stays in that template's
// jurisdiction.
func (c ForVMs) Share(ctx context.Context, name string, content io.Reader) error {
	var spec sandbox.Spec
	if _, part := sandbox.SplitScope(name); part != "" {
		t := c.TemplateUsing(name)
		if t == nil {
			return sandbox.NotFound.Errorf("the template has been deleted")
		}
		spec.Jurisdiction = t.Jurisdiction
	}
	target := hidden(c.Pipeline, name)
	if err := sandboxes.Create.Do(ctx, target, sandbox.Patch{Set: spec}); err != nil {
		return err
	}
	in := files.WriteInput{Path: imagePath, Put: sandbox.Put{IfNoneMatch: "*"}}
	_, err := files.Write.Upload(ctx, target.OnlyExisting(), in, content)
	if errors.Is(err, sandbox.PreconditionFailed) {
		return nil
	}
	return err
}

// Fetch reads the content that is stored under a name.
func (c ForVMs) Fetch(ctx context.Context, name string, content io.Writer) error {
	in := files.ReadInput{Path: imagePath}
	_, err := files.Read.Stream(ctx, hidden(c.Pipeline, name), in, op.Streams[files.Part]{Data: content})
	return err
}

// TemplateUsing returns a version of a template that needs the content with a name, or nil.
func (c ForVMs) TemplateUsing(name string) *sandbox.StoredTemplate {
	return c.Pipeline.Registry.Templates.UsingImage(name)
}

// Valid reports whether the node holds its lease.
func (c ForVMs) Valid() bool { return c.Pipeline.Registry.Lease.Valid() }

// Current reports whether the node's copy of the templates is up to date.
func (c ForVMs) Current() bool { return c.Valid() && c.Pipeline.Registry.Policies.Fresh() }

// SetCapabilities tells the cluster what the node can run, beside isolates.
func (c ForVMs) SetCapabilities(ctx context.Context, capabilities []string) error {
	return c.Pipeline.Registry.Members.SetCapabilities(ctx, append([]string{sandbox.RunsIsolates}, capabilities...))
}

// Lacks reports whether another node that is up and runs VMs lacks a capability.
func (c ForVMs) Lacks(capability string) bool {
	members := c.Pipeline.Registry.Members
	for id, n := range members.Nodes() {
		if id != members.Self().ID && n.Serving() && n.Has(sandbox.RunsVMs) && !n.Has(capability) {
			return true
		}
	}
	return false
}
