/* measure_stack MODEL CALLS BYTES: makes the calls, with no workers, on a thread that has so many bytes of stack left,
 * and prints the most that they used. Their results must be those that the main thread gets. */
#include <string.h>
#include <sys/mman.h>

#include "checksum.h"
#include "common.h"

enum { PAINT = 0xa5, GUARD = 1 << 20, STACK = 2 << 20 };

static char **arguments;
static ash_model *model;
static uint8_t *stack;

static __attribute__((noinline)) uint64_t digest_of_calls(void) {
  static call next;
  static ash_error error;
  FILE *calls = fopen(arguments[2], "rb");
  ash_session *session;
  uint64_t digest = 0;
  REQUIRE(calls && !ash_session_create(model, 1, &session, NULL));
  for (; read_call(calls, &next); free_call(&next)) {
    if (ash_run(session, next.inputs, next.count, &error)) exit(fputs(error.message, stderr) >= 0);
    for (int32_t index = 0; ash_result(session, index); index++)
      digest = 3 * digest + ash_checksum(ash_result(session, index)->data, bytes_of(ash_result(session, index)));
  }
  return digest;
}

/* C libraries have a least size for a stack, so the thread gets a large one and takes most of it. */
static void *run_with_little_left(void *wanted) {
  const size_t left = (size_t)atol(arguments[3]);
  volatile uint8_t taken[(uintptr_t)__builtin_frame_address(0) - (uintptr_t)stack - left];
  taken[0] = 0;
  REQUIRE(digest_of_calls() == *(uint64_t *)wanted);
  const uint8_t *deepest = stack;
  while (*deepest == PAINT) deepest++;
  printf("%td\n", (const uint8_t *)taken - deepest);
  return NULL;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 4 && !ash_load(argv[1], &model, NULL));
  arguments = argv;
  uint64_t wanted = digest_of_calls();
  uint8_t *pages = mmap(NULL, GUARD + STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && !mprotect(pages, GUARD, PROT_NONE));
  stack = memset(pages + GUARD, PAINT, STACK);
  pthread_attr_t attributes;
  pthread_t thread;
  REQUIRE(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, STACK));
  REQUIRE(!pthread_create(&thread, &attributes, run_with_little_left, &wanted));
  return pthread_join(thread, NULL);
}
