/* The contract between the runtime and the code inside an .ash file.
 *
 * Released layouts never change. A later version may only append fields to ash_table and ash_call.
 */
#ifndef ASH_ABI_H
#define ASH_ABI_H

#include <stdint.h>

enum { ASH_ABI_VERSION = 1, ASH_MAX_RANK = 12, ASH_ALIGNMENT = 64 };

/* On x86-64, generated code keeps to the System V calling convention, whatever the system's own is. */
#ifdef _WIN64
#define ASH_CALL __attribute__((sysv_abi))
#else
#define ASH_CALL
#endif

/* What generated code returns. The public status codes have the same values. */
enum { ASH_CODE_OK = 0, ASH_CODE_BAD_INPUT = 1, ASH_CODE_OUT_OF_MEMORY = 3, ASH_CODE_CANCELLED = 4 };

/* Dense and row-major. Element types count from 0: bool, i8, i16, i32, i64, u8, u16, u32, u64, f32, f64. */
typedef struct ash_value {
  void *data;
  int32_t dtype, rank;
  int64_t dims[ASH_MAX_RANK];
} ash_value;

/* A tensor that lives from call to call. If it has a growing axis, that axis is laid out with `capacity` entries, of
 * which `length` are in use. Generated code changes what is in use only once nothing can fail any more. */
typedef struct ash_state {
  void *data;
  int64_t length, capacity;
} ash_state;

typedef struct ash_call ash_call;

/* One share of a parallel loop. `thread` is below ash_call.threads, and no two running tasks of a call share it. */
typedef void (ASH_CALL *ash_task)(const void *context, int64_t task, int32_t thread);

typedef double (ASH_CALL *ash_unary)(double);
typedef double (ASH_CALL *ash_binary)(double, double);

/* Where a function fails it has recorded why, and generated code returns ash_call.status at once. */
typedef struct ash_table {
  uint32_t version;
  /* Aligned working memory that stays until the call ends. NULL on failure, never for 0 bytes. */
  void *(ASH_CALL *allocate)(ash_call *call, int64_t bytes);
  /* Storage for result `slot`, whose type and rank the manifest gives. NULL on failure, never for 0 elements. */
  void *(ASH_CALL *result)(ash_call *call, int32_t slot, const int64_t *dims);
  /* Makes room for `length` entries on the growing axis of a state, keeping those in use. */
  int32_t (ASH_CALL *reserve)(ash_call *call, int32_t state, int64_t length);
  /* Runs tasks 0 to count - 1, in any order, and waits for them. A cancelled call skips tasks and records its
   * status, so generated code tests ash_call.status afterwards, and no task writes to what a state has in use. */
  void (ASH_CALL *parallel)(ash_call *call, ash_task task, const void *context, int64_t count);
  /* Nonzero, with the status recorded, once the call has been cancelled. Tasks may ask too. */
  int32_t (ASH_CALL *cancelled)(ash_call *call);
  /* Records and returns `status`. Each "{}" in `message` stands for the next of `values`; "{{" is one brace.
   * Tasks may call it too: the first failure of a call is the one that is kept. */
  int32_t (ASH_CALL *fail)(ash_call *call, int32_t status, const char *message, const int64_t *values);
  /* The next key of the session's seeded stream. */
  uint64_t (ASH_CALL *random_key)(ash_call *call);
  /* Runs the manifest's host function `index`. A result that arrives with NULL data gets its dims, and its storage
   * from `allocate`, from the host. */
  int32_t (ASH_CALL *host)(ash_call *call, int32_t index, const ash_value *arguments, int32_t argument_count,
                           ash_value *results, int32_t result_count);
  /* Charges the time since the last report to the manifest's step `index`. Called only while profiling. */
  void (ASH_CALL *report)(ash_call *call, int32_t index, double flops, double bytes);
  /* libm, in double precision. */
  ash_unary exp, expm1, log, log1p, log2, log10;
  ash_unary sin, cos, tan, asin, acos, atan;
  ash_unary sinh, cosh, tanh, asinh, acosh, atanh;
  ash_unary erf, erfc, lgamma;
  ash_binary pow, atan2, fmod, hypot;
} ash_table;

struct ash_call {
  const ash_table *table;
  const uint8_t *weights;  /* the file's weight section, aligned to ASH_ALIGNMENT */
  const ash_value *inputs; /* count, element types and ranks are already checked, and bools are 0 or 1 */
  ash_state *states;
  int32_t threads;
  int32_t profiling;
  int32_t status;
  int32_t variant; /* set by generated code: which of the manifest's result variants this call returns */
};

/* What `memory` returns in place of a byte count. */
enum { ASH_MEMORY_UNBOUNDED = -1, ASH_MEMORY_OVERFLOW = -2 };

/* Generated code exports one of these, named `ash_entry`, and imports nothing. */
typedef struct ash_program {
  uint32_t version;
  /* Checks the inputs' dims and gives the value of each of the manifest's sizes. Reads no data but that of numbers. */
  int32_t (ASH_CALL *bind)(ash_call *call, int64_t *sizes);
  /* The sum of what `run` allocates at these sizes, each request being a multiple of ASH_ALIGNMENT. */
  int64_t (ASH_CALL *memory)(const ash_table *table, const int64_t *sizes, int32_t threads);
  int32_t (ASH_CALL *run)(ash_call *call, const int64_t *sizes);
} ash_program;

extern __attribute__((visibility("default"))) const ash_program ash_entry;

/* One of several calls that are made together. `bind` has accepted it. */
typedef struct ash_member {
  ash_call *call;
  const int64_t *sizes;
  int32_t has_ended; /* set by generated code, after which the call's status is its outcome */
} ash_member;

/* Generated code may export this as well. It does what `run` does for each member, and shares their passes over the
 * weights. `lead` is a call without inputs, results or state, whose memory and threads serve all; if it fails, the
 * members that have not ended are dropped. A member may run in a task of the lead, with its own `threads` set to 1, so
 * none may have host functions. */
__attribute__((visibility("default"))) void ash_entry_together(ash_call *lead, ash_member *members, int32_t count);

#endif
