package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
)

func filesCommand() *cobra.Command {
	return onNode(
		"files",
		"Move a 1 GiB file, and write into a workspace of 50,000 files",
		func(ctx context.Context, s *server) error {
			return errors.Join(largeFile(ctx, s), crowdedWorkspace(ctx, s))
		},
	)
}

func transfer(ctx context.Context, s *server, method, path string, in io.Reader, out io.Writer) error {
	response, err := s.Send(ctx, method, path, in)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	_, err = io.Copy(out, response.Body)
	return err
}

func largeFile(ctx context.Context, s *server) error {
	node, err := procfs.NewProc(s.cmd.Process.Pid)
	if err != nil {
		return err
	}
	before, _ := node.NewStatus()
	path := lab.FilePath("large", "files", "random.bin")
	sent := sha256.New()
	got := sha256.New()
	started := time.Now()
	if err := transfer(ctx, s, "PUT", path, io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{}), 1<<30), sent),
		io.Discard); err != nil {
		return err
	}
	stored := time.Now()
	if err := transfer(ctx, s, "GET", path, nil, got); err != nil {
		return err
	}
	if !bytes.Equal(sent.Sum(nil), got.Sum(nil)) {
		return errors.New("the file came back changed")
	}
	after, err := node.NewStatus()
	fmt.Printf("1 GiB of random bytes came back exact: in at %.0f MiB/s, out at %.0f MiB/s, peak memory +%d MiB\n",
		1024/stored.Sub(started).Seconds(), 1024/time.Since(stored).Seconds(), (after.VmHWM-before.VmRSS)>>20)
	return err
}

// crowdedWorkspace times writes in a workspace with many files. All the files are in the directory that is written to,
// which is the most costly case.
func crowdedWorkspace(ctx context.Context, s *server) error {
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for i := range 50_000 {
		name := fmt.Sprintf("file-%d.txt", i)
		out.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(name))})
		out.Write([]byte(name))
	}
	out.Close()
	if err := transfer(ctx, s, "PUT", lab.FilePath("crowded", "archive", ""), &archive, io.Discard); err != nil {
		return err
	}
	writes := map[string]*timings{"empty": {}, "crowded": {}}
	for i := range 500 {
		for name, t := range writes {
			file := "file.txt"
			if name == "crowded" {
				file = fmt.Sprintf("file-%d.txt", i*97)
			}
			err := t.measure(func() error {
				return transfer(
					ctx,
					s,
					"PUT",
					lab.FilePath(name, "files", file),
					strings.NewReader(fmt.Sprint("version ", i)),
					io.Discard,
				)
			})
			if err != nil {
				return err
			}
		}
	}
	empty := writes["empty"].quantile(0.5)
	crowded := writes["crowded"].quantile(0.5)
	fmt.Printf(
		"A confirmed write, median: %.2f ms alone, %.2f ms among 50,000 files; ratio %.2f\n",
		empty,
		crowded,
		crowded/empty,
	)
	return nil
}
