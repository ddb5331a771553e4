package vms

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const testMark = "\x00MARK"

func checkSplitter(t *testing.T, output, answer string, seed uint64) {
	if strings.Contains(output+"|"+answer, testMark) {
		return
	}
	r := rand.New(rand.NewPCG(seed, 0))
	f := answerSplitter{mark: []byte(testMark)}
	got := ""
	for rest := output + testMark + answer + testMark + "later"; rest != ""; {
		n := 1 + r.IntN(min(len(rest), 9))
		got = got + string(f.add([]byte(rest[:n])))
		rest = rest[n:]
	}
	if got != output || string(f.held) != answer || !f.closed {
		t.Errorf("%q and %q came as %q and %q", output, answer, got, f.held)
	}
}

func TestAnAnswerIsFoundHoweverItsStreamIsCut(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	parts := []string{"\x00", "\x00MAR", "K", "MARK", "text\n", "\xff"}
	text := func() (s string) {
		for range r.IntN(6) {
			s += parts[r.IntN(len(parts))]
		}
		return s
	}
	for range 5000 {
		checkSplitter(t, text(), text(), r.Uint64())
	}
}

func TestAnEndlessAnswerIsDropped(t *testing.T) {
	f := answerSplitter{mark: []byte(testMark)}
	f.add([]byte(testMark + strings.Repeat("x", maxAnswer+1)))
	if !f.closed || f.held != nil {
		t.Errorf("%d bytes are held", len(f.held))
	}
}

func FuzzAnswerSplitter(f *testing.F) {
	f.Add("a\x00MAR", "{}\n1", uint64(1))
	f.Fuzz(checkSplitter)
}

func FuzzWhatAnInterpreterAnswersCanBeSent(f *testing.F) {
	f.Add(`{"error":{"code":"syntax"},"cpuMs":1e300,"outputs":[null,{"mimeType":"a"}],"executionCount":1}` + "\n[1]")
	f.Fuzz(func(t *testing.T, answer string) {
		result := sandbox.Result{Usage: sandbox.Usage{WallMs: 1}}
		decodeAnswer([]byte(answer), sandbox.DefaultSpec().Size, &result)
		if _, err := json.Marshal(result); err != nil || result.Usage.CPUMs < 0 || result.Usage.CPUMs > 1e4 {
			t.Errorf("%+v: %v", result, err)
		}
	})
}
