//go:build !rogchap

package engine

// #cgo CPPFLAGS: -DV8_13
// #cgo LDFLAGS: -Wl,--wrap=_ZN2v88internal8PagePool17ReleaseOnTearDownEPNS0_7IsolateE
import "C"

import v8 "github.com/tommie/v8go"

type v8Isolate = v8.Isolate

var setFlags, newIsolate = v8.SetFlags, v8.NewIsolate

var versionFlags = []string{
	// The jail refuses pkey_mprotect, and keys would not follow a run between threads.
	"--no-memory-protection-keys",
}
