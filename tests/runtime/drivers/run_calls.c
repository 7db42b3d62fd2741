/* run_calls MODEL CALLS THREADS CALLERS: every caller makes all the calls on a session of its own, at the same time.
 * They must agree bit for bit. Writes the target, and then for each call its message and its results and inputs. */
#include <string.h>

#include "common.h"

typedef struct caller {
  thread_handle thread;
  char *report;
  size_t size;
} caller;

static ash_model *model;
static const char *calls_path;
static int32_t threads;

static void append(caller *to, const void *data, size_t bytes) {
  REQUIRE((to->report = realloc(to->report, to->size + bytes + 1)));
  memcpy(to->report + to->size, data, bytes);
  to->size += bytes;
}

static void write_tensor(caller *to, const ash_tensor *tensor) {
  ash_tensor header = {.rank = -1};
  if (tensor) header = (ash_tensor){.dtype = tensor->dtype, .rank = tensor->rank};
  for (int32_t axis = 0; axis < header.rank; axis++) header.dims[axis] = tensor->dims[axis];
  append(to, &header, sizeof header);
  if (header.dtype == ASH_LIST)
    for (int64_t at = 0; at < header.dims[0]; at++) write_tensor(to, (const ash_tensor *)tensor->data + at);
  else if (tensor) append(to, tensor->data, bytes_of(tensor));
}

static void *make_calls(void *argument) {
  caller *self = argument;
  FILE *calls = fopen(calls_path, "rb");
  ash_session *session;
  REQUIRE(calls && !ash_session_create(model, threads, &session, NULL));
  for (call next; read_call(calls, &next); free_call(&next)) {
    ash_error error = {""};
    ash_status status = ash_run(session, next.inputs, next.count, &error);
    append(self, error.message, strlen(error.message) + 1);
    if (status) continue;
    for (int32_t index = 0; ash_describe_result(model, index); index++)
      write_tensor(self, ash_result(session, index));
    for (int32_t index = 0; index < next.count; index++) write_tensor(self, &next.inputs[index]);
  }
  ash_session_free(session);
  fclose(calls);
  return NULL;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 5);
  calls_path = argv[2];
  threads = atoi(argv[3]);
  int count = atoi(argv[4]);
  ash_error error;
  if (ash_load(argv[1], &model, &error)) {
    fprintf(stderr, "%s\n", error.message);
    return 1;
  }
  caller callers[count];
  memset(callers, 0, sizeof callers);
  for (caller *each = callers; each < callers + count; each++) start_thread(&each->thread, make_calls, each);
  for (caller *each = callers; each < callers + count; each++) {
    join_thread(each->thread);
    REQUIRE(each->size == callers->size && !memcmp(each->report, callers->report, each->size));
  }
  printf("%s%c", ash_target(model), 0);
  fwrite(callers->report, 1, callers->size, stdout);
  while (count--) free(callers[count].report);
  ash_model_free(model);
  return 0;
}
