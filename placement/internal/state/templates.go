package state

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// maxTemplates bounds a namespace's template versions, which every node holds in memory. maxRetired bounds the names
// for which a namespace's deleted version numbers are remembered.
const maxTemplates, maxRetired = 1000, 10_000

// SetTemplate adds a template version that is being built, or replaces or removes the version with the same ID.
type SetTemplate struct {
	Template *sandbox.StoredTemplate `json:"template"`
	Remove   bool                    `json:"remove,omitempty"`
}

// FindTemplate returns the namespace's latest template version for which match is true, or nil.
func (s *Shared) FindTemplate(namespace string, match func(*sandbox.StoredTemplate) bool) *sandbox.StoredTemplate {
	for _, t := range slices.Backward(s.Templates[namespace]) {
		if match(t) {
			return t
		}
	}
	return nil
}

// TemplateOf returns the template version that a spec names, or nil if the spec's template is built in.
func (s *Shared) TemplateOf(namespace string, spec sandbox.Spec) *sandbox.StoredTemplate {
	if spec.TemplateVersion == 0 {
		return nil
	}
	return s.FindTemplate(namespace, func(t *sandbox.StoredTemplate) bool {
		return t.Name == spec.Template && t.Version == spec.TemplateVersion
	})
}

// TemplateUsing returns a template version that needs the named shared image, or nil.
func (s *Shared) TemplateUsing(name string) *sandbox.StoredTemplate {
	namespace, part := sandbox.SplitScope(name)
	return s.FindTemplate(namespace, func(t *sandbox.StoredTemplate) bool { return t.Has(part) })
}

// NewSpec returns the full spec of a new sandbox: the given spec over the namespace's defaults. If the template is the
// namespace's own, the spec also names its version.
func (s *Shared) NewSpec(key sandbox.Key, given sandbox.Spec) (sandbox.Spec, error) {
	spec := s.Policies[key.Namespace].WithDefaults().DefaultSpec.Merge(given)
	t := s.FindTemplate(key.Namespace, func(t *sandbox.StoredTemplate) bool {
		return t.Name == spec.Template && t.Version == cmp.Or(spec.TemplateVersion, t.Version) &&
			(t.State == sandbox.Built || t.StartSandbox == key.Name && key.Name != "")
	})
	switch {
	case t == nil && spec.TemplateVersion != 0:
		return spec, sandbox.NotFound.Errorf(
			`template %q has no version %d; "sandbar template ls" lists them`,
			spec.Template,
			spec.TemplateVersion,
		)
	case t == nil && !slices.Contains(sandbox.BuiltIn, spec.Template):
		return spec, sandbox.Unplaceable.Errorf(
			`there is no template %.80q; "sandbar template ls" lists the namespace's own, `+
				`and "sandbar template build" makes one`,
			spec.Template,
		)
	case t == nil:
		return spec, nil
	case t.Jurisdiction != "" && cmp.Or(spec.Jurisdiction, t.Jurisdiction) != t.Jurisdiction:
		return spec, sandbox.Unplaceable.Errorf(
			"template %q stays in jurisdiction %q; build one for %q",
			t.Name,
			t.Jurisdiction,
			spec.Jurisdiction,
		)
	}
	spec.TemplateVersion = t.Version
	spec.Size = cmp.Or(given.Size, t.Size, spec.Size)
	spec.Jurisdiction = cmp.Or(spec.Jurisdiction, t.Jurisdiction)
	return spec, nil
}

// withTemplate returns a namespace's template versions as they would be after a change. It changes nothing.
func (s *Shared) withTemplate(set SetTemplate) []*sandbox.StoredTemplate {
	own := slices.Clone(s.Templates[set.Template.Namespace])
	switch i := slices.IndexFunc(own, func(t *sandbox.StoredTemplate) bool { return t.ID == set.Template.ID }); {
	case i < 0:
		return append(own, set.Template)
	case set.Remove:
		return slices.Delete(own, i, i+1)
	default:
		own[i] = set.Template
		return own
	}
}

func (s *Shared) applyTemplate(set SetTemplate) {
	namespace := set.Template.Namespace
	s.Templates[namespace] = s.withTemplate(set)
	if len(s.Templates[namespace]) == 0 {
		delete(s.Templates, namespace)
	}
}

// storedBytes returns the total size of some template versions. A layer that several of them share counts once.
func storedBytes(all []*sandbox.StoredTemplate) (bytes int64) {
	seen := map[string]bool{}
	for _, t := range all {
		bytes += t.HotSnapshotBytes
		for _, l := range t.Layers {
			if !seen[l.ID] {
				seen[l.ID] = true
				bytes = bytes + l.Bytes
			}
		}
	}
	return bytes
}

