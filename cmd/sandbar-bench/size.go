package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"syscall"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// This file measures what must not grow with the size of a workspace or of a file.

// compare times do in two sandboxes in turn, and prints the ratio of the second sandbox's median to the first's. It
// calls before, which is not timed, ahead of each call of do.
func compare(what string, names [2]string, before, do func(name string, i int) error) error {
	var times [2]timings
	for i := range vmSamples {
		for which, name := range names {
			if err := before(name, i); err != nil {
				return fmt.Errorf("before %s: %w", what, err)
			}
			if err := times[which].measure(func() error { return do(name, i) }); err != nil {
				return fmt.Errorf("%s: %w", what, err)
			}
		}
	}
	small := times[0].quantile(0.5)
	large := times[1].quantile(0.5)
	fmt.Printf("  %s: %.0f ms, against %.0f ms: %.2f times\n", what, large, small, large/small)
	return nil
}

// costsOfSize compares a sandbox that has a repository with one that has no files.
func (n vmNode) costsOfSize(repository string) error {
	names := [2]string{"empty", "large"}
	if err := errors.Join(n.upload("empty", ""), n.upload("large", repository)); err != nil {
		return err
	}
	post := func(name, route string, body map[string]any) error {
		return n.JSON(n.ctx, "POST", lab.SandboxPath(name)+route, body, nil)
	}
	copyOf := func(name string) string { return name + "-copy" }
	change := func(name string, _ int) error {
		return errors.Join(n.do("DELETE", copyOf(name), ""), n.exec(name, "printf x >>changed", ""))
	}
	fork := func(name string, _ int) error { return post(name, "/fork", map[string]any{"name": copyOf(name)}) }
	sleep := func(name string, _ int) error { return n.do("POST", name, "/sleep") }
	fmt.Println("With that repository, against no files:")
	return errors.Join(
		compare("the first command", names, // This is timed in a new fork of a sandbox that has never had a VM.
			func(name string, i int) error { return errors.Join(n.do("DELETE", copyOf(name), ""), fork(name, i)) },
			func(name string, _ int) error { return n.hello(copyOf(name)) }),
		n.isolateReads(),
		compare("a sleep", names, change, sleep),
		compare("a wake", names, sleep, func(name string, _ int) error { return n.do("GET", name, "/processes") }),
		compare("a fork", names, change, fork),
		compare("a snapshot", names, change, func(name string, _ int) error {
			return post(name, "/snapshots", map[string]any{})
		}),
	)
}

const readPythonFiles = `const fs = require("fs"); let count = 0
const walk = dir => fs.readdirSync(dir, {withFileTypes: true}).forEach(entry => {
	const path = dir + "/" + entry.name
	if (entry.isDirectory()) walk(path)
	else if (path.endsWith(".py") && fs.readFileSync(path, "utf8") !== null) count++
})
walk("django"); count`

// isolateReads times an isolate's reads in two copies of the repository. One copy also has a VM with a running process.
func (n vmNode) isolateReads() error {
	names := [2]string{"no-vm", "awake"}
	for _, name := range names {
		defer n.do("DELETE", name, "")
		fork := map[string]string{"name": name}
		if err := n.JSON(n.ctx, "POST", lab.SandboxPath("large")+"/fork", fork, nil); err != nil {
			return err
		}
	}
	if err := n.exec("awake", "sleep 9999 &", ""); err != nil {
		return err
	}
	return compare("an isolate reads django/**.py beside an awake VM, against without one", names,
		func(string, int) error { return nil },
		func(name string, _ int) error {
			var result sandbox.Result
			run := sandbox.Run{Code: readPythonFiles, Fresh: true}
			err := n.JSON(n.ctx, "POST", lab.SandboxPath(name)+"/run", run, &result)
			if err == nil && (result.Error != nil || len(result.Result) < 3) {
				err = fmt.Errorf("%+v", result)
			}
			return err
		})
}

func (n vmNode) appends() error {
	names := [2]string{"small-log", "large-log"}
	err := errors.Join(
		n.upload(names[0], ""), n.upload(names[1], ""),
		n.exec(names[0], "echo first >log", ""), n.exec(names[1], "head -c 1000000000 /dev/urandom >log", ""),
	)
	if err != nil {
		return err
	}
	return compare("an append to 1 GB, against one to a small file", names,
		func(string, int) error { return nil },
		func(name string, _ int) error { return n.exec(name, "echo line >>log", "") })
}

// storedBytes writes incompressible files twice, has the node delete the unused data, and reports the disk space that
// is left in use.
func (n vmNode) storedBytes() error {
	const live = 200 << 20
	// The first VM makes the node build its base snapshot, which should not be counted.
	if err := errors.Join(n.hello("first"), n.upload("stored", "")); err != nil {
		return err
	}
	before := n.diskUsed()
	fill := fmt.Sprintf("head -c %d /dev/urandom >large; head -c %[1]d /dev/urandom | split -b 20000", live/2)
	err := errors.Join(
		n.exec("stored", fill, ""), n.exec("stored", fill, ""), n.do("POST", "stored", "/sleep"),
		// Deleting a fork makes the node sweep the unused data of all the related forks at once.
		n.JSON(n.ctx, "POST", lab.SandboxPath("stored")+"/fork", map[string]string{"name": "gone"}, nil),
		n.do("DELETE", "gone", ""),
	)
	if err != nil {
		return err
	}
	used := n.diskUsed()
	for last := int64(0); used != last && sandbox.Pause(n.ctx, 5*time.Second); {
		last, used = used, n.diskUsed()
	}
	fmt.Printf("  the node stores %d MiB for %d MiB of files: %.2f times\n",
		(used-before)>>20, live>>20, float64(used-before)/live)
	return nil
}

func (n vmNode) diskUsed() (total int64) {
	filepath.WalkDir(n.dir, func(name string, _ fs.DirEntry, _ error) error {
		var st syscall.Stat_t
		syscall.Lstat(name, &st)
		total += st.Blocks * 512
		return nil
	})
	return total
}
