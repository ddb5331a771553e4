package auth

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestARuleThatWouldGiveTooMuchIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		``:                              "takes a list",
		`[{namespace: a, role: admin}]`: "use viewer",
		`[{namespace: a}]`:              "use viewer",
		`[{role: owner}]`:               "namespace",
		`[{namespace: a, role: owner, wen: {a: b}}]`:      "wen",
		`[{namespace: a, role: owner, sandbox: ""}]`:      "1 to 256 bytes",
		`[{namespace: a, role: owner, sandbox: "$sub"}]`:  "write a claim as",
		`[{namespace: a, role: owner, sandbox: "{sub}"}]`: "write a claim as",
		`[{namespace: a, role: owner, sandbox: }]`:        "is empty",
		`[{namespace: a, role: owner, when: }]`:           "is empty",
	} {
		if _, err := parseRules(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func TestAnEmailCountsOnlyIfItIsVerified(t *testing.T) {
	rules, _ := parseRules(
		`[{when: {email: a@b.test}, namespace: n, role: Owner}, {namespace: n, role: viewer, sandbox: "${email}"}]`,
	)
	for _, verified := range []any{true, "true", false, nil} {
		for email, scopes := range map[string]int{"a@b.test": 4, "c@b.test": 1} {
			token, err := grant(rules, claims{"email": email, "email_verified": verified})
			if good := fmt.Sprint(verified) == "true"; (err == nil) != good || good && len(token.Scopes) != scopes {
				t.Error(email, verified, token, err)
			}
		}
	}
}

func TestEntrasClaimStandsInForAMissingEmailVerified(t *testing.T) {
	if !(claims{"xms_edov": true}).emailIsVerified() {
		t.Error("a verified domain did not count")
	}
	if (claims{"xms_edov": false}).emailIsVerified() ||
		(claims{"xms_edov": true, "email_verified": false}).emailIsVerified() {
		t.Error("an address that is not verified counted")
	}
}

func FuzzNoClaimsLeadOutOfAUsersOwnSandbox(f *testing.F) {
	f.Add(`{"sub": "${org}", "org": {"id": 12}}`)
	rules, _ := parseRules(`[{namespace: "${org.id}", role: developer, sandbox: "${sub}"}]`)
	f.Fuzz(func(t *testing.T, text string) {
		var c claims
		in := json.NewDecoder(strings.NewReader(text))
		in.UseNumber()
		in.Decode(&c)
		if token, err := grant(
			rules,
			c,
		); err == nil &&
			(token.Sandbox == "" || token.Namespace == sandbox.DefaultNamespace ||
				token.Namespace == sandbox.ImageNamespace) {
			t.Error(token)
		}
	})
}
