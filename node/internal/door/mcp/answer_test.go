package mcp

import (
	"strings"
	"testing"
	"unicode/utf8"
)

func FuzzAnExcerptIsShortTextHoweverItIsCut(f *testing.F) {
	f.Add("é\n", uint16(9000), uint16(7))
	f.Add("\x1b[31m10%\r20%\r\n\xff", uint16(3), uint16(0))
	f.Fuzz(func(t *testing.T, part string, times, size uint16) {
		text := strings.Repeat(part[:min(len(part), 20)], int(times%10_000))
		var e excerpt
		for rest := text; rest != ""; rest = rest[min(len(rest), int(size)+1):] {
			e.add([]byte(rest[:min(len(rest), int(size)+1)]))
		}
		got := e.String()
		if got != cut(text) || !utf8.ValidString(got) || utf8.RuneCountInString(got) > headBytes+tailBytes+100 {
			t.Errorf("%.100q became %.100q", text, got)
		}
	})
}
