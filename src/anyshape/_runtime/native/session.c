#include "session.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "blocks.h"
#include "error.h"
#include "state.h"

_Static_assert((int)ASH_RANK_LIMIT == (int)ASH_MAX_RANK && (int)ASH_BUFFER_ALIGNMENT == (int)ASH_ALIGNMENT,
               "the public header and the contract with generated code must agree");

static bool allocate_parts(ash_session *session) {
  const ash_interface *interface = &session->model->interface;
  session->inputs = calloc((size_t)interface->input_count + 1, sizeof *session->inputs);
  session->input_copies = calloc((size_t)interface->input_count + 1, sizeof *session->input_copies);
  session->sizes = calloc((size_t)interface->size_count + 1, sizeof *session->sizes);
  session->slots = calloc((size_t)interface->result_count + 1, sizeof *session->slots);
  return session->inputs && session->input_copies && session->sizes && session->slots && ash_states_create(session);
}

static ash_status create(ash_model *model, int32_t threads, int32_t cores, ash_session **created, ash_error *error) {
  ash_session *session = ash_aligned_allocate(sizeof *session);
  if (!session) return ash_refuse(error, ASH_OUT_OF_MEMORY, "cannot allocate a session");
  memset(session, 0, sizeof *session);
  model->owners++;
  session->model = model;
  if (!allocate_parts(session)) {
    ash_session_free(session);
    return ash_refuse(error, ASH_OUT_OF_MEMORY, "cannot allocate a session and its state");
  }
  session->cores = cores;
  session->memory_limit = -1;
  session->stream = &session->own_stream;
  session->call.table = &ash_runtime_table;
  session->call.weights = model->weights;
  session->call.inputs = session->inputs;
  session->call.threads = threads;
  *created = session;
  return ASH_OK;
}

ash_status ash_session_create(ash_model *model, int32_t threads, ash_session **created, ash_error *error) {
  if (created) *created = NULL;
  if (!model || !created) return ash_refuse(error, ASH_BAD_INPUT, "ash_session_create: an argument is NULL");
  if (threads < 0 || threads > ASH_MOST_THREADS)
    return ash_refuse(error, ASH_BAD_INPUT, "threads: got %" PRId32 ", expected 0 to %d", threads, ASH_MOST_THREADS);
  const int32_t cores = ash_os_usable_cores();
  return create(model, threads ? threads : cores, cores, created, error);
}

ash_status ash_session_create_like(const ash_session *other, ash_session **created, ash_error *error) {
  return create(other->model, other->call.threads, other->cores, created, error);
}

void ash_session_free(ash_session *session) {
  if (!session) return;
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; session->slots && index < interface->result_count; index++) {
    ash_block_release(session->slots[index].last.block);
    free(session->slots[index].list);
  }
  ash_states_free(session);
  free(session->slots);
  free(session->sizes);
  free(session->input_copies);
  free(session->inputs);
  ash_arena_replace(&session->arena, NULL, 0);
  ash_model_free(session->model);
  ash_os_free(session);
}

void ash_reset(ash_session *session, uint64_t seed) {
  if (!session) return;
  ash_states_reset(session);
  session->stream->position = seed;
}

static ash_status check_sizes(const ash_interface *interface, const int64_t *sizes, ash_error *error) {
  for (int32_t index = 0; index < interface->size_count; index++) {
    const ash_size_info *size = &interface->sizes[index];
    bool too_low = sizes[index] < size->low;
    if (too_low || (size->high != -1 && sizes[index] > size->high))
      return ash_refuse(error, ASH_BAD_INPUT, "size '%s': got %" PRId64 ", expected at %s %" PRId64, size->name,
                        sizes[index], too_low ? "least" : "most", too_low ? size->low : size->high);
  }
  return ASH_OK;
}

