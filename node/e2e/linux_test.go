package e2e

import (
	"fmt"
	"net/http"
	"os"
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

func TestAnAgentComesBackOnAnotherNodeToTheSameProcesses(t *testing.T) {
	eachDriver(t, func(t *testing.T, driver string, use func(*node.Config)) {
		leaveToGVisor(t, driver)
		internet := rig.NewInternet(t)
		c := newCluster(t, "eu1 us1", use, func(cfg *node.Config) { outward(cfg, internet) })
		c = append(c, c.another(t, "ap1").start()) // which has no VMs
		c.settle()
		plain := c[2]
		b := newBox(plain.API, t, "agent")
		b.Run(b.name, `require("fs").writeFileSync("data.csv", "1,2,3")`).Has("error", "<nil>")
		b.write("report.py", `print(sum(map(int, open("data.csv").read().split(","))))`)
		b.prints("python3 -S report.py", "6")
		first := c[0]
		other := c[1]
		if b.do(200, "GET", "", "").Get("node") == other.cfg.Name {
			first, other = other, first
		}
		b.Do(200, "PUT /v1/secrets/api", setToken)
		b.do(200, "PATCH", "", "{"+withToken+"}")
		b.sh("cp /etc/ssl/certs/ca-certificates.crt ~/trusted") // as a process that has read it keeps it
		server := b.serve()
		count := b.counter()
		count.says(b, "a", "1")
		link := b.do(200, "PUT", "/ports/3000", "").Get("url")
		b.do(409, "POST", "/move", `{"node": "ap1"}`).Has("code", "unplaceable")
		b.do(200, "PATCH", "", `{"sleepAfter": "200ms"}`)
		rig.Eventually(t, "sleep", func() bool { return b.ask("GET", "", "").Get("state") == "sleeping" })
		generation := b.do(200, "PATCH", "", `{"sleepAfter": "10m"}`).Get("generation")

		first.kill()
		b.sees(200, link)
		b.do(200, "GET", "", "").Has("node", other.cfg.Name, "generation", generation)
		b.do(200, "GET", server, "").Has("state", "running")
		count.says(b, "b", "2")
		b.prints(
			fmt.Sprint(
				"curl -sS --cacert ~/trusted --capath /none https://api.test:",
				internet.Secure(demandToken(http.HandlerFunc(echo))),
			),
			"HTTP/2.0 ["+masked+"]",
		)
		b.tunnels()

		// A drain takes a busy sandbox back, and it goes on there unasked.
		first.start()
		c.settle()
		b.spawn("sleep 1000", `"keepAwake": true`)
		rig.Eventually(t, "the reason", func() bool { return b.ask("GET", "", "").Get("awakeReason") == "keepAwake" })
		plain.Try("POST /v1/cluster/nodes/"+other.cfg.Name+"/drain", "")
		rig.Eventually(t, "the drain", func() bool {
			now := b.ask("GET", "", "")
			return now.Get("node") == first.cfg.Name && now.Get("awakeReason") == "keepAwake"
		})
		count.says(b, "c", "3")
	})
}

func TestAnAgentIsToldWhenItsProcessesCannotMove(t *testing.T) {
	rig.OnlyInFullSuite(t, "boots a guest by emulation")
	if os.Geteuid() != 0 {
		t.Skip("only root can run gVisor")
	}
	agent := rig.Agent(t)
	c := newCluster(t, "eu1 us1", func(cfg *node.Config) {
		cfg.VMDriver = map[string]string{"eu1": "gvisor", "us1": "qemu"}[cfg.Name]
		cfg.GuestAgent = agent
	})
	b := newBox(c[0].API, t, "agent")
	b.do(200, "POST", "/move", `{"node": "eu1"}`)
	b.sh("echo kept | tee f ~/f; sudo rm /usr/bin/curl")
	p := b.spawn("sleep 1000")
	b.do(200, "POST", "/move", `{"node": "us1"}`)
	b.prints("cat f ~/f; test ! -e /usr/bin/curl", "kept\nkept")
	expect(t, b.do(200, "GET", "", "").Has("driver", "qemu", "generation", "2").Get("notice"), "without its processes")
	b.do(404, "GET", p, "")
	b.do(409, "POST", "/move", `{"node": "eu1"}`).Has("code", "unplaceable")
}

func TestANodeWithoutAVMMSaysSoAndServesIsolates(t *testing.T) {
	a := start(t)
	expect(t, a.Do(409, "POST S/a/exec", command("true")).Has("code", "unplaceable").Get("detail"), "sandbar doctor")
	a.Run("a", "6 * 7").Has("result", "42")
	a.Do(200, "GET S/a/processes", "").Has("processes.#", "0")
}
