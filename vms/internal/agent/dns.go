package agent

import (
	"net/netip"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/dns/dnsmessage"
	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms/internal/channel"
)

const (
	// resolver is the name server in /etc/resolv.conf. Any address but the guest's own would be redirected as well.
	resolver = "198.18.0.2"
	// maxNames is how many names have an address at one time. The addresses start at 198.19.0.1.
	maxNames = 1 << 14
	// answerTTL is in seconds.
	answerTTL = 30
)

// A nameTable gives each host name a fake address of its own, so that the address of a connection reveals the name. The
// table is in the guest's memory, so a snapshot keeps it together with the programs that have cached its addresses.
type nameTable struct {
	mu      sync.Mutex
	numbers map[string]int
	byIndex []string
	next    int
}

func (n *nameTable) address(name string) [4]byte {
	n.mu.Lock()
	defer n.mu.Unlock()
	i, known := n.numbers[name]
	if !known {
		if n.numbers == nil {
			n.numbers = map[string]int{}
		}
		i = n.next
		n.next = (n.next + 1) % maxNames
		if i == len(n.byIndex) {
			n.byIndex = append(n.byIndex, "")
		}
		delete(n.numbers, n.byIndex[i])
		n.byIndex[i] = name
		n.numbers[name] = i
	}
	return [4]byte{198, 19, byte((i + 1) >> 8), byte(i + 1)}
}

// of returns the name that a fake address stands for, or "" if that address was never given out. It returns any other
// address as text.
func (n *nameTable) of(address netip.Addr) string {
	a := address.As4()
	if a[0] != 198 || a[1]&^1 != 18 {
		return address.String()
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if i := int(a[2])<<8 + int(a[3]) - 1; a[1] == 19 && i >= 0 && i < len(n.byIndex) {
		return n.byIndex[i]
	}
	return ""
}

// receiveQuery reads one DNS query, and queues it for the node. It reports whether more queries may be waiting.
func (o *egress) receiveQuery(fd int) (more bool) {
	packet := make([]byte, 1500)
	size, from, err := unix.Recvfrom(fd, packet, 0)
	if err != nil {
		return err == unix.EINTR
	}
	var query dnsmessage.Message
	if query.Unpack(packet[:size]) != nil || query.Response || len(query.Questions) != 1 {
		return true
	}
	q := query.Questions[0]
	question := sandbox.Question{
		Name: strings.ToLower(strings.TrimSuffix(q.Name.String(), ".")),
		Type: strings.TrimPrefix(q.Type.String(), "Type"),
	}
	reply := func(answer sandbox.Answer) error {
		packet, err := o.respond(query, question.Name, answer).Pack()
		if err != nil {
			return err
		}
		return retryInterrupted(func() error { return unix.Sendto(fd, packet, 0, from) })
	}
	if !slices.Contains([]string{"A", "CNAME", "MX", "SRV", "TXT"}, question.Type) {
		reply(sandbox.Answer{})
		return true
	}
	o.questions.offer(func(stream *channel.Stream) error { // a resolver repeats a query that is dropped
		var answer sandbox.Answer
		if err := stream.Send(channel.Outbound{Question: &question}); err != nil {
			return err
		}
		if err := stream.Receive(&answer); err != nil {
			return err
		}
		return reply(answer)
	})
	return true
}

func (o *egress) respond(query dnsmessage.Message, name string, answer sandbox.Answer) *dnsmessage.Message {
	q := query.Questions[0]
	m := &dnsmessage.Message{
		Header: dnsmessage.Header{
			ID:                 query.ID,
			Response:           true,
			RecursionDesired:   query.RecursionDesired,
			RecursionAvailable: true,
		},
		Questions: query.Questions,
	}
	add := func(body dnsmessage.ResourceBody) {
		m.Answers = append(
			m.Answers,
			dnsmessage.Resource{
				Header: dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class, TTL: answerTTL},
				Body:   body,
			},
		)
	}
	switch {
	case answer.Missing:
		m.RCode = dnsmessage.RCodeNameError
	case answer.Refused:
		m.RCode = dnsmessage.RCodeRefused
	case q.Type == dnsmessage.TypeA:
		add(&dnsmessage.AResource{A: o.names.address(name)})
	}
	for _, r := range answer.Records {
		switch target, _ := dnsmessage.NewName(r.Target); q.Type {
		case dnsmessage.TypeCNAME:
			add(&dnsmessage.CNAMEResource{CNAME: target})
		case dnsmessage.TypeMX:
			add(&dnsmessage.MXResource{Pref: r.Priority, MX: target})
		case dnsmessage.TypeSRV:
			add(&dnsmessage.SRVResource{Priority: r.Priority, Weight: r.Weight, Port: r.Port, Target: target})
		case dnsmessage.TypeTXT:
			text := &dnsmessage.TXTResource{}
			for part := range slices.Chunk([]byte(r.Text), 255) {
				text.TXT = append(text.TXT, string(part))
			}
			add(text)
		}
	}
	return m
}
