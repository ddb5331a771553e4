package e2e

import (
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/sandbar-edge/sandbar/internal/mesh"
	"github.com/sandbar-edge/sandbar/internal/rig"
	"github.com/sandbar-edge/sandbar/node"
)

// A member named "eu1" is in jurisdiction "eu", in a region of its own name.
type member struct {
	rig.API
	*node.Node
	t    *testing.T
	cfg  node.Config
	port *rig.Port
}

type members []*member

// newCluster starts nodes, of which the first leads. Its tests mostly wait, so they run
// in parallel.
func newCluster(t *testing.T, names string, adjust ...func(*node.Config)) (c members) {
	t.Parallel()
	for name := range strings.FieldsSeq(names) {
		c = append(c, c.another(t, name, adjust...).start())
	}
	c.settle()
	return c
}

// another describes a node that would join.
func (c members) another(t *testing.T, name string, adjust ...func(*node.Config)) *member {
	m := &member{t: t, cfg: config(t.TempDir())}
	m.cfg.Name = name
	m.cfg.Region = name
	m.cfg.Jurisdiction = name[:2]
	m.cfg.PeerListen = "127.0.0.1:0"
	m.cfg.Log = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).
		With("node", name)
	m.cfg.ClusterKey = mesh.NewKey().Text()
	m.cfg.FoundAtOnce = true
	if len(c) > 0 {
		m.cfg.ClusterKey = c[0].cfg.ClusterKey
		m.cfg.Bootstrap = false
	}
	for _, other := range c {
		m.cfg.Join = append(m.cfg.Join, other.cfg.PeerListen)
	}
	for _, change := range adjust {
		change(&m.cfg)
	}
	return m
}

func (m *member) begin() *member {
	m.port = rig.NewPort(m.t, m.cfg.PeerListen)
	m.cfg.PeerConn, m.cfg.PeerListen = m.port, m.port.LocalAddr().String()
	m.API, m.Node = begin(m.t, m.cfg)
	return m
}

func (m *member) start() *member {
	m.t.Helper()
	if err := ready(m.begin().Node, time.Minute); err != nil {
		m.t.Fatal(err)
	}
	return m
}

// kill ends the node without a word to the others.
func (m *member) kill() {
	m.port.Cut(true)
	m.Registry().Abandon()
	m.Close()
}

func (m *member) awaitCluster(what string, holds func(rig.Reply) bool) {
	m.t.Helper()
	rig.Eventually(m.t, what, func() bool { return holds(m.Try("GET /v1/cluster", "")) })
}

// settle waits until the right number vote, all know all, and nothing is short of copies.
func (c members) settle() {
	c[0].t.Helper()
	c[0].awaitCluster("the cluster to settle", func(r rig.Reply) bool {
		for _, m := range c {
			for _, other := range c {
				if !m.Registry().Members.Node(other.Registry().Members.Self().ID).Live {
					return false
				}
			}
		}
		return strings.Count(r.Body, `"voter":true`) == (len(c)-1)|1 && r.Get("nodes.#") == fmt.Sprint(len(c)) &&
			r.Get("leader") != "" &&
			r.Get("underReplicated.#") == "0"
	})
}

// place makes a sandbox on this node, with a file f.
func (m *member) place(name, content string) {
	m.t.Helper()
	rig.Eventually(m.t, "a sandbox on "+m.cfg.Name, func() bool { // gossip may not have brought news of it yet
		if m.Try("PUT S/"+name, "").Get("node") == m.cfg.Name {
			return true
		}
		m.Try("DELETE S/"+name, "")
		return false
	})
	m.Do(204, "PUT S/"+name+"/files?path=f", content)
}

func (m *member) holds(name, content string) {
	m.t.Helper()
	m.Do(200, "GET S/"+name+"/files?path=f", "").Is(content)
}

func (m *member) stores(text string) bool { return onDisk(m.cfg.DataDir+"/chunks/packs", text) }

// upload starts to write file f, and returns a function that sends the rest.
func (m *member) upload(name, start string) (finish func(rest string)) {
	body, send := io.Pipe()
	status := make(chan int)
	go func() {
		defer close(status)
		if response, err := m.Open("PUT S/"+name+"/files?path=f", body); err == nil {
			response.Body.Close()
			status <- response.StatusCode
		}
	}()
	io.WriteString(send, start)
	return func(rest string) {
		io.WriteString(send, rest)
		send.Close()
		if <-status != 204 {
			m.t.Fatal("the upload failed")
		}
	}
}
