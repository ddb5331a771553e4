package main

import (
	"syscall"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestSchemathesisFindsNoFailureAndNoDepartureFromTheDocument(t *testing.T) {
	rig.OnlyInFullSuite(t, "sends thousands of requests")
	if !onlyLoopback(t) {
		return
	}
	u := newUser(t).withImages().withTools()
	s := u.serve(u.shell("exec " + dev + " --warm-vms 0"))
	defer s.stop(syscall.SIGTERM)
	// Most requests are for one sandbox, which has a VM and a file, so that they get past "not found".
	s.Do(200, "PUT /v1/namespaces/default", `{"defaultSpec": {"size": "nano"}}`)
	s.Do(200, "POST S/known/exec", `{"command": "echo >f"}`)
	// The process exits with 1, because a wait for a port would go on after a process that exits with 0.
	process := s.Do(201, "POST S/busy/processes", `{"command": "echo done; exit 1"}`).Get("id")
	u.env = append(u.env, "SANDBAR_TOKEN="+s.Token, "PROCESS="+process, "PYTHONDONTWRITEBYTECODE=1")
	u.sh(
		"$REPO/bin/venv/bin/schemathesis --config-file $REPO/cmd/sandbar/testdata/schemathesis.toml run "+s.URL+
			"/v1/openapi.json >report || { grep -A200 -E 'FAILURES|ERRORS' report; exit 1; }; tail -30 report",
		0,
		`Tested: \d\d`,
	)
}
