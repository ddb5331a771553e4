package placement

import (
	"context"
	"maps"
	"slices"
	"testing"
	"time"
)

func TestTheLeaderListsNamespacesAndFindsTheNamespaceOfAStore(t *testing.T) {
	r, record := startWithBox(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	if all, err := r.Sandboxes.Namespaces(ctx); !slices.Equal(all, []string{"acme"}) {
		t.Errorf("the namespaces are %q, %v", all, err)
	}
	found, err := r.Stores.NamespacesOf(ctx, []string{record.Store, "unknown"})
	if want := map[string]string{record.Store: "acme", "unknown": ""}; !maps.Equal(found, want) {
		t.Errorf("got %v, %v; want %v", found, err, want)
	}
}
