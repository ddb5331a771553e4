package mesh

import (
	"context"
	"io"
	"testing"
)

func panicOf(do func()) (value any) {
	defer func() { value = recover() }()
	do()
	return nil
}

func TestRegisteringANameTwicePanicsAndKeepsTheFirstHandler(t *testing.T) {
	server, _ := open(t, Peer{ID: "server", Cluster: "one"}, key)
	client, _ := open(t, Peer{ID: "client", Cluster: "one"}, key)
	for kind, register := range map[string]func(){
		"method": func() {
			echo.Serve(server, func(context.Context, string, string) (string, error) { return "second", nil })
		},
		"transfer": func() {
			Transfer[int]{Name: "echo"}.Serve(server, func(context.Context, int, io.Reader, io.Writer) error {
				return nil
			})
		},
		"service": func() { server.Handle("echo", func(context.Context, *Stream) {}) },
	} {
		if got := panicOf(register); got != `mesh: the name "echo" is registered twice` {
			t.Errorf("a second %s: the panic is %v", kind, got)
		}
	}
	for caller, want := range map[*Mesh]string{client: "client:x", server: "server:x"} {
		if got, err := call(caller, server, "x"); got != want {
			t.Errorf("got %q and %v, want %q", got, err, want)
		}
	}
}

func TestAStoppedServiceRefusesCallsAndFreesItsName(t *testing.T) {
	server, _ := open(t, Peer{ID: "server", Cluster: "one"}, key)
	client, _ := open(t, Peer{ID: "client", Cluster: "one"}, key)
	server.StopHandling("echo")
	if got, err := call(client, server, "x"); err == nil {
		t.Errorf("the stopped service answered %q", got)
	}
	echo.Serve(server, func(context.Context, string, string) (string, error) { return "second", nil })
	if got, err := call(client, server, "x"); got != "second" {
		t.Errorf("got %q and %v from the new handler", got, err)
	}
}
