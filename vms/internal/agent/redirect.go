package agent

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"net/netip"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// The guest's kernel redirects outgoing traffic to the agent. This uses the legacy iptables interface, the only one
// that gVisor also has. The types here are those of linux/netfilter_ipv4/ip_tables.h on a 64-bit little-endian machine.

// egressPort is where the agent listens. It lies above Linux's range of ephemeral ports.
const egressPort = 65053

const (
	optionTable       = 64 // IPT_SO_GET_INFO and IPT_SO_SET_REPLACE
	optionOriginalDst = 80
)

type tableInfo struct {
	Name                 [32]byte
	Hooks                uint32
	Starts, Policies     [5]uint32
	Entries, EntriesSize uint32
}

type tableHeader struct {
	Name                        [32]byte
	Hooks, Entries, EntriesSize uint32
	Starts, Policies            [5]uint32
	OldEntries                  uint32
	OldCounters                 uint64
}

type entryHeader struct {
	_, To, _, ToMask [4]byte
	_                [64]byte
	Protocol         uint16
	_                [6]byte
	Target, Next     uint16
	_                [20]byte
}

func packed(to []byte, value any) []byte {
	to, _ = binary.Append(to, binary.LittleEndian, value) // each is of a fixed size
	return to
}

// extension encodes an iptables match or target.
func extension(name string, settings any) []byte {
	data := packed(make([]byte, 32), settings)
	data = append(data, make([]byte, -len(data)&7)...)
	binary.LittleEndian.PutUint16(data, uint16(len(data)))
	copy(data[2:], name)
	return data
}

func natTable() (header tableHeader, entries []byte) {
	add := func(e entryHeader, match, target []byte) {
		e.Target = uint16(binary.Size(e) + len(match))
		e.Next = e.Target + uint16(len(target))
		entries = append(append(packed(entries, e), match...), target...)
		header.Entries++
	}
	port := uint32(bits.ReverseBytes16(egressPort))
	accept := extension("", int32(-2))
	redirect := extension("REDIRECT", []uint32{1, unix.NF_NAT_RANGE_PROTO_SPECIFIED, 0, 0, port<<16 | port})
	for _, hook := range []int{unix.NF_INET_PRE_ROUTING, unix.NF_INET_LOCAL_IN, unix.NF_INET_LOCAL_OUT,
		unix.NF_INET_POST_ROUTING} {
		header.Hooks = header.Hooks | 1<<hook
		header.Starts[hook] = uint32(len(entries))
		if hook == unix.NF_INET_LOCAL_OUT {
			add(entryHeader{To: [4]byte{127}, ToMask: [4]byte{255}}, nil, accept)
			add(entryHeader{To: layout.Address, ToMask: [4]byte{255, 255, 255, 255}}, nil, accept)
			add(entryHeader{Protocol: unix.IPPROTO_TCP}, nil, redirect)
			add(entryHeader{Protocol: unix.IPPROTO_UDP}, extension("udp", []uint16{0, 65535, 53, 53, 0}), redirect)
		}
		header.Policies[hook] = uint32(len(entries))
		add(entryHeader{}, nil, accept)
	}
	add(entryHeader{}, nil, extension("ERROR", [30]byte{'E', 'R', 'R', 'O', 'R'}))
	header.Name = [32]byte{'n', 'a', 't'}
	header.EntriesSize = uint32(len(entries))
	return header, entries
}

func getOption[T any](fd, option int, value *T) error {
	size := uint32(unsafe.Sizeof(*value))
	_, _, errno := unix.Syscall6(
		unix.SYS_GETSOCKOPT,
		uintptr(fd),
		unix.SOL_IP,
		uintptr(option),
		uintptr(unsafe.Pointer(value)),
		uintptr(unsafe.Pointer(&size)),
		0,
	)
	if errno != 0 {
		return errno
	}
	return nil
}

// redirect sends TCP, and DNS over UDP, to egressPort unless it is for the guest itself.
func redirect() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_RAW)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	header, entries := natTable()
	old := tableInfo{Name: header.Name}
	if err := getOption(fd, optionTable, &old); err != nil {
		return fmt.Errorf("read the nat table: %w", err)
	}
	var pinner runtime.Pinner
	defer pinner.Unpin()
	counters := &make([][2]uint64, old.Entries+1)[0]
	pinner.Pin(counters)
	header.OldEntries = old.Entries
	header.OldCounters = uint64(uintptr(unsafe.Pointer(counters)))
	return unix.SetsockoptString(fd, unix.SOL_IP, optionTable, string(append(packed(nil, header), entries...)))
}

// routeEverywhere adds a default route. Without one, Linux would refuse a connection before it reached the NAT table.
func routeEverywhere() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	anywhere := unix.RawSockaddrInet4{Family: unix.AF_INET}
	route := struct { // rtentry
		_                 uint64
		to, gateway, mask unix.RawSockaddrInet4
		flags             uint16
		_                 [3]uint64
		device            *byte
		_                 [3]uint64
	}{to: anywhere, mask: anywhere, flags: unix.RTF_UP, device: &[]byte("lo\x00")[0]}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCADDRT, uintptr(unsafe.Pointer(&route)))
	if errno != 0 {
		return fmt.Errorf("add a default route: %w", errno)
	}
	return nil
}

// originalDestination returns the address that a redirected connection was meant for.
func originalDestination(fd int) (netip.AddrPort, error) {
	var to unix.RawSockaddrInet4
	err := getOption(fd, optionOriginalDst, &to)
	if err == nil && to.Addr[0] == 127 {
		err = errors.New("it was not redirected")
	}
	return netip.AddrPortFrom(netip.AddrFrom4(to.Addr), bits.ReverseBytes16(to.Port)), err
}
