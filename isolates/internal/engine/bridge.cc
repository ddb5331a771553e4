// What v8go hides: memory limits, survival of V8's aborts, notebook cells,
// ES modules and bytes.
#include "bridge.h"

#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "_cgo_export.h"
#include "v8abi.h"

using namespace v8abi;

// v8go hands this allocator to every isolate that it makes.
extern Allocator* default_allocator;

// The head of v8go's record of a context (m_ctx in its v8go.cc).
struct V8goContext {
  Isolate* isolate;
  std::unordered_map<long, void*> values;
  std::vector<void*> scripts;
  Local context;
};

// The head of v8go's record of a value (m_value).
struct V8goValue {
  long id;
  Isolate* isolate;
  V8goContext* owner;
};
extern "C" V8goValue* NewValueUndefined(Isolate*);

struct sb_box {
  uintptr_t handle = 0;
  Isolate* isolate = nullptr;
  Local context = nullptr;
  Local dispatch = nullptr;
  std::unordered_map<int, Local> modules;

  std::string answer;
  int answer_kind = SB_TEXT;

  size_t limit = 128 << 20;
  size_t outside_limit = limit;  // for what is not in the heap
  size_t excused = 0;            // of buffers, which the limit leaves out
  int64_t excused_external = 0;  // likewise of V8's own count
  size_t refused_size = 0;
  bool must_allocate = false;
  bool heap_extended = false;
  std::atomic<bool> audit_queued{false};
  std::atomic<int64_t> buffers{0};  // ArrayBuffers and WebAssembly memories
  std::atomic<int64_t> paged{0};    // the part of those that can grow
  std::atomic<int64_t> icu{0};      // what Intl objects hold
  std::atomic<int> flags{0};

  std::mutex thread_mutex;  // guards the rest
  bool entered = false;
  pthread_t thread{};
  clockid_t clock{};
  int64_t entered_at = 0;
  int64_t cpu = 0;
};

