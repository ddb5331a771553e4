package agent

import (
	"encoding/binary"
	"encoding/hex"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// gVisor saves a TCP connection that is in the middle of its handshake, and then hangs as it restores it: it waits
// there for connections that it has yet to restore. So a frozen guest must have none.

// handshakeTimeout allows for one retransmission of a dropped SYN, which takes a second.
const handshakeTimeout = 1300 * time.Millisecond

// The states in /proc/net/tcp.
const established, synSent, listening = "01", "02", "0A"

type tcpSocket struct {
	local, remote netip.AddrPort
	state         string
}

// tcpSockets lists the sockets that belong to a process. A connection is missing until its listener has accepted it.
func tcpSockets() (all []tcpSocket) {
	for _, file := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		text, _ := os.ReadFile(file)
		for line := range strings.Lines(string(text)) {
			if fields := strings.Fields(line); len(fields) > 3 {
				all = append(all, tcpSocket{parseAddress(fields[1]), parseAddress(fields[2]), fields[3]})
			}
		}
	}
	return all
}

// parseAddress parses an address in the form of /proc/net/tcp: hexadecimal words in the processor's byte order, and
// then the port.
func parseAddress(text string) netip.AddrPort {
	host, port, _ := strings.Cut(text, ":")
	raw, _ := hex.DecodeString(host)
	for word := range slices.Chunk(raw, 4) {
		slices.Reverse(word)
	}
	address, _ := netip.AddrFromSlice(raw)
	number, _ := strconv.ParseUint(port, 16, 16)
	return netip.AddrPortFrom(address.Unmap(), uint16(number))
}

func isConnecting(s tcpSocket) bool { return s.state == synSent }

// settleHandshakes waits for the handshakes in progress to finish. Any that remain are waiting for a listener that has
// dropped them, and are refused. If that fails too, the guest may not wake, and then boots from its files.
func settleHandshakes() {
	if sockets := awaitHandshakes(); sockets != nil {
		refuseHandshakes(sockets)
		awaitHandshakes()
	}
}

// awaitHandshakes returns nil once no handshake is in progress. After handshakeTimeout it returns all sockets.
func awaitHandshakes() []tcpSocket {
	for deadline := time.Now().Add(handshakeTimeout); ; time.Sleep(10 * time.Millisecond) {
		sockets := tcpSockets()
		if !slices.ContainsFunc(sockets, isConnecting) {
			return nil
		}
		if time.Now().After(deadline) {
			return sockets
		}
	}
}

func refuseHandshakes(sockets []tcpSocket) {
	visible := map[tcpSocket]bool{}
	var listeners []netip.AddrPort
	for _, s := range sockets {
		visible[s] = true
		if s.state == listening {
			listeners = append(listeners, s.local)
		}
	}
	for _, s := range sockets {
		switch {
		case isConnecting(s): // /proc does not show the peer, so try every listener
			for _, peer := range listeners {
				if peer.Addr().IsUnspecified() {
					peer = netip.AddrPortFrom(s.local.Addr(), peer.Port())
				}
				refuse(s.local, peer)
				refuse(peer, s.local)
			}
		case s.state == established && !visible[tcpSocket{s.remote, s.local, established}]:
			refuse(s.remote, s.local) // the listener's half may still be in its handshake
		}
	}
}

// refuse tells a socket by ICMP that its peer's port is unreachable, which ends a handshake and nothing else.
func refuse(local, remote netip.AddrPort) {
	if local.Addr().Is4() != remote.Addr().Is4() {
		return
	}
	ports := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, local.Port()), remote.Port())
	quoted := slices.Concat(local.Addr().AsSlice(), remote.Addr().AsSlice(), ports, make([]byte, 4))
	var fd int
	var err error
	var message []byte
	var to unix.Sockaddr
	if local.Addr().Is4() {
		fd, err = unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMP)
		ipHeader := []byte{0x45, 0, 0, 28, 0, 0, 0, 0, 64, unix.IPPROTO_TCP, 0, 0}
		message = slices.Concat([]byte{3, 3, 0, 0, 0, 0, 0, 0}, ipHeader, quoted)
		to = &unix.SockaddrInet4{Addr: local.Addr().As4()}
		binary.BigEndian.PutUint16(message[2:], checksum(message))
	} else { // the kernel adds the checksum for ICMPv6
		fd, err = unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
		ipHeader := []byte{0x60, 0, 0, 0, 0, 8, unix.IPPROTO_TCP, 64}
		message = slices.Concat([]byte{1, 4, 0, 0, 0, 0, 0, 0}, ipHeader, quoted)
		to = &unix.SockaddrInet6{Addr: local.Addr().As16()}
	}
	if err == nil {
		unix.Sendto(fd, message, 0, to) // if that fails, the handshake stays
		unix.Close(fd)
	}
}

// checksum returns the Internet checksum of an even number of bytes.
func checksum(data []byte) uint16 {
	var sum uint32
	for pair := range slices.Chunk(data, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
