/* measure_stack MODEL CALLS BYTES: makes the calls, with no workers, on a thread whose stack has so many bytes.
 * Prints the most that they used of it, or the message of the first that fails. */
#include <string.h>
#include <sys/mman.h>

#include "common.h"

enum { PAINT = 0xa5, GUARD = 1 << 20 };

static char **arguments;
static uint8_t *stack;

static void *make_calls(void *unused) {
  FILE *calls = fopen(arguments[2], "rb");
  ash_model *model;
  ash_session *session;
  ash_error error;
  REQUIRE(calls && !ash_load(arguments[1], &model, NULL) && !ash_session_create(model, 1, &session, NULL));
  for (call *next = malloc(sizeof *next); read_call(calls, next); free_call(next))
    if (ash_run(session, next->inputs, next->count, &error)) exit(puts(error.message) < 0);
  const uint8_t *deepest = stack;
  while (*deepest == PAINT) deepest++;
  printf("%td\n", (const uint8_t *)&error - deepest);
  return NULL;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 4);
  arguments = argv;
  const size_t bytes = (size_t)atol(argv[3]);
  uint8_t *pages = mmap(NULL, GUARD + bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && !mprotect(pages, GUARD, PROT_NONE));
  stack = memset(pages + GUARD, PAINT, bytes);
  pthread_attr_t attributes;
  pthread_t thread;
  REQUIRE(!pthread_attr_init(&attributes) && !pthread_attr_setstack(&attributes, stack, bytes));
  REQUIRE(!pthread_create(&thread, &attributes, make_calls, NULL));
  return pthread_join(thread, NULL);
}
