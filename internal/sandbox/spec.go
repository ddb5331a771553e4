package sandbox

import (
	"cmp"
	"maps"
	"strings"
	"time"
)

// A Duration is text such as "10m", or Never. The empty Duration is unset.
type Duration string

// Never is the Duration of a timer that is switched off.
const Never Duration = "never"

// Value returns the length of d, and false if it is unset or Never.
func (d Duration) Value() (time.Duration, bool) {
	v, err := time.ParseDuration(string(d))
	return v, err == nil
}

// Check refuses text that is not a positive duration or Never.
func (d Duration) Check(field string) error {
	if v, ok := d.Value(); d != "" && d != Never && (!ok || v <= 0) {
		return Invalid.Errorf(`%s is %q; give a positive duration such as "90s", "10m" or "720h", or "never"`, field, d)
	}
	return nil
}

func (d Duration) equal(other Duration) bool {
	a, _ := d.Value()
	b, _ := other.Value()
	return a == b
}

// A Moment is a time in RFC 3339, or "never". The empty Moment is unset.
type Moment string

// At returns the Moment of a time.
func At(t time.Time) Moment { return Moment(t.UTC().Format(time.RFC3339Nano)) }

// Time returns the time of m, and false if m is unset or "never".
func (m Moment) Time() (time.Time, bool) {
	if m == "" {
		// Most moments are unset, and this check avoids allocating a parse error.
		return time.Time{}, false
	}
	t, err := time.Parse(time.RFC3339, string(m))
	return t, err == nil
}

// Passed reports whether m is no later than now.
func (m Moment) Passed(now time.Time) bool {
	t, set := m.Time()
	return set && !now.Before(t)
}

func (m Moment) equal(other Moment) bool {
	a, _ := m.Time()
	b, _ := other.Time()
	return a.Equal(b)
}

func (m Moment) check(field string) error {
	if _, set := m.Time(); !set && m != "" && m != Moment(Never) {
		return Invalid.Errorf(`%s is %.60q; give a time such as "2030-01-31T12:00:00Z", or "never"`, field, m)
	}
	return nil
}

