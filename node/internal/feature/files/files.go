// Package files is the file API: reading, writing, listing and watching a sandbox's files.
//
// This file declares the operations on single entries, transfers.go those that move content, and watch.go the watches.
// routes.go gives them their REST routes. Every answer waits until what the request wrote or saw is durable.
package files

import (
	"context"

	"github.com/sandbar-edge/sandbar/internal/sandbox"
	"github.com/sandbar-edge/sandbar/node/internal/auth"
	"github.com/sandbar-edge/sandbar/node/internal/host"
	"github.com/sandbar-edge/sandbar/node/internal/op"
)

// StatInput names an entry. With Resolve, a symbolic link in last place is followed.
type StatInput struct {
	Path    string
	Resolve bool
}

// An Entry is what Stat found, and the path at which it found that.
type Entry struct {
	Info     sandbox.FileInfo
	Resolved string
}

// Stat describes a file, a link or a directory.
var Stat = op.Define(op.Traits{Name: "file.stat", Scope: auth.Read, Reads: true}, op.Steps[StatInput, Entry]{
	Awake: func(ctx context.Context, s *host.Awake, call *op.Call[StatInput, Entry]) error {
		var entry Entry
		err := inspect(ctx, s, func(files sandbox.Workspace) (err error) {
			entry.Info, entry.Resolved, err = files.Stat(call.In.Path, call.In.Resolve)
			return err
		})
		return call.AnswerOrFail(entry, err)
	},
})

// ListInput asks for up to Limit entries of a directory, whose names sort after After.
type ListInput struct {
	Path, After string
	Limit       int
}

// List lists a directory, in order of name.
var List = op.Define(
	op.Traits{Name: "dir.list", Scope: auth.Read, Reads: true},
	op.Steps[ListInput, []sandbox.FileInfo]{
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[ListInput, []sandbox.FileInfo]) error {
			var entries []sandbox.FileInfo
			err := inspect(ctx, s, func(files sandbox.Workspace) (err error) {
				entries, err = files.List(call.In.Path, call.In.After, call.In.Limit)
				return err
			})
			return call.AnswerOrFail(entries, err)
		},
	},
)

// MakeDir makes the directory at a path, and its parents.
var MakeDir = op.Define(
	op.Traits{Name: "dir.create", Scope: auth.Write, WhenMissing: op.CreateOnFirstUse},
	op.Steps[string, op.None]{
		Audit: op.AuditInput,
		Awake: func(ctx context.Context, s *host.Awake, call *op.Call[string, op.None]) error {
			return change(ctx, s, func(_ context.Context, files sandbox.Workspace) error {
				_, err := files.Mkdir(call.In, 0, true)
				return err
			})
		},
	},
)

// RemoveInput names an entry. Without Recursive, a directory must be empty.
type RemoveInput struct {
	Path      string
	Recursive bool
}

// Remove deletes a file, a link or a directory.
var Remove = op.Define(op.Traits{Name: "file.delete", Scope: auth.Write, Frees: true}, op.Steps[RemoveInput, op.None]{
	Audit: func(in RemoveInput) op.Audit { return op.Audit{Target: in.Path} },
	Awake: func(ctx context.Context, s *host.Awake, call *op.Call[RemoveInput, op.None]) error {
		return change(ctx, s, func(_ context.Context, files sandbox.Workspace) error {
			return files.Remove(call.In.Path, call.In.Recursive)
		})
	},
})

// A RenameRequest has two paths.
type RenameRequest struct {
	From string `json:"from" minLength:"1"`
	To   string `json:"to" minLength:"1"`
}

// Rename moves an entry, and replaces a file that is at the new path.
var Rename = op.Define(op.Traits{Name: "file.rename", Scope: auth.Write}, op.Steps[RenameRequest, op.None]{
	Audit: func(in RenameRequest) op.Audit { return op.Audit{Target: in.From + " → " + in.To} },
	Awake: func(ctx context.Context, s *host.Awake, call *op.Call[RenameRequest, op.None]) error {
		return change(ctx, s, func(_ context.Context, files sandbox.Workspace) error {
			return files.Rename(call.In.From, call.In.To)
		})
	},
})
