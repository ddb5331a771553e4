package auth

import (
	"cmp"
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
	// When has the value that each claim must be, or hold if it is a list.
	When      map[string]string `yaml:"when"`
	Namespace string            `yaml:"namespace"`
	Role      string            `yaml:"role"`
	Sandbox   *string           `yaml:"sandbox"`
}

var claimPattern = regexp.MustCompile(`\$\{([^{}]+)\}`)

func parseRules(text string) (rules []rule, _ error) {
	in := yaml.NewDecoder(strings.NewReader(text))
	in.KnownFields(true)
	if err := in.Decode(&rules); err != nil && err != io.EOF || len(rules) == 0 {
		return nil, errors.Join(
			errors.New(
				`--oidc-rules takes a list of {when, namespace, role, sandbox}, such as [{namespace: users, `+
					`role: developer, sandbox: "${sub}"}]`,
			),
			err,
		)
	}
	var written []map[string]any
	yaml.Unmarshal([]byte(text), &written) // it has been read once
	for i, fields := range written {
		for field, value := range fields {
			if value == nil { // as when a template has lost its variable, and the rule would then give more
				return nil, fmt.Errorf(
					"rule %d of --oidc-rules: its %s is empty; give one, or leave the field out",
					i+1,
					field,
				)
			}
		}
	}
	for i, r := range rules {
		sample := func(template string) string { return claimPattern.ReplaceAllString(template, "a") }
		rules[i].Role = strings.ToLower(r.Role)
		err := sandbox.CheckNamespace(sample(r.Namespace))
		if roles[rules[i].Role] == nil {
			err = fmt.Errorf("its role is %.40q; use viewer, developer, auditor or owner", r.Role)
			// which would give everyone the same
		} else if r.Sandbox != nil && strings.ContainsAny(sample(*r.Sandbox), "${}") {
			err = fmt.Errorf(`its sandbox is %.80q; write a claim as "${sub}"`, *r.Sandbox)
		} else if r.Sandbox != nil {
			err = cmp.Or(err, sandbox.CheckName(sample(*r.Sandbox)))
		}
		if err != nil {
			return nil, fmt.Errorf("rule %d of --oidc-rules: %w", i+1, err)
		}
	}
	return rules, nil
}

// claims are a JWT's, with numbers as they were written.
type claims map[string]any

// texts returns a claim's value, or its values. A name that no claim has may be a path with dots.
func (c claims) texts(name string) (all []string) {
	value, found := c[name]
	if first, rest, nested := strings.Cut(name, "."); !found && nested {
		inner, _ := c[first].(map[string]any)
		return claims(inner).texts(rest)
	}
	if name == "email" && !c.emailIsVerified() { // anyone may have typed it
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

// fill fails unless each claim has one value, and that is not empty.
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
func grant(rules []rule, c claims) (token placement.Token, err error) {
	i := slices.IndexFunc(rules, func(r rule) bool {
		for name, want := range r.When {
			if !slices.Contains(c.texts(name), want) {
				return false
			}
		}
		return true
	})
	if i < 0 {
		return token, sandbox.Forbidden.Errorf(
			"the JWT is valid, and matches none of the node's oidc-rules; ask its operator for access",
		)
	}
	token.Scopes = roles[rules[i].Role]
	if token.Namespace, err = c.fill(rules[i].Namespace); err == nil {
		err = sandbox.CheckNamespace(token.Namespace)
	}
	// The default namespace has the operator's own grants, so no claim may lead there.
	if token.Namespace == sandbox.DefaultNamespace && rules[i].Namespace != token.Namespace {
		err = fmt.Errorf("its claims name the namespace %q", token.Namespace)
	}
	if own := rules[i].Sandbox; err == nil && own != nil {
		if token.Sandbox, err = c.fill(*own); err == nil {
			err = sandbox.CheckName(token.Sandbox)
		}
	}
	if err != nil {
		return placement.Token{}, sandbox.Forbidden.Errorf(
			"the JWT matches rule %d of the node's oidc-rules, but %v",
			i+1,
			err,
		)
	}
	return token, nil
}

// emailIsVerified takes Microsoft Entra's claim that the address's domain is verified, since that sends no other.
func (c claims) emailIsVerified() bool {
	verified := c.texts("email_verified")
	if len(verified) == 0 {
		verified = c.texts("xms_edov")
	}
	return slices.Equal(verified, []string{"true"})
}
