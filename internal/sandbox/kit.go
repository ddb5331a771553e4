package sandbox

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// KitLabel, followed by a kit's name, is the label that identifies the files that the kit last wrote to the workspace.
const KitLabel = "sandbar.kit."

// A Kit equips a sandbox for one kind of work, with variables, network rules, files and set-up commands.
type Kit struct {
	Name    string            `json:"name" doc:"The name under which a sandbox records that the kit has been applied"`
	Env     map[string]string `json:"env,omitempty"`
	Network *Network          `json:"network,omitempty" doc:"The kit's network rules are added after the sandbox's own rules. The kit's preset replaces the sandbox's preset"`
	Files   []KitFile         `json:"files,omitempty" maxItems:"1000"`
	Setup   []Exec            `json:"setup,omitempty" maxItems:"100" doc:"Commands that run in order, after the kit's files have been written"`
}

// A KitFile is one file of a kit. It has either Content or ContentBase64.
type KitFile struct {
	Path          string `json:"path" minLength:"1" maxLength:"4096" doc:"Where to write the file. A relative path starts at /workspace"`
	Content       string `json:"content,omitempty"`
	ContentBase64 []byte `json:"contentBase64,omitempty"`
	Mode          string `json:"mode,omitempty" doc:"The file's permissions in octal, such as 755"`
}

// Bytes returns the file's content.
func (f KitFile) Bytes() []byte { return append([]byte(f.Content), f.ContentBase64...) }

// Permissions returns the file's mode, or nil if Mode is empty or invalid.
func (f KitFile) Permissions() *uint32 {
	mode, err := strconv.ParseUint(strings.TrimPrefix(f.Mode, "0o"), 8, 12)
	if err != nil {
		return nil
	}
	return new(uint32(mode))
}

var kitName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$`)

// Check refuses a kit that is malformed.
func (k *Kit) Check() error {
	if !kitName.MatchString(k.Name) {
		return Invalid.Errorf(
			"%.80q cannot be a kit's name; use up to 63 letters, digits, dots, hyphens and underscores",
			k.Name,
		)
	}
	err := checkValues(k.Env)
	for _, f := range k.Files {
		if f.Mode != "" && f.Permissions() == nil {
			err = cmp.Or(err, Invalid.Errorf("the mode of %q is %.20q; give it in octal, such as 644", f.Path, f.Mode))
		} else if strings.HasPrefix(f.Path, "~/") {
			err = cmp.Or(
				err,
				Invalid.Errorf("%q starts with ~; give the whole path, such as /home/user%s", f.Path, f.Path[1:]),
			)
		} else if f.Path == "" || f.Content != "" && len(f.ContentBase64) > 0 {
			err = cmp.Or(err, Invalid.Errorf("a file takes a path, and its content once"))
		}
	}
	for _, step := range k.Setup {
		err = cmp.Or(err, step.Check(), checkValues(step.Env))
	}
	if err != nil {
		return Public(err).Code.Errorf("kit %q: %v", k.Name, err)
	}
	return nil
}

func checkValues(env map[string]string) error {
	for name, value := range env {
		if strings.Contains(value, "${secret:") {
			return Invalid.Errorf(
				"env %s names a secret, and none enters a sandbox; put that in a network rule, "+
					"which adds it to requests",
				name,
			)
		}
	}
	return checkMap("env", env, maxEnvBytes)
}

// Extend returns a copy of n that also has the rules of more, and the preset of more if it has one.
//
// A new rule goes last, unless an existing rule matches exactly the same requests. In that case the new rule replaces
// the existing rule if the new rule denies, adds credentials or names a webhook, and the existing rule does not deny.
// Extending a network twice with the same rules therefore changes nothing.
func (n *Network) Extend(more *Network) *Network {
	next := *cmp.Or(n, &Network{})
	next.Preset = cmp.Or(more.Preset, next.Preset)
	next.Rules = slices.Clone(next.Rules)
	for _, r := range more.Rules {
		i := slices.IndexFunc(next.Rules, func(o Rule) bool {
			return o.Host == r.Host && o.CIDR == r.CIDR && slices.Equal(o.Ports, r.Ports) &&
				slices.Equal(o.Methods, r.Methods) &&
				slices.Equal(o.Paths, r.Paths)
		})
		if i < 0 {
			next.Rules = append(next.Rules, r)
		} else if next.Rules[i].Action != "deny" &&
			(r.Action == "deny" || len(r.Headers) > 0 || r.BasicAuth != nil || r.OAuth2 != nil || r.Webhook != "") {
			next.Rules[i] = r
		}
	}
	return &next
}