namespace {

// The isolate that this thread is inside.
thread_local sb_box* current = nullptr;

int64_t read_clock(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// ---- Memory limits ----

void exhaust(sb_box* box) {
  box->flags |= SB_EXHAUSTED;
  sb_stop(box);
}

// A refusal is not final: V8 collects garbage and asks again.
bool charge(sb_box* box, size_t size) {
  // V8 aborts if it cannot move a small typed array off its heap.
  bool required = box->must_allocate || size <= 64;
  if (!required && box->buffers + size > box->outside_limit + box->excused) {
    box->refused_size = size;
    box->flags |= SB_REFUSED;
    return false;
  }
  if (size >= box->refused_size) box->flags &= ~SB_REFUSED;
  box->buffers += size;
  return true;
}

// Buffers are freed on their isolate's thread, because V8 runs single-threaded.
struct MeteredAllocator : Allocator {
  Allocator* inner = nullptr;

  void* take(size_t size, void* (Allocator::*allocate)(size_t)) {
    if (current && !charge(current, size)) return nullptr;
    void* data = (inner->*allocate)(size);
    if (current && !data) current->buffers -= size;
    return data;
  }
  void* Allocate(size_t size) override { return take(size, &Allocator::Allocate); }
  void* AllocateUninitialized(size_t size) override { return take(size, &Allocator::AllocateUninitialized); }
  void Free(void* data, size_t size) override {
    if (current) current->buffers -= size;
    // V8's allocator keeps freed pages unless they are the last in its arena.
    constexpr uintptr_t kBlock = 64 << 10;
    uintptr_t from = (uintptr_t(data) + kBlock - 1) & ~(kBlock - 1);
    uintptr_t to = (uintptr_t(data) + size) & ~(kBlock - 1);
    if (from < to) madvise(reinterpret_cast<void*>(from), to - from, MADV_DONTNEED);
    inner->Free(data, size);
  }
};

// WebAssembly memories and resizable buffers bypass the allocator. They are
// metered where V8 commits their pages, by start address.
struct Paged {
  sb_box* box;
  size_t size;
};
std::mutex paged_mutex;
std::unordered_map<void*, Paged> paged;

bool charge_pages(void* address, size_t size) {
  if (!current || uintptr_t(address) < *SandboxBase() || uintptr_t(address) >= *SandboxEnd()) return true;
  std::lock_guard<std::mutex> lock(paged_mutex);
  Paged& known = paged.try_emplace(address, Paged{current, 0}).first->second;
  if (size <= known.size) return true;
  if (!charge(current, size - known.size)) return false;
  current->paged += size - known.size;
  known.size = size;
  return true;
}

void release_pages(void* address) {
  std::lock_guard<std::mutex> lock(paged_mutex);
  auto known = paged.find(address);
  if (known == paged.end()) return;
  known->second.box->buffers -= known->second.size;
  known->second.box->paged -= known->second.size;
  paged.erase(known);
}

void meter_icu(void* data, int sign) {
  if (current && data) current->icu += sign * int64_t(malloc_usable_size(data));
}
void* icu_alloc(const void*, size_t size) {
  void* data = malloc(size);
  meter_icu(data, 1);
  return data;
}
void* icu_realloc(const void*, void* old, size_t size) {
  meter_icu(old, -1);
  void* data = realloc(old, size);
  meter_icu(data ? data : old, 1);
  return data;
}
void icu_free(const void*, void* data) {
  meter_icu(data, -1);
  free(data);
}

// Intl objects and compiled WebAssembly cannot be refused, so they are checked
// from time to time. V8's own count overlaps with ours, hence the maximum, and has
// a memory's growth twice.
void audit(Isolate* isolate, void* data) {
  auto* box = static_cast<sb_box*>(data);
  box->audit_queued = false;
  auto over = [&] {
    constexpr int64_t kSlack = 16 << 20;  // ICU's shared caches
    int64_t held = std::max<int64_t>(AdjustExternalMemory(isolate, 0) - box->paged - box->excused_external, box->buffers - int64_t(box->excused));
    return held + box->icu > int64_t(box->outside_limit) + kSlack;
  };
  if (!over()) return;
  CollectGarbage(isolate);
  if (over()) exhaust(box);
}

size_t near_heap_limit(void* data, size_t limit, size_t) {
  auto* box = static_cast<sb_box*>(data);
  if (limit < box->limit) return box->limit;
  exhaust(box);
  if (box->heap_extended) return limit;
  // The script stops at its next interrupt check. Until then the allocation in
  // hand must succeed, and an array or a Map doubles when it grows.
  box->heap_extended = true;
  return limit + std::max<size_t>(2 * limit, 256 << 20);
}

// ---- Threads that V8 gives up on ----

// V8 is about to abort the process. Never returning saves the other isolates.
void park(bool out_of_memory) {
  if (!current) return;
  if (out_of_memory) current->flags |= SB_EXHAUSTED;
  sandbarParked(current->handle);
  for (;;) sleep(3600);
}
void on_oom(const char*, const void*) { park(true); }
void on_api_failure(const char*, const char*) { park(false); }
void on_fatal() { park(false); }

void on_starve_signal(int) {
  sched_param none{};
  syscall(SYS_sched_setscheduler, 0, SCHED_IDLE, &none);
}

bool entropy(unsigned char* buffer, size_t length) { return getrandom(buffer, length, 0) == ssize_t(length); }

// ---- Scopes and values ----

// Entry holds the isolate for this thread, and meters the thread's CPU time.
class Entry {
 public:
  explicit Entry(sb_box* box) : box_(box) {
    current = box;
    {
      std::lock_guard<std::mutex> lock(box->thread_mutex);
      box->entered = true;
      box->thread = pthread_self();
      pthread_getcpuclockid(box->thread, &box->clock);
      box->entered_at = read_clock(box->clock);
    }
    LockerEnter(locker_, box->isolate);
    IsolateEnter(box->isolate);
    HandleScopeEnter(scope_, box->isolate);
    ContextEnter(box->context);
  }
  ~Entry() {
    ContextExit(box_->context);
    HandleScopeExit(scope_);
    IsolateExit(box_->isolate);
    LockerExit(locker_);
    std::lock_guard<std::mutex> lock(box_->thread_mutex);
    box_->entered = false;
    box_->cpu += read_clock(box_->clock) - box_->entered_at;
    current = nullptr;
  }

 private:
  sb_box* box_;
  void* locker_[4]{};
  void* scope_[4]{};
};

struct TryCatch {
  TryCatch() { TryCatchEnter(state, current->isolate); }
  ~TryCatch() { TryCatchExit(state); }
  void* state[12]{};
};

Local text(const char* data, size_t length) { return NewString(current->isolate, length ? data : "", 0, int(length)); }
Local text(const char* data) { return text(data, strlen(data)); }
Local integer(int value) { return NewInteger(current->isolate, value); }
Local array(std::vector<Local> items) { return NewArray(current->isolate, items.data(), items.size()); }
int int_of(Local value) { return Int32Value(value, current->context).value; }

Local fail(Local exception) {
  Throw(current->isolate, exception);
  return nullptr;
}
Local fail(const char* message) { return fail(NewRangeError(text(message))); }

size_t size_of(Local value) {
  if (IsString(value)) return Utf8Length(value, current->isolate);
  return IsView(value) ? ViewLength(value) : 0;
}

void copy_out(Local value, char* to, size_t size) {
  if (size == 0) return;
  if (IsString(value)) {
    WriteUtf8(value, current->isolate, to, int(size), nullptr, kReplaceInvalidUtf8 | kNoNullTermination);
  } else {
    ViewCopy(value, to, size);
  }
}

// bytes_of copies a view, or a string as UTF-8. Any other value is empty.
std::string bytes_of(Local value) {
  std::string out(size_of(value), 0);
  copy_out(value, out.data(), out.size());
  return out;
}

// V8 aborts if an ArrayBuffer made through its API is refused, so ask first.
Local new_buffer(size_t size) {
  if (current->buffers + size > current->outside_limit + current->excused) CollectGarbage(current->isolate);
  if (!charge(current, size)) return fail("Array buffer allocation failed");
  current->buffers -= size;
  current->must_allocate = true;
  Local buffer = NewArrayBuffer(current->isolate, size);
  current->must_allocate = false;
  return buffer;
}

Local dispatch(const char* op, std::vector<Local> args) {
  args.insert(args.begin(), text(op));
  return CallFunction(current->dispatch, current->context, args[0], int(args.size()), args.data());
}

// ---- Compiling ----

// located runs compile. Its error is thrown as [error, line, column], since V8
// keeps the position of a syntax error out of the error itself.
template <class Compile>
Local located(Compile compile) {
  Local thrown;
  {
    TryCatch caught;
    if (Local compiled = compile()) return compiled;
    Local message = TryCatchTerminated(caught.state) ? nullptr : TryCatchMessage(caught.state);
    if (!message) {
      TryCatchReThrow(caught.state);
      return nullptr;
    }
    thrown = array({TryCatchException(caught.state), integer(MessageLine(message, current->context).value), integer(MessageColumn(message) + 1)});
  }
  return fail(thrown);
}

Local compile_function(Source* source, std::vector<const char*> names, int options) {
  std::vector<Local> params;
  for (const char* name : names) params.push_back(text(name));
  return CompileFunction(current->context, source, params.size(), params.data(), 0, nullptr, options, 0);
}

// A library's text and bytecode exist once per process.
struct Library {
  ExternalText source;
  std::atomic<CachedData*> cache{nullptr};
};
std::mutex libraries_mutex;
std::unordered_map<std::string, Library> libraries;

Library* find_library(std::string name) {
  std::lock_guard<std::mutex> lock(libraries_mutex);
  auto found = libraries.find(name);
  if (found != libraries.end()) return &found->second;
  size_t size = 0;
  const char* source = sandbarLibrary(name.data(), name.size(), &size);
  if (!source) return nullptr;
  Library* library = &libraries[name];
  library->source.text = source;
  library->source.size = size;
  return library;
}

Local compile_source(const std::string& name, Library& library, CachedData* cache) {
  Source source{NewExternalString(current->isolate, &library.source), text(("sandbar:" + name).c_str())};
  CachedData view{};
  if (cache) source.cache = &(view = {cache->data, cache->length, false, 0});
  Local function = compile_function(&source, {"exports", "require", "module"}, cache ? kConsumeCodeCache : 0);
  return view.rejected ? fail("V8 rejected the code cache") : function;
}

Local compile_library(const std::string& name) {
  Library* library = find_library(name);
  if (!library) return fail("no such library");
  Local function = compile_source(name, *library, library->cache);
  if (function && !library->cache) library->cache = CreateCodeCache(function);
  return function;
}

Local module_of(Local id) {
  auto found = current->modules.find(int_of(id));
  return found == current->modules.end() ? fail("no such module") : CreateHandle(current->isolate, *found->second);
}

// compile_module answers [id, ...specifiers].
Local compile_module(Local code, Local name) {
  Source source{code, name};
  source.options = kOriginIsModule;
  Local module = located([&] { return CompileModule(current->isolate, &source, 0, 0); });
  if (!module) return nullptr;
  current->modules[ModuleId(module)] = Globalize(current->isolate, module);
  std::vector<Local> out{integer(ModuleId(module))};
  Local requests = ModuleRequests(module);
  for (int i = 0; i < FixedArrayLength(requests); i++) out.push_back(RequestSpecifier(FixedArrayGet(requests, current->context, i)));
  return array(out);
}

Local on_link(Local, Local specifier, Local, Local referrer) {
  Local id = dispatch("link", {integer(ModuleId(referrer)), specifier});
  return id ? module_of(id) : nullptr;
}

// evaluate_module answers [namespace, promise]. A module that is in the middle
// of being evaluated has no promise.
Local evaluate_module(Local id) {
  constexpr int kInstantiating = 1, kEvaluating = 3;
  Local module = module_of(id);
  if (!module) return nullptr;
  int status = ModuleStatus(module);
  if (status == kInstantiating) return fail("the module is being linked");
  if (status == kEvaluating) return array({ModuleNamespace(module)});
  if (status == 0 && !InstantiateModule(module, current->context, on_link).has) return nullptr;
  Local promise = EvaluateModule(module, current->context);
  return promise ? array({ModuleNamespace(module), promise}) : nullptr;
}

Local on_import(Local, Local, Local referrer, Local specifier, Local) {
  Local promise = dispatch("import", {specifier, referrer});
  return promise && !IsPromise(promise) ? fail("import() needs a promise") : promise;
}

void on_import_meta(Local, Local module, Local meta) { dispatch("meta", {integer(ModuleId(module)), meta}); }

void on_reject(RejectMessage message) {
  if (message.event > 1 || !current || !current->dispatch || current->flags & SB_STOPPED) return;
  TryCatch overflow;  // the stack may be too deep for the call
  if (message.event == 0) {
    dispatch("rejected", {message.promise, message.value});
  } else {
    dispatch("handled", {message.promise});
  }
  if (TryCatchTerminated(overflow.state)) Terminate(current->isolate);
}

// ---- The one function that JavaScript gets ----

Local call_host(Local name, Local args, Local body) {
  sb_box* box = current;
  std::string op = bytes_of(name), json = bytes_of(args), data = bytes_of(body);
  sandbarHost(box->handle, op.data(), op.size(), json.data(), json.size(), data.data(), data.size());
  std::string answer = std::move(box->answer);
  if (box->answer_kind == SB_BYTES) {
    Local buffer = new_buffer(answer.size());
    if (buffer && !answer.empty()) memcpy(ArrayBufferData(buffer), answer.data(), answer.size());
    return buffer;
  }
  Local value = text(answer.data(), answer.size());
  return box->answer_kind == SB_ERROR ? fail(value) : value;
}

Local encode(Local string) {
  size_t size = size_of(string);
  Local buffer = new_buffer(size);
  if (buffer) copy_out(string, static_cast<char*>(ArrayBufferData(buffer)), size);
  return buffer;
}

Local decode(Local view) {
  std::string bytes = bytes_of(view);
  Local string = bytes.size() < (1u << 29) ? text(bytes.data(), bytes.size()) : nullptr;
  return string ? string : fail("Invalid string length");
}

// inspect answers a promise's [state, value], or an iterator's or a weak
// collection's [entries, isKeyValue].
Local inspect(Local value) {
  if (IsPromise(value)) {
    int state = PromiseState(value);
    return state ? array({integer(state), PromiseResult(value)}) : array({integer(0)});
  }
  bool pairs = false;
  Local entries = IsObject(value) ? PreviewEntries(value, &pairs) : nullptr;
  return array({entries ? entries : array({}), integer(pairs)});
}

// The numbers are those of Native in the runtime's host.d.ts. Tenant code can
// reach this function, so no case may trust its arguments.
Local native_op(int op, Local a, Local b, Local c) {
  if (op >= 2 && op <= 4 && !(IsString(a) && IsString(b))) return fail("source and name must be strings");
  switch (op) {
    case 0:
      return call_host(a, b, c);
    case 1:
      return compile_library(bytes_of(a));
    case 2:
      return located([&] { return EvaluateGlobal(current->isolate, a, 0, true); });
    case 3: {
      Source source{a, b};
      return located([&] { return compile_function(&source, {"exports", "require", "module", "__filename", "__dirname"}, 0); });
    }
    case 4:
      return compile_module(a, b);
    case 5:
      return evaluate_module(a);
    case 6:
      return encode(a);
    case 7:
      return decode(a);
    case 8:
      return inspect(a);
    case 9:
      return integer(int(size_of(a)));
    case 10: {
      auto found = current->modules.find(int_of(a));
      if (found == current->modules.end()) return nullptr;
      DisposeGlobal(found->second);
      current->modules.erase(found);
      return nullptr;
    }
  }
  return fail("no such operation");
}

void native(const CallbackInfo& info) {
  auto arg = [&](int i) { return i < info.length ? info.values + i : integer(0); };
  if (Local result = native_op(int_of(arg(0)), arg(1), arg(2), arg(3))) info.implicit[3] = *result;
}

// finish leaves a call's string, or the reason that it has none, as the answer.
int finish(sb_box* box, Local result, TryCatch& caught) {
  if (box->flags & SB_STOPPED) return 0;
  if (result) {
    box->answer = bytes_of(result);
    return 1;
  }
  Local thrown = TryCatchException(caught.state);
  Local describe = thrown && box->dispatch ? dispatch("describe", {thrown}) : nullptr;
  box->answer = describe ? bytes_of(describe) : "an exception that cannot be described";
  return 0;
}

}  // namespace

// The linker sends V8's own calls here; see LDFLAGS in engine.go.
extern "C" {
bool __real__ZN2v88internal14SetPermissionsEPNS_13PageAllocatorEPvmNS1_10PermissionE(void*, void*, size_t, int);
bool __wrap__ZN2v88internal14SetPermissionsEPNS_13PageAllocatorEPvmNS1_10PermissionE(void* pages, void* address, size_t size, int access) {
  if (access == kReadWrite && !charge_pages(address, size)) return false;
  return __real__ZN2v88internal14SetPermissionsEPNS_13PageAllocatorEPvmNS1_10PermissionE(pages, address, size, access);
}
void __real__ZN2v88internal9FreePagesEPNS_13PageAllocatorEPvm(void*, void*, size_t);
void __wrap__ZN2v88internal9FreePagesEPNS_13PageAllocatorEPvm(void* pages, void* address, size_t size) {
  release_pages(address);
  __real__ZN2v88internal9FreePagesEPNS_13PageAllocatorEPvm(pages, address, size);
}
}

void sb_prepare(void) {
  SetEntropySource(entropy);  // the jail has no /dev/urandom
  SetProcessOOMHandler(on_oom);
  // sb_trim shrinks malloc's heap, and not each disposal. Fixing one threshold fixes both.
  mallopt(M_TRIM_THRESHOLD, 8 << 20);
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  int status = 0;
  SetICUMemoryFunctions(nullptr, icu_alloc, icu_realloc, icu_free, &status);
  struct sigaction action {};
  action.sa_handler = on_starve_signal;
  action.sa_flags = SA_ONSTACK | SA_RESTART;
  sigaction(SIGUSR2, &action, nullptr);
}

void sb_started(void) {
  SetPrintStackTrace(on_fatal);
  auto* metered = new MeteredAllocator;
  metered->inner = default_allocator;
  default_allocator = metered;
}

void sb_set_code_cache(const char* name, size_t name_len, const char* data, size_t len) {
  if (Library* library = find_library(std::string(name, name_len))) {
    library->cache = new CachedData{reinterpret_cast<const uint8_t*>(data), int(len), false, 0};
  }
}

const char* sb_compile(sb_box* box, const char* name, size_t name_len, size_t* len) {
  Entry entry(box);
  TryCatch caught;
  std::string key(name, name_len);
  Library* library = find_library(key);
  if (!library) return nullptr;
  // CompileFunction has no eager mode, and a cache records the flags that it was made under.
  SetFlags("--no-lazy");
  Local function = compile_source(key, *library, nullptr);
  SetFlags("--lazy");
  if (!function) return nullptr;
  CachedData* cache = library->cache = CreateCodeCache(function);
  *len = cache->length;
  return reinterpret_cast<const char*>(cache->data);
}

sb_box* sb_begin(uintptr_t handle) {
  auto* box = new sb_box;
  box->handle = handle;
  return box;
}

int sb_boot(sb_box* box, void* isolate, const char* library, size_t len) {
  box->isolate = static_cast<Isolate*>(isolate);
  // v8go has made a context for itself, and a second would cost 0.3 ms.
  box->context = NewValueUndefined(box->isolate)->owner->context;
  Entry entry(box);
  CaptureUncaughtStacks(box->isolate, false, 0, 0);
  SetMicrotasksPolicy(box->isolate, 0);  // explicit
  SetOOMHandler(box->isolate, on_oom);
  SetFatalHandler(box->isolate, on_api_failure);
  SetRejectCallback(box->isolate, on_reject);
  SetImportCallback(box->isolate, on_import);
  SetImportMetaCallback(box->isolate, on_import_meta);
  AddHeapLimitCallback(box->isolate, near_heap_limit, box);

  TryCatch caught;
  Local boot = compile_library(std::string(library, len));
  Local argument = NewFunction(box->context, native, nullptr, 0, 0, 0);
  Local result = boot ? CallFunction(boot, box->context, argument, 1, &argument) : nullptr;
  if (result) box->dispatch = Globalize(box->isolate, result);
  return finish(box, result, caught);
}

void sb_before_dispose(sb_box* box) {
  current = box;
  NotifyIsolateShutdown(CurrentPlatform(), box->isolate);  // or its tasks reach a later isolate
}

void sb_after_dispose(sb_box* box) {
  current = nullptr;
  {
    std::lock_guard<std::mutex> lock(paged_mutex);
    for (auto it = paged.begin(); it != paged.end();) it = it->second.box == box ? paged.erase(it) : std::next(it);
  }
  delete box;
}

void sb_arm(sb_box* box, size_t limit) {
  bool stopped = box->flags.exchange(0) & SB_STOPPED;
  if (stopped || limit < box->limit) {
    Entry entry(box);
    CancelTerminate(box->isolate);
    // Removing the callback is V8's only way to lower a limit. The callback
    // raises one.
    RemoveHeapLimitCallback(box->isolate, near_heap_limit, limit);
    AddHeapLimitCallback(box->isolate, near_heap_limit, box);
  }
  box->limit = limit;
  // What an earlier run was allowed to keep is not this one's fault, and a WebAssembly memory never shrinks.
  constexpr size_t kRoom = 16 << 20;
  int64_t held = sb_off_heap(box) - int64_t(box->excused);
  box->outside_limit = held > int64_t(limit) ? std::max(limit, std::min(box->outside_limit, held + kRoom)) : limit;
  std::lock_guard<std::mutex> lock(box->thread_mutex);
  box->cpu = 0;
}

int sb_turn(sb_box* box, const char* op, size_t op_len, const char* arg, size_t arg_len) {
  Entry entry(box);
  TryCatch caught;
  auto running = [&] { return !(box->flags & SB_STOPPED); };
  if (!running()) return 0;
  Local result = dispatch(std::string(op, op_len).c_str(), {text(arg, arg_len)});
  if (!result || IsString(result)) return finish(box, result, caught);
  do {
    RunMicrotasks(box->isolate);
  } while (running() && PumpMessageLoop(CurrentPlatform(), box->isolate, false));
  if (running() && box->icu > int64_t(box->outside_limit)) audit(box->isolate, box);
  return finish(box, running() ? dispatch("poll", {}) : nullptr, caught);
}

// V8 drops its queued microtasks only when it is stopped among them.
void sb_discard_microtasks(sb_box* box) {
  Entry entry(box);
  TryCatch caught;
  Terminate(box->isolate);
  RunMicrotasks(box->isolate);
}

const char* sb_answer(sb_box* box, size_t* len) {
  *len = box->answer.size();
  return box->answer.data();
}

void sb_reply(sb_box* box, int kind, const char* data, size_t len) {
  box->answer_kind = kind;
  std::string(len ? data : "", len).swap(box->answer);
}

void sb_stop(sb_box* box) {
  box->flags |= SB_STOPPED;
  Terminate(box->isolate);
}

void sb_audit(sb_box* box) {
  if (!box->audit_queued.exchange(true)) RequestInterrupt(box->isolate, audit, box);
}

void sb_starve(sb_box* box) {
  std::lock_guard<std::mutex> lock(box->thread_mutex);
  if (box->entered) pthread_kill(box->thread, SIGUSR2);
}

int sb_flags(sb_box* box) { return box->flags; }

int64_t sb_cpu(sb_box* box) {
  std::lock_guard<std::mutex> lock(box->thread_mutex);
  return box->cpu + (box->entered ? read_clock(box->clock) - box->entered_at : 0);
}

int64_t sb_off_heap(sb_box* box) { return box->buffers + std::max<int64_t>(box->icu, 0); }

void sb_collect(sb_box* box) {
  Entry entry(box);
  // The heap may be over its limit already, which is for the caller to judge.
  size_t limit = std::exchange(box->limit, size_t(4) << 30);
  CollectGarbage(box->isolate);
  RemoveHeapLimitCallback(box->isolate, near_heap_limit, box->limit = limit);
  AddHeapLimitCallback(box->isolate, near_heap_limit, box);
}

void sb_excuse(sb_box* box) {
  Entry entry(box);
  CollectGarbage(box->isolate);
  box->excused = box->buffers;
  box->excused_external = AdjustExternalMemory(box->isolate, 0) - box->paged;
}

void sb_trim(void) { malloc_trim(0); }
