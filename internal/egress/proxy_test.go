package egress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"testing"
)

func TestASecretIsAddedBehindAProxyWhichIsNeverBypassed(t *testing.T) {
	w := newWorld(t, `{"preset": "open", "rules": [{"host": "api.test", "headers": {"Key": "${secret:api}"}}]}`,
		func(w http.ResponseWriter, r *http.Request) {
			fmt.Fprint(w, "key ", r.Header.Get("Key") == token)
		}, "http://ana:pw@proxy.test:3128")
	upstream := w.ports["443"]
	proxy := w.TCP(func(conn *net.TCPConn) {
		r, err := http.ReadRequest(bufio.NewReader(conn))
		if err != nil ||
			r.Method+" "+r.Host+" "+r.Header.Get("Proxy-Authorization") != "CONNECT 93.184.216.34:443 Basic YW5hOnB3" {
			io.WriteString(conn, "HTTP/1.1 403 Forbidden\r\n\r\n")
			return
		}
		far, _ := net.Dial("tcp", fmt.Sprint("127.0.0.1:", upstream))
		defer far.Close()
		io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
		go io.Copy(conn, far)
		io.Copy(far, conn)
	})
	w.has(told(w.client.Fetch(request("GET https://api.test/"))), "proxy cannot be reached")
	w.change(func() { w.ports["3128"] = proxy })
	w.has(told(w.client.Fetch(request("GET https://api.test/"))), "key true")
	w.has(told(w.client.Fetch(request("GET http://fine.test/"))), "proxy answered 403")
	for _, address := range locked(w, &w.dialled) {
		w.has(address, "proxy.test:3128")
	}
}
