/* run_together MODEL CALLS THREADS SESSIONS: deals the calls to the sessions in turn, and makes each round together.
 * Every outcome must equal that of a twin session which is called alone. Writes how many calls were good, and the most
 * working memory that a round's lead took. */
#include <string.h>

#include "common.h"
#include "session.h"

static void compare(const ash_model *model, const ash_request *request, ash_session *twin) {
  ash_error error;
  REQUIRE(ash_run(twin, request->inputs, request->input_count, &error) == request->status);
  REQUIRE(!request->status || !strcmp(error.message, request->error.message));
  for (int32_t index = 0; ash_describe_result(model, index); index++) {
    const ash_tensor *got = ash_result(request->session, index), *wanted = ash_result(twin, index);
    REQUIRE(!got == !wanted);
    REQUIRE(!got || (bytes_of(got) == bytes_of(wanted) && !memcmp(got->data, wanted->data, bytes_of(got))));
  }
}

/* Points each input of `to` at the one in `first`, if that holds the same. */
static void share_inputs(call *to, const call *first) {
  for (int32_t index = 0; index < to->count && index < first->count; index++) {
    const ash_tensor *other = &first->inputs[index];
    ash_tensor *own = &to->inputs[index];
    if (bytes_of(own) == bytes_of(other) && !memcmp(own->data, other->data, bytes_of(own))) own->data = other->data;
  }
}

int main(int argc, char **argv) {
  REQUIRE(argc == 5);
  const int threads = atoi(argv[3]), count = atoi(argv[4]);
  ash_model *model;
  FILE *file = fopen(argv[2], "rb");
  REQUIRE(file && !ash_load(argv[1], &model, NULL) && ash_runs_together(model));
  ash_session *sessions[2 * count], lead;
  for (int i = 0; i < 2 * count; i++) REQUIRE(!ash_session_create(model, threads, &sessions[i], NULL));
  ash_prepare_lead(&lead, sessions[0]);
  call calls[count], shared[count];
  ash_request requests[count];
  long good = 0, most = 0;
  while (read_call(file, &calls[0])) {
    for (int i = 1; i < count; i++) REQUIRE(read_call(file, &calls[i]));
    for (int i = 0; i < count; i++) {
      shared[i] = calls[i];
      share_inputs(&shared[i], &calls[0]);
      requests[i] = (ash_request){sessions[i], shared[i].inputs, shared[i].count};
    }
    ash_run_together(&lead, requests, count);
    if (lead.last_used > most) most = lead.last_used;
    for (int i = 0; i < count; i++) {
      compare(model, &requests[i], sessions[count + i]);
      good += !requests[i].status;
    }
    for (int i = 0; i < count; i++) free_call(&calls[i]);
  }
  printf("%ld %ld", good, most);
  ash_arena_replace(&lead.arena, NULL, 0);
  for (int i = 0; i < 2 * count; i++) ash_session_free(sessions[i]);
  ash_model_free(model);
  fclose(file);
  return 0;
}
