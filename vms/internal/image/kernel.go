package image

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/pierrec/lz4/v4"

	"github.com/sandbar-edge/sandbar/vms/internal/layout"
)

// wantedModules are loaded in every guest, each after the modules that it depends on.
var wantedModules = strings.Fields("virtio_mmio virtio_blk virtio_console virtio_balloon " +
	"vmw_vsock_virtio_transport ext4 fuse overlay crc32c_generic iptable_nat xt_REDIRECT xt_tcpudp")

// writeKernel makes an image's Kernel and Modules from an unpacked kernel package.
func writeKernel(unpacked, dir string) error {
	found, _ := filepath.Glob(filepath.Join(unpacked, "boot", "vmlinuz-*"))
	if len(found) != 1 {
		return fmt.Errorf("the kernel's package has %d kernels", len(found))
	}
	kernel, err := os.ReadFile(found[0])
	if err == nil && runtime.GOARCH == "amd64" {
		kernel, err = unpackBzImage(kernel)
	}
	if err != nil {
		return err
	}
	modules, err := collectModules(unpacked)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(dir, Kernel), kernel, 0o644),
		os.WriteFile(filepath.Join(dir, Modules), archive(layout.Modules, modules...), 0o644),
	)
}

// unpackBzImage follows the x86 boot protocol to the payload: an ELF file in LZ4, and its size.
func unpackBzImage(image []byte) ([]byte, error) {
	if len(image) < 0x250 || string(image[0x202:0x206]) != "HdrS" {
		return nil, errors.New("the kernel is not a bzImage")
	}
	start := (int(image[0x1f1])+1)*512 + int(binary.LittleEndian.Uint32(image[0x248:]))
	end := start + int(binary.LittleEndian.Uint32(image[0x24c:])) - 4
	if end < start || end+4 > len(image) {
		return nil, errors.New("the kernel is cut short")
	}
	kernel := make([]byte, binary.LittleEndian.Uint32(image[end:]))
	if _, err := io.ReadFull(lz4.NewReader(bytes.NewReader(image[start:end])), kernel); err != nil {
		return nil, fmt.Errorf("unpack the kernel: %w", err)
	}
	return kernel, nil
}

// collectModules skips a name that has no file, since the kernel then has it built in.
func collectModules(unpacked string) (ordered []member, err error) {
	paths := map[string]string{}
	filepath.WalkDir(unpacked, func(path string, entry fs.DirEntry, _ error) error {
		if name, ok := strings.CutSuffix(filepath.Base(path), ".ko"); ok {
			paths[strings.ReplaceAll(name, "-", "_")] = path
		}
		return nil
	})
	var add func(name string)
	add = func(name string) {
		name = strings.ReplaceAll(name, "-", "_")
		path := paths[name]
		delete(paths, name)
		if path == "" || err != nil {
			return
		}
		var data []byte
		var needs []string
		if data, err = os.ReadFile(path); err == nil {
			needs, err = dependencies(data)
		}
		for _, need := range needs {
			add(need)
		}
		ordered = append(ordered, member{fmt.Sprintf("%03d-%s", len(ordered), name), data})
	}
	for _, name := range wantedModules {
		add(name)
	}
	return ordered, err
}

func dependencies(module []byte) ([]string, error) {
	file, err := elf.NewFile(bytes.NewReader(module))
	if err != nil || file.Section(".modinfo") == nil {
		return nil, errors.Join(errors.New("a kernel module is malformed"), err)
	}
	info, err := file.Section(".modinfo").Data()
	_, list, _ := strings.Cut("\x00"+string(info), "\x00depends=")
	list, _, _ = strings.Cut(list, "\x00")
	return strings.Split(list, ","), err
}

// HasFUSE reports whether an image has the kernel module for FUSE. The images of the first release do not.
func HasFUSE(dir string) bool {
	modules, _ := os.ReadFile(filepath.Join(dir, Modules))
	return bytes.Contains(modules, []byte("-fuse\x00"))
}
