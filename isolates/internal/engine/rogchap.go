//go:build rogchap

package engine

import v8 "rogchap.com/v8go"

type v8Isolate = v8.Isolate

var setFlags, newIsolate = v8.SetFlags, v8.NewIsolate

var versionFlags = []string{
	// The jail refuses pkey_mprotect, and keys would not follow a run between threads.
	"--no-wasm-memory-protection-keys",
	// Resizable buffers and the v flag of regular expressions, from ES2024.
	"--harmony-rab-gsab",
	"--harmony-regexp-unicode-sets",
}
