package main

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"math"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

const (
	// As PostgreSQL's own image does, a new sandbox makes its database and then serves that.
	makeDatabase  = "initdb --auth trust >/dev/null"
	serveDatabase = "pg_ctl start --silent --timeout 600 --log $PGDATA/log --options '-k /tmp'"
	query, answer = "psql -h 127.0.0.1 -Atc 'select 6 * 7'", "42"
	// The second image's own layer is random, so that compression does not flatter it.
	differenceBytes = 16 << 20
)

// A templateBench has the images db:1 and db:2 in a registry.
type templateBench struct{ registry string }

func measureTemplates(ctx context.Context, driver, root string) error {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	b := templateBench{server.Listener.Addr().String()}
	if err := b.push(root); err != nil {
		return fmt.Errorf("--postgres: %w", err)
	}
	if err := withVMs(ctx, driver, 0, b.sharing, b.hotStarts, vmNode.sustained); err != nil {
		return err
	}
	return withVMs(ctx, driver, 1, b.pooled)
}

func (b templateBench) push(root string) error {
	base, err := tarball.LayerFromFile(root, tarball.WithCompressedCaching)
	if err != nil {
		return err
	}
	var own bytes.Buffer
	out := tar.NewWriter(&own)
	out.WriteHeader(&tar.Header{Name: "bin.dat", Mode: 0o644, Size: differenceBytes})
	io.CopyN(out, rand.Reader, differenceBytes)
	out.Close()
	image, err := mutate.ConfigFile(
		empty.Image,
		&v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: v1.Config{
			User: "postgres",
			Env:  []string{"PATH=/usr/lib/postgresql/15/bin:/usr/bin", "PGDATA=/var/lib/postgresql/data"},
		}},
	)
	for i, layer := range []v1.Layer{base, static.NewLayer(own.Bytes(), types.DockerUncompressedLayer)} {
		if err == nil {
			image, err = mutate.AppendLayers(image, layer)
		}
		if tag, _ := name.NewTag(fmt.Sprint(b.registry, "/db:", i+1)); err == nil {
			err = remote.Write(tag, image)
		}
	}
	return err
}

func (b templateBench) build(n vmNode, template, image string, app sandbox.Application) error {
	return n.JSON(n.ctx, "POST", "/v1/templates/"+template+"/builds", sandbox.Build{
		Image:       b.registry + "/" + image,
		Registries:  []sandbox.Registry{{Host: b.registry, PlainHTTP: true}},
		Size:        "xs",
		Application: app,
	}, nil)
}

func (b templateBench) buildHot(n vmNode) error {
	return b.build(n, "hot", "db:1", sandbox.Application{
		Start: &sandbox.Exec{
			Command: makeDatabase + " && " + serveDatabase,
		},
		Ready: &sandbox.Readiness{Command: "test -e $PGDATA/log && " + query, TimeoutMs: 900_000},
	})
}

// storedMiB is the size of the node's chunks and their index.
func (n vmNode) storedMiB() (total float64) {
	filepath.WalkDir(filepath.Join(n.dir, "chunks"), func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if info, err := entry.Info(); err == nil {
				total += float64(info.Size()) / (1 << 20)
			}
		}
		return nil
	})
	return total
}

func (b templateBench) sharing(n vmNode) error {
	var grew []float64
	for _, build := range []func() error{
		func() error { return b.build(n, "plain", "db:1", sandbox.Application{}) },
		func() error { return b.build(n, "second", "db:2", sandbox.Application{}) },
		func() error { return b.buildHot(n) },
	} {
		before := n.storedMiB()
		if err := build(); err != nil {
			return err
		}
		grew = append(grew, n.storedMiB()-before)
	}
	fmt.Printf(
		"  a template stores %.1f MiB; a second with %d MiB more, %.1f MiB: %.2f times its difference; "+
			"a hot snapshot, %.1f MiB\n",
		grew[0],
		differenceBytes>>20,
		grew[1],
		grew[1]/(differenceBytes>>20),
		grew[2],
	)
	return nil
}

// first makes a sandbox, and runs its first command.
func (n vmNode) first(name, template, line, want string) error {
	if err := n.JSON(n.ctx, "PUT", lab.SandboxPath(name), sandbox.Spec{Template: template}, nil); err != nil {
		return err
	}
	return n.exec(name, line, want)
}

func (b templateBench) hotStarts(n vmNode) error {
	var hot, started, made, served timings
	for began := time.Now(); len(hot) < vmSamples && (len(hot) < 3 || time.Since(began) < time.Minute); {
		if err := errors.Join(
			started.measure(func() error { return n.first("cold", "plain", ":", "") }),
			made.measure(func() error { return n.exec("cold", makeDatabase, "") }),
			served.measure(func() error {
				return n.exec("cold", serveDatabase+" && "+query, answer)
			}), n.do("DELETE", "cold", ""),
			hot.measure(func() error { return n.first("hot", "hot", query, answer) }), n.do("DELETE", "hot", ""),
		); err != nil {
			return err
		}
	}
	boot, err := n.metric("sandbar_vm_boot_milliseconds")
	if boot == 0 { // gVisor has no snapshot to start from
		boot = started.quantile(0.5)
	}
	h := hot.quantile(0.5)
	m := made.quantile(0.5)
	s := served.quantile(0.5)
	fmt.Printf(
		"  with no pool, a hot start and a query %.0f ms; a boot %.0f ms, initdb %.0f ms, "+
			"the server and the query %.0f ms: %.2f of those, or %.2f without initdb\n",
		h,
		boot,
		m,
		s,
		h/(boot+m+s),
		h/(boot+s),
	)
	return err
}

func (b templateBench) pooled(n vmNode) error {
	// The first use of the template makes the warm pool keep such VMs.
	if err := errors.Join(b.buildHot(n), n.first("hot", "hot", query, answer)); err != nil {
		return err
	}
	// The pool has two other VMs: one of the default kind, and one of the kind that the build started.
	hot, err := median(func(int) error {
		return errors.Join(n.do("DELETE", "hot", ""), n.awaitWarm(3))
	}, func(int) error { return n.first("hot", "hot", query, answer) })
	if err == nil {
		fmt.Printf("  from the pool, a hot start and a query %.0f ms\n", hot)
	}
	return err
}

// sustained keeps every core busy with sandboxes that start, run a command and are deleted.
func (n vmNode) sustained() error {
	const lasts = 20 * time.Second
	for _, template := range []string{"base", "hot"} {
		if err := errors.Join(n.first("seeded", template, ":", ""), n.do("DELETE", "seeded", "")); err != nil {
			return err
		}
		var starts atomic.Int64
		began := time.Now()
		clients := 2 * runtime.NumCPU()
		err := each(clients, clients, func(i int) (err error) {
			for name := fmt.Sprint("busy-", i); err == nil && time.Since(began) < lasts; starts.Add(1) {
				err = errors.Join(n.first(name, template, "echo hello", "hello"), n.do("DELETE", name, ""))
			}
			return err
		})
		if err != nil {
			return err
		}
		rate := float64(starts.Load()) / time.Since(began).Seconds() / float64(runtime.NumCPU())
		fmt.Printf(
			"  sustained, %s: %.2f starts a second for each core, so %.0f cores for 300\n",
			template,
			rate,
			math.Ceil(300/rate),
		)
	}
	return nil
}
