package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/sandbar-edge/sandbar/cmd/internal/lab"
	"github.com/sandbar-edge/sandbar/internal/sandbox"
)

// A history records the reads and writes of one file in each of several sandboxes. Each such file is a register. Each
// write stores a unique number, and a register starts as 0.
type history struct {
	t       *testing.T
	nodes   []*lab.Node
	began   time.Time
	numbers atomic.Int64
	// unfenced is set when the test expects a violation. A lost chunk then counts as that violation, and does not fail
	// the test.
	unfenced atomic.Bool

	mu       sync.Mutex
	ops      [registers][]porcupine.Operation
	unknown  [registers][]porcupine.Operation
	failures map[sandbox.Code]int
}

const registers = 12

type access struct {
	write  bool
	number int64
}

func boxOf(register int) string { return fmt.Sprint("box-", register) }

// content returns what a write stores. Some writes span several chunks, and share chunks with other writes.
func content(number int64) (line string, padding int) {
	return fmt.Sprintln(number), map[bool]int{true: 300_000}[number%16 == 1]
}

func (h *history) now() int64 { return int64(time.Since(h.began)) }

// write goes through the file API, or one time in four through a run.
func (h *history) write(ctx context.Context, n *lab.Node, register int) error {
	number := h.numbers.Add(1)
	called := h.now()
	line, padding := content(number)
	var err error
	if number%4 > 0 {
		err = n.Write(ctx, boxOf(register), "f", strings.NewReader(strings.Repeat(".", padding)+line))
	} else {
		var result sandbox.Result
		code := fmt.Sprintf("require('fs').writeFileSync('f', %q)", line)
		err = n.JSON(ctx, "POST", lab.SandboxPath(boxOf(register))+"/run", map[string]string{"code": code}, &result)
		if err == nil && result.Error != nil {
			err = sandbox.OutcomeUnknown.Errorf("%s", result.Error.Message)
		}
	}
	h.note(register, access{true, number}, called, err)
	return err
}

// read reads a register. With fork, it reads the register in a new fork, which it then deletes.
func (h *history) read(ctx context.Context, n *lab.Node, register int, fork bool) (err error) {
	name := boxOf(register)
	called := h.now()
	if fork {
		name = fmt.Sprint("fork-", h.numbers.Add(1))
		err = n.JSON(ctx, "POST", lab.SandboxPath(boxOf(register))+"/fork", map[string]string{"name": name}, nil)
		defer n.JSON(ctx, "DELETE", lab.SandboxPath(name), nil, nil)
	}
	var got string
	if err == nil {
		got, err = n.Read(ctx, name, "f")
	}
	number, _ := strconv.ParseInt(strings.Trim(got, ".\n"), 10, 64)
	if line, padding := content(number); err == nil && got != strings.Repeat(".", padding)+line {
		h.t.Errorf("%s holds %d bytes that nobody wrote", name, len(got))
	}
	h.note(register, access{false, number}, called, err)
	return err
}

func (h *history) lostChunks() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.failures[sandbox.Corrupt] > 0
}

// note records an access. It leaves out a write that the node says had no effect, so that reading that write's number
// is a violation.
func (h *history) note(register int, a access, called int64, err error) {
	op := porcupine.Operation{Input: a, Call: called, Return: h.now()}
	h.mu.Lock()
	defer h.mu.Unlock()
	problem, answered := errors.AsType[*sandbox.Error](err)
	switch {
	case err == nil:
		h.ops[register] = append(h.ops[register], op)
		return
	case !answered:
		problem = &sandbox.Error{Code: "no answer"}
	case problem.Code == sandbox.Corrupt && h.unfenced.Load():
	case !slices.Contains([]sandbox.Code{sandbox.Unavailable, sandbox.Interrupted, sandbox.OutcomeUnknown},
		problem.Code):
		h.t.Errorf("%s: %s: %v", boxOf(register), problem.Code, err)
	}
	h.failures[problem.Code]++
	if a.write && (problem.Code == sandbox.OutcomeUnknown || !answered && !errors.Is(err, syscall.ECONNREFUSED)) {
		op.Return = math.MaxInt64
		h.unknown[register] = append(h.unknown[register], op)
	}
}

func (h *history) owner(ctx context.Context, through *lab.Node, register int) *lab.Node {
	var described sandbox.Sandbox
	through.JSON(ctx, "GET", lab.SandboxPath(boxOf(register)), nil, &described)
	if i := slices.IndexFunc(h.nodes, func(n *lab.Node) bool { return n.Name == described.Node }); i >= 0 {
		return h.nodes[i]
	}
	return through
}

// start starts two clients for each register. One client reads through any node. The other writes and reads back, for
// most registers at the owner. If the owner is then paused in the middle of a commit, no other write can hide what the
// owner does when it resumes.
func (h *history) start(seed uint64) (stop func()) {
	var all sync.WaitGroup
	var stopped atomic.Bool
	for i := range 2 * registers {
		rng := rand.New(rand.NewPCG(seed, uint64(i)))
		register := i / 2
		all.Go(func() {
			for !stopped.Load() {
				n := h.nodes[rng.IntN(len(h.nodes))]
				patience := time.Second
				if i%2 == 0 {
					patience = 30 * time.Second
				}
				ctx, cancel := context.WithTimeout(context.Background(), patience)
				if i%2 == 1 {
					h.read(ctx, n, register, rng.IntN(10) == 0)
				} else if register%4 == 0 {
					h.write(ctx, n, register)
				} else {
					n = h.owner(ctx, n, register)
					for range 5 {
						if h.write(ctx, n, register) != nil || h.read(ctx, n, register, false) != nil {
							break
						}
					}
				}
				cancel()
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	return sync.OnceFunc(func() {
		stopped.Store(true)
		all.Wait()
	})
}

// progress returns once every register has had a write that started after this call.
func (h *history) progress() error {
	since := h.now()
	return lab.Until(h.t.Context(), time.Minute, func() error {
		h.mu.Lock()
		defer h.mu.Unlock()
		for register, ops := range h.ops {
			if !slices.ContainsFunc(ops, func(op porcupine.Operation) bool {
				return op.Call > since && op.Input.(access).write
			}) {
				return fmt.Errorf("%s takes no writes", boxOf(register))
			}
		}
		return nil
	})
}

// check returns the sandboxes whose history is not linearizable.
func (h *history) check() (violated []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	model := porcupine.Model{
		Init: func() any { return int64(0) },
		Step: func(state, input, _ any) (bool, any) {
			a := input.(access)
			return a.write || a.number == state, a.number
		},
	}
	total := 0
	for register, ops := range h.ops {
		// A write of unknown outcome that nobody read may be taken never to have happened.
		ops = slices.Clone(ops)
		for _, write := range h.unknown[register] {
			if slices.ContainsFunc(ops, func(op porcupine.Operation) bool {
				return op.Input == access{false, write.Input.(access).number}
			}) {
				ops = append(ops, write)
			}
		}
		total += len(ops)
		if !porcupine.CheckOperations(model, ops) {
			violated = append(violated, boxOf(register))
		}
	}
	h.t.Logf("checked %d reads and writes; the failures were %v", total, h.failures)
	return violated
}