func (s *State) setTemplate(set SetTemplate, at time.Time) Outcome {
	t := *set.Template
	namespace := set.Template.Namespace
	was := s.FindTemplate(namespace, func(other *sandbox.StoredTemplate) bool { return other.ID == t.ID })
	switch {
	case set.Remove && (was == nil || was.State != t.State):
		// The version is already gone, or a build that seemed abandoned has finished after all.
		return Outcome{Template: was}
	case set.Remove:
		if count := s.uses[versionKey{namespace, was.Name, was.Version}]; count > 0 {
			return failure(
				sandbox.TemplateInUse.Errorf(
					"version %d of template %q is in use; delete its sandboxes first, of which there are %d",
					was.Version,
					was.Name,
					count,
				),
			)
		}
		if was.State == sandbox.Built {
			s.retire(was)
		}
	case was != nil && (was.State == sandbox.Built || t.State == sandbox.Building):
		// This is a retry.
		return Outcome{Template: was}
	case was != nil:
		t.Version = was.Version
		t.CreatedAt = at
		t.StartSandbox = ""
		t.Deadline = time.Time{}
	case t.State == sandbox.Built:
		return failure(
			sandbox.BuildFailed.Errorf("the new version of template %q was deleted during its build", t.Name),
		)
	case len(s.Templates[namespace]) >= maxTemplates:
		return failure(
			sandbox.LimitReached.Errorf(
				"namespace %q has its limit of %d versions of templates; delete some",
				namespace,
				maxTemplates,
			),
		)
	default:
		t.Version = s.Retired[namespace][t.Name] + 1
		t.CreatedAt = at
		if last := s.FindTemplate(namespace, func(other *sandbox.StoredTemplate) bool {
			return other.Name == t.Name
		}); last != nil {
			t.Version = max(t.Version, last.Version+1)
		}
	}
	set.Template = &t
	growth := storedBytes(s.withTemplate(set)) - storedBytes(s.Templates[namespace])
	if err := s.checkStorageLimit(namespace, "template", growth); err != nil && growth > 0 {
		return failure(err)
	}
	s.StorageUsage[namespace] = s.StorageUsage[namespace].plus(growth, at)
	s.share(Change{SetTemplate: &set})
	if set.Remove {
		return Outcome{}
	}
	return Outcome{Template: &t}
}

// retire keeps a deleted version's number from being used again. Beyond maxRetired names, it forgets one name.
func (s *State) retire(t *sandbox.StoredTemplate) {
	names := s.Retired[t.Namespace]
	if names == nil {
		names = map[string]int{}
	} else if len(names) >= maxRetired && names[t.Name] == 0 {
		delete(names, slices.Min(slices.Collect(maps.Keys(names))))
	}
	s.Retired[t.Namespace] = names
	names[t.Name] = max(names[t.Name], t.Version)
}

type versionKey struct {
	namespace, name string
	version         int
}

// countUse adds change to the number of sandboxes that use a row's template version.
func (s *State) countUse(r *row, change int) {
	if strings.Contains(r.spec.Value(), `"templateVersion":`) {
		// The check above spares most specs the decoding.
		spec := r.decodeSpec()
		key := versionKey{r.Namespace, spec.Template, spec.TemplateVersion}
		s.uses[key] += change
		if s.uses[key] == 0 {
			delete(s.uses, key)
		}
	}
}

// checkUnneeded refuses to delete a shared image that a template needs. A build may have started to use the image since
// TemplateGarbage listed it.
func (s *State) checkUnneeded(key sandbox.Key) error {
	if key.Namespace == sandbox.ImageNamespace && s.TemplateUsing(key.Name) != nil {
		return sandbox.TemplateInUse.Errorf("a template needs %q", key.Name)
	}
	return nil
}

// TemplateGarbage returns the template versions whose builds are past their deadline, and the shared images that no
// version needs.
func (s *State) TemplateGarbage(now time.Time) (abandoned []*sandbox.StoredTemplate, unneeded []sandbox.Key) {
	if s.Restoring != "" {
		// A restore adds the layers before the templates that need them.
		return nil, nil
	}
	needed := map[string]bool{}
	for _, own := range s.Templates {
		for _, t := range own {
			needed[t.ID] = true
			if t.State == sandbox.Building && now.After(t.Deadline) {
				abandoned = append(abandoned, t)
			}
			for _, l := range t.Layers {
				needed[l.ID] = true
			}
		}
	}
	s.rows.ascend(joinKey(sandbox.Key{Namespace: sandbox.ImageNamespace}), func(joined, _ string, _ columns) bool {
		key := splitKey(joined)
		_, part := sandbox.SplitScope(key.Name)
		if key.Namespace == sandbox.ImageNamespace && part != "" && !needed[part] {
			unneeded = append(unneeded, key)
		}
		return key.Namespace == sandbox.ImageNamespace
	})
	return abandoned, unneeded
}
