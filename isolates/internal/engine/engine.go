// Package engine is the only package that imports v8go: its maintained fork, or the original under the build tag
// rogchap. It adds what v8go does not offer: memory limits, survival of V8's aborts, notebook cells, ES modules and
// binary data.
//
// JavaScript and Go meet in two functions. The boot library receives one native
// function and returns one dispatch function, which [Isolate.Turn] calls.
package engine

// #cgo CXXFLAGS: -std=c++17 -fno-rtti -Wall
// #cgo LDFLAGS: -Wl,--wrap=_ZN2v88internal14SetPermissionsEPNS_13PageAllocatorEPvmNS1_10PermissionE
// #cgo LDFLAGS: -Wl,--wrap=_ZN2v88internal9FreePagesEPNS_13PageAllocatorEPvm
// #cgo LDFLAGS: -Wl,--wrap=_ZN2v84base23AddressSpaceReservation14SetPermissionsEPvmNS0_2OS16MemoryPermissionE
// #include "bridge.h"
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"runtime"
	"runtime/cgo"
	"time"
	"unsafe"

	"github.com/sandbar-edge/sandbar/isolates/internal/zones"
)

// initialHeapMB is the heap limit that an isolate is born with, here and in
// sb_box. Arm moves it; V8 collects everything before it lets a limit rise.
const initialHeapMB = 128

var flags = []string{
	// Collection and compilation stay on the tenant's thread, where they are metered.
	"--single-threaded",
	// Saves a third of an isolate's start. A fixed hash seed lets a tenant slow only itself.
	"--no-rehash-snapshot",
	fmt.Sprint("--max-old-space-size=", initialHeapMB),
	"--max-semi-space-size=8",
	// Each memory reserves its maximum in an address space that the worker shares.
	"--wasm-max-mem-pages=32768",
	// The baseline compiler checks for a stop by instructions run, not in each loop.
	"--no-liftoff", "--wasm-lazy-compilation",
}

var library func(name string) ([]byte, error)

// Start prepares V8, once per process. The function gives the ASCII source of a
// library that JavaScript asks for by name.
//
// No function of this package may run on the process's main thread, where V8
// reads /proc/self/maps on each entry.
func Start(libraries func(name string) ([]byte, error)) {
	library = libraries
	C.sb_prepare()
	if status := C.sb_use_zones(C.CBytes(zones.Package)); status > 0 { // ICU keeps the copy
		panic(fmt.Sprint("ICU refuses the time zones, with error ", status))
	}
	setFlags(append(flags, versionFlags...)...)
	// v8go starts V8, and makes the allocator, with its first isolate. This one
	// is kept, because V8 rebuilds its shared heap whenever it has none.
	newIsolate()
	C.sb_started()
}

// SetCodeCache gives this process a library's bytecode, so that it need not compile the library. The bytecode must come
// from a process that has run no tenant's code, because V8 trusts it.
func SetCodeCache(name string, cache []byte) {
	C.sb_set_code_cache(chars(name), C.size_t(len(name)), (*C.char)(C.CBytes(cache)), C.size_t(len(cache)))
}

// Compile returns the bytecode of every function in a library, without running it.
// It changes a flag of V8's for a moment, so no other isolate may be running.
func (i *Isolate) Compile(name string) []byte {
	var n C.size_t
	data := C.sb_compile(i.box, chars(name), C.size_t(len(name)), &n)
	return bytes.Clone(view(data, n))
}

// Trim returns the memory of disposed isolates to the kernel.
func Trim() { C.sb_trim() }

// KeepPages lets the process keep up to 32 MiB of the heaps that it disposes of, zeroed, for later ones.
func KeepPages() { C.sb_keep_pages() }

// A Reply answers a host call with text, or with an ArrayBuffer if Binary.
type Reply struct {
	Data   []byte
	Binary bool
}

// Host is what an isolate can reach.
type Host interface {
	// Call serves a call from JavaScript. The arguments are valid until it
	// returns. An error's text is thrown as a string.
	Call(op string, args, body []byte) (Reply, error)
	// Parked reports that V8 has aborted, and that Turn will never return.
	Parked()
}

// ErrStopped is returned by Turn after Stop, or when memory is exhausted.
var ErrStopped = errors.New("the script was stopped")

// An Isolate is one V8 heap with one context. One goroutine at a time may use
// it, except that Stop, Audit, Starve, CPU and Exhausted are safe until Dispose.
type Isolate struct {
	v8     *v8Isolate
	box    *C.sb_box
	handle cgo.Handle
	host   Host
}

// New makes an isolate and runs the named boot library in it.
func New(boot string) (*Isolate, error) {
	i := &Isolate{v8: newIsolate()}
	i.handle = cgo.NewHandle(i)
	i.box = C.sb_begin(C.uintptr_t(i.handle))
	raw := *(*unsafe.Pointer)(unsafe.Pointer(i.v8)) // v8go's first field is the V8 isolate
	if C.sb_boot(i.box, raw, chars(boot), C.size_t(len(boot))) == 0 {
		err := fmt.Errorf("boot %s: %s", boot, i.answer())
		i.Dispose()
		return nil, err
	}
	return i, nil
}

