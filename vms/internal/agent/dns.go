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
	// resolver is as good as any other address that is not the guest's own.
	resolver = "198.18.0.2"
	// maxNames have addresses at one time, in 198.19.0.0/18.
	maxNames = 1 << 14
	// answerTTL is in seconds.
	answerTTL = 30
)

// names gives each name an address of its own, by which a connection is known to be for that
// name. They are in the guest's memory, as are the programs that have them.
type names struct {
	mu      sync.Mutex
	numbers map[string]int
	byIndex []string
	next    int
}

func (n *names) address(name string) [4]byte {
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

// of returns the name that an address stands for, any other address as text, and "" for one that was never given out.
func (n *names) of(address netip.Addr) string {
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

// hear takes one query.
func (o *outside) hear(fd int) (more bool) {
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

func (o *outside) respond(query dnsmessage.Message, name string, answer sandbox.Answer) *dnsmessage.Message {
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
