/* The functions that generated code reaches through ash_table. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "blocks.h"
#include "error.h"
#include "maths.h"
#include "session.h"
#include "state.h"
#include "tensor.h"

enum { POLL_INTERVAL = 100000000 }; /* nanoseconds */

static ash_session *session_of(ash_call *call) { return (ash_session *)call; }

/* True for the first failure of a call only, whose message is then the caller's to write. */
static bool claim_failure(ash_session *session, int32_t status) {
  if (atomic_exchange(&session->failed, true)) return false;
  session->call.status = status;
  return true;
}

int32_t ash_fail_call(ash_session *session, ash_status status, const char *format, ...) {
  if (claim_failure(session, status)) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(session->error.message, sizeof session->error.message, format, arguments);
    va_end(arguments);
  }
  return status;
}

static ASH_CALL int32_t fail(ash_call *call, int32_t status, const char *message, const int64_t *values) {
  if (claim_failure(session_of(call), status)) ash_expand_message(&session_of(call)->error, message, values);
  return status;
}

static ASH_CALL void *allocate(ash_call *call, int64_t bytes) {
  ash_session *session = session_of(call);
  ash_arena *arena = &session->arena;
  if (bytes < 0 || bytes > INT64_MAX - ASH_ALIGNMENT - arena->used) {
    ash_fail_call(session, ASH_OUT_OF_MEMORY, "the bytes of working memory overflow 64 bits");
    return NULL;
  }
  int64_t total = arena->used + ash_arena_footprint(bytes);
  bool over_limit = session->memory_limit >= 0 && total > session->memory_limit;
  void *memory = over_limit ? NULL : ash_arena_allocate(arena, bytes);
  if (memory) return memory;
  if (over_limit || arena->borrowed)
    ash_fail_call(session, ASH_OUT_OF_MEMORY,
                  "the call needs at least %" PRId64 " bytes of working memory, but the %s is %" PRId64, total,
                  over_limit ? "memory limit" : "arena's size", over_limit ? session->memory_limit : arena->capacity);
  else ash_fail_call(session, ASH_OUT_OF_MEMORY, "cannot allocate %" PRId64 " bytes of working memory", total);
  return NULL;
}

static ASH_CALL void *result(ash_call *call, int32_t index, const int64_t *dims) {
  ash_session *session = session_of(call);
  const ash_tensor_info *info = &session->model->interface.results[index];
  ash_slot *slot = &session->slots[index];
  ash_tensor *tensor = &slot->next.tensor;
  int64_t bytes = ash_tensor_bytes(info->dtype, info->rank, dims);
  ash_block_release(slot->next.block);
  tensor->data = slot->next.block = NULL;
  if (bytes < 0) {
    ash_fail_call(session, ASH_OUT_OF_MEMORY, "result '%s': its size overflows 64 bits", info->name);
  } else if (slot->buffer && (size_t)bytes > slot->buffer_bytes) {
    ash_fail_call(session, ASH_OUT_OF_MEMORY, "result '%s': needs %" PRId64 " bytes, but its buffer has %zu",
                  info->name, bytes, slot->buffer_bytes);
  } else if (!slot->buffer && !(slot->next.block = ash_block_take(bytes))) {
    ash_fail_call(session, ASH_OUT_OF_MEMORY, "result '%s': cannot allocate %" PRId64 " bytes", info->name, bytes);
  } else {
    tensor->data = slot->buffer ? slot->buffer : slot->next.block;
    tensor->dtype = info->dtype;
    tensor->rank = info->rank;
    for (int32_t axis = 0; axis < info->rank; axis++) tensor->dims[axis] = dims[axis];
  }
  return tensor->data;
}

static ASH_CALL int32_t reserve(ash_call *call, int32_t index, int64_t length) {
  const ash_state_info *info = &session_of(call)->model->interface.states[index];
  if (ash_state_reserve(session_of(call), index, length)) return ASH_OK;
  return ash_fail_call(session_of(call), ASH_OUT_OF_MEMORY, "state '%s': cannot allocate %" PRId64 " entries",
                       info->tensor.name, length);
}

/* Only the calling thread asks the binding. A call that runs inside a task takes any thread for its thread 0. */
static bool is_interrupted(ash_session *session, int32_t thread) {
  if (atomic_load_explicit(&session->cancelled, memory_order_relaxed)) return true;
  if (thread || !session->hooks.interrupted || ash_os_thread_id() != session->caller) return false;
  if (session->polls++ == 0) return false; /* which spares the shortest calls a reading of the clock */
  int64_t now = ash_os_coarse_now();
  if (now < session->next_poll) return false;
  bool first_reading = session->next_poll == 0;
  session->next_poll = now + POLL_INTERVAL;
  if (first_reading || !session->hooks.interrupted(session->hooks.user)) return false;
  return session->cancelled = true;
}

static bool is_cancelled(void *owner, int32_t thread) {
  ash_session *session = owner;
  return atomic_load_explicit(&session->cancelled, memory_order_relaxed) || is_interrupted(session->lead, thread);
}

static ASH_CALL int32_t cancelled(ash_call *call) {
  ash_session *session = session_of(call);
  return is_cancelled(session, 0) ? ash_fail_call(session, ASH_CANCELLED, "the call was cancelled") : ASH_OK;
}

static ASH_CALL void parallel(ash_call *call, ash_task task, const void *context, int64_t count) {
  ash_session *session = session_of(call), *lead = session->lead;
  const bool is_shared = call->threads > 1 && count > 1;
  if (is_shared && !lead->team) lead->team = ash_team_borrow(call->threads, lead->cores);
  ash_team_run(is_shared ? lead->team : NULL, &(ash_job){task, context, is_cancelled, session}, count);
  if (session->cancelled || lead->cancelled) cancelled(call);
}

/* SplitMix64. */
static ASH_CALL uint64_t random_key(ash_call *call) {
  uint64_t key = session_of(call)->stream->position += 0x9E3779B97F4A7C15;
  key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9;
  key = (key ^ key >> 27) * 0x94D049BB133111EB;
  return key ^ key >> 31;
}

static ASH_CALL int32_t host(ash_call *call, int32_t index, const ash_value *arguments, int32_t argument_count,
                             ash_value *results, int32_t result_count) {
  ash_session *session = session_of(call);
  if (!session->hooks.host)
    return ash_fail_call(session, ASH_BAD_FILE, "the model hands work to '%s', which only the Python package can run",
                         session->model->interface.first_engine);
  /* The host has threads of its own, and may call another model. */
  ash_team_return(session->team);
  session->team = NULL;
  return session->hooks.host(session->hooks.user, call, index, arguments, argument_count, results, result_count);
}

static ASH_CALL void report(ash_call *call, int32_t index, double flops, double bytes) {
  ash_session *session = session_of(call);
  if (!session->profile || index < 0 || index >= session->model->interface.step_count) return;
  int64_t now = ash_os_now();
  session->profile[index].seconds += (double)(now - session->last_report) * 1e-9;
  session->profile[index].flops += flops;
  session->profile[index].bytes += bytes;
  session->last_report = now;
}

#define MATHS(name) .name = ASH_MATHS(name),

const ash_table ash_runtime_table = {
    .version = ASH_ABI_VERSION,
    .allocate = allocate,
    .result = result,
    .reserve = reserve,
    .parallel = parallel,
    .cancelled = cancelled,
    .fail = fail,
    .random_key = random_key,
    .host = host,
    .report = report,
    .lgamma = ash_lgamma,
    ASH_EACH_UNARY(MATHS) ASH_EACH_BINARY(MATHS)
};
