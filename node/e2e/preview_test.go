//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"nhooyr.io/websocket"
)

// echoServer answers each request with its head, and after an upgrade repeats what it is sent.
const echoServer = `
import socketserver
class Echo(socketserver.StreamRequestHandler):
    def handle(self):
        head = b"".join(iter(self.rfile.readline, b"\r\n"))
        if b"Upgrade: " not in head:
            return self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n" + head)
        self.wfile.write(b"HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
        for line in self.rfile:
            self.wfile.write(line)
        self.wfile.write(b"bye")
socketserver.ThreadingTCPServer(("127.0.0.1", 3000), Echo).serve_forever()
`

func (b box) serve() (process string) {
	b.T.Helper()
	b.write("server.py", echoServer)
	process = b.spawn("python3 -S server.py")
	b.do(200, "POST", process+"/wait", `{"port": 3000, "timeoutMs": 600000}`)
	return process
}

// visit sends a request for a preview to the box's node, as DNS would.
func (b box) visit(link string, headers ...string) (*http.Response, net.Conn) {
	b.T.Helper()
	request, _ := http.NewRequest("GET", link, nil)
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	conn, err := net.Dial("tcp", strings.TrimPrefix(b.URL, "http://"))
	if err != nil {
		b.T.Fatal(err)
	}
	b.T.Cleanup(func() { conn.Close() })
	request.Write(conn)
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	if err != nil {
		b.T.Fatal(err)
	}
	return response, conn
}

func (b box) sees(status int, link string, headers ...string) string {
	b.T.Helper()
	response, _ := b.visit(link, headers...)
	body, _ := io.ReadAll(response.Body)
	if response.StatusCode != status {
		b.T.Errorf("%s: %d %s; want %d", link, response.StatusCode, body, status)
	}
	return string(body)
}

func previews(t *testing.T, b box) {
	port := b.do(200, "PUT", "/ports/3000", "")
	link := port.Get("url")
	token := port.Get("token")
	bare, _, _ := strings.Cut(link, "?")
	expect(t, b.sees(502, link), "port_closed")
	b.serve()
	b.sees(401, bare)
	b.sees(401, bare, "Authorization", "Bearer "+b.Token)
	b.sees(404, strings.Replace(link, "3000", "3001", 1))
	b.sees(401, bare, "Sandbar-Preview-Token", b.do(200, "PUT", "/ports/3001", "").Get("token"))
	cookie := "a=1; sandbar_preview_token=" + token
	for _, head := range []string{b.sees(200, link+"&x=1"),
		b.sees(200, bare+"v1/cluster", "Sandbar-Preview-Token", token), b.sees(200, bare, "Cookie", cookie)} {
		if !strings.HasPrefix(head, "GET /") || strings.Contains(head, token) {
			t.Errorf("the server got %q", head)
		}
	}
	b.sees(401, bare, "Cookie", cookie, "Origin", "http://1-other.localhost")
	response, _ := b.visit(link, "Sec-Fetch-Dest", "document")
	if to, _ := response.Location(); to == nil || to.String() != bare || len(response.Cookies()) != 1 ||
		!response.Cookies()[0].HttpOnly {
		t.Errorf("a browser gets %v", response.Header)
	}

	b.do(200, "POST", "/sleep", "")
	b.sees(401, bare)
	b.do(200, "GET", "", "").Has("state", "sleeping")
	response, conn := b.visit(link, "Connection", "Upgrade", "Upgrade", "websocket")
	fmt.Fprintln(conn, "ping")
	lines := bufio.NewReader(conn)
	if line, _ := lines.ReadString('\n'); response.StatusCode != 101 || line != "ping\n" {
		t.Errorf("%s, and then %q", response.Status, line)
	}
	b.do(204, "DELETE", "/ports/3000", "")
	if rest, _ := io.ReadAll(lines); len(rest) > 0 {
		t.Errorf("the connection went on to %q", rest)
	}
	b.do(200, "PUT", "/ports/3000", "")
	b.sees(401, link)
	b.do(200, "PUT", "/ports/3000", `{"public": true}`).Has("url", bare)
	b.sees(200, bare)
	b.do(200, "GET", "/ports", "").Has("ports.#", "2", "ports.0.public", "true")
	b.tunnels()
}

func (b box) tunnels() {
	ctx := b.T.Context()
	socket, _, err := websocket.Dial(
		ctx,
		b.URL+"/v1/sandboxes/"+url.PathEscape(b.name)+"/ports/3000/tunnel",
		&websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + b.Token}}},
	)
	if err != nil {
		b.T.Fatal(err)
	}
	defer socket.CloseNow()
	data := noise(5, 200_000)
	go func() {
		socket.Write(ctx, websocket.MessageBinary, []byte("Upgrade: x\r\n\r\n"+data))
		socket.Write(ctx, websocket.MessageText, nil)
	}()
	if got, err := io.ReadAll(websocket.NetConn(ctx, socket, websocket.MessageBinary)); err != nil ||
		!strings.HasSuffix(string(got), data+"bye") {
		b.T.Errorf("%d bytes came back, and %v", len(got), err)
	}
}
