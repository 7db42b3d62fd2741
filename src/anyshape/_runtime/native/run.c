/* One call, from its inputs to its results. */
#include <inttypes.h>

#include "blocks.h"
#include "clock.h"
#include "cpu.h"
#include "error.h"
#include "session.h"

static void begin(ash_session *session) {
  session->call.status = ASH_OK;
  session->call.variant = 0;
  session->call.profiling = session->profile != NULL;
  atomic_store_explicit(&session->failed, false, memory_order_relaxed);
  atomic_store_explicit(&session->cancelled, false, memory_order_relaxed);
  session->caller = pthread_self();
  session->next_poll = 0;
  if (session->profile) session->last_report = ash_nanoseconds(CLOCK_MONOTONIC);
}

/* Where the need is only bounded, the call may well fit, and each allocation is checked as it comes. */
static int32_t check_limit(ash_session *session) {
  const ash_model *model = session->model;
  if (session->memory_limit < 0 || !model->interface.memory_is_exact) return ASH_OK;
  int64_t need = model->code.program->memory(&ash_runtime_table, session->sizes, session->call.threads);
  if (need <= session->memory_limit) return ASH_OK;
  return ash_fail_call(session, ASH_OUT_OF_MEMORY,
                       "the call needs %" PRId64 " bytes of working memory, but the memory limit is %" PRId64, need,
                       session->memory_limit);
}

static ash_status execute(ash_session *session) {
  const ash_program *program = session->model->code.program;
  uint64_t float_mode = ash_use_default_float_mode();
  int32_t status = program->bind(&session->call, session->sizes);
  if (!status) status = check_limit(session);
  if (!status) status = program->run(&session->call, session->sizes);
  ash_restore_float_mode(float_mode);
  if (status) ash_fail_call(session, (ash_status)status, "the model failed with status %" PRId32, status);
  return (ash_status)session->call.status;
}

static void finish(ash_session *session, bool succeeded) {
  ash_team_return(session->team);
  session->team = NULL;
  session->last_used = session->arena.used;
  ash_arena_end_call(&session->arena);
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; index < interface->result_count; index++) {
    ash_slot *slot = &session->slots[index];
    ash_block_release(succeeded ? slot->last.block : slot->next.block);
    if (succeeded) slot->last = slot->next;
    slot->next.tensor.data = slot->next.block = NULL;
    if (succeeded && interface->variants[session->call.variant][index] != '1') {
      ash_block_release(slot->last.block);
      slot->last.tensor.data = slot->last.block = NULL;
    }
  }
}

ash_status ash_run(ash_session *session, const ash_tensor *inputs, int32_t input_count, ash_error *error) {
  if (!session) return ash_refuse(error, ASH_BAD_INPUT, "the session is NULL");
  if (atomic_exchange(&session->busy, true))
    return ash_refuse(error, ASH_BAD_INPUT, "the session is in the middle of another call; give each caller its own");
  ash_status status = ash_accept_inputs(session, inputs, input_count, error);
  if (!status) {
    begin(session);
    status = execute(session);
    finish(session, status == ASH_OK);
    if (status) ash_refuse(error, status, "%s", session->error.message);
  }
  ash_release_inputs(session);
  atomic_store_explicit(&session->busy, false, memory_order_release);
  return status;
}
