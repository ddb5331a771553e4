package jail

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// levelVariable makes the test binary enter a jail and report its escapes, because a process can never leave a jail.
const levelVariable = "TEST_JAIL_LEVEL"

func TestMain(m *testing.M) {
	level := Level(os.Getenv(levelVariable))
	if level == "" {
		os.Exit(m.Run())
	}
	if err := level.Enter(); err != nil {
		fmt.Print("unavailable: ", err)
	} else {
		fmt.Printf("escapes: %q", Escapes())
	}
	os.Exit(0)
}

func TestWithoutAJailEveryAttemptIsReported(t *testing.T) {
	want := []string{
		"open a file", "open a socket", "open a Unix socket", "signal a process", "start a program", "fork",
	}
	if got := Escapes(); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestEveryJailRefusesFilesSocketsSignalsAndPrograms(t *testing.T) {
	for _, level := range []Level{Namespaces, Landlock, Seccomp} {
		t.Run(string(level), func(t *testing.T) {
			child := exec.CommandContext(t.Context(), "/proc/self/exe")
			// Without this option, the race detector waits for a second before the child exits.
			child.Env = []string{levelVariable + "=" + string(level), "GORACE=atexit_sleep_ms=0"}
			child.SysProcAttr = level.Attr()
			child.Stderr = t.Output()
			output, err := child.Output()
			// A host may forbid user namespaces or lack Landlock, but every supported host has seccomp.
			unavailable := child.Process == nil || strings.HasPrefix(string(output), "unavailable")
			if unavailable && level != Seccomp {
				t.Skipf("this host cannot make the jail: %s (%v)", output, err)
			}
			if err != nil || string(output) != "escapes: []" {
				t.Errorf("the jailed process printed %q (%v)", output, err)
			}
		})
	}
}
