package pty

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates"
	"github.com/sandbar-edge/sandbar/storage"
)

type failing struct{ t *testing.T }

func (f failing) Write(p []byte) (int, error) {
	f.t.Errorf("%s", p)
	return len(p), nil
}

func newSet(t *testing.T) *Set {
	pool, err := isolates.Start(isolates.Config{Log: slog.Default()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return &Set{
		Log: slog.New(slog.NewTextHandler(failing{t}, nil)),
		Run: func(ctx context.Context, run sandbox.Run) (sandbox.Result, error) {
			return pool.RunOnce(
				ctx,
				isolates.Tenant{Namespace: "a"},
				isolates.Job{Run: run, Files: func() sandbox.Workspace {
					return storage.Scratch()
				}},
			)
		},
	}
}

func open(t *testing.T, set *Set, name, output string) *Session {
	s, err := set.Start(name, sandbox.Window{Cols: 20, Rows: 6}, func() (string, error) { return "process", nil })
	if err != nil {
		t.Fatal(err)
	}
	s.print([]byte(output))
	return s
}

func drawn(s *Session) string {
	now, _ := s.draw(0)
	return string(now.Data)
}

func TestAScreenHasOnlyWhatIsToBeSeen(t *testing.T) {
	s := open(
		t,
		newSet(t),
		"a",
		"shell\r\n\x1b[?1049h\x1b[?1h\x1b[?25l\x1b[2;5r"+strings.Repeat(
			"\x1b[H\x1b[2Jgone",
			100_000,
		)+"\x1b[H\x1b[2J\x1b[3;4H\x1b[31m漢é\x1b[1",
	)
	frames := s.show(t.Context())
	screen := drawn(s)
	for _, part := range []string{"\x1bcshell", "\x1b[?1049h", "\r\n\r\n   \x1b[0;31m漢é",
		"\x1b[2;5r\x1b[3;7H\x1b[0;31m\x1b[?1h\x1b[?25l"} {
		if !strings.Contains(screen, part) || strings.Contains(screen, "gone") || len(frames[0].Data) > maxUndrawn+200 {
			t.Errorf("%q lacks %q, or the first viewer got %d bytes", screen, part, len(frames[0].Data))
		}
	}
}

func TestAFailedDrawLosesNothing(t *testing.T) {
	set := newSet(t)
	s := open(t, set, "a", "\x1b[?1049h"+strings.Repeat("x\r\n", maxUndrawn)+"last")
	run := set.Run
	set.Run = func(context.Context, sandbox.Run) (sandbox.Result, error) {
		return sandbox.Result{}, errors.New("broken")
	}
	during := string(s.show(t.Context())[0].Data)
	set.Run = run
	for _, screen := range []string{during, drawn(s)} {
		if !strings.Contains(screen, "\x1b[?1049h") || !strings.Contains(screen, "last") {
			t.Errorf("%.200q", screen)
		}
	}
}

func answers(t *testing.T, s *Session) <-chan string {
	answered := make(chan string, cap(s.queries))
	go s.answerQueries(t.Context(), func(_ context.Context, answer []byte) error {
		answered <- string(answer)
		return nil
	})
	return answered
}

func TestTheCursorIsReportedAsItWasWhenAskedFor(t *testing.T) {
	s := open(t, newSet(t), "a", "ab\x1b7\x1b[999;999H\x1b[6n\x1b8\x1b[6ncd")
	answered := answers(t, s)
	if got := <-answered + <-answered; got != "\x1b[6;20R\x1b[1;3R" || !strings.Contains(drawn(s), "abcd") {
		t.Errorf("%q, on the screen %q", got, drawn(s))
	}
}

func TestAFailedDrawNeverReportsAnOldCursor(t *testing.T) {
	for failures, want := range map[int]string{1: "\x1b[1;3R", answerTries: "\x1b[0n"} {
		set := newSet(t)
		set.Log = slog.New(slog.DiscardHandler)
		run := set.Run
		set.Run = func(ctx context.Context, job sandbox.Run) (sandbox.Result, error) {
			failures--
			if failures >= 0 {
				return sandbox.Result{}, errors.New("busy")
			}
			return run(ctx, job)
		}
		s := open(t, set, "a", "ab\x1b[6n\x1b[5n")
		if got := <-answers(t, s); got != want {
			t.Errorf("the first answer was %q, and should be %q", got, want)
		}
	}
}

func TestAProgramThatMissedASizeIsToldAgain(t *testing.T) {
	s := open(t, &Set{}, "a", "")
	programWindow := 0
	for _, err := range []error{errors.New("broken"), nil, nil} {
		s.Resize(sandbox.Window{Cols: 30, Rows: 9}, func() error {
			programWindow++
			return err
		})
	}
	if programWindow != 2 {
		t.Errorf("told %d times", programWindow)
	}
}

// A viewer that comes late has the screen, and then the rest of the output. With about one seed in
// a hundred, the two differ in whether an erased line counts as wrapped, which shows only in a resize.
func TestALateViewerEndsWithTheSameScreenAsAnEarlyOne(t *testing.T) {
	set := newSet(t)
	words := strings.Split(
		"text |漢字|é|a long line that is sure to "+
			"wrap|\r\n|\r\n|\r|\b|\t|^[31m|^[1;42m|^[m|^[38;2;1;2;3m|^[K|^[1K|^[J|^[H|^[3;9H|^[6;20H|"+
			"^[A|^[L|^[2M|^[3P|^[2@|\x1bM|^[2;5r|^[r|^[?25l|^[?25h|^[?2004h|^[?1002;1006h|\x1b(0lqk|\x1b(B",
		"|",
	)
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		some := func(n int) (out string) {
			for range n {
				out += strings.Replace(words[random.IntN(len(words))], "^", "\x1b", 1)
			}
			return out
		}
		before := some(30)
		after := some(6) + "end"
		if seed%2 == 0 {
			before = "one\r\ntwo\x1b[?1049h" + before
		}
		early := open(t, set, "early", before+after)
		late := open(t, set, "late", drawn(open(t, set, "first", before))+after)
		if a, b := drawn(early), drawn(late); a != b {
			t.Errorf("seed %d: after %q\nand %q\n%q\nis not\n%q", seed, before, after, b, a)
		}
	}
}

func TestSessionsAndRecordingsAreKeptInTheTreeWithinTheirBounds(t *testing.T) {
	set := newSet(t)
	tree := storage.Scratch()
	s := open(t, set, "a", "kept \xe6\xbc")
	if err := set.Save(tree, false); err != nil {
		t.Fatal(err)
	}
	next := &Set{Run: set.Run, Log: set.Log}
	if err := next.Load(tree, false); err != nil || next.Sessions()[0].Describe() != s.Describe() {
		t.Fatal(err, next.Sessions())
	}
	next.Sessions()[0].print([]byte("\xa2"))
	if got := drawn(next.Sessions()[0]); !strings.Contains(got, "kept 漢") {
		t.Errorf("%q", got)
	}
	if err := decode([]byte{version + 1}, &savedSet{}); err == nil {
		t.Error("a newer format was read")
	}

	for i := range maxRecordings + 5 {
		open(t, set, "b", fmt.Sprint(i))
	}
	err := set.Flush(tree.Journal())
	list, _ := Recordings(tree.Journal())
	if err != nil || len(list) != maxRecordings ||
		list[len(list)-1].Session != "b" {
		t.Fatal(err, list)
	}
	for range 2 { // the first goes to the recording that was dropped
		s.print([]byte("more"))
		set.Flush(tree.Journal())
	}
	list, _ = Recordings(tree.Journal())
	f, _ := OpenRecording(tree.Journal(), list[0].ID)
	defer f.Close()
	cast := make([]byte, list[0].Bytes)
	f.ReadAt(cast, 0)
	if !strings.HasPrefix(string(cast), `{"env"`) || !strings.Contains(string(cast), "kept") {
		t.Errorf("%s", cast)
	}
}

func FuzzResize(f *testing.F) {
	f.Add([]byte(`{"type":"resize","cols":80,"rows":24}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		window, err := parseResize(text)
		if err == nil &&
			(!json.Valid(text) || window.Cols*window.Rows > 500_000 || window.Cols < 2) {
			t.Errorf("%q gave %v", text, window)
		}
	})
}
