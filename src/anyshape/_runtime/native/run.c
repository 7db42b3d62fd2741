/* One call, or several together, from the inputs to the results. */
#include <inttypes.h>
#include <stdlib.h>

#include "blocks.h"
#include "cpu.h"
#include "error.h"
#include "lists.h"
#include "session.h"
#include "stack.h"
#include "state.h"

static void begin(ash_session *session, ash_session *lead) {
  session->lead = lead;
  session->call.status = ASH_OK;
  session->call.variant = 0;
  session->call.profiling = session->profile != NULL;
  atomic_store_explicit(&session->failed, false, memory_order_relaxed);
  atomic_store_explicit(&session->cancelled, false, memory_order_relaxed);
  session->caller = ash_os_thread_id();
  session->polls = session->next_poll = 0;
  if (session->profile) session->last_report = ash_os_now();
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

static int32_t bind(ash_session *session) {
  int32_t status = session->model->code.program->bind(&session->call, session->sizes);
  if (!status) status = check_limit(session);
  return status ? status : ash_states_fit_call(session);
}

static void give_back(ash_session *session) {
  ash_team_return(session->team);
  session->team = NULL;
  session->last_used = session->arena.used;
  ash_arena_end_call(&session->arena);
}

static void keep_results(ash_session *session, bool succeeded) {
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

static void unpack_lists(ash_session *session) {
  const ash_interface *interface = &session->model->interface;
  for (int32_t index = 0; index < interface->returned_count; index++) {
    ash_slot *slot = &session->slots[index];
    if (!interface->returned[index].info.list_depth) continue;
    free(slot->list);
    slot->list = slot->last.tensor.data ? ash_unpack_list(session, index) : NULL;
  }
}

static void release(ash_session *session) {
  ash_release_inputs(session);
  atomic_store_explicit(&session->busy, false, memory_order_release);
}

/* Unless this fails, end_call must follow. */
static ash_status begin_call(ash_session *session, ash_session *lead, const ash_tensor *inputs, int32_t input_count,
                             ash_error *error) {
  if (atomic_exchange(&session->busy, true))
    return ash_refuse(error, ASH_BAD_INPUT, "the session is in the middle of another call; give each caller its own");
  ash_status status = ash_accept_inputs(session, inputs, input_count, error);
  if (status) release(session);
  else begin(session, lead);
  return status;
}

/* `returned` is what generated code has given. */
static ash_status end_call(ash_session *session, int32_t returned, ash_error *error) {
  if (returned) ash_fail_call(session, (ash_status)returned, "the model failed with status %" PRId32, returned);
  ash_status status = (ash_status)session->call.status;
  give_back(session);
  keep_results(session, status == ASH_OK);
  if (!status && !session->leaves_lists_packed) unpack_lists(session);
  if (status) ash_refuse(error, status, "%s", session->error.message);
  else session->state_is_settled = true;
  release(session);
  return status;
}

typedef struct lone_call {
  ash_session *session;
  int32_t status;
} lone_call;

static void run_alone(void *argument) {
  lone_call *call = argument;
  call->status = call->session->model->code.program->run(&call->session->call, call->session->sizes);
}

ash_status ash_run(ash_session *session, const ash_tensor *inputs, int32_t input_count, ash_error *error) {
  if (!session) return ash_refuse(error, ASH_BAD_INPUT, "the session is NULL");
  ash_status refused = begin_call(session, session, inputs, input_count, error);
  if (refused) return refused;
  uint64_t float_mode = ash_use_default_float_mode();
  lone_call call = {session, bind(session)};
  if (!call.status) ash_run_with_stack(session, run_alone, &call);
  ash_restore_float_mode(float_mode);
  return end_call(session, call.status, error);
}

bool ash_runs_together(const ash_model *model) { return model->code.run_together && !model->interface.first_engine[0]; }

void ash_prepare_lead(ash_session *lead, const ash_session *member) {
  *lead = (ash_session){.model = member->model, .cores = member->cores, .memory_limit = -1};
  lead->call = (ash_call){.table = member->call.table, .threads = member->call.threads};
}

typedef struct joint_call {
  ash_session *lead;
  ash_member *members;
  int32_t count;
} joint_call;

static void run_members(void *argument) {
  const joint_call *call = argument;
  call->lead->model->code.run_together(&call->lead->call, call->members, call->count);
}

void ash_run_together(ash_session *lead, ash_request *requests, int32_t count) {
  ash_member *members = calloc((size_t)count + 1, sizeof *members);
  int32_t member_count = 0;
  uint64_t float_mode = ash_use_default_float_mode();
  begin(lead, lead);
  for (ash_request *each = requests; each < requests + count; each++) {
    ash_session *session = each->session;
    each->status = members ? begin_call(session, lead, each->inputs, each->input_count, &each->error)
                           : ash_refuse(&each->error, ASH_OUT_OF_MEMORY, "cannot allocate the calls");
    if (each->status) continue;
    int32_t refused = bind(session);
    if (refused) each->status = end_call(session, refused, &each->error);
    else members[member_count++] = (ash_member){&session->call, session->sizes, false};
  }
  if (member_count) ash_run_with_stack(lead, run_members, &(joint_call){lead, members, member_count});
  ash_restore_float_mode(float_mode);
  const ash_member *member = members;
  for (ash_request *each = requests; each < requests + count; each++) {
    if (each->status) continue;
    if (!member++->has_ended) ash_fail_call(each->session, (ash_status)lead->call.status, "%s", lead->error.message);
    each->status = end_call(each->session, ASH_OK, &each->error);
  }
  give_back(lead);
  free(members);
}
