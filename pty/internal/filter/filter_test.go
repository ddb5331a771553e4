package filter

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"
)

var cases = map[string]string{
	"plain é 漢 🙂\r\n\t\a\b": "plain é 漢 🙂\r\n\t\a\b",
	"\x1b[1;38;2;1;2;3mx\x1b[m\x1b[2J\x1b[3;4H\x1b(0q\x1b(B\x1b7\x1b[2 q\x1bc": "" +
		"\x1b[1;38;2;1;2;3mx\x1b[m\x1b[2J\x1b[3;4H\x1b(0q\x1b(B\x1b7\x1b[2 q\x1bc",
	"a\x1b]52;c;ZXZpbA==\ab\x1b]52;c;?\x1b\\c":                              "abc",
	"a\u009d52;c;eA==\u009cb\x9b6n":                                         "a52;c;eA==b\ufffd6n",
	"\x1b]2;rm -rf ~\a\x1b[21t\x1bP$qm\x1b\\\x1b_G\x1b\\\x05\x1bZ\x1b[?6n":  "",
	"\x1b[?2026$p\x1b[>q\x1b[?u\x1b[>4;2m\x1b[5i\x1b[8;1;1t\x1b[1;1;1;1;1T": "",
	"\x1b[?1004;25;1049h\x1b[?1004h\x1b[?01004h\x1b[4;20l":                  "\x1b[?25;1049h\x1b[4l",
	"x\x1b[2147483647b\x1b[0012L":                                           "x\x1b[1000b\x1b[0012L",
	"\x1b[\x1b[6n6n\x1b\x1b]x\a[6n\x1b[1\n;2H\x1b[1\x18m":                   "6n[6n\n\x1b[1;2Hm",
	"\x1b[" + strings.Repeat("1;", 500) + "mx":                              "x",
	"\xe6\xbcx\xff\x1b[é":                                                   "\ufffd\ufffdx\ufffdé",
}

func TestOnlyWhatDrawsIsPassed(t *testing.T) {
	for in, want := range cases {
		if out, _ := new(Filter).Pass([]byte(in)); string(out) != want {
			t.Errorf("%q became %q, want %q", in, out, want)
		}
	}
	out, queries := (&Filter{Plain: true}).Pass([]byte("\x1b[31ma\x1b[H\x1b[6nb"))
	if string(out) != "ab" || queries != nil {
		t.Errorf("%q, %v", out, queries)
	}
	out, queries = new(Filter).Pass([]byte("\x1b[c\x1b[>0c\x1b[5nx\x1b[6n\x1b[18t"))
	if string(out) != "x" || fmt.Sprint(queries) != "[{c 0} {>c 0} {5n 0} {6n 1} {18t 1}]" {
		t.Errorf("%q, %v", out, queries)
	}
}

// drawing is a second, looser statement of what may pass.
var drawing = regexp.MustCompile(
	"^(?:[^\x05\x1b\u0080-\u009f]|\x1b[78=>DEHMc]|\x1b[()][0AB]|\x1b\\[\\??[0-9;:]*(?:[@A-MPSTXZ`abd-hlmrsu]| q|!p))*$",
)

func check(t *testing.T, in []byte, seed uint64) {
	whole, asked := new(Filter).Pass(in)
	var f Filter
	var joined []byte
	random := rand.New(rand.NewPCG(seed, 0))
	queries := 0
	for rest := in; len(rest) > 0; {
		n := 1 + random.IntN(min(len(rest), 7))
		out, some := f.Pass(rest[:n])
		if !utf8.Valid(out) || !drawing.Match(out) || len(f.Held) > maxSequence+1 {
			t.Fatalf("%q gave %q, and left %q", in, out, f.Held)
		}
		joined = append(joined, out...)
		queries = queries + len(some)
		rest = rest[n:]
	}
	if again, more := new(Filter).Pass(whole); !bytes.Equal(joined, whole) || !bytes.Equal(again, whole) ||
		queries != len(asked) || more != nil {
		t.Fatalf("%q is %q whole, %q in pieces, and %q the second time", in, whole, joined, again)
	}
}

func TestWhereOutputIsCutMakesNoDifference(t *testing.T) {
	words := strings.Split(
		"\x1b|\x1b[|\x1b]|\x1bP|\x1b\\|?|1004|25|6|52|;|n|h|m|c|t|T| q|\a|\x18|\n|é|\xc2|\x9b|\xf0\x9f|🙂|(|0",
		"|",
	)
	for seed := range uint64(3000) {
		random := rand.New(rand.NewPCG(seed, 1))
		in := ""
		for range 30 {
			in += words[random.IntN(len(words))]
		}
		check(t, []byte(in), seed)
	}
}

func FuzzFilter(f *testing.F) {
	for in := range cases {
		f.Add([]byte(in), uint64(1))
	}
	f.Fuzz(check)
}