static int64_t worst_case(const ash_session *session) {
  const ash_interface *interface = &session->model->interface;
  int64_t bytes;
  if (interface->ceiling < 0) return ASH_MEMORY_UNBOUNDED;
  if (__builtin_mul_overflow(interface->ceiling_per_thread, session->call.threads, &bytes)) return ASH_MEMORY_OVERFLOW;
  return __builtin_add_overflow(bytes, interface->ceiling, &bytes) ? ASH_MEMORY_OVERFLOW : bytes;
}

static ash_status refuse_unbounded(const ash_interface *interface, ash_error *error) {
  const char *name = interface->unbounded_size;
  for (int32_t index = 0; !name[0] && index < interface->size_count; index++)
    if (interface->sizes[index].high == -1) name = interface->sizes[index].name;
  if (!name[0]) return ash_refuse(error, ASH_BAD_INPUT, "working memory has no known upper bound");
  return ash_refuse(error, ASH_BAD_INPUT, "working memory has no upper bound, because the size '%s' has none", name);
}

ash_status ash_memory(const ash_session *session, const int64_t *sizes, int64_t *bytes, ash_error *error) {
  if (!session || !bytes) return ash_refuse(error, ASH_BAD_INPUT, "ash_memory: an argument is NULL");
  const ash_model *model = session->model;
  if (sizes && check_sizes(&model->interface, sizes, error)) return ASH_BAD_INPUT;
  int64_t need =
      sizes ? model->code.program->memory(&ash_runtime_table, sizes, session->call.threads) : worst_case(session);
  if (need == ASH_MEMORY_UNBOUNDED) return refuse_unbounded(&model->interface, error);
  if (need < 0) return ash_refuse(error, ASH_OUT_OF_MEMORY, "the bytes of working memory overflow 64 bits");
  *bytes = need;
  return ASH_OK;
}

void ash_set_memory_limit(ash_session *session, int64_t bytes) {
  if (session) session->memory_limit = bytes;
}

static ash_status check_buffer(const ash_session *session, const void *buffer, size_t bytes, ash_error *error) {
  if (!session) return ash_refuse(error, ASH_BAD_INPUT, "the session is NULL");
  if ((uintptr_t)buffer % ASH_BUFFER_ALIGNMENT)
    return ash_refuse(error, ASH_BAD_INPUT, "the buffer is not aligned to %d bytes", ASH_BUFFER_ALIGNMENT);
  return bytes > PTRDIFF_MAX ? ash_refuse(error, ASH_BAD_INPUT, "no buffer has %zu bytes", bytes) : ASH_OK;
}

ash_status ash_set_arena(ash_session *session, void *arena, size_t bytes, ash_error *error) {
  if (check_buffer(session, arena, bytes, error)) return ASH_BAD_INPUT;
  ash_arena_replace(&session->arena, arena, (int64_t)bytes);
  /* Starting threads allocates, as does a thread's first look at its stack, and this caller wants neither in a call. */
  if (arena) ash_os_stack_limit();
  if (arena && session->call.threads > 1) ash_team_return(ash_team_borrow(session->call.threads, session->cores));
  return ASH_OK;
}

ash_status ash_set_result_buffer(ash_session *session, int32_t index, void *buffer, size_t bytes, ash_error *error) {
  if (check_buffer(session, buffer, bytes, error)) return ASH_BAD_INPUT;
  if (!ash_describe_result(session->model, index))
    return ash_refuse(error, ASH_BAD_INPUT, "the model has no result %" PRId32, index);
  if (ash_describe_result(session->model, index)->list_depth)
    return ash_refuse(error, ASH_BAD_INPUT, "result %" PRId32 " is a list, which takes no buffer", index);
  session->slots[index].buffer = buffer;
  session->slots[index].buffer_bytes = bytes;
  return ASH_OK;
}

const ash_tensor *ash_result(const ash_session *session, int32_t index) {
  if (!session || !ash_describe_result(session->model, index)) return NULL;
  if (ash_describe_result(session->model, index)->list_depth) return session->slots[index].list;
  const ash_tensor *tensor = &session->slots[index].last.tensor;
  return tensor->data ? tensor : NULL;
}

void ash_cancel(ash_session *session) {
  if (session) session->cancelled = true;
}
