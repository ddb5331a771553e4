package agent

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestSudoTakesItsOptionsInEachOfTheirForms(t *testing.T) {
	for line, want := range map[string]string{
		"ls -u":                    "root false false [ls -u]",
		"-iu ana pwd":              "ana false true [pwd]",
		"-Eusis -n true":           "sis true false [true]",
		"--user=ana --login -- -x": "ana false true [-x]",
		"--user ana -H A=b env":    "ana false false [A=b env]",
		"--preserve-env=A,B env":   "root false false [env]",
		"-iu":                      "needs a user",
		"-Exi ls":                  "no option -Exi",
		"--chroot=u ls":            "no option --chroot",
	} {
		o, rest, err := parseSudo(strings.Fields(line))
		if got := fmt.Sprintf("%s %v %v %v %v", o.user, o.keepEnv, o.login, rest, err); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", line, got, want)
		}
	}
}

func FuzzSudoKeepsTheCommandAsItIs(f *testing.F) {
	f.Add("-iu ana --preserve-env=A -- ls -l")
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		if _, rest, _ := parseSudo(args); !slices.Equal(rest, args[len(args)-len(rest):]) {
			t.Errorf("%q left %q", args, rest)
		}
	})
}

func TestACommandHasTheGroupsThatItStartedAndNoOthers(t *testing.T) {
	inInitsSession := []kin{
		{pid: 10, parent: 1, group: 10, session: 1},
		{pid: 5, parent: 12, group: 5, session: 1}, // whose number has wrapped round
		{pid: 12, parent: 10, group: 12, session: 1},
		{pid: 13, parent: 10, group: 13, session: 13}, // a daemon
		{pid: 20, parent: 1, group: 20, session: 1},   // another command
	}
	if got := groupsOf(10, inInitsSession); !slices.Equal(got, []int{10, 12, 5}) {
		t.Errorf("in init's session: %v", got)
	}
	withAnOrphan := []kin{{pid: 10, parent: 1, group: 10, session: 10}, {pid: 12, parent: 1, group: 12, session: 10}}
	if got := groupsOf(10, withAnOrphan); !slices.Equal(got, []int{10, 12}) {
		t.Errorf("in a session of its own: %v", got)
	}
}
