package state

import (
	"cmp"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// Policy is a namespace's settings. An empty field takes its default.
type Policy struct {
	DefaultSpec sandbox.Spec `json:"defaultSpec,omitzero" required:"false" doc:"The spec that the namespace's new sandboxes start from"`
	sandbox.Reach

	AllowBindings *[]string `json:"allowBindings,omitempty" maxItems:"1000" doc:"If set, the only bindings that a run may be given"`
	AllowCommands *[]string `json:"allowCommands,omitempty" maxItems:"1000" doc:"If set, the only programs that a command may name"`
	AllowImports  *[]string `json:"allowImports,omitempty" maxItems:"1000" doc:"If set, the only packages and built-in modules that code may import"`
	Scan          string    `json:"scan,omitempty" enum:"off,warn,block" doc:"With warn, risky code is recorded in the audit log. With block, it is refused. The default is off"`

	WorkspaceMB       int64 `json:"workspaceMb,omitempty" minimum:"1" maximum:"1073741824" doc:"The size limit of each workspace. The default is 10,240"`
	WorkspaceFiles    int64 `json:"workspaceFiles,omitempty" minimum:"1" doc:"The limit on files and directories in each workspace. The default is 1,000,000"`
	MaxStoredMB       int64 `json:"maxStoredMb,omitempty" minimum:"1" maximum:"1099511627776" doc:"The limit on the total size of the namespace's workspaces and their snapshots. By default there is no limit"`
	MaxSandboxes      int   `json:"maxSandboxes,omitempty" minimum:"1" doc:"The limit on the number of sandboxes in the namespace. The default is 1,000,000"`
	MaxRequests       int   `json:"maxRequests,omitempty" minimum:"1" doc:"The limit on requests in progress on each node, including watches. The default is 1,024"`
	RequestsPerSecond int   `json:"requestsPerSecond,omitempty" minimum:"1" maximum:"1000000" doc:"The limit on the rate of requests through each node. By default there is no limit"`
	CPUMsPerMinute    int64 `json:"cpuMsPerMinute,omitempty" minimum:"1" maximum:"1000000000" doc:"The limit on processor time on each node, where 60,000 is one whole processor. By default there is no limit"`

	AuditRetention sandbox.Duration `json:"auditRetention,omitempty" doc:"How long audit events are kept. The default is 720h, and the value never keeps events forever"`
	AuditCode      string           `json:"auditCode,omitempty" enum:"text,hash" doc:"Whether audit events hold the text of code, or only its hash. The default is text"`
	Rates          *Rates           `json:"rates,omitempty" doc:"The prices of usage. By default the rates of the namespace named default apply, if it has any"`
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
