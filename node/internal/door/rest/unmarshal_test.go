package rest

import (
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/node/internal/door/jsonlimit"
)

func TestOnlyFieldsThatArePassedOnMayHaveAnyNumberOfEntries(t *testing.T) {
	many := "[" + strings.Repeat("0,", jsonlimit.MaxValues) + "0]"
	for field, allowed := range map[string]bool{"input": true, "result": true, "bindings": false} {
		err := unmarshal([]byte(`{"id": 1, "`+field+`": `+many+`}`), new(any))
		if (err == nil) != allowed {
			t.Errorf("a long list in %q: %v", field, err)
		}
	}
}
