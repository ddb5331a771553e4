package commands

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// logOf returns a reader of a process that prints some outputs, one for each read, and then exits with 3.
// An output that starts with "!" goes to stderr.
func logOf(outputs ...string) func(int64) (sandbox.Log, error) {
	return func(offset int64) (sandbox.Log, error) {
		log := sandbox.Log{Offset: offset}
		if len(outputs) == 0 {
			log.Process = sandbox.Process{ExitCode: new(3), LogBytes: offset}
			return log, nil
		}
		text, toStderr := strings.CutPrefix(outputs[0], "!")
		outputs = outputs[1:]
		log.Outputs = []sandbox.Output{{Data: []byte(text), Stderr: toStderr}}
		return log, nil
	}
}

func TestAWaitFindsALineThatComesInPartsOrNeverEnds(t *testing.T) {
	for want, outputs := range map[string][]string{
		"ready on 80": {"starting\nrea", "!noise\n", "dy on 80\r\nmore\n"},
		"ready> ":     {"starting\n", "ready> "},
	} {
		if got, err := awaitLine(logOf(outputs...), regexp.MustCompile("^ready")); got.Line != want {
			t.Errorf("got %q, %v; want %q", got.Line, err, want)
		}
	}
	if _, err := awaitLine(logOf("rea", "!dy\n"), regexp.MustCompile("ready")); !errors.Is(err, sandbox.ProcessExited) {
		t.Errorf("halves of a line on two streams gave %v", err)
	}
}

func TestAWaitIsForExactlyOneThing(t *testing.T) {
	for until, valid := range map[Until]bool{
		{Exit: true}: true, {Port: 80}: true, {Log: "a+"}: true,
		{}: false, {Exit: true, Port: 80}: false, {Log: "("}: false,
	} {
		if err := until.check(); (err == nil) != valid {
			t.Errorf("%+v: %v", until, err)
		}
	}
}

func TestALogIsJoinedUpToItsFirstGap(t *testing.T) {
	var joined joinedLog
	read := logOf("ab", "!c", "after the gap")
	for _, offset := range []int64{5, 7, 100} {
		log, _ := read(offset)
		joined.add(log)
	}
	if got := joined.result(); got.Offset != 5 || got.NextOffset != 8 || got.Stdout != "ab" || got.Stderr != "c" {
		t.Errorf("got %+v", got)
	}
}
