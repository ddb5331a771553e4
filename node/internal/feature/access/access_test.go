package access

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestAGrantGetsItsDefaultsAndRefusesBadNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		token, err := Grant{TTL: "1h"}.token()
		got := fmt.Sprint(token.Namespace, token.Scopes, time.Until(token.ExpiresAt), err)
		if got != "default[read write run] 1h0m0s <nil>" {
			t.Error(got)
		}
	})
	for _, bad := range []Grant{{Namespace: "../x"}, {Sandbox: "a\nb"}, {TTL: "soon"}} {
		if _, err := bad.token(); !errors.Is(err, sandbox.Invalid) {
			t.Errorf("%+v: %v", bad, err)
		}
	}
}

func TestTheAuditLogGetsNoneOfANamespacesCredentials(t *testing.T) {
	hidden := map[string]string{"name": "credential"}
	p := placement.Policy{DefaultSpec: sandbox.Spec{Env: hidden}}
	p.DefaultSpec.Network = &sandbox.Network{Rules: []sandbox.Rule{{Host: "a.test", Headers: hidden}}}
	p.Webhooks = hidden
	p.Bindings = hidden
	if got := string(redacted(p)); strings.Contains(got, "credential") || strings.Count(got, `"name"`) != 4 {
		t.Errorf("the log would get %s", got)
	}
	if hidden["name"] != "credential" {
		t.Error("the policy itself was changed")
	}
}
