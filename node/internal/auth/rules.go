package auth

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

// roles name sets of scopes. None has Admin.
var roles = map[string][]string{
	"viewer":    {Read},
	"developer": {Read, Write, Run},
	"auditor":   {Read, Audit},
	"owner":     {Read, Write, Run, Audit},
}

// A rule says what the holder of a JWT may do. Its namespace and its sandbox may hold ${CLAIM}.
type rule struct {
	// When has the value that each claim must have. A claim that is a list must contain the value.
	When      map[string]string `yaml:"when"`
	Namespace string            `yaml:"namespace"`
	Role      string            `yaml:"role"`
	Sandbox   *string           `yaml:"sandbox"`
}

var claimPattern = regexp.MustCompile(`\$\{([^{}]+)\}`)

var errRulesFormat = errors.New(`--oidc-rules takes a list of {when, namespace, role, sandbox}, ` +
	`such as [{namespace: users, role: developer, sandbox: "${sub}"}]`)

func parseRules(text string) (rules []rule, _ error) {
	in := yaml.NewDecoder(strings.NewReader(text))
	in.KnownFields(true)
	if err := in.Decode(&rules); err != nil && err != io.EOF || len(rules) == 0 {
		return nil, errors.Join(errRulesFormat, err)
	}
	if err := refuseEmptyFields(text); err != nil {
		return nil, err
	}
	for i, r := range rules {
		if err := r.check(); err != nil {
			return nil, fmt.Errorf("rule %d of --oidc-rules: %w", i+1, err)
		}
		rules[i].Role = strings.ToLower(r.Role)
	}
	return rules, nil
}

// refuseEmptyFields catches a field without a value, as when a deployment's template has lost a variable. Such a
// field would read as absent, and its rule would grant more than the operator meant.
func refuseEmptyFields(text string) error {
	var written []map[string]any
	yaml.Unmarshal([]byte(text), &written) // The text has been parsed once already.
	for i, fields := range written {
		for field, value := range fields {
			if value == nil {
				const format = "rule %d of --oidc-rules: its %s is empty; give one, or leave the field out"
				return fmt.Errorf(format, i+1, field)
			}
		}
	}
	return nil
}

func (r rule) check() error {
	sample := func(template string) string { return claimPattern.ReplaceAllString(template, "a") }
	if roles[strings.ToLower(r.Role)] == nil {
		return fmt.Errorf("its role is %.40q; use viewer, developer, auditor or owner", r.Role)
	}
	// A mistyped claim would be taken literally, and every user would get the same sandbox.
	if r.Sandbox != nil && strings.ContainsAny(sample(*r.Sandbox), "${}") {
		return fmt.Errorf(`its sandbox is %.80q; write a claim as "${sub}"`, *r.Sandbox)
	}
	if err := sandbox.CheckNamespace(sample(r.Namespace)); err != nil || r.Sandbox == nil {
		return err
	}
	return sandbox.CheckName(sample(*r.Sandbox))
}

// claims are the fields of a JWT. A number keeps the digits that it was written with.
type claims map[string]any

// texts returns a claim's value, or its values. A name that no claim has may be a path with dots.
func (c claims) texts(name string) (all []string) {
	value, found := c[name]
	if first, rest, nested := strings.Cut(name, "."); !found && nested {
		inner, _ := c[first].(map[string]any)
		return claims(inner).texts(rest)
	}
	if name == "email" && !c.emailIsVerified() { // Anyone can type an address into a profile.
		return nil
	}
	list, isList := value.([]any)
	if !isList {
		list = []any{value}
	}
	for _, item := range list {
		switch item.(type) {
		case string, json.Number, bool:
			all = append(all, fmt.Sprint(item))
		}
	}
	return all
}

// fill replaces each ${CLAIM} in a template. It fails unless each of those claims has exactly one, non-empty value.
func (c claims) fill(template string) (_ string, err error) {
	return claimPattern.ReplaceAllStringFunc(template, func(found string) string {
		name := found[2 : len(found)-1]
		if values := c.texts(name); len(values) == 1 && values[0] != "" {
			return values[0]
		}
		err = fmt.Errorf("it lacks the claim %q, or has several, or an email that is not verified", name)
		return ""
	}), err
}

// grant applies the first rule that matches.
func grant(rules []rule, c claims) (placement.Token, error) {
	i := slices.IndexFunc(rules, c.match)
	if i < 0 {
		return placement.Token{}, sandbox.Forbidden.Errorf(
			"the JWT is valid, and matches none of the node's oidc-rules; ask its operator for access",
		)
	}
	token, err := rules[i].apply(c)
	if err != nil {
		const format = "the JWT matches rule %d of the node's oidc-rules, but %v"
		return placement.Token{}, sandbox.Forbidden.Errorf(format, i+1, err)
	}
	return token, nil
}

func (c claims) match(r rule) bool {
	for name, want := range r.When {
		if !slices.Contains(c.texts(name), want) {
			return false
		}
	}
	return true
}

func (r rule) apply(c claims) (token placement.Token, err error) {
	token.Scopes = roles[r.Role]
	token.Namespace, err = c.fill(r.Namespace)
	// The default namespace has the operator's own grants, so no claim may lead there.
	if token.Namespace == sandbox.DefaultNamespace && r.Namespace != token.Namespace {
		return token, fmt.Errorf("its claims name the namespace %q", token.Namespace)
	}
	if err != nil {
		return token, err
	}
	if err := sandbox.CheckNamespace(token.Namespace); err != nil || r.Sandbox == nil {
		return token, err
	}
	if token.Sandbox, err = c.fill(*r.Sandbox); err != nil {
		return token, err
	}
	return token, sandbox.CheckName(token.Sandbox)
}

// emailIsVerified falls back on xms_edov, which says that the address's domain is verified. Microsoft Entra sends
// that claim in place of email_verified.
func (c claims) emailIsVerified() bool {
	verified := c.texts("email_verified")
	if len(verified) == 0 {
		verified = c.texts("xms_edov")
	}
	return slices.Equal(verified, []string{"true"})
}