// A Spec holds a sandbox's settings. An empty field is one that was not given.
type Spec struct {
	Tier            string            `json:"tier,omitempty" enum:"auto,isolate,vm"`
	Template        string            `json:"template,omitempty" pattern:"^[a-z0-9][a-z0-9._-]{0,62}$" doc:"The Linux system that the VM starts from. It cannot be changed after creation"`
	TemplateVersion int               `json:"templateVersion,omitempty" minimum:"1" maximum:"1000000000" doc:"The version of a template that the namespace built. The default is the latest version. It cannot be changed after creation"`
	Size            string            `json:"size,omitempty" enum:"nano,xs,s,m,l,xl" doc:"The size of the VM. A change takes effect at the next boot, and never shrinks the disk"`
	SleepMode       string            `json:"sleepMode,omitempty" enum:"memory,disk" doc:"With memory, a sleep keeps the VM's processes. With disk, a sleep keeps only the files"`
	Home            string            `json:"home,omitempty" enum:"disk,workspace" doc:"With workspace, the directory /home/user in the VM is /workspace. It cannot be changed after creation"`
	Region          string            `json:"region,omitempty" maxLength:"64" doc:"The region in which the sandbox should preferably run"`
	Jurisdiction    string            `json:"jurisdiction,omitempty" maxLength:"64" doc:"The jurisdiction in which the sandbox's files must stay. It cannot be changed after creation"`
	Durability      string            `json:"durability,omitempty" enum:"confirmed,relaxed"`
	Isolation       string            `json:"isolation,omitempty" enum:"shared,process,hardware"`
	Env             map[string]string `json:"env,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Network         *Network          `json:"network,omitempty" doc:"What the sandbox's code may reach. A change replaces the whole policy"`
	SleepAt         Moment            `json:"sleepAt,omitempty" doc:"The time at which the sandbox sleeps even if it is busy, or never"`
	SleepAfter      Duration          `json:"sleepAfter,omitempty" doc:"How long the sandbox may be idle before it sleeps, or never" example:"10m"`
	MaxLifetime     Duration          `json:"maxLifetime,omitempty" doc:"How long the sandbox may be awake before its variables and processes are ended, or never"`
	DeleteAfter     Duration          `json:"deleteAfter,omitempty" doc:"How long the sandbox may be idle before it is deleted, or never"`
	DeleteAt        Moment            `json:"deleteAt,omitempty" doc:"The time at which the sandbox is deleted even if it is busy, or never"`
}

var locked = &Network{Preset: Locked}

// DefaultSpec returns the values of the fields that neither a sandbox nor its namespace sets.
func DefaultSpec() Spec {
	return Spec{
		Tier:        "auto",
		Template:    "base",
		Size:        "m",
		SleepMode:   "memory",
		Durability:  "confirmed",
		Isolation:   "shared",
		Network:     locked,
		SleepAfter:  "10m",
		MaxLifetime: Never,
		DeleteAfter: Never,
	}
}

// Merge returns s with every field that over gives. Maps merge by key.
func (s Spec) Merge(over Spec) Spec {
	if over.Template != "" && over.Template != s.Template {
		s.TemplateVersion = 0
	}
	return Spec{
		TemplateVersion: cmp.Or(over.TemplateVersion, s.TemplateVersion),
		Tier:            cmp.Or(over.Tier, s.Tier),
		Template:        cmp.Or(over.Template, s.Template),
		Size:            cmp.Or(over.Size, s.Size),
		SleepMode:       cmp.Or(over.SleepMode, s.SleepMode),
		Home:            cmp.Or(over.Home, s.Home),
		SleepAt:         cmp.Or(over.SleepAt, s.SleepAt),
		DeleteAt:        cmp.Or(over.DeleteAt, s.DeleteAt),
		Region:          cmp.Or(over.Region, s.Region),
		Jurisdiction:    cmp.Or(over.Jurisdiction, s.Jurisdiction),
		Durability:      cmp.Or(over.Durability, s.Durability),
		Isolation:       cmp.Or(over.Isolation, s.Isolation),
		Env:             MergeMaps(s.Env, over.Env),
		Labels:          MergeMaps(s.Labels, over.Labels),
		Network:         cmp.Or(over.Network, s.Network),
		SleepAfter:      cmp.Or(over.SleepAfter, s.SleepAfter),
		MaxLifetime:     cmp.Or(over.MaxLifetime, s.MaxLifetime),
		DeleteAfter:     cmp.Or(over.DeleteAfter, s.DeleteAfter),
	}
}

// AllInVM reports whether no code of the sandbox may run in an isolate.
func (s Spec) AllInVM() bool { return s.Tier == "vm" || s.Isolation == "hardware" }

// AtHome reports whether the workspace is also the user's home.
func (s Spec) AtHome() bool { return s.Home == "workspace" }

// MergeMaps returns base with over's entries, and changes neither.
func MergeMaps(base, over map[string]string) map[string]string {
	if len(over) == 0 {
		return base
	}
	merged := make(map[string]string, len(base)+len(over))
	maps.Copy(merged, base)
	maps.Copy(merged, over)
	return merged
}

// Conflict names the first field that given sets differently from s, or "".
func (s Spec) Conflict(given Spec) string {
	m := s.Merge(given)
	for _, field := range []struct {
		name string
		same bool
	}{
		{"tier", m.Tier == s.Tier},
		{"template", m.Template == s.Template},
		{"templateVersion", m.TemplateVersion == s.TemplateVersion},
		{"size", m.Size == s.Size},
		{"sleepMode", m.SleepMode == s.SleepMode},
		{"home", m.AtHome() == s.AtHome()},
		{"sleepAt", m.SleepAt.equal(s.SleepAt)},
		{"deleteAt", m.DeleteAt.equal(s.DeleteAt)},
		{"region", m.Region == s.Region},
		{"jurisdiction", m.Jurisdiction == s.Jurisdiction},
		{"durability", m.Durability == s.Durability},
		{"isolation", m.Isolation == s.Isolation},
		{"env", maps.Equal(m.Env, s.Env)},
		{"labels", maps.Equal(m.Labels, s.Labels)},
		{"network", given.Network == nil || m.Network.Text() == s.Network.Text()},
		{"sleepAfter", m.SleepAfter.equal(s.SleepAfter)},
		{"maxLifetime", m.MaxLifetime.equal(s.MaxLifetime)},
		{"deleteAfter", m.DeleteAfter.equal(s.DeleteAfter)},
	} {
		if !field.same {
			return field.name
		}
	}
	return ""
}

// A Patch changes a Spec.
type Patch struct {
	Set         Spec     `json:"set"`
	UnsetEnv    []string `json:"unsetEnv,omitempty"`
	UnsetLabels []string `json:"unsetLabels,omitempty"`
	// Extend is added to the network that the sandbox has when the patch is applied.
	Extend *Network `json:"extend,omitempty"`
	// PinNetwork says that the caller sets the network on purpose, and not as part of the spec that a client sends with
	// every request. Afterwards, only a patch that also has PinNetwork can change the network.
	PinNetwork bool `json:"pinNetwork,omitempty"`
}

// Apply returns s as changed by p.
func (p Patch) Apply(s Spec) (Spec, error) {
	next := s.Merge(p.Set)
	if next.Jurisdiction != s.Jurisdiction || next.Template != s.Template ||
		next.TemplateVersion != s.TemplateVersion ||
		next.AtHome() != s.AtHome() {
		return s, SpecConflict.Errorf(
			"jurisdiction, template, templateVersion and home are fixed when a sandbox is created; " +
				"create another sandbox",
		)
	}
	if p.Extend != nil {
		next.Network = next.Network.Extend(p.Extend)
		if len(next.Network.Rules) > maxRules || len(next.Network.Text()) > MaxNetworkBytes {
			return s, TooLarge.Errorf(
				"the sandbox's network would pass its limit of %d rules, or %d bytes",
				maxRules,
				MaxNetworkBytes,
			)
		}
	}
	without := func(m map[string]string, keys []string) map[string]string {
		m = maps.Clone(m)
		for _, key := range keys {
			delete(m, key)
		}
		return m
	}
	next.Env, next.Labels = without(next.Env, p.UnsetEnv), without(next.Labels, p.UnsetLabels)
	return next, next.Check()
}

// Every voter holds every spec in memory, so these stay small.
const (
	maxEnvBytes   = 64 << 10
	maxLabelBytes = 8 << 10
	maxRules      = 256
	// MaxNetworkBytes bounds the JSON of a Network.
	MaxNetworkBytes = 64 << 10
)

// Check refuses a spec that is malformed or too large.
func (s Spec) Check() error {
	if s.Tier == "isolate" && s.Isolation == "hardware" {
		return Invalid.Errorf(`isolation "hardware" needs a microVM, which tier "isolate" forbids; change one of them`)
	}
	return cmp.Or(
		checkMap("env", s.Env, maxEnvBytes), checkMap("labels", s.Labels, maxLabelBytes),
		s.SleepAfter.Check("sleepAfter"), s.MaxLifetime.Check("maxLifetime"), s.DeleteAfter.Check("deleteAfter"),
		s.SleepAt.check("sleepAt"), s.DeleteAt.check("deleteAt"),
	)
}

func checkMap(field string, m map[string]string, limit int) error {
	size := 0
	for key, value := range m {
		if key == "" || strings.ContainsAny(key, "=\x00") {
			return Invalid.Errorf(`%s has a key that is empty or holds "=" or NUL`, field)
		}
		size += len(key) + len(value)
	}
	if size > limit {
		return TooLarge.Errorf("%s holds %d bytes, over the limit of %d", field, size, limit)
	}
	return nil
}
