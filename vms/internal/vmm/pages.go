package vmm

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/prometheus/procfs"
)

// The bits of a page's entry in /proc/PID/pagemap.
const (
	pagePresent = 1 << 63
	pageSwapped = 1 << 62
	pageOfFile  = 1 << 61
)

// copyChangedPages writes the pages that a process has changed in its private mapping of a
// file to a copy of that file.
func copyChangedPages(pid int, mapped, to string) error {
	proc, _ := procfs.NewProc(pid)
	mappings, err := proc.ProcMaps()
	info, err2 := os.Stat(mapped)
	if err := errors.Join(err, err2); err != nil {
		return err
	}
	var c pageCopier
	var failures [3]error
	c.pagemap, failures[0] = os.Open(fmt.Sprintf("/proc/%d/pagemap", pid))
	c.memory, failures[1] = os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	c.to, failures[2] = os.OpenFile(to, os.O_RDWR, 0)
	defer closeAll(nil, []*os.File{c.pagemap, c.memory, c.to})
	if err := errors.Join(failures[:]...); err != nil {
		return err
	}
	var found int64
	for _, m := range mappings {
		size := int64(m.EndAddr - m.StartAddr)
		if m.Inode == info.Sys().(*syscall.Stat_t).Ino && m.Perms.Write &&
			m.Offset+size <= info.Size() {
			found += size
			if c.copy(int64(m.StartAddr), m.Offset, size) != nil {
				return c.err
			}
		}
	}
	if found != info.Size() {
		return fmt.Errorf("the VMM maps %d bytes of its guest's %d", found, info.Size())
	}
	return nil
}

type pageCopier struct {
	pagemap, memory, to *os.File
	err                 error
}

func (c *pageCopier) copy(address, offset, size int64) error {
	const step = 1 << 20
	page := int64(os.Getpagesize())
	entries := make([]byte, 8*step/page)
	data := make([]byte, step)
	changed := func(i int64) bool {
		entry := binary.NativeEndian.Uint64(entries[8*i:])
		return entry&(pagePresent|pageSwapped) != 0 && entry&pageOfFile == 0
	}
	for done := int64(0); done < size && c.err == nil; done += step {
		pages := min(step, size-done) / page
		_, c.err = c.pagemap.ReadAt(entries[:8*pages], (address+done)/page*8)
		if c.err != nil || bytes.Count(entries, []byte{0}) == len(entries) {
			continue
		}
		for first := int64(0); first < pages && c.err == nil; first++ {
			end := first
			for end < pages && changed(end) {
				end++
			}
			run := data[:(end-first)*page]
			at := done + first*page
			_, c.err = c.memory.ReadAt(run, address+at)
			if c.err == nil {
				_, c.err = c.to.WriteAt(run, offset+at)
			}
			first = end
		}
	}
	return c.err
}
