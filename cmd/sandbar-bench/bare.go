package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/storage"
	"github.com/sandbar-edge/sandbar/vms"
)

// bareMachine starts a VM directly from this process, without a node.
func bareMachine(ctx context.Context, driver string, gate vms.Gate) (_ *vms.Machine, stop func(), _ error) {
	dir, err := os.MkdirTemp("", "sandbar-bench-")
	if err != nil {
		return nil, nil, err
	}
	pool, err := vms.Open(ctx, vms.Config{
		Driver: driver, Dir: dir, MemoryLimit: 1 << 30, OpenBaseSnapshot: storage.OpenBaseSnapshot,
		DiskFree: func() int64 { return 1 << 40 }, Log: slog.Default(),
	})
	if err != nil {
		return nil, nil, errors.Join(err, os.RemoveAll(dir))
	}
	m := pool.NewMachine(vms.Options{
		Owned: ctx, Gate: gate, Starting: func() error {
			return nil
		}, Changed: func(sandbox.Change) {}, Lost: func() {},
		Spec: func() sandbox.Spec { return sandbox.DefaultSpec().Merge(sandbox.Spec{Size: "nano"}) },
	})
	m.Use(storage.Scratch())
	return m, func() {
		m.Close(sandbox.ErrShuttingDown)
		pool.Close()
		os.RemoveAll(dir)
	}, nil
}

// noGate stands in for the egress gate. It only copies a guest's bytes to and from a loopback port.
type noGate struct{ authority []byte }

func (g noGate) Authorities() []byte                                   { return g.authority }
func (noGate) Lookup(context.Context, sandbox.Question) sandbox.Answer { return sandbox.Answer{} }

func (noGate) Connect(_ context.Context, conn sandbox.Duplex, _ string, port int) error {
	up, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return err
	}
	defer up.Close()
	go io.Copy(conn, up)
	_, err = io.Copy(up, conn)
	return err
}
