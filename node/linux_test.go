package node

import (
	"testing"

	"github.com/sandbar-edge/sandbar/internal/rig"
)

func TestAnAgentComesBackOnAnotherNodeToTheSameProcesses(t *testing.T) {
	eachDriver(t, func(t *testing.T, _ string, use func(*Config)) {
		c := newCluster(t, "eu1 us1", use)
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
		server, count := b.serve(), b.counter()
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

func TestANodeWithoutAVMMSaysSoAndServesIsolates(t *testing.T) {
	a := start(t)
	expect(t, a.Do(409, "POST S/a/exec", command("true")).Has("code", "unplaceable").Get("detail"), "sandbar doctor")
	a.Run("a", "6 * 7").Has("result", "42")
	a.Do(200, "GET S/a/processes", "").Has("processes.#", "0")
}
