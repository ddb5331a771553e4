// Package state is the cluster's replicated state machine. It is pure: every
// time and every random value arrives inside a command.
package state

import (
	"cmp"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A Record is all that the cluster knows of a sandbox. The state machine
// replaces records and never changes one, so they may be shared.
type Record struct {
	sandbox.Key
	ID        string       `json:"id"`
	Spec      sandbox.Spec `json:"spec"`
	CreatedAt time.Time    `json:"createdAt"`

	Owner string `json:"owner"`
	Epoch uint64 `json:"epoch"`
	// Awake says that its owner may hold variables, which a crash would lose.
	Awake      bool   `json:"awake,omitempty"`
	Generation uint64 `json:"generation"`
	// IdleSince is exact while it sleeps.
	IdleSince time.Time `json:"idleSince"`

	// Store names the chunks that it shares with its forks, and Replicas the nodes
	// that hold them.
	Store     string   `json:"store"`
	Replicas  []string `json:"replicas"`
	Head      Head     `json:"head"`
	Snapshots []Saved  `json:"snapshots,omitempty"`
}

// A Head is the committed state of a workspace.
type Head struct {
	Sequence uint64       `json:"sequence"`
	Root     sandbox.Hash `json:"root"`
}

// Saved is a snapshot with its root.
type Saved struct {
	sandbox.Snapshot
	Root sandbox.Hash `json:"root"`
}

// A Fence names one ownership of one sandbox. A command under an older one fails.
type Fence struct {
	sandbox.Key
	ID    string `json:"id"`
	Epoch uint64 `json:"epoch"`
}

// Fence returns the fence of the record's present owner.
func (r *Record) Fence() Fence { return Fence{r.Key, r.ID, r.Epoch} }

// A Node is a member of the cluster.
type Node struct {
	Name         string `json:"name"`
	Region       string `json:"region"`
	Jurisdiction string `json:"jurisdiction,omitempty"`
}

// A Token grants access to one namespace. Its secret is kept only as a hash.
type Token struct {
	ID        string    `json:"id"`
	Namespace string    `json:"namespace"`
	Scopes    []string  `json:"scopes"`
	Sandbox   string    `json:"sandbox,omitempty" doc:"If set, the only sandbox that it reaches"`
	Label     string    `json:"label,omitempty"`
	CreatedAt time.Time `json:"createdAt"`
	ExpiresAt time.Time `json:"expiresAt,omitzero" required:"false"`
}

// Policy is a namespace's settings. An empty field takes its default.
type Policy struct {
	DefaultSpec    sandbox.Spec     `json:"defaultSpec,omitzero" required:"false" doc:"What its new sandboxes start from"`
	WorkspaceMB    int64            `json:"workspaceMb,omitempty" minimum:"1" maximum:"1073741824" doc:"Each workspace's quota. 10,240 by default"`
	WorkspaceFiles int64            `json:"workspaceFiles,omitempty" minimum:"1" doc:"Files and directories in each workspace. 1,000,000 by default"`
	MaxSandboxes   int              `json:"maxSandboxes,omitempty" minimum:"1" doc:"1,000,000 by default"`
	MaxRequests    int              `json:"maxRequests,omitempty" minimum:"1" doc:"Requests in progress on each node, watches included. 1,024 by default"`
	AuditRetention sandbox.Duration `json:"auditRetention,omitempty" doc:"720h by default; never keeps events for good"`
	AuditCode      string           `json:"auditCode,omitempty" enum:"text,hash" doc:"Whether events hold code, or only its hash. text by default"`
}

// WithDefaults fills every empty field.
func (p Policy) WithDefaults() Policy {
	return Policy{
		DefaultSpec:    sandbox.DefaultSpec().Merge(p.DefaultSpec),
		WorkspaceMB:    cmp.Or(p.WorkspaceMB, 10<<10),
		WorkspaceFiles: cmp.Or(p.WorkspaceFiles, 1_000_000),
		MaxSandboxes:   cmp.Or(p.MaxSandboxes, 1_000_000),
		MaxRequests:    cmp.Or(p.MaxRequests, 1024),
		AuditRetention: cmp.Or(p.AuditRetention, "720h"),
		AuditCode:      cmp.Or(p.AuditCode, "text"),
	}
}
