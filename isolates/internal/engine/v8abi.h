// The parts of V8 that bridge.cc calls, declared by their linker names: of 10.9,
// or with V8_13 of 13.6.
//
// cgo cannot name a directory inside another module, and v8go's headers
// describe a newer V8 than its library anyway. A wrong name fails the link; a
// wrong layout fails this package's tests.
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace v8abi {

struct Isolate;

// Local stands for every v8::Local<T> and v8::MaybeLocal<T>: the address of a
// slot, or null for an empty handle. A method takes it as its `this`.
using Local = uintptr_t*;

template <class T>
struct Maybe {
  bool has;
  T value;
};

struct CallbackInfo {
  uintptr_t* implicit;  // implicit[3] is the return value
  uintptr_t* values;
  int length;
};

struct RejectMessage {
  Local promise;
  int event;  // 0: rejected with no handler; 1: a handler was added later
  Local value;
};

struct CachedData {
  const uint8_t* data;
  int length;
  bool rejected;
  int policy;  // 0: the buffer is not owned
};

struct Source {
  Local text;
  Local name;
  int line = 0;
  int column = 0;
  int options = 0;
  Local source_map = nullptr;
  Local host_options = nullptr;
  CachedData* cache = nullptr;
  void* cache_task = nullptr;
  void* hints_and_details[5]{};  // 13.6 has these too
};

constexpr int kOriginIsModule = 1 << 3;
constexpr int kConsumeCodeCache = 1;
constexpr int kNoAccess = 0, kReadWrite = 2;
constexpr int kReplaceInvalidUtf8 = 8;
constexpr int kNoNullTermination = 2;

// The virtual table of v8::ArrayBuffer::Allocator.
struct Allocator {
  virtual ~Allocator() = default;
  virtual void* Allocate(size_t) = 0;
  virtual void* AllocateUninitialized(size_t) = 0;
  virtual void Free(void*, size_t) = 0;
#ifdef V8_13
  virtual size_t MaxAllocationSize() const { return (size_t(32) << 30) - 1; }
  virtual void* GetPageAllocator() { return nullptr; }
#else
  virtual void* Reallocate(void* data, size_t old_size, size_t size) {
    void* moved = Allocate(size);
    if (!moved) return nullptr;
    memcpy(moved, data, old_size < size ? old_size : size);
    Free(data, old_size);
    return moved;
  }
#endif
};

// The virtual table of v8::String::ExternalOneByteStringResource.
struct ExternalText {
  virtual ~ExternalText() = default;
  virtual bool IsCacheable() const { return true; }
#ifdef V8_13
  virtual void Unaccount(Isolate*) {}
  virtual size_t EstimateMemoryUsage() const { return size_t(-1); }
  virtual void EstimateSharedMemoryUsage(void*) const {}
#endif
  virtual void Dispose() {}
  virtual void Lock() const {}
  virtual void Unlock() const {}
  virtual const char* data() const { return text; }
  virtual size_t length() const { return size; }
  const char* cached_by_v8 = nullptr;
  const char* text = nullptr;
  size_t size = 0;
};

using HeapLimitCallback = size_t (*)(void*, size_t, size_t);
using OOMCallback = void (*)(const char*, const void*);

#define V8_FN(result, name, params, symbol) extern "C" result name params asm(symbol)

V8_FN(void, SetFlags, (const char*), "_ZN2v82V818SetFlagsFromStringEPKc");
V8_FN(void, SetEntropySource, (bool (*)(unsigned char*, size_t)), "_ZN2v82V816SetEntropySourceEPFbPhmE");
V8_FN(void, SetProcessOOMHandler, (OOMCallback), "_ZN2v82V827SetFatalMemoryErrorCallbackEPFvPKcRKNS_10OOMDetailsEE");
V8_FN(void, SetPrintStackTrace, (void (*)()), "_ZN2v84base18SetPrintStackTraceEPFvvE");
V8_FN(void*, CurrentPlatform, (), "_ZN2v88internal2V818GetCurrentPlatformEv");
V8_FN(bool, PumpMessageLoop, (void*, Isolate*, bool), "_ZN2v88platform15PumpMessageLoopEPNS_8PlatformEPNS_7IsolateENS0_19MessageLoopBehaviorE");
V8_FN(void, NotifyIsolateShutdown, (void*, Isolate*), "_ZN2v88platform21NotifyIsolateShutdownEPNS_8PlatformEPNS_7IsolateE");
V8_FN(uintptr_t*, SandboxBase, (), "_ZN2v88internal17ExternalReference20sandbox_base_addressEv");
V8_FN(uintptr_t*, SandboxEnd, (), "_ZN2v88internal17ExternalReference19sandbox_end_addressEv");

V8_FN(void, LockerEnter, (void*, Isolate*), "_ZN2v86Locker10InitializeEPNS_7IsolateE");
V8_FN(void, LockerExit, (void*), "_ZN2v86LockerD1Ev");
V8_FN(void, HandleScopeEnter, (void*, Isolate*), "_ZN2v811HandleScopeC1EPNS_7IsolateE");
V8_FN(void, HandleScopeExit, (void*), "_ZN2v811HandleScopeD1Ev");
V8_FN(Local, CreateHandle, (Isolate*, uintptr_t), "_ZN2v811HandleScope12CreateHandleEPNS_8internal7IsolateEm");
V8_FN(void, DisposeGlobal, (Local), "_ZN2v812api_internal13DisposeGlobalEPm");
V8_FN(void, ContextEnter, (Local), "_ZN2v87Context5EnterEv");
V8_FN(void, ContextExit, (Local), "_ZN2v87Context4ExitEv");
V8_FN(void, TryCatchEnter, (void*, Isolate*), "_ZN2v88TryCatchC1EPNS_7IsolateE");
V8_FN(void, TryCatchExit, (void*), "_ZN2v88TryCatchD1Ev");
V8_FN(Local, TryCatchException, (void*), "_ZNK2v88TryCatch9ExceptionEv");
V8_FN(Local, TryCatchMessage, (void*), "_ZNK2v88TryCatch7MessageEv");
V8_FN(bool, TryCatchTerminated, (void*), "_ZNK2v88TryCatch13HasTerminatedEv");
V8_FN(Local, TryCatchReThrow, (void*), "_ZN2v88TryCatch7ReThrowEv");
V8_FN(Maybe<int>, MessageLine, (Local, Local), "_ZNK2v87Message13GetLineNumberENS_5LocalINS_7ContextEEE");
V8_FN(int, MessageColumn, (Local), "_ZNK2v87Message14GetStartColumnEv");

V8_FN(void, IsolateEnter, (Isolate*), "_ZN2v87Isolate5EnterEv");
V8_FN(void, IsolateExit, (Isolate*), "_ZN2v87Isolate4ExitEv");
V8_FN(Local, Throw, (Isolate*, Local), "_ZN2v87Isolate14ThrowExceptionENS_5LocalINS_5ValueEEE");
V8_FN(void, Terminate, (Isolate*), "_ZN2v87Isolate18TerminateExecutionEv");
V8_FN(void, CancelTerminate, (Isolate*), "_ZN2v87Isolate24CancelTerminateExecutionEv");
V8_FN(void, RequestInterrupt, (Isolate*, void (*)(Isolate*, void*), void*), "_ZN2v87Isolate16RequestInterruptEPFvPS0_PvES2_");
V8_FN(void, CollectGarbage, (Isolate*), "_ZN2v87Isolate21LowMemoryNotificationEv");
V8_FN(int64_t, AdjustExternalMemory, (Isolate*, int64_t), "_ZN2v87Isolate37AdjustAmountOfExternalAllocatedMemoryEl");
V8_FN(void, AddHeapLimitCallback, (Isolate*, HeapLimitCallback, void*), "_ZN2v87Isolate24AddNearHeapLimitCallbackEPFmPvmmES1_");
V8_FN(void, RemoveHeapLimitCallback, (Isolate*, HeapLimitCallback, size_t), "_ZN2v87Isolate27RemoveNearHeapLimitCallbackEPFmPvmmEm");
V8_FN(void, SetOOMHandler, (Isolate*, OOMCallback), "_ZN2v87Isolate18SetOOMErrorHandlerEPFvPKcRKNS_10OOMDetailsEE");
V8_FN(void, SetFatalHandler, (Isolate*, void (*)(const char*, const char*)), "_ZN2v87Isolate20SetFatalErrorHandlerEPFvPKcS2_E");
V8_FN(void, SetMicrotasksPolicy, (Isolate*, int), "_ZN2v87Isolate19SetMicrotasksPolicyENS_16MicrotasksPolicyE");
V8_FN(void, RunMicrotasks, (Isolate*), "_ZN2v87Isolate26PerformMicrotaskCheckpointEv");
V8_FN(void, CaptureUncaughtStacks, (Isolate*, bool, int, int), "_ZN2v87Isolate41SetCaptureStackTraceForUncaughtExceptionsEbiNS_10StackTrace17StackTraceOptionsE");
V8_FN(void, SetRejectCallback, (Isolate*, void (*)(RejectMessage)), "_ZN2v87Isolate24SetPromiseRejectCallbackEPFvNS_20PromiseRejectMessageEE");
V8_FN(void, SetImportCallback, (Isolate*, Local (*)(Local, Local, Local, Local, Local)), "_ZN2v87Isolate38SetHostImportModuleDynamicallyCallbackEPFNS_10MaybeLocalINS_7PromiseEEENS_5LocalINS_7ContextEEENS4_INS_4DataEEENS4_INS_5ValueEEENS4_INS_6StringEEENS4_INS_10FixedArrayEEEE");
V8_FN(void, SetImportMetaCallback, (Isolate*, void (*)(Local, Local, Local)), "_ZN2v87Isolate41SetHostInitializeImportMetaObjectCallbackEPFvNS_5LocalINS_7ContextEEENS1_INS_6ModuleEEENS1_INS_6ObjectEEEE");

V8_FN(Local, NewString, (Isolate*, const char*, int, int), "_ZN2v86String11NewFromUtf8EPNS_7IsolateEPKcNS_13NewStringTypeEi");
V8_FN(Local, NewExternalString, (Isolate*, ExternalText*), "_ZN2v86String18NewExternalOneByteEPNS_7IsolateEPNS0_29ExternalOneByteStringResourceE");
V8_FN(int, Utf8Length, (Local, Isolate*), "_ZNK2v86String10Utf8LengthEPNS_7IsolateE");
V8_FN(int, WriteUtf8, (Local, Isolate*, char*, int, int*, int), "_ZNK2v86String9WriteUtf8EPNS_7IsolateEPciPii");
V8_FN(Local, NewInteger, (Isolate*, int), "_ZN2v87Integer3NewEPNS_7IsolateEi");
V8_FN(Local, NewArray, (Isolate*, Local*, size_t), "_ZN2v85Array3NewEPNS_7IsolateEPNS_5LocalINS_5ValueEEEm");
V8_FN(void*, ArrayBufferData, (Local), "_ZNK2v811ArrayBuffer4DataEv");
V8_FN(size_t, ViewLength, (Local), "_ZN2v815ArrayBufferView10ByteLengthEv");
V8_FN(size_t, ViewCopy, (Local, void*, size_t), "_ZN2v815ArrayBufferView12CopyContentsEPvm");
V8_FN(bool, IsString, (Local), "_ZNK2v85Value12FullIsStringEv");
V8_FN(bool, IsView, (Local), "_ZNK2v85Value17IsArrayBufferViewEv");
V8_FN(bool, IsPromise, (Local), "_ZNK2v85Value9IsPromiseEv");
V8_FN(Maybe<int>, Int32Value, (Local, Local), "_ZNK2v85Value10Int32ValueENS_5LocalINS_7ContextEEE");
V8_FN(int, PromiseState, (Local), "_ZN2v87Promise5StateEv");
V8_FN(Local, PromiseResult, (Local), "_ZN2v87Promise6ResultEv");
V8_FN(Local, PreviewEntries, (Local, bool*), "_ZN2v86Object14PreviewEntriesEPb");
V8_FN(bool, IsObject, (Local), "_ZNK2v85Value8IsObjectEv");
V8_FN(Local, NewFunction, (Local, void (*)(const CallbackInfo&), Local, int, int, int), "_ZN2v88Function3NewENS_5LocalINS_7ContextEEEPFvRKNS_20FunctionCallbackInfoINS_5ValueEEEENS1_IS5_EEiNS_19ConstructorBehaviorENS_14SideEffectTypeE");
V8_FN(Local, CallFunction, (Local, Local, Local, int, Local*), "_ZN2v88Function4CallENS_5LocalINS_7ContextEEENS1_INS_5ValueEEEiPS5_");

V8_FN(Local, EvaluateGlobal, (Isolate*, Local, int, bool), "_ZN2v85debug14EvaluateGlobalEPNS_7IsolateENS_5LocalINS_6StringEEENS0_18EvaluateGlobalModeEb");
V8_FN(Local, CompileFunction, (Local, Source*, size_t, Local*, size_t, Local*, int, int), "_ZN2v814ScriptCompiler15CompileFunctionENS_5LocalINS_7ContextEEEPNS0_6SourceEmPNS1_INS_6StringEEEmPNS1_INS_6ObjectEEENS0_14CompileOptionsENS0_13NoCacheReasonE");
V8_FN(CachedData*, CreateCodeCache, (Local), "_ZN2v814ScriptCompiler26CreateCodeCacheForFunctionENS_5LocalINS_8FunctionEEE");
V8_FN(Local, CompileModule, (Isolate*, Source*, int, int), "_ZN2v814ScriptCompiler13CompileModuleEPNS_7IsolateEPNS0_6SourceENS0_14CompileOptionsENS0_13NoCacheReasonE");
V8_FN(int, ModuleId, (Local), "_ZNK2v86Module8ScriptIdEv");
V8_FN(int, ModuleStatus, (Local), "_ZNK2v86Module9GetStatusEv");
V8_FN(Local, ModuleRequests, (Local), "_ZNK2v86Module17GetModuleRequestsEv");
V8_FN(int, FixedArrayLength, (Local), "_ZNK2v810FixedArray6LengthEv");
V8_FN(Local, FixedArrayGet, (Local, Local, int), "_ZNK2v810FixedArray3GetENS_5LocalINS_7ContextEEEi");
V8_FN(Local, RequestSpecifier, (Local), "_ZNK2v813ModuleRequest12GetSpecifierEv");
V8_FN(Local, EvaluateModule, (Local, Local), "_ZN2v86Module8EvaluateENS_5LocalINS_7ContextEEE");
V8_FN(Local, ModuleNamespace, (Local), "_ZN2v86Module18GetModuleNamespaceEv");

using Linker = Local (*)(Local, Local, Local, Local);
#define ICU_MEMORY (const void*, void* (*)(const void*, size_t), void* (*)(const void*, void*, size_t), void (*)(const void*, void*), int*)

#ifdef V8_13
V8_FN(void, SetICUMemoryFunctions, ICU_MEMORY, "u_setMemoryFunctions_74");
V8_FN(Local, GlobalizeValue, (Isolate*, uintptr_t), "_ZN2v812api_internal18GlobalizeReferenceEPNS_8internal7IsolateEm");
inline Local Globalize(Isolate* isolate, Local value) { return GlobalizeValue(isolate, *value); }
V8_FN(Local, NewRangeError, (Local, Local options = nullptr), "_ZN2v89Exception10RangeErrorENS_5LocalINS_6StringEEENS1_INS_5ValueEEE");
V8_FN(Local, NewArrayBuffer, (Isolate*, size_t, int uninitialized = 0), "_ZN2v811ArrayBuffer3NewEPNS_7IsolateEmNS_30BackingStoreInitializationModeE");
V8_FN(Maybe<bool>, InstantiateModule, (Local, Local, Linker, Linker of_sources = nullptr), "_ZN2v86Module17InstantiateModuleENS_5LocalINS_7ContextEEEPFNS_10MaybeLocalIS0_EES3_NS1_INS_6StringEEENS1_INS_10FixedArrayEEENS1_IS0_EEEPFNS4_INS_6ObjectEEES3_S7_S9_SA_E");
#else
V8_FN(void, SetICUMemoryFunctions, ICU_MEMORY, "u_setMemoryFunctions_71");
V8_FN(Local, Globalize, (Isolate*, Local), "_ZN2v812api_internal18GlobalizeReferenceEPNS_8internal7IsolateEPm");
V8_FN(Local, NewRangeError, (Local), "_ZN2v89Exception10RangeErrorENS_5LocalINS_6StringEEE");
V8_FN(Local, NewArrayBuffer, (Isolate*, size_t), "_ZN2v811ArrayBuffer3NewEPNS_7IsolateEm");
V8_FN(Maybe<bool>, InstantiateModule, (Local, Local, Linker), "_ZN2v86Module17InstantiateModuleENS_5LocalINS_7ContextEEEPFNS_10MaybeLocalIS0_EES3_NS1_INS_6StringEEENS1_INS_10FixedArrayEEENS1_IS0_EEE");
#endif

}  // namespace v8abi
