package state

import (
	"cmp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Policy is a namespace's settings. An empty field takes its default.
type Policy struct {
	DefaultSpec sandbox.Spec `json:"defaultSpec,omitzero" required:"false" doc:"What its new sandboxes start from"`
	sandbox.Reach

	AllowBindings *[]string `json:"allowBindings,omitempty" maxItems:"1000" doc:"If set, the only ones that a run may be handed"`
	AllowCommands *[]string `json:"allowCommands,omitempty" maxItems:"1000" doc:"If set, the only programs that a command may name"`
	AllowImports  *[]string `json:"allowImports,omitempty" maxItems:"1000" doc:"If set, the only packages and built-in modules that code may import"`
	Scan          string    `json:"scan,omitempty" enum:"off,warn,block" doc:"Whether risky code is recorded in the audit log, or refused. off by default"`

	WorkspaceMB       int64 `json:"workspaceMb,omitempty" minimum:"1" maximum:"1073741824" doc:"Each workspace's quota. 10,240 by default"`
	WorkspaceFiles    int64 `json:"workspaceFiles,omitempty" minimum:"1" doc:"Files and directories in each workspace. 1,000,000 by default"`
	MaxStoredMB       int64 `json:"maxStoredMb,omitempty" minimum:"1" maximum:"1099511627776" doc:"Of all its workspaces and their snapshots together. No limit by default"`
	MaxSandboxes      int   `json:"maxSandboxes,omitempty" minimum:"1" doc:"1,000,000 by default"`
	MaxRequests       int   `json:"maxRequests,omitempty" minimum:"1" doc:"Requests in progress on each node, watches included. 1,024 by default"`
	RequestsPerSecond int   `json:"requestsPerSecond,omitempty" minimum:"1" maximum:"1000000" doc:"Through each node. No limit by default"`
	CPUMsPerMinute    int64 `json:"cpuMsPerMinute,omitempty" minimum:"1" maximum:"1000000000" doc:"On each node; 60,000 is one processor. No limit by default"`

	AuditRetention sandbox.Duration `json:"auditRetention,omitempty" doc:"720h by default; never keeps events for good"`
	AuditCode      string           `json:"auditCode,omitempty" enum:"text,hash" doc:"Whether events hold code, or only its hash. text by default"`
	Rates          *Rates           `json:"rates,omitempty" doc:"By default those of the namespace default, if it has any"`
}

// Rates price usage. A Gb is 2^30 bytes, and a month 730 hours.
type Rates struct {
	Currency      string  `json:"currency,omitempty" maxLength:"16" example:"USD"`
	CPUHour       float64 `json:"cpuHour,omitempty" minimum:"0" maximum:"1000000000"`
	MemoryGBHour  float64 `json:"memoryGbHour,omitempty" minimum:"0" maximum:"1000000000"`
	StoredGBMonth float64 `json:"storedGbMonth,omitempty" minimum:"0" maximum:"1000000000"`
	EgressGB      float64 `json:"egressGb,omitempty" minimum:"0" maximum:"1000000000"`
}

// WithDefaults returns the policy with a default in every empty field that has one.
func (p Policy) WithDefaults() Policy {
	p.DefaultSpec = sandbox.DefaultSpec().Merge(p.DefaultSpec)
	p.Scan = cmp.Or(p.Scan, "off")
	p.WorkspaceMB = cmp.Or(p.WorkspaceMB, 10<<10)
	p.WorkspaceFiles = cmp.Or(p.WorkspaceFiles, 1_000_000)
	p.MaxSandboxes = cmp.Or(p.MaxSandboxes, 1_000_000)
	p.MaxRequests = cmp.Or(p.MaxRequests, 1024)
	p.AuditRetention = cmp.Or(p.AuditRetention, "720h")
	p.AuditCode = cmp.Or(p.AuditCode, "text")
	return p
}
