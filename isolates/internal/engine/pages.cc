// Giving a disposed isolate's heap back to the kernel, and faulting it in again for
// the next, is a fifth of a fresh run. So the pages that V8 uses first may be zeroed
// here instead, and stay mapped. V8 finds in them what it would have found anyway.
#include <atomic>
#include <cstring>

#include "bridge.h"
#include "v8abi.h"

using namespace v8abi;

namespace {

// The start of V8's sandbox holds heaps, about twenty small ones in this much. Buffers,
// which rely on closed pages around them, are 4 GiB further on.
constexpr size_t kKept = 32 << 20;

std::atomic<bool> keeping{false};

// wipe only reads the parts that were never written, so that they still take no memory.
void wipe(char* start, size_t size) {
  static const char zeros[4096] = {};
  for (char* part = start; part < start + size; part += sizeof zeros) {
    if (memcmp(part, zeros, sizeof zeros)) memset(part, 0, sizeof zeros);
  }
}

}  // namespace

void sb_keep_pages(void) { keeping = true; }

// The linker sends V8's own calls here; see LDFLAGS in engine.go.
extern "C" {
bool __real__ZN2v84base23AddressSpaceReservation14SetPermissionsEPvmNS0_2OS16MemoryPermissionE(void*, void*, size_t, int);
bool __wrap__ZN2v84base23AddressSpaceReservation14SetPermissionsEPvmNS0_2OS16MemoryPermissionE(void* space, char* start, size_t size, int access) {
  auto set = __real__ZN2v84base23AddressSpaceReservation14SetPermissionsEPvmNS0_2OS16MemoryPermissionE;
  bool keep = keeping && access == kNoAccess && uintptr_t(start) >= *SandboxBase() && uintptr_t(start) + size <= *SandboxBase() + kKept;
  // The pages may be closed already.
  if (!keep || !set(space, start, size, kReadWrite)) return set(space, start, size, access);
  wipe(start, size);
  return true;
}

#ifdef V8_13
// This V8 would hand a disposed isolate's pages to the next as they are. See LDFLAGS in fork.go.
void _ZN2v88internal8PagePool18ReleaseImmediatelyEPNS0_7IsolateE(void* pool, Isolate*);
void __wrap__ZN2v88internal8PagePool17ReleaseOnTearDownEPNS0_7IsolateE(void* pool, Isolate* isolate) {
  _ZN2v88internal8PagePool18ReleaseImmediatelyEPNS0_7IsolateE(pool, isolate);
}
#endif
}
