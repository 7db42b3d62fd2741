#ifndef ASH_SESSION_H
#define ASH_SESSION_H

#include <pthread.h>

#include "arena.h"
#include "model.h"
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
  ash_stream own_stream, *stream; /* sessions that stand in for one another share a stream */
  ash_step_cost *profile;         /* if not NULL, calls add to one entry per step */
  ash_arena arena;
  ash_value *inputs;
  void **input_copies; /* for each input, NULL or a block that the running call reads in its place */
  int64_t *sizes;
  ash_slot *slots;
  int64_t last_used; /* the working memory that the last call took */

  /* The call that is running. Workers read `cancelled` before each task, so it has a cache line to itself. */
  _Atomic bool busy, failed;
  ash_error error;
  pthread_t caller;
  ash_team *team;
  int64_t next_poll, last_report;
  _Alignas(ASH_ALIGNMENT) _Atomic bool cancelled;
};

extern const ash_table ash_runtime_table;

/* Records why the running call fails, unless it has already failed, and returns `status`. */
__attribute__((format(printf, 3, 4))) int32_t ash_fail_call(ash_session *session, ash_status status, const char *format,
                                                            ...);

/* Checks what generated code takes for granted of the inputs, and hands them to the call. */
ash_status ash_accept_inputs(ash_session *session, const ash_tensor *inputs, int32_t count, ash_error *error);
/* Ends the use of the inputs, whether or not they were accepted. */
void ash_release_inputs(ash_session *session);

#endif
