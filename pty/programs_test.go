package pty

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// fakeProcess is the only process of a VM. It records the calls that it gets, and prints the logs that it is sent.
type fakeProcess struct {
	logs chan sandbox.Log
	// exitsOn is the signal that ends the process.
	exitsOn string

	mu    sync.Mutex
	calls []string
}

func (f *fakeProcess) record(call ...any) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.calls = append(f.calls, fmt.Sprint(call...))
	return nil
}

func (f *fakeProcess) recorded() string {
	synctest.Wait()
	f.mu.Lock()
	defer f.mu.Unlock()
	return strings.Join(f.calls, ", ")
}

func (f *fakeProcess) Take(ctx context.Context, _ string, _ int64, _ bool) (sandbox.Log, error) {
	select {
	case log, exists := <-f.logs:
		if !exists {
			return log, sandbox.NotFound.Errorf("no such process")
		}
		return log, nil
	case <-ctx.Done():
		return sandbox.Log{}, ctx.Err()
	}
}

func (f *fakeProcess) Write(_ context.Context, _ string, data []byte, _ bool) error {
	return f.record("write ", string(data))
}

func (f *fakeProcess) Resize(_ context.Context, _ string, window sandbox.Window) error {
	return f.record("resize ", window.Cols)
}

func (f *fakeProcess) Signal(_ context.Context, _, signal string) error {
	if signal == f.exitsOn {
		f.logs <- sandbox.Log{Process: sandbox.Process{ExitCode: new(129)}}
	}
	return f.record(signal)
}

func (f *fakeProcess) Forget(context.Context, string) error { return f.record("forget") }

func connectProcess(t *testing.T, exitsOn string) (*Programs, *Session, *fakeProcess) {
	process := &fakeProcess{logs: make(chan sandbox.Log), exitsOn: exitsOn}
	programs := &Programs{
		Awake:     t.Context(),
		Processes: process,
		OnOutput:  func() { process.record("output") },
		WhyLost:   func() string { return "the VM crashed" },
	}
	s := open(t, &Set{}, "a", "")
	programs.Connect(s)
	return programs, s, process
}

func outputOf(s *Session) string {
	synctest.Wait()
	return string(wholeLines(s.feed.State()))
}

func TestAProcessGetsItsInputAndItsWindowAndShowsItsOutput(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		programs, s, process := connectProcess(t, "")
		programs.Type(t.Context(), s, []byte("ls"), nil)
		programs.Resize(t.Context(), s, sandbox.Window{Cols: 99, Rows: 6})
		process.logs <- sandbox.Log{Outputs: []sandbox.Output{{Data: []byte("file")}}}
		if got := process.recorded(); got != "write ls, resize 99, output" || outputOf(s) != "file" {
			t.Errorf("the calls were %q, and the session shows %q", got, outputOf(s))
		}
	})
}

func TestAProcessIsKilledOnlyIfItIgnoresAHangUp(t *testing.T) {
	for exitsOn, want := range map[string]string{"SIGHUP": "129 after 0s", "": "137 after 2s"} {
		synctest.Test(t, func(t *testing.T) {
			programs, s, process := connectProcess(t, exitsOn)
			started := time.Now()
			if err := programs.Kill(t.Context(), s); err != nil {
				t.Fatal(err)
			}
			calls := process.recorded()
			got := fmt.Sprint(*s.Describe().ExitCode, " after ", time.Since(started))
			if got != want || strings.Contains(calls, "SIGKILL") != (exitsOn == "") ||
				!strings.Contains(calls, "forget") {
				t.Errorf("exited with %s, want %s; the calls were %q", got, want, calls)
			}
			if err := programs.Type(t.Context(), s, []byte("x"), nil); !errors.Is(err, sandbox.ProcessExited) {
				t.Errorf("typing afterwards: %v", err)
			}
		})
	}
}

func TestASessionWhoseProcessIsLostEndsWithTheReason(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, s, process := connectProcess(t, "")
		close(process.logs)
		synctest.Wait()
		if end := s.feed.End().Ending; end == nil || end.Reason != "the VM crashed" || len(s.set.Sessions()) > 0 {
			t.Errorf("it ended with %+v, and %d sessions are listed", end, len(s.set.Sessions()))
		}
	})
}

func TestAJavaScriptSessionRunsAStatementForItsTypistAfterEachWake(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The set's own cell decides whether a statement is unfinished.
		set := &Set{Run: func(context.Context, sandbox.Run) (sandbox.Result, error) {
			return sandbox.Result{Result: []byte("false")}, nil
		}}
		s, _ := set.Start("js", sandbox.Window{Cols: 80, Rows: 24}, func() (string, error) { return "", nil })
		run := func(_ context.Context, typist any, code string, _ func(sandbox.Output)) (sandbox.Result, error) {
			return sandbox.Result{Result: fmt.Append(nil, typist, " ran ", code)}, nil
		}
		for _, typist := range []string{"ana", "bo"} {
			awake, sleep := context.WithCancel(t.Context())
			programs := &Programs{Awake: awake, Run: run}
			err := programs.Type(t.Context(), s, []byte("1+1\r"), typist)
			if got := outputOf(s); err != nil || !strings.Contains(got, typist+" ran 1+1") {
				t.Errorf("the session shows %q: %v", got, err)
			}
			sleep()
			synctest.Wait()
		}
		err := (&Programs{Awake: t.Context()}).Kill(t.Context(), s)
		if err != nil || *s.Describe().ExitCode != 129 {
			t.Errorf("after a kill: %+v, %v", s.Describe(), err)
		}
	})
}
