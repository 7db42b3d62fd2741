/* Stands between the runtime and the system's allocators, by the linker's --wrap.
 *
 * allocations MODEL CALLS count: prints how many allocations the calls make, given an arena and result buffers.
 * allocations MODEL CALLS fail: refuses each allocation in turn, from loading to the last call, and prints the errors.
 */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>

#include "common.h"

static _Atomic long made;
static long doomed = -1;
static bool watching;

static bool refuse(void) { return watching && made++ == doomed && (errno = ENOMEM); }

#define WRAP(type, name, parameters, arguments, failure) \
  type __real_##name parameters;                         \
  type __wrap_##name parameters { return refuse() ? failure : __real_##name arguments; }

WRAP(void *, malloc, (size_t size), (size), NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), NULL)
WRAP(int, posix_memalign, (void **memory, size_t alignment, size_t size), (memory, alignment, size), ENOMEM)
WRAP(void *, mmap, (void *at, size_t size, int mode, int flags, int file, off_t offset),
     (at, size, mode, flags, file, offset), MAP_FAILED)
WRAP(void *, mremap, (void *at, size_t old_size, size_t size, int flags), (at, old_size, size, flags), MAP_FAILED)

static call calls[32];
static int call_count;

static void *buffer_of(int64_t bytes) {
  void *buffer;
  REQUIRE(bytes >= 0 && !posix_memalign(&buffer, ASH_BUFFER_ALIGNMENT, (size_t)bytes + 1));
  return buffer;
}

static void count_allocations(const char *path) {
  static void *buffers[1 + MOST_INPUTS];
  ash_model *model;
  ash_session *session;
  int64_t worst_case;
  REQUIRE(!ash_load(path, &model, NULL) && !ash_session_create(model, 2, &session, NULL));
  REQUIRE(!ash_memory(session, NULL, &worst_case, NULL));
  REQUIRE(!ash_set_arena(session, buffers[0] = buffer_of(worst_case), (size_t)worst_case, NULL));
  const ash_tensor_info *result;
  for (int32_t index = 0; (result = ash_describe_result(model, index)); index++) {
    buffers[1 + index] = buffer_of(result->most_bytes);
    REQUIRE(!ash_set_result_buffer(session, index, buffers[1 + index], (size_t)result->most_bytes, NULL));
  }
  watching = true;
  for (call *next = calls; next < calls + call_count; next++) {
    REQUIRE(!ash_run(session, next->inputs, next->count, NULL));
    REQUIRE(ash_result(session, 0)->data == buffers[1]);
  }
  printf("%ld\n", made);
  ash_session_free(session);
  ash_model_free(model);
}

/* Only one allocation is refused, so whatever fails must work when it is tried again. */
#define ATTEMPT(action)                   \
  do {                                    \
    ash_status status = action;           \
    if (!status) break;                   \
    REQUIRE(status == ASH_OUT_OF_MEMORY); \
    puts(error.message);                  \
    REQUIRE(!(action));                   \
  } while (0)

static void fail_each_allocation(const char *path) {
  watching = true;
  do {
    doomed++;
    made = 0;
    ash_error error;
    ash_model *model;
    ash_session *session;
    ATTEMPT(ash_load(path, &model, &error));
    ATTEMPT(ash_session_create(model, 2, &session, &error));
    for (call *next = calls; next < calls + call_count; next++)
      ATTEMPT(ash_run(session, next->inputs, next->count, &error));
    ash_session_free(session);
    ash_model_free(model);
  } while (made > doomed);
}

int main(int argc, char **argv) {
  REQUIRE(argc == 4);
  FILE *file = fopen(argv[2], "rb");
  while (call_count < 32 && read_call(file, &calls[call_count])) call_count++;
  fclose(file);
  (strcmp(argv[3], "count") ? fail_each_allocation : count_allocations)(argv[1]);
  return 0;
}
