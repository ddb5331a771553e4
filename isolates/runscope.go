package isolates

import (
	"context"
	"encoding/json"
	"errors"
	"sync"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/isolates/internal/typescript"
	"github.com/sandbar-edge/sandbar/isolates/internal/wire"
)

// A runScope is all that a worker may reach on behalf of one run, and only while that run lasts. A worker cannot name a
// sandbox. It can only name a run that the node has given it.
type runScope struct {
	pool *Pool
	job  Job

	working sync.Mutex // held through each file operation
	files   sandbox.Workspace

	stripping sync.Mutex // limits a run to one extra worker at a time

	outbound outbound

	printing sync.Mutex
	output   sandbox.Capture
	streamed int

	ended bool // written with both working and printing held
}

var errNoRun = sandbox.Forbidden.Errorf("the run has ended")

func serveWorker(ctx context.Context, call *wire.Call) {
	s, ok := call.Scope.(*runScope)
	switch {
	case !ok:
		call.Reply(wire.Message{}, errNoRun)
	case call.Method == wire.File:
		call.Reply(s.file(call.Message))
	case call.Method == wire.Out:
		call.Reply(s.out(ctx, call.Message))
	case call.Method == wire.TypeScript:
		call.Reply(s.typeScript(ctx, call.Message))
	case call.Method == wire.Waiting:
		if s.job.started != nil {
			s.job.started()
		}
		call.Reply(wire.Message{}, nil)
	case call.Method == wire.Print:
		var printed wire.Printed
		err := json.Unmarshal(call.Header, &printed)
		s.print(ctx, printed, call.Body)
		call.Reply(wire.Message{}, err)
	default:
		call.Reply(wire.Message{}, errNoRun)
	}
}

// end waits for calls in progress, refuses later ones, and returns the output.
func (s *runScope) end() (stdout, stderr string) {
	s.outbound.close()
	s.working.Lock()
	defer s.working.Unlock()
	s.printing.Lock()
	defer s.printing.Unlock()
	s.ended = true
	return s.output.Stdout.String(), s.output.Stderr.String()
}

func (s *runScope) print(ctx context.Context, printed wire.Printed, body []byte) (rest []byte, ok bool) {
	s.printing.Lock()
	defer s.printing.Unlock()
	return printed.Each(body, func(o sandbox.Output) {
		s.streamed += len(o.Data)
		if s.job.Print == nil {
			s.output.Add(o)
		} else if !s.ended && s.streamed <= 2*sandbox.MaxStreamBytes {
			s.job.Print(ctx, o)
		}
	})
}

// typeScript strips the types from a large source in a spare worker, so that a crash of the parser loses nothing else.
func (s *runScope) typeScript(ctx context.Context, source wire.Message) (wire.Message, error) {
	if !s.stripping.TryLock() {
		return wire.Message{}, errNoRun
	}
	defer s.stripping.Unlock()
	w, err := s.pool.takeSpare()
	if err != nil {
		return wire.Message{}, err
	}
	defer w.kill()
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	answer, err := w.conn.Start(wire.TypeScript, source, nil).Wait(ctx)
	if err != nil {
		failure := &typescript.Failure{Message: "the TypeScript is too large or too deeply nested", Line: 1, Column: 1}
		answer = wire.With(typescript.Result{Failure: failure}, nil)
	}
	return answer, nil
}

// listPage keeps a page of a listing well within one frame, even if every entry is a long link.
const listPage = 1000

func (s *runScope) file(m wire.Message) (wire.Message, error) {
	var c wire.FileCall
	if err := json.Unmarshal(m.Header, &c); err != nil || c.Length < 0 || max(c.Length, len(m.Body)) > wire.MaxFileIO {
		return wire.Message{}, sandbox.Invalid.Errorf("an offset, length, mode or time is out of range")
	}
	s.working.Lock()
	defer s.working.Unlock()
	if s.ended || s.job.Files == nil {
		return wire.Message{}, errNoRun
	}
	if s.files == nil {
		s.files = s.job.Files()
	}
	if c.Op == "read" {
		info, _, err := s.files.Stat(c.Path, true)
		if err != nil {
			return wire.Message{}, err
		}
		data := make([]byte, min(int64(c.Length), info.Size))
		n, err := s.files.ReadAt(c.Path, data, c.Offset)
		return wire.Message{Body: data[:n]}, err
	}
	answer, err := operate(s.files, c, m.Body)
	if err == nil && s.job.Changed != nil {
		for _, path := range changedBy(c) {
			s.job.Changed(sandbox.Absolute(path))
		}
	}
	return wire.With(answer, nil), err
}

func changedBy(c wire.FileCall) []string {
	switch c.Op {
	case "stat", "find", "list":
		return nil
	case "rename":
		return []string{c.Path, c.To}
	case "copy":
		return []string{c.To}
	}
	return []string{c.Path}
}

func operate(files sandbox.Workspace, c wire.FileCall, body []byte) (any, error) {
	switch c.Op {
	case "stat", "find":
		info, path, err := files.Stat(c.Path, c.Follow)
		if c.Op == "find" &&
			(errors.Is(err, sandbox.FileNotFound) || errors.Is(err, sandbox.NotDirectory) ||
				errors.Is(err, sandbox.OutsideWorkspace)) {
			return nil, nil
		}
		return struct {
			sandbox.FileInfo
			Path  string `json:"path"`
			Stamp string `json:"stamp"`
		}{info, path, info.Stamp}, err
	case "list":
		return files.List(c.Path, c.After, listPage)
	case "write":
		return nil, files.WriteAt(c.Path, body, c.Write)
	case "mkdir":
		return files.Mkdir(c.Path, c.Mode, c.Recursive)
	case "remove":
		return nil, files.Remove(c.Path, c.Recursive)
	case "rename":
		return nil, files.Rename(c.Path, c.To)
	case "copy":
		return nil, files.Copy(c.Path, c.To, c.Exclusive)
	case "symlink":
		return nil, files.Symlink(c.To, c.Path)
	case "attrs":
		return nil, files.SetAttrs(c.Path, c.Attrs)
	}
	return nil, sandbox.Invalid.Errorf("no file operation %.20q", c.Op)
}
