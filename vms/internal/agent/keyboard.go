package agent

import (
	"bytes"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxLine is the longest line that a terminal keeps.
	maxLine = 4095
	// Setting a signal's key to hidden disables that key, because gVisor handles a line feed before it looks for signal
	// keys.
	hidden = '\n'
	// A flush ends after emptyReads empty reads in a row. One is too few, because an unread Ctrl-D also reads as empty.
	emptyReads = 16
)

var signalKeys = [...]int{unix.VINTR, unix.VQUIT, unix.VSUSP}

// A keyboard types into a gVisor terminal, and corrects where that differs from Linux. In gVisor, Ctrl-U does nothing,
// and a signal's key waits behind an unread line and discards no input. In the release of July 2024 the key also
// remains as input, and sends its signal even in raw mode.
//
// Only the terminal knows which group to signal, so the key must still go through it.
type keyboard struct {
	master *os.File
	// slave is the path of the terminal's other end. It is opened only briefly, because an open slave keeps the
	// terminal from ending.
	slave string

	mu sync.Mutex
	// keys are what the signals' keys were before they were hidden.
	keys [len(signalKeys)]byte
	// unfinished counts the bytes typed since the last Enter.
	unfinished int
}

// write types data, and returns how much it typed before the deadline. The caller sets the same deadline on the master.
func (k *keyboard) write(data []byte, deadline time.Time) (n int, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !slices.ContainsFunc(data, func(b byte) bool { return b < ' ' || b == 0x7f }) {
		return k.text(data)
	}
	for n < len(data) && err == nil {
		if n > 0 && time.Now().After(deadline) {
			return n, os.ErrDeadlineExceeded
		}
		part := data[n:min(n+maxLine, len(data))]
		var settings *unix.Termios
		if settings, err = k.prepare(part); err != nil {
			break
		}
		run := slices.IndexFunc(part, func(b byte) bool { return signals(settings, b) || killsLine(settings, b) })
		if run < 0 {
			run = len(part)
		}
		if run > 0 {
			run, err = k.text(part[:run])
		} else if err = k.press(settings, part[0], deadline); err == nil {
			run = 1
		}
		n += run
	}
	return n, err
}

func has(settings *unix.Termios, flags uint32) bool { return settings.Lflag&flags == flags }

func signals(settings *unix.Termios, key byte) bool {
	return has(settings, unix.ISIG) && key != 0 && key != hidden &&
		slices.ContainsFunc(signalKeys[:], func(at int) bool { return settings.Cc[at] == key })
}

func killsLine(settings *unix.Termios, key byte) bool {
	return has(settings, unix.ICANON) && key != 0 && settings.Cc[unix.VKILL] == key
}

// prepare looks at each signal key that occurs in data. It hides the key if the terminal should now treat it as plain
// input, and restores it otherwise. It returns the resulting settings.
//
// A setting that a program changes between the read and the write here is overwritten. A key is therefore restored only
// when it is next needed, and not right after it was typed, when the program is likely to change settings.
func (k *keyboard) prepare(data []byte) (settings *unix.Termios, _ error) {
	err := control(k.master, func(fd int) (err error) {
		if settings, err = unix.IoctlGetTermios(fd, unix.TCGETS); err != nil {
			return err
		}
		was := *settings
		for i, at := range signalKeys {
			key := settings.Cc[at]
			if key == hidden {
				key = k.keys[i]
			}
			if bytes.IndexByte(data, key) < 0 {
				continue
			}
			settings.Cc[at] = key
			if !signals(settings, key) {
				k.keys[i] = key
				settings.Cc[at] = hidden
			}
		}
		if *settings == was {
			return nil
		}
		return unix.IoctlSetTermios(fd, unix.TCSETS, settings)
	})
	return settings, err
}

func (k *keyboard) text(data []byte) (int, error) {
	n, err := k.master.Write(data)
	end := max(bytes.LastIndexByte(data[:n], '\r'), bytes.LastIndexByte(data[:n], '\n'))
	if end >= 0 {
		k.unfinished = 0
	}
	k.unfinished = min(k.unfinished+n-end-1, maxLine)
	return n, err
}

func (k *keyboard) press(settings *unix.Termios, key byte, deadline time.Time) error {
	if !signals(settings, key) {
		return k.eraseLine(settings)
	}
	slave, err := unix.Open(k.slave, unix.O_RDWR|unix.O_NOCTTY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil { // the sandbox has broken its /dev
		_, err = k.master.Write([]byte{key})
		return err
	}
	defer unix.Close(slave)
	discard := !has(settings, unix.NOFLSH)
	if discard {
		if err := flush(slave, deadline); err != nil {
			return err
		}
		if err := k.eraseLine(settings); err != nil {
			return err
		}
	}
	if has(settings, unix.ICANON) {
		if has(settings, unix.ECHO|unix.ECHOCTL) {
			unix.Write(slave, []byte{'^', key ^ 0x40, ' ', ' '}) // erasing the key takes two columns
		}
		_, err = k.master.Write([]byte{key, settings.Cc[unix.VERASE]})
	} else {
		_, err = k.master.Write([]byte{key})
		if err == nil && discard {
			flush(slave, deadline) // unless the program is quicker
		}
	}
	return err
}

func (k *keyboard) eraseLine(settings *unix.Termios) error {
	if has(settings, unix.ICANON) && k.unfinished > 0 { // gVisor fails an empty write
		if _, err := k.master.Write(bytes.Repeat([]byte{settings.Cc[unix.VERASE]}, k.unfinished)); err != nil {
			return err
		}
	}
	k.unfinished = 0
	return nil
}

// flush discards the terminal's unread input by reading it, because the gVisor of July 2024 has no TCFLSH.
func flush(slave int, deadline time.Time) error {
	buffer := make([]byte, maxLine)
	for empty := 0; empty < emptyReads; empty++ {
		n, _ := unix.Read(slave, buffer)
		if n > 0 && time.Now().After(deadline) {
			return os.ErrDeadlineExceeded
		}
		if n > 0 {
			empty = 0
		}
	}
	return nil
}
