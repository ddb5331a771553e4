package main

import (
	"strings"
	"syscall"
	"testing"
)

// offlinePip prepares a shell in which pip installs the Python SDK from the wheels that "make test" has downloaded.
// Those wheels lack the SDK's build backend, so the shell borrows the backend from the repository's own environment.
// The variable for build isolation is inverted in pip: 0 turns the isolation off.
const offlinePip = `mkdir backend
ln -s $REPO/bin/venv/lib/python*/site-packages/{hatchling,packaging,pathspec,pluggy,tomlkit,trove_classifiers}* backend
export PYTHONPATH=~/backend PIP_NO_BUILD_ISOLATION=0 PIP_NO_INDEX=1 PIP_FIND_LINKS=$REPO/bin/wheels
`

func TestTheTutorialBuildsAnAgentThatFixesABug(t *testing.T) {
	// The tutorial uses the default port, which is certain to be free only in a network of the test's own.
	if !slowAndApart(t, "installs the Python SDK, and runs pytest in a VM") {
		return
	}
	u := newUser(t).withImages().withTools().withBin()
	s := u.serve(u.shell("exec sandbar dev --warm-vms 0"))
	defer s.stop(syscall.SIGTERM)

	// The home stands in for the checkout. Each later step gets the environment that the first steps leave behind.
	setUp := "ln -s $REPO/sdk sdk\n" + offlinePip + example(t, "tutorial-install") + example(t, "tutorial-token")
	environment := strings.Split(string(u.output(setUp+"unset PYTHONPATH; env -0")), "\x00")
	reader := &user{t: t, home: u.home + "/agent", env: environment}

	reader.save("tutorial-hello-py", "hello.py")
	reader.follow("tutorial-hello")
	reader.save("tutorial-project-py", "project.py")
	reader.follow("tutorial-project")
	reader.save("tutorial-tools-py", "tools.py")
	reader.save("tutorial-model-py", "model.py")
	reader.save("tutorial-agent-py", "agent.py")
	reader.follow("tutorial-agent")
	reader.follow("tutorial-sleep")
	reader.follow("tutorial-denied")
	reader.sh(example(t, "tutorial-allow")+"sandbar policy show tutorial", 0, `"preset": "balanced"`)

	// If the model's change is wrong, the agent restores the snapshot.
	reader.follow("tutorial-project")
	reader.sh(
		"sed -i 's|) / len|) * len|' model.py; python agent.py; sandbar cp tutorial:stats.py -",
		0,
		`changes were undone\.\n.*sum\(numbers\) // len`,
	)
	reader.sh(example(t, "tutorial-delete")+"sandbar inspect tutorial", 2, `there is no sandbox "tutorial"`)
}
