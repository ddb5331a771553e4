package files

import (
	"fmt"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestARangeHeaderSelectsTheBytesThatHTTPSays(t *testing.T) {
	const whole, refused = "whole", "refused"
	for header, want := range map[string]string{
		"bytes=0-0": "0+1", "bytes=2-4": "2+3", "BYTES= 7-": "7+3", "bytes=-3": "7+3", "bytes=-30": "0+10",
		"bytes=0-99999999999999999999": "0+10", "bytes=10-": refused, "bytes=-0": refused,
		"": whole, "bytes=-": whole, "bytes=5-2": whole, "bytes=0-1,3-4": whole, "lines=1-2": whole,
	} {
		got := whole
		part := Part{Info: sandbox.FileInfo{Size: 10}}
		if r := parseRange(header); r != nil && r.narrow(&part) != nil {
			got = refused
		} else if part.Partial {
			got = fmt.Sprint(part.Offset, "+", part.Length)
		}
		if got != want {
			t.Errorf("%q gives %s; want %s", header, got, want)
		}
	}
}

func FuzzARangeStaysInsideItsFile(f *testing.F) {
	for _, header := range []string{"bytes=0-0", "bytes=-0", "bytes=-9", "bytes=5-2", "bytes=1-99999999999999999999"} {
		f.Add(header, uint16(4))
	}
	f.Fuzz(func(t *testing.T, header string, size uint16) {
		part := Part{Info: sandbox.FileInfo{Size: int64(size)}}
		if r := parseRange(header); r == nil || r.narrow(&part) != nil {
			return
		}
		if part.Offset < 0 || part.Length < 1 || part.Offset+part.Length > int64(size) {
			t.Errorf("%+v", part)
		}
	})
}
