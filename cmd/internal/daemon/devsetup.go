package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/sandbar-edge/sandbar/cmd/internal/cli"
	"github.com/sandbar-edge/sandbar/internal/cgroup"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/vms"
)

// remindEvery is how often a long step shows that it is still running.
const remindEvery = 20 * time.Second

// A devSetup installs the Linux tier while a local cluster serves. The nodes start to use each part as it arrives. The
// output of apt and mmdebstrap goes to a log, so that the banner stays on the screen.
type devSetup struct {
	log     *os.File
	started time.Time
	// announced is closed once the banner has been printed. The setup's lines are held back until then.
	announced chan struct{}
	lines     chan string
}

// startSetup starts the installation in the background. Calling stop interrupts the installation, and waits until it
// has cleaned up.
func (d *dev) startSetup(ctx context.Context) (stop func(), _ error) {
	if err := os.MkdirAll(d.dir, 0o700); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(d.dir, "setup.log"))
	if err != nil {
		return nil, err
	}
	cgroup.Own() // This works only before the first child process starts. The node reports any failure.
	s := &devSetup{log: log, started: time.Now(), announced: make(chan struct{}), lines: make(chan string, 64)}
	d.installer = s
	ctx, cancel := context.WithCancel(ctx)
	var tasks sync.WaitGroup
	tasks.Go(func() { s.install(ctx) })
	tasks.Go(func() { s.show(ctx) })
	return func() {
		cancel()
		tasks.Wait()
		log.Close()
	}, nil
}

func (s *devSetup) install(ctx context.Context) {
	defer close(s.lines)
	say := func(line string) {
		select {
		case s.lines <- line:
		case <-ctx.Done():
		}
	}
	worked := false
	setup := vms.Setup{Templates: defaultTemplates, Output: s.log, Step: func(step string) {
		worked = true
		say("Setup is " + step + ".")
	}}
	err := setup.Run(ctx)
	if missing, lacksRights := errors.AsType[vms.MissingPackages](err); lacksRights {
		say(fmt.Sprintf("Setup cannot install Linux yet: %v\nIt goes on by itself once they are there.", missing))
		for len(vms.FindMissingPackages()) > 0 && sandbox.Pause(ctx, time.Second) {
		}
		sandbox.Pause(ctx, settleFor)
		err = setup.Run(ctx)
	}
	switch {
	case ctx.Err() != nil:
	case err != nil:
		say(fmt.Sprintf("%s\nSetup has failed: %v\nIts log is %s. To try again beside this node, run \"%s setup\".",
			s.lastLines(10), err, s.log.Name(), os.Args[0]))
	case worked:
		say(fmt.Sprintf("Setup has finished, after %v.", s.elapsed()))
	}
}

// settleFor gives apt time to configure the packages whose programs have just appeared.
const settleFor = 10 * time.Second

// show prints the setup's messages. During a long step it also prints the last line of the log.
func (s *devSetup) show(ctx context.Context) {
	select {
	case <-s.announced:
	case <-ctx.Done():
		return
	}
	shown := ""
	for {
		select {
		case line, more := <-s.lines:
			if !more {
				return
			}
			fmt.Fprintln(os.Stderr, line)
		case <-time.After(remindEvery):
			if last := s.lastLines(1); last != shown {
				shown = last
				fmt.Fprintf(os.Stderr, "  %5v  %.100s\n", s.elapsed(), last)
			}
		}
	}
}

func (s *devSetup) elapsed() time.Duration { return time.Since(s.started).Round(time.Second) }

func (s *devSetup) lastLines(count int) string {
	text, _ := os.ReadFile(s.log.Name())
	lines := strings.FieldsFunc(string(text), func(c rune) bool { return c == '\n' || c == '\r' })
	lines = lines[max(len(lines)-count, 0):]
	for i, line := range lines {
		lines[i] = cli.Printable(line)
	}
	return strings.Join(lines, "\n")
}
