// The C face of bridge.cc and pages.cc.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct sb_box sb_box;

// The kinds of answer that a host call can give.
enum { SB_TEXT, SB_BYTES, SB_ERROR };

// The bits of sb_flags.
enum {
  SB_STOPPED = 1,    // termination was asked for
  SB_EXHAUSTED = 2,  // a memory limit was passed, and the script stopped
  SB_REFUSED = 4,    // the latest large off-heap request was refused
};

void sb_prepare(void);
// Has ICU prefer a package to its own data, and returns its status. Call it before V8 starts.
int sb_use_zones(const void* package);
void sb_started(void);
void sb_set_code_cache(const char* name, size_t name_len, const char* data, size_t len);
const char* sb_compile(sb_box* box, const char* name, size_t name_len, size_t* len);

sb_box* sb_begin(uintptr_t handle);
int sb_boot(sb_box* box, void* isolate, const char* library, size_t len);
void sb_before_dispose(sb_box* box);
void sb_after_dispose(sb_box* box);

void sb_arm(sb_box* box, size_t limit);
int sb_turn(sb_box* box, const char* op, size_t op_len, const char* arg, size_t arg_len);
void sb_discard_microtasks(sb_box* box);
const char* sb_answer(sb_box* box, size_t* len);
void sb_reply(sb_box* box, int kind, const char* data, size_t len);

void sb_stop(sb_box* box);
void sb_audit(sb_box* box);
void sb_starve(sb_box* box);
int sb_flags(sb_box* box);
int64_t sb_cpu(sb_box* box);
int64_t sb_off_heap(sb_box* box);
void sb_collect(sb_box* box);
void sb_excuse(sb_box* box);
void sb_trim(void);
void sb_keep_pages(void);

#ifdef __cplusplus
}
#endif
