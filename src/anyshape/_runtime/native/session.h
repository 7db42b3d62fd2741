#ifndef ASH_SESSION_H
#define ASH_SESSION_H

#include "arena.h"
#include "error.h"
#include "model.h"
#include "os.h"
#include "pool.h"

enum { ASH_MOST_THREADS = 1024 };

typedef struct ash_stream {
  _Atomic uint64_t position;
} ash_stream;

/* `tensor.data` is NULL while the result is unset. `block` is the same memory, unless that is the caller's buffer. */
typedef struct ash_held_result {
  ash_tensor tensor;
  void *block;
} ash_held_result;

typedef struct ash_slot {
  ash_held_result last, next; /* from the last good call, and from the one that is running */
  ash_tensor *list;           /* what callers get of a list, over the tensors of the last good call */
  void *buffer;
  size_t buffer_bytes;
} ash_slot;

typedef struct ash_step_cost {
  double seconds, flops, bytes;
} ash_step_cost;

/* What a language binding may add to a session. Both hooks run on the calling thread. */
typedef struct ash_hooks {
  void *user;
  /* Asked a few times a second during a call. True cancels it. */
  bool (*interrupted)(void *user);
  /* As ash_table.host. */
  int32_t (*host)(void *user, ash_call *call, int32_t index, const ash_value *arguments, int32_t argument_count,
                  ash_value *results, int32_t result_count);
} ash_hooks;

struct ash_session {
  ash_call call; /* first, so that the table's functions can find the session */
  ash_model *model;
  int32_t cores;
  int64_t memory_limit;
  ash_hooks hooks;
  bool leaves_lists_packed;       /* for a binding that takes the results' tensors over */
  ash_stream own_stream, *stream; /* sessions that stand in for one another share a stream */
  ash_step_cost *profile;         /* if not NULL, calls add to one entry per step */
  ash_arena arena;
  ash_value *inputs;
  void **input_copies; /* for each input, NULL or a block that the running call reads in its place */
  int64_t *sizes;
  ash_slot *slots;
  int64_t *state_sizes; /* of those sizes, the ones that are dims of states (state.h) */
  bool state_is_settled;
  int64_t last_used; /* the working memory that the last call took */

  /* The call that is running. Workers read `cancelled` before each task, so it has a cache line to itself. */
  _Atomic bool busy, failed;
  ash_error error;
  uintptr_t caller;
  ash_session *lead; /* itself, or the session whose threads it uses and whose cancellation it shares */
  ash_team *team;
  int64_t polls, next_poll, last_report;
  _Alignas(ASH_ALIGNMENT) _Atomic bool cancelled;
};

extern const ash_table ash_runtime_table;

/* As ash_session_create, with the threads and cores of `other`. Counting the cores takes longer than all the rest. */
ash_status ash_session_create_like(const ash_session *other, ash_session **session, ash_error *error);

/* One of the calls of ash_run_together, and what ash_run would give for it. */
typedef struct ash_request {
  ash_session *session;
  const ash_tensor *inputs;
  int32_t input_count;
  ash_status status;
  ash_error error;
} ash_request;

/* Whether the model's calls can be made together. */
bool ash_runs_together(const ash_model *model);
/* Makes a session that can only lead calls like those of `member`. Give it an arena to keep, and perhaps hooks. */
void ash_prepare_lead(ash_session *lead, const ash_session *member);
/* Makes a call of each session, with the same bits as alone, sharing each pass over the weights. All are sessions of
 * one model with the same threads. The lead's hooks stand in for theirs, and cancelling it stops them all. */
void ash_run_together(ash_session *lead, ash_request *requests, int32_t count);

/* Records why the running call fails, unless it has already failed, and returns `status`. */
ASH_FORMATS(3, 4) int32_t ash_fail_call(ash_session *session, ash_status status, const char *format, ...);

/* Checks what generated code takes for granted of the inputs, and hands them to the call. */
ash_status ash_accept_inputs(ash_session *session, const ash_tensor *inputs, int32_t count, ash_error *error);
/* The checks of one tensor, which messages call `name`. Its dims are for generated code to check. */
ash_status ash_check_tensor(const ash_tensor *given, const ash_tensor_info *wanted, const char *name, ash_error *error);
/* The name of an input that the model writes to and that shares some of these bytes, or NULL. */
const char *ash_written_input(const ash_session *session, const void *data, size_t bytes);
/* Ends the use of the inputs, whether or not they were accepted. */
void ash_release_inputs(ash_session *session);

#endif
