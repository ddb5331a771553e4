package cluster

import (
	"errors"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestABackupIsLimitedOnlyToJurisdictionsThatExist(t *testing.T) {
	nodes := map[string]placement.Node{"a": {Jurisdiction: "eu"}, "b": {}}
	if err := checkJurisdictions([]string{"eu", NoJurisdiction}, nodes); err != nil {
		t.Error(err)
	}
	for _, unknown := range []string{"us", "EU", ""} {
		if err := checkJurisdictions([]string{"eu", unknown}, nodes); !errors.Is(err, sandbox.Invalid) {
			t.Errorf("%q: %v", unknown, err)
		}
	}
}
