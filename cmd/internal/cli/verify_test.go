package cli

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"
)

// No change to one byte of two interleaved chains may pass, unless it leaves every event as it was.
func FuzzCheckChains(f *testing.F) {
	var events, ends string
	previous := map[string][32]byte{"a": {}, "b": {}}
	for i := range 6 {
		node := []string{"a", "b"}[i%2]
		line := fmt.Sprintf(
			`{"version":1,"sequence":%d,"node":%q,"action":"run","previous":"%x"}`,
			1+i/2,
			node,
			previous[node],
		)
		events, previous[node] = events+line+"\n", sha256.Sum256([]byte(line))
	}
	for node, hash := range previous {
		ends += fmt.Sprintf(`{"version":1,"action":"end","node":%q,"events":3,"previous":"%x"}`+"\n", node, hash)
	}
	if report, err := checkChains(strings.NewReader(events + ends)); err != nil || len(report) != 2 {
		f.Fatal(report, err)
	}
	for at := range uint(len(events)) {
		f.Add(at, byte('2'), "")
	}
	f.Fuzz(func(t *testing.T, at uint, with byte, other string) {
		checkChains(strings.NewReader(other))
		changed := []byte(events)
		changed[at%uint(len(changed))] = with
		_, err := checkChains(bytes.NewReader(append(changed, ends...)))
		if (err == nil) != (string(changed) == events) {
			t.Errorf("%s: %v", changed, err)
		}
	})
}
