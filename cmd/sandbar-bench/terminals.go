//lint:file-ignore SA1019 nhooyr.io/websocket marks all of itself deprecated, for a new import path.

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"nhooyr.io/websocket"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// echoer is a command that prints a dot, and then echoes each key.
const echoer = "stty raw -echo; printf .; exec cat"

func terminalsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:       "terminals DRIVER...",
		Short:     "Measure a terminal's echo with each driver, and many viewers with the first",
		Args:      vmsCommand().Args,
		ValidArgs: vmsCommand().ValidArgs,
	}
	viewers := cmd.Flags().Int("viewers", 1000, "of one session")
	cmd.RunE = func(cmd *cobra.Command, drivers []string) error {
		for _, driver := range drivers {
			fmt.Println(driver + ":")
			if err := withVMs(cmd.Context(), driver, 0, func(n vmNode) error { return n.echo(driver) }); err != nil {
				return fmt.Errorf("%s: %w", driver, err)
			}
		}
		return manyViewers(cmd.Context(), drivers[0], *viewers)
	}
	return cmd
}

// An echo sends a key, unless the key is empty, and returns the output that comes back.
type echo func(key []byte) ([]byte, error)

// bareEcho starts a VM directly from this process, so that keys go straight to the driver's channel.
func bareEcho(ctx context.Context, driver string) (_ echo, stop func(), _ error) {
	m, stop, err := bareMachine(ctx, driver, noGate{})
	if err != nil {
		return nil, nil, err
	}
	id, err := m.StartTerminal(ctx, sandbox.Exec{Command: echoer}, sandbox.Window{Cols: 80, Rows: 24})
	if err != nil {
		stop()
		return nil, nil, err
	}
	printed := make(chan []byte, 1)
	go func() {
		defer close(printed)
		for log, err := (sandbox.Log{}), error(nil); err == nil; log, err = m.Take(ctx, id, log.End(), true) {
			for _, output := range log.Outputs {
				printed <- output.Data
			}
		}
	}()
	return func(key []byte) ([]byte, error) {
		go m.Write(ctx, id, key, false) // If this write fails, the reader fails too.
		return <-printed, nil
	}, stop, nil
}

func (n vmNode) echo(driver string) error {
	bare, stop, err := bareEcho(n.ctx, driver)
	if err != nil {
		return err
	}
	defer stop()
	if err := n.JSON(n.ctx, "PUT", lab.SandboxPath("a")+"/terminals/main", map[string]string{"command": echoer},
		nil); err != nil {
		return err
	}
	socket, err := n.Socket(n.ctx, lab.SandboxPath("a")+"/terminal")
	if err != nil {
		return err
	}
	defer socket.CloseNow()
	whole := func(key []byte) (data []byte, err error) {
		kind := websocket.MessageText
		err = socket.Write(n.ctx, websocket.MessageBinary, key)
		for err == nil && kind == websocket.MessageText {
			kind, data, err = socket.Read(n.ctx)
		}
		return data, err
	}
	var times [2]timings
	for i := range 1101 {
		for j, echo := range []echo{bare, whole} {
			key := []byte{byte('a' + i%26)}
			got := []byte(nil)
			for i == 0 && !bytes.HasSuffix(got, []byte(".")) && err == nil {
				got, err = echo(nil)
			}
			time.Sleep(10 * time.Millisecond)
			if err := errors.Join(err, times[j].measure(func() (err error) {
				got, err = echo(key)
				return err
			})); err != nil || !bytes.Equal(got, key) {
				return errors.Join(err, fmt.Errorf("%q came back as %q", key, got))
			}
		}
	}
	low := times[0][101:]
	high := times[1][101:]
	fmt.Printf(
		"  an echo takes %.2f ms through a WebSocket, and %.2f ms on the bare channel: %.2f ms more, or %.2f times; "+
			"p99 %.2f and %.2f ms\n",
		high.quantile(
			0.5,
		),
		low.quantile(0.5),
		high.quantile(0.5)-low.quantile(0.5),
		high.quantile(0.5)/low.quantile(0.5),
		high.quantile(0.99),
		low.quantile(0.99),
	)
	return nil
}

// manyViewers has many clients watch one session, through a node that does not own the sandbox.
func manyViewers(ctx context.Context, driver string, viewers int) error {
	dir, err := os.MkdirTemp("", "sandbar-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	c := lab.New(sandbarPath, dir, os.Stderr)
	for _, name := range []string{"owner", "entry"} {
		address, err := lab.FreeAddress()
		if err != nil {
			return err
		}
		defer c.Add(name, name, address).Stop(syscall.SIGTERM)
	}
	entry := c.Nodes[1]
	c.Nodes[0].Flags = []string{"--vm-driver", driver, "--warm-vms", "0"}
	// The program prints lines of 400 bytes, 50 a second, for 30 s.
	const lines, printer = 1500, `stty raw -echo; read -rn 1; exec python3 -Suc 'import os, time
start = time.monotonic()
for i in range(1500): time.sleep(max(start + i / 50 - time.monotonic(), 0)); os.write(1, b"%0398d\r\n" % i)'`
	if err = c.Up(ctx); err == nil {
		err = entry.JSON(ctx, "PUT", lab.SandboxPath("a")+"/terminals/main", map[string]string{"command": printer}, nil)
	}
	// Delete the sandbox, because the last node to stop would have no quorum with which to save it.
	defer entry.JSON(ctx, "DELETE", lab.SandboxPath("a"), nil, nil)
	before, failure := settledMemory(ctx, entry)
	sockets := make([]*websocket.Conn, viewers)
	if err = errors.Join(err, failure); err == nil {
		err = each(viewers, 8, func(i int) (err error) {
			if sockets[i], err = entry.Socket(ctx, lab.SandboxPath("a")+"/terminal?mode=watch"); err == nil {
				_, _, err = sockets[i].Read(ctx) // The first message is the screen.
			}
			return err
		})
	}
	after, failure := settledMemory(ctx, entry)
	streams, unknown := entry.Metric(ctx, "sandbar_terminal_streams")
	if err := errors.Join(err, failure, unknown); err != nil {
		return err
	}
	fmt.Printf(
		"%d viewers through another node, with streams between the two: %.0f\n  an idle one costs %.1f KiB\n",
		viewers,
		streams,
		(after-before)/1024/float64(viewers),
	)

	want := crc32.NewIEEE()
	began := time.Now()
	for i := range lines {
		fmt.Fprintf(want, "%0398d\r\n", i)
	}
	response, err := entry.Send(ctx, "POST", lab.SandboxPath("a")+"/terminals/main/input", bytes.NewReader([]byte("x")))
	if err != nil {
		return err
	}
	response.Body.Close()
	err = each(viewers, viewers, func(i int) error {
		for got := crc32.NewIEEE(); ; {
			kind, data, err := sockets[i].Read(ctx)
			if kind == websocket.MessageBinary {
				got.Write(data)
			} else if err != nil && got.Sum32() != want.Sum32() {
				return fmt.Errorf("it did not get every byte: %w", err)
			} else if err != nil {
				return nil
			}
		}
	})
	if err == nil {
		fmt.Printf("  at 20 KB/s for 30 s, all had every byte after %.1f s\n", time.Since(began).Seconds())
	}
	return err
}

// settledMemory waits a moment, and returns a node's resident memory, including any garbage.
func settledMemory(ctx context.Context, n *lab.Node) (float64, error) {
	time.Sleep(3 * time.Second)
	return n.Metric(ctx, "process_resident_memory_bytes")
}