// Arm readies the isolate for a run: it clears an earlier Stop, zeroes the CPU
// meter, and limits the heap and the memory outside it to limit bytes each.
func (i *Isolate) Arm(host Host, limit int64) {
	i.host = host
	if i.Stopped() {
		C.sb_discard_microtasks(i.box)
	}
	C.sb_arm(i.box, C.size_t(limit))
}

// Disarm drops the host, so that an idle isolate does not keep its last run alive.
func (i *Isolate) Disarm() { i.host = nil }

// Turn calls dispatch(op, arg). If that returns a string, it is the answer.
// Otherwise Turn runs all microtasks, and answers with dispatch("poll").
func (i *Isolate) Turn(op string, arg []byte) ([]byte, error) {
	ok := C.sb_turn(i.box, chars(op), C.size_t(len(op)), bytesPtr(arg), C.size_t(len(arg)))
	switch answer := i.answer(); {
	case ok != 0:
		return answer, nil
	case i.Stopped():
		return nil, ErrStopped
	default:
		return nil, errors.New(string(answer))
	}
}

func (i *Isolate) answer() []byte {
	var n C.size_t
	data := C.sb_answer(i.box, &n)
	defer C.sb_reply(i.box, C.SB_TEXT, nil, 0)
	return C.GoBytes(unsafe.Pointer(data), C.int(n))
}

// Stop asks the script to end. V8 loses a request that arrives as the script
// enters, and some built-ins ignore it, so repeat it until Turn returns.
func (i *Isolate) Stop() { C.sb_stop(i.box) }

// Audit asks a running script to check the memory that cannot be refused when
// it is allocated, and to stop if that is over the limit.
func (i *Isolate) Audit() { C.sb_audit(i.box) }

// Starve permanently lowers the thread inside the isolate to idle priority. The goroutine on that thread must stay
// locked to it, so that the thread ends with the goroutine.
func (i *Isolate) Starve() { C.sb_starve(i.box) }

// CPU is the processor time spent inside the isolate since Arm.
func (i *Isolate) CPU() time.Duration { return time.Duration(C.sb_cpu(i.box)) }

// Stopped reports whether the script was asked to end since Arm.
func (i *Isolate) Stopped() bool { return C.sb_flags(i.box)&C.SB_STOPPED != 0 }

// Exhausted reports whether the script was stopped for passing a memory limit.
func (i *Isolate) Exhausted() bool { return C.sb_flags(i.box)&C.SB_EXHAUSTED != 0 }

// Refused reports whether the script's latest large buffer was refused.
func (i *Isolate) Refused() bool { return C.sb_flags(i.box)&C.SB_REFUSED != 0 }

// Memory returns the bytes held in the heap and outside it.
func (i *Isolate) Memory() (heap, offHeap int64) {
	return int64(i.v8.GetHeapStatistics().TotalHeapSize), int64(C.sb_off_heap(i.box))
}

// Collect collects garbage, and returns the bytes of live objects in the heap.
func (i *Isolate) Collect() int64 {
	C.sb_collect(i.box)
	return int64(i.v8.GetHeapStatistics().UsedHeapSize)
}

// SetBaseline collects garbage. The memory that the isolate then holds outside its heap does not count toward later
// limits.
func (i *Isolate) SetBaseline() { C.sb_excuse(i.box) }

// Dispose frees the isolate.
func (i *Isolate) Dispose() {
	runtime.LockOSThread() // the three steps share a thread-local variable
	defer runtime.UnlockOSThread()
	C.sb_before_dispose(i.box)
	i.v8.Dispose()
	C.sb_after_dispose(i.box)
	i.handle.Delete()
}

func chars(s string) *C.char    { return (*C.char)(unsafe.Pointer(unsafe.StringData(s))) }
func bytesPtr(b []byte) *C.char { return (*C.char)(unsafe.Pointer(unsafe.SliceData(b))) }

func view(data *C.char, n C.size_t) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(data)), int(n))
}

//export sandbarHost
func sandbarHost(
	handle C.uintptr_t,
	op *C.char,
	opLen C.size_t,
	args *C.char,
	argsLen C.size_t,
	body *C.char,
	bodyLen C.size_t,
) {
	i := cgo.Handle(handle).Value().(*Isolate)
	reply, err := i.host.Call(string(view(op, opLen)), view(args, argsLen), view(body, bodyLen))
	kind := C.int(C.SB_TEXT)
	if err != nil {
		kind = C.SB_ERROR
		reply.Data = []byte(err.Error())
	} else if reply.Binary {
		kind = C.SB_BYTES
	}
	C.sb_reply(i.box, kind, bytesPtr(reply.Data), C.size_t(len(reply.Data)))
}

//export sandbarLibrary
func sandbarLibrary(name *C.char, nameLen C.size_t, size *C.size_t) *C.char {
	source, err := library(string(view(name, nameLen)))
	if err != nil {
		return nil
	}
	*size = C.size_t(len(source))
	return (*C.char)(C.CBytes(source))
}

//export sandbarParked
func sandbarParked(handle C.uintptr_t) {
	if i := cgo.Handle(handle).Value().(*Isolate); i.host != nil {
		i.host.Parked()
	}
}
