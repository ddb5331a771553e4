package mask

import (
	"bytes"
	"encoding/binary"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
)

// cut gives a text in reads of random lengths.
type cut struct {
	text string
	r    *rand.Rand
}

func (c *cut) Read(p []byte) (int, error) {
	n := copy(p, c.text[:min(len(c.text), 1+c.r.IntN(9))])
	c.text = c.text[n:]
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

// check allows what the reader's contract does: the start of a value may show, and no more.
func check(t *testing.T, values Values, text string, seed uint64) {
	got, err := io.ReadAll(values.Reader(&cut{text, rand.New(rand.NewPCG(seed, 1))}))
	may := make([]bool, len(text))
	must := make([]bool, len(text))
	for _, value := range values {
		for at := range len(text) {
			for i := 0; i < len(value) && strings.HasPrefix(text[at:], value); i++ {
				may[at+i] = true
				must[at+i] = must[at+i] || i >= min(minHeldPrefix, len(value))-1
			}
		}
	}
	whole := values.Text(text)
	for i := range len(text) {
		if err != nil || len(got) != len(text) || got[i] != '*' && (must[i] || got[i] != text[i]) ||
			!may[i] && got[i] != text[i] ||
			whole[i] != map[bool]byte{true: '*', false: text[i]}[may[i]] {
			t.Fatalf("%q in %q gave %q and %q (%v)", values, text, got, whole, err)
		}
	}
}

func TestAValueIsHiddenHoweverTheStreamIsCut(t *testing.T) {
	r := rand.New(rand.NewPCG(6, 6))
	word := func(n int) (text string) {
		for range n {
			text += string("ab"[r.IntN(2)])
		}
		return text
	}
	for seed := range uint64(3000) {
		values := Values{word(1 + r.IntN(12)), word(5 + r.IntN(8))}
		check(t, values, word(r.IntN(20))+values[1]+word(r.IntN(5))+values[0]+word(r.IntN(20)), seed)
	}
}

func FuzzReader(f *testing.F) {
	f.Add("aaaab", "abab", "aaaaaababab", uint64(1))
	f.Fuzz(func(t *testing.T, one, other, text string, seed uint64) {
		if one != "" && other != "" {
			check(t, Values{one, other}, text, seed)
		}
	})
}

func TestAStreamThatBreaksKeepsTheStartOfAValue(t *testing.T) {
	got, err := io.ReadAll(
		Values{
			"secret-value",
		}.Reader(
			io.MultiReader(strings.NewReader("it is secret-val"), iotest.ErrReader(io.ErrClosedPipe)),
		),
	)
	if string(got) != "it is " || err != io.ErrClosedPipe {
		t.Errorf("%q, %v", got, err)
	}
}

func TestAHeaderHidesAValueInItsNameToo(t *testing.T) {
	header := http.Header{"Seen": {"a secret-value b"}, "X-Secret-Value": {"1"}}
	(Values{"secret-value"}).Header(header)
	if len(header) != 1 || header.Get("Seen") != "a ************ b" {
		t.Error(header)
	}
}

func TestWhatIsHeldBackConfirmsNoGuess(t *testing.T) {
	for _, guess := range []string{"secret-v", "secret-x", "secrxxxx"} {
		p := make([]byte, 100)
		if n, _ := (Values{"secret-value"}).Reader(io.MultiReader(strings.NewReader("is it "+guess),
			strings.NewReader("?"))).Read(p); string(p[:n]) != "is it " {
			t.Errorf("%q gave %q", guess, p[:n])
		}
	}
}

func FuzzFrames(f *testing.F) {
	for seed := range uint64(50) {
		f.Add("a secret, and secretsecret"+strings.Repeat(".", int(seed*seed*30))+"secret", seed)
	}
	f.Add("\x82\x7f\xff\xff\xff\xff\xff\xff\xff\xffsecret", uint64(0))
	f.Fuzz(func(t *testing.T, text string, seed uint64) {
		values := Values{"secret"}
		r := rand.New(rand.NewPCG(seed, 1))
		io.Copy(io.Discard, values.Frames(strings.NewReader(text)))

		// As a message in fragments, with pings between them.
		var sent []byte
		for rest, opcode := text, byte(2); opcode < 0x80; opcode &= 0x80 {
			n := min(len(rest), r.IntN(1+[]int{8, len(rest)}[r.IntN(2)]))
			if n == len(rest) {
				opcode |= 0x80
			}
			sent = append(
				binary.BigEndian.AppendUint64(append(append(sent, "\x89\x06secret"...), opcode, 127), uint64(n)),
				rest[:n]...)
			rest = rest[n:]
		}
		got, err := io.ReadAll(values.Frames(&cut{string(sent), r}))
		var message []byte
		for ended := false; !ended; {
			head, ok := bytes.CutPrefix(got, []byte("\x89\x06******"))
			if !ok {
				t.Fatalf("%.100q does not start with a ping (%v)", got, err)
			}
			size := int(head[1])
			from := 2
			if size == 126 {
				size = int(binary.BigEndian.Uint16(head[2:]))
				from = 4
			} else if size == 127 {
				size = int(binary.BigEndian.Uint64(head[2:]))
				from = 10
			}
			message = append(message, head[from:from+size]...)
			got = head[from+size:]
			ended = head[0] >= 0x80
		}
		if string(message) != values.Text(text) || len(got) > 0 {
			t.Errorf("%.200q became %.200q, and then %.200q", text, message, got)
		}
	})
}
