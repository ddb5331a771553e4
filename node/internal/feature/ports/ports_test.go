package ports

import (
	"errors"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/placement"
)

func TestAVisitorReachesOnlyAPortWhosePreviewAdmitsThem(t *testing.T) {
	record := &placement.Record{ID: "id", Ports: []sandbox.Exposed{{Port: 1, Public: true}, {Port: 2, Nonce: "n"}}}
	for _, c := range []struct {
		in   DialInput
		want error
	}{
		{DialInput{9, nil}, nil},
		{DialInput{1, &sandbox.Visitor{SandboxID: "id"}}, nil},
		{DialInput{2, &sandbox.Visitor{SandboxID: "id", Nonce: "n"}}, nil},
		{DialInput{9, &sandbox.Visitor{SandboxID: "id", Admitted: true}}, nil},
		{DialInput{2, &sandbox.Visitor{SandboxID: "id"}}, sandbox.Unauthorized},
		{DialInput{9, &sandbox.Visitor{SandboxID: "id", Nonce: "n"}}, sandbox.ErrNoPreview},
		{DialInput{1, &sandbox.Visitor{SandboxID: "an earlier sandbox", Admitted: true}}, sandbox.ErrNoPreview},
	} {
		if err := c.in.admit(record); !errors.Is(err, c.want) {
			t.Errorf("port %d with %+v: got %v; want %v", c.in.Port, c.in.Visitor, err, c.want)
		}
	}
}

func TestAPreviewsURLLeadsBackToItsPortAndItsTokenFitsNoOther(t *testing.T) {
	links, err := NewLinks(" *.Previews.Test/ ", "secret")
	if err != nil {
		t.Fatal(err)
	}
	preview := links.describe("abc", sandbox.Exposed{Port: 80, Nonce: "n"})
	if want := "https://80-abc.previews.test/?sandbar_preview_token=" + preview.Token; preview.URL != want {
		t.Errorf("the URL is %s", preview.URL)
	}
	if port, id, is := links.Match("80-ABC.previews.test.:443"); !is || port != 80 || id != "abc" {
		t.Errorf("the host name gives %d, %q, %v", port, id, is)
	}
	if _, _, is := links.Match("80-abc.previews.test.other.test"); is {
		t.Error("a name in another domain matches")
	}
	otherCluster, _ := NewLinks("previews.test", "another secret")
	if links.Nonce("80-abc", preview.Token) != "n" {
		t.Error("the token does not fit its own port")
	}
	if links.Nonce("81-abc", preview.Token)+otherCluster.Nonce("80-abc", preview.Token) != "" {
		t.Error("the token fits another port, or another cluster")
	}
}
