package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sandbar-edge/sandbar/internal/egress/policy"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// resolvedFor is how long an answer is cached. It is short, because Go's resolver does not report a record's TTL.
	resolvedFor   = 10 * time.Second
	lookupTimeout = 10 * time.Second
	// maxRecords is how many records of one answer are used.
	maxRecords = 32
)

type resolved struct {
	addresses []netip.Addr
	at        time.Time
}

func parsePins(entries []string) (map[string][]netip.Addr, error) {
	pins := map[string][]netip.Addr{}
	for _, entry := range entries {
		name, ip, _ := strings.Cut(entry, "=")
		host, err := policy.CleanPattern(name)
		addr, malformed := netip.ParseAddr(strings.TrimSpace(ip))
		if strings.TrimSpace(entry) == "" {
			continue
		}
		if err != nil || malformed != nil || strings.Contains(host, "*") {
			return nil, fmt.Errorf("%.100q is not of the form api.example.com=10.0.0.5", entry)
		}
		pins[host] = append(pins[host], addr.Unmap())
	}
	return pins, nil
}

// staticAddresses returns the addresses of a host that needs no DNS query: an IP address, localhost, or a name that the
// operator has pinned. For any other host it returns nil.
func (g *Gate) staticAddresses(host string) []netip.Addr {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}
	}
	if pinned := g.pinned[host]; pinned == nil && policy.Covers("*.localhost", "."+host) {
		return []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	} else {
		return pinned
	}
}

// absolute adds a final dot to a name that contains a dot, so that the node's search domains are not appended.
func absolute(name string) string {
	if strings.Contains(name, ".") {
		return name + "."
	}
	return name
}

var errNoSuchHost = errors.New("there is no such host")

// lookupFailed returns an error that does not reveal the address of the node's resolver.
func lookupFailed(err error) error {
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return errNoSuchHost
	}
	return errors.New("its name could not be looked up")
}

// resolve returns a name's addresses. IPv4 comes first, because many machines have no IPv6 route.
func (g *Gate) resolve(ctx context.Context, name string) ([]netip.Addr, error) {
	if known := g.staticAddresses(name); known != nil {
		return known, nil
	}
	if last, ok := g.addresses.Get(name); ok && time.Since(last.at) < resolvedFor {
		return last.addresses, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	found, err := g.cfg.resolver.LookupNetIP(ctx, "ip", absolute(name))
	if err != nil || len(found) == 0 {
		return nil, lookupFailed(err)
	}
	for i := range found {
		found[i] = found[i].Unmap()
	}
	slices.SortFunc(found, netip.Addr.Compare)
	found = slices.Compact(found[:min(len(found), maxRecords)])
	g.addresses.Add(name, resolved{found, time.Now()})
	return found, nil
}

var serviceLabels = regexp.MustCompile(`^(_[a-z0-9-]{1,15}\.){1,2}`)

// Lookup answers a guest's DNS query. A denied name is not looked up, but the guest still gets an address for it. The
// program then goes on to make its request, and the refusal of that request can explain the denial.
func (c *Client) Lookup(ctx context.Context, q sandbox.Question) (answer sandbox.Answer) {
	name, _, err := policy.ParseHost(q.Name)
	if err != nil || !slices.Contains([]string{"A", "CNAME", "MX", "SRV", "TXT"}, q.Type) {
		return sandbox.Answer{Missing: true}
	}
	f, err := c.begin(ctx, "egress.lookup", q.Type+" "+name)
	if err != nil {
		return sandbox.Answer{Refused: true}
	}
	defer f.cancel(nil)
	t := policy.Target{Host: name}
	if q.Type == "SRV" {
		// A rule for example.com also allows a query for _service._tcp.example.com.
		t.Host = serviceLabels.ReplaceAllString(name, "")
	}
	v := c.gate.byName(c.policy(), t)
	f.event.By = v.By
	if f.record(denied(v)) != nil {
		return sandbox.Answer{Refused: q.Type != "A"}
	}
	if v.Rule != nil && v.Rule.Webhook != "" || v.Inspect && q.Type == "A" {
		// The host of a rule with a webhook need not exist.
		return answer
	}
	ctx, cancel := context.WithTimeout(f.ctx, lookupTimeout)
	defer cancel()
	if q.Type == "A" {
		_, err = c.gate.resolve(ctx, name)
		return sandbox.Answer{Missing: err == errNoSuchHost}
	}
	if c.gate.staticAddresses(name) == nil {
		answer.Records, err = c.gate.records(ctx, absolute(name), q.Type)
	}
	return sandbox.Answer{
		Records: answer.Records[:min(len(answer.Records), maxRecords)],
		Refused: err != nil && lookupFailed(err) != errNoSuchHost,
	}
}

func (g *Gate) records(ctx context.Context, name, kind string) (records []sandbox.Record, _ error) {
	switch resolver := g.cfg.resolver; kind {
	case "TXT":
		texts, err := resolver.LookupTXT(ctx, name)
		for _, text := range texts {
			records = append(records, sandbox.Record{Text: text})
		}
		return records, err
	case "MX":
		hosts, err := resolver.LookupMX(ctx, name)
		for _, mx := range hosts {
			records = append(records, sandbox.Record{Target: mx.Host, Priority: mx.Pref})
		}
		return records, err
	case "SRV":
		_, services, err := resolver.LookupSRV(ctx, "", "", name)
		for _, srv := range services {
			records = append(
				records,
				sandbox.Record{Target: srv.Target, Priority: srv.Priority, Weight: srv.Weight, Port: srv.Port},
			)
		}
		return records, err
	default:
		target, err := resolver.LookupCNAME(ctx, name)
		if cmp.Or(target, name) != name {
			records = []sandbox.Record{{Target: target}}
		}
		return records, err
	}
}
