package agent

import (
	"cmp"
	"net/netip"
	"strconv"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

func TestAnAddressLeadsBackToItsNameUntilItIsReused(t *testing.T) {
	var table nameTable
	first := table.address("a.test")
	second := table.address("b.test")
	if first == second || table.address("a.test") != first {
		t.Fatalf("the names have the addresses %v and %v", first, second)
	}
	for address, want := range map[[4]byte]string{
		second: "b.test", {198, 19, 0, 3}: "", {198, 19, 0, 0}: "", {198, 18, 0, 2}: "", {192, 0, 2, 1}: "192.0.2.1",
	} {
		if got := table.of(netip.AddrFrom4(address)); got != want {
			t.Errorf("%v stands for %q, want %q", address, got, want)
		}
	}
	for i := range maxNames - 1 {
		table.address(strconv.Itoa(i))
	}
	if got := table.of(netip.AddrFrom4(first)); got != strconv.Itoa(maxNames-2) || len(table.numbers) != maxNames {
		t.Errorf("the oldest address stands for %q, among %d names", got, len(table.numbers))
	}
}

// reply returns what a resolver in the guest receives for a question that the node has answered.
func reply(t *testing.T, e *egress, kind dnsmessage.Type, answer sandbox.Answer) (received dnsmessage.Message) {
	question := dnsmessage.Question{Name: dnsmessage.MustNewName("a.test."), Type: kind, Class: dnsmessage.ClassINET}
	query := dnsmessage.Message{Header: dnsmessage.Header{ID: 7}, Questions: []dnsmessage.Question{question}}
	packet, err := e.respond(query, "a.test", answer).Pack()
	if err := cmp.Or(err, received.Unpack(packet)); err != nil || received.ID != 7 {
		t.Fatalf("got %+v: %v", received, err)
	}
	return received
}

func TestOnlyAnAllowedNameGetsAnAddress(t *testing.T) {
	e := newEgress()
	for want, answer := range map[dnsmessage.RCode]sandbox.Answer{
		dnsmessage.RCodeNameError: {Missing: true},
		dnsmessage.RCodeRefused:   {Refused: true},
	} {
		if got := reply(t, e, dnsmessage.TypeA, answer); got.RCode != want || len(got.Answers) > 0 {
			t.Errorf("%+v gave %+v", answer, got)
		}
	}
	record := reply(t, e, dnsmessage.TypeA, sandbox.Answer{}).Answers[0].Body.(*dnsmessage.AResource)
	if got := e.names.of(netip.AddrFrom4(record.A)); got != "a.test" {
		t.Errorf("the address %v stands for %q", record.A, got)
	}
}

func TestAddressesAreReadAsProcPrintsThem(t *testing.T) {
	for text, want := range map[string]string{
		"0100007F:1F90":                         "127.0.0.1:8080",
		"00000000000000000000000001000000:0050": "[::1]:80",
		"0000000000000000FFFF00000100007F:0050": "127.0.0.1:80",
	} {
		if got := parseAddress(text).String(); got != want {
			t.Errorf("%s: got %s, want %s", text, got, want)
		}
	}
}

func TestTheChecksumMatchesTheExampleInRFC1071(t *testing.T) {
	if got := checksum([]byte{0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7}); got != ^uint16(0xddf2) {
		t.Errorf("got %#x", got)
	}
}
