/* stress_pool ROUNDS: callers borrow teams of all sizes at once. Every task must run exactly once, on a thread number
 * that no other running task has, and with plain writes that the caller then sees. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "common.h"
#include "pool.h"

enum { CALLERS = 3, LARGEST_TEAM = 4, CORES = 6, MOST_TASKS = 40 };

typedef struct tally {
  int runs[MOST_TASKS], by_thread[LARGEST_TEAM];
  int64_t slow_task;
} tally;

static long rounds;
static _Atomic long helped;

static ASH_CALL void count_run(const void *context, int64_t task, int32_t thread) {
  tally *counts = (tally *)context;
  counts->runs[task]++;
  counts->by_thread[thread]++;
  if (task == counts->slow_task) usleep(1000); /* long enough for whoever waits to fall asleep */
}

static bool never(void *owner, int32_t thread) { return false; }

static void run_job(ash_team *team, int size, unsigned *seed) {
  int count = rand_r(seed) % MOST_TASKS, total = 0;
  tally counts = {.slow_task = rand_r(seed) % (20 * MOST_TASKS)};
  ash_team_run(team, &(ash_job){count_run, &counts, never, NULL}, count);
  for (int task = 0; task < MOST_TASKS; task++) REQUIRE(counts.runs[task] == (task < count));
  for (int thread = 0; thread < size; thread++) total += counts.by_thread[thread];
  REQUIRE(total == count);
  helped += count - counts.by_thread[0];
}

static void *make_calls(void *number) {
  unsigned seed = (unsigned)(uintptr_t)number;
  for (long round = 0; round < rounds; round++) {
    int size = 2 + rand_r(&seed) % (LARGEST_TEAM - 1);
    ash_team *team = ash_team_borrow(size, CORES);
    for (int jobs = rand_r(&seed) % 8; jobs--;) run_job(team, size, &seed);
    ash_team_return(team);
    if (rand_r(&seed) % 50 == 0) usleep(3000); /* long enough for the workers to fall asleep */
  }
  return NULL;
}

int main(int argc, char **argv) {
  REQUIRE(argc == 2);
  rounds = atol(argv[1]);
  pthread_t callers[CALLERS];
  for (uintptr_t at = 0; at < CALLERS; at++) REQUIRE(!pthread_create(&callers[at], NULL, make_calls, (void *)at));
  for (int at = 0; at < CALLERS; at++) pthread_join(callers[at], NULL);
  printf("%ld\n", helped);
  return 0;
}
