package main

import (
	"bufio"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestTheManualsNetworkAndGovernance(t *testing.T) {
	u := newUser(t)
	internet := rig.NewInternet(t)
	port := internet.Secure(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, r.Header.Get("Authorization") == "Bearer first-token", " ", r.Header.Get("Authorization"))
	}))
	s := u.serve(
		u.shell(
			"exec " + dev + " --egress-allow-private 127.0.0.1 --egress-resolve api.example.com=127.0.0.1 " +
				"--egress-resolve example.org=127.0.0.1 --egress-ca " + internet.File,
		),
	)
	u.withAPI(s)
	u.env = append(u.env, "API_TOKEN=first-token")
	u.follow("network-allow")
	url := fmt.Sprint("https://api.example.com:", port)
	u.sh(
		strings.ReplaceAll(example(t, "network-secret"), "https://api.example.com", url),
		0,
		`^true Bearer \*{11}\nDELETE api.example.com:\d+/user is denied by the sandbox's rules\[0\].*egress.request `+
			`+ok +user-123 +sandbox +GET https`,
	)
	u.sh(
		"sandbar policy check user-123 "+url,
		0,
		`rules\[1\].\nAddresses: 127.0.0.1\nSecrets added: api\nThe gate intercepts`,
	)
	u.sh("sandbar policy check "+url, 1, "preset locked")
	u.sh("sandbar secret ls; sandbar policy show user-123", 0, `api +api.example.com.*secret:api`)
	u.sh("sandbar secret set api second-token --host a.test", 2, "standard input")
	u.sh(
		`printf '\xef\xbb\xbf{\r\n"rules": [{"host": "API.example.com"}]}\r\n\r\n' >saved.json; `+
			`sandbar policy check -f saved.json `+url,
		0,
		`rules\[0\]`,
	)
	u.sh(`sandbar policy set new --allow 10.0.0.0/8 --deny a.test; sandbar policy check new a.test:22`, 1, `rules\[0\]`)
	u.sh("sandbar secret rm api; sandbar policy check user-123 "+url, 1, `there is no secret "api"`)

	modules, _ := filepath.Abs("../../node/internal/console/node_modules")
	os.Symlink(modules, u.home+"/node_modules")
	u.save("network-bindings", "tools.mjs")
	u.sh("node tools.mjs", 0, outputOf(t, "network-bindings"))

	u.follow("governance-settings")
	u.follow("governance-audit")
	u.sh("sandbar usage", 0, `Processor .* USD`)
	u.sh("echo 'eval(input())' >a.PY; sandbar policy scan a.PY", 1, "code:1: eval runs code")
}

func TestTheAuditLogIsFollowedExportedAndVerified(t *testing.T) {
	u := newUser(t)
	s := u.dev()
	s.Run("ana", "1")
	follower := u.shell("exec sandbar audit ana --follow")
	out, _ := follower.StdoutPipe()
	if err := follower.Start(); err != nil {
		t.Fatal(err)
	}
	defer follower.Wait()
	defer follower.Process.Kill()
	lines := bufio.NewScanner(out)
	next := func(want string) {
		t.Helper()
		lines.Scan()
		if !strings.Contains(lines.Text(), want) {
			t.Fatalf("%q lacks %q", lines.Text(), want)
		}
	}
	next("run")
	s.Run("bo", "2")
	s.Run("ana", "require('fs').writeFileSync('made', '');\n// \x1b[2J")
	next(`'');\n// \x1b[2J`)
	s.Do(200, "PATCH S/ana", `{"network": {"rules": [{"host": "a.test", "headers": {"Key": "spelled-out"}}]}}`)
	next("sandbox.")
	s.Run("ana", "await fetch('https://b.test/?key=own').catch(() => {})")
	next("egress.request   policy_denied")
	s.Attach("S/ana/terminal?shell=js")

	u.sh(
		"sandbar audit export >log; grep -c spelled-out log || cat log",
		0,
		`^0\n.*"paths":\["/workspace/made"\].*"Key":"\*\*\*".*"target":"GET `+
			`https://b.test/".*"terminal\.\w+".*"action":"end"`,
	)
	u.sh("sandbar audit verify", 0, "are intact")
	u.sh(`(printf '\xef\xbb\xbf'; sed 's/$/\r\n/' log) | sandbar audit verify -`, 0, "are intact")
	for _, edit := range []string{"1d", "3d", "$d", "s/policy_denied/ok/", "2{h;d};3G", "2p", "$s/.$//"} {
		u.sh("sed '"+edit+"' log >edited; sandbar audit verify edited", 1, "the log is not whole: .*line")
	}
	u.sh("sandbar audit verify /dev/null", 1, "no events")
	u.sh(`n=$(wc -l <log); sed "$((n - 1))s/\"ok\"/\"no\"/" log | sandbar audit verify -`, 1, "the log is not whole")
}
