package agent

import (
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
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

func TestSudoGetsItsCallersFilesThoughSignalsInterruptTheWait(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pair[0])
	defer unix.Close(pair[1])
	// With a timeout, Linux does not restart the wait either.
	unix.SetsockoptTimeval(pair[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 60})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	sent := make(chan error)
	go func() {
		for range 50 {
			time.Sleep(time.Millisecond)
			unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
		}
		sent <- unix.Sendmsg(pair[1], []byte{0}, unix.UnixRights(0, 1, 2), nil, 0)
	}()

	files, uid := receiveFiles(pair[0])
	if err := <-sent; err != nil || len(files) != 3 || uid != os.Getuid() {
		t.Errorf("got the files %v from user %d, and the sender got %v", files, uid, err)
	}
	for _, file := range files {
		unix.Close(int(file))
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
	inInitsSession := []processIDs{
		{pid: 10, parent: 1, group: 10, session: 1},
		{pid: 5, parent: 12, group: 5, session: 1}, // whose number has wrapped round
		{pid: 12, parent: 10, group: 12, session: 1},
		{pid: 13, parent: 10, group: 13, session: 13}, // a daemon
		{pid: 20, parent: 1, group: 20, session: 1},   // another command
	}
	if got := groupsOf(10, inInitsSession); !slices.Equal(got, []int{10, 12, 5}) {
		t.Errorf("in init's session: %v", got)
	}
	withAnOrphan := []processIDs{
		{pid: 10, parent: 1, group: 10, session: 10},
		{pid: 12, parent: 1, group: 12, session: 10},
	}
	if got := groupsOf(10, withAnOrphan); !slices.Equal(got, []int{10, 12}) {
		t.Errorf("in a session of its own: %v", got)
	}
}
