/* Each thread of a team has a share: a range of task numbers in one atomic word. Its owner claims tasks from the front,
 * and a thread that has run out claims them from the back of another's. A job ends when all its tasks are done, not
 * when all workers have seen it, so a worker that is asleep or descheduled holds nobody up unless it is inside a task.
 */
#include "pool.h"

#include <string.h>

#include "blocks.h"
#include "cpu.h"
#include "os.h"

enum {
  CACHE_LINE = ASH_ALIGNMENT,
  SPINS_PER_CLOCK_READING = 64,
  /* In nanoseconds. A sleeper takes tens of microseconds to wake, so gaps shorter than these are spun through. */
  WORKER_YIELDS_AFTER = 30000,
  WORKER_SLEEPS_BETWEEN_CALLS = 200000,
  WORKER_SLEEPS_WITHIN_A_CALL = 2000000,
  CALLER_SLEEPS_AFTER = 400000,
  CALLER_SLEEPS_AT_MOST = 20000000,
};

/* One cache line, so that a worker gets its tasks and their job in a single transfer. `job` and `first` may be read
 * only while holding a claimed task, which keeps the job from ending. */
typedef struct share {
  _Alignas(CACHE_LINE) _Atomic uint64_t range; /* next task in the low half, end in the high half */
  ash_job job;
  int64_t first; /* what task 0 of the range stands for */
  _Atomic uint32_t asleep;
  int32_t thread;
  ash_team *team;
} share;

struct ash_team {
  _Alignas(CACHE_LINE) _Atomic uint32_t done; /* tasks that workers have finished, over all jobs, modulo 2^32 */
  _Atomic bool caller_asleep;
  _Alignas(CACHE_LINE) int32_t size;
  _Atomic bool lent;
  ash_team *next;
  _Alignas(CACHE_LINE) uint32_t expected; /* what `done` reads once the last job has ended; only the caller uses it */
  share shares[];
};

/* Teams last as long as the process, since a late worker may still look at one. */
static ash_lock lock = ASH_UNLOCKED;
static ash_team *teams;
static int32_t threads_lent;

static void lock_pool(void) { ash_os_lock(&lock); }
static void unlock_pool(void) { ash_os_unlock(&lock); }

static void forget_workers(void) {
  teams = NULL;
  threads_lent = 0;
  unlock_pool();
}

__attribute__((constructor)) static void survive_fork(void) { ash_os_at_fork(lock_pool, unlock_pool, forget_workers); }

static bool has_tasks(uint64_t range) { return (uint32_t)range < range >> 32; }

/* Claims and runs one task of `from`, if it has any left. */
static bool run_one(share *from, int32_t thread) {
  bool own = from->thread == thread;
  uint64_t range = atomic_load_explicit(&from->range, memory_order_relaxed);
  do {
    if (!has_tasks(range)) return false;
  } while (!atomic_compare_exchange_weak(&from->range, &range, own ? range + 1 : range - (UINT64_C(1) << 32)));
  const ash_job *job = &from->job;
  int64_t task = from->first + (int64_t)(own ? (uint32_t)range : (range >> 32) - 1);
  if (!job->abandoned(job->owner, thread)) job->task(job->context, task, thread);
  return true;
}

/* Empties one share after another, starting with the thread's own, and returns how many tasks that came to. */
static uint32_t run_all(ash_team *team, int32_t thread) {
  uint32_t total = 0;
  for (int32_t step = 0; step < team->size; step++) {
    share *from = &team->shares[(thread + step) % team->size];
    uint32_t count = 0;
    while (run_one(from, thread)) count++;
    if (count && thread) {
      team->done += count;
      if (team->caller_asleep) ash_os_wake(&team->done);
    }
    total += count;
  }
  return total;
}

/* Returns when the share has changed. If the caller has already taken it all, that still shows more work is likely. */
static void await_tasks(share *own) {
  uint64_t seen = atomic_load_explicit(&own->range, memory_order_relaxed);
  if (has_tasks(seen)) return;
  for (int64_t start = 0;;) {
    for (int spin = 0; spin < SPINS_PER_CLOCK_READING; spin++) {
      if (atomic_load_explicit(&own->range, memory_order_relaxed) != seen) return;
      ash_relax();
    }
    int64_t now = ash_os_now();
    if (!start) start = now;
    if (now - start > (own->team->lent ? WORKER_SLEEPS_WITHIN_A_CALL : WORKER_SLEEPS_BETWEEN_CALLS)) break;
    if (now - start > WORKER_YIELDS_AFTER) ash_os_yield();
  }
  own->asleep = 1;
  if (!has_tasks(own->range)) ash_os_sleep_while(&own->asleep, 1, ASH_FOREVER);
  own->asleep = 0;
}

static void *work(void *argument) {
  share *own = argument;
  ash_os_become_worker();
  ash_use_default_float_mode();
  for (;;) {
    await_tasks(own);
    run_all(own->team, own->thread);
  }
  return NULL;
}

/* A worker that cannot be started is like one that never gets a core: the others take its share. */
static void start_workers(ash_team *team) {
  for (int32_t thread = 1; thread < team->size; thread++)
    if (!ash_os_start_thread(work, &team->shares[thread])) break;
}

static ash_team *add_team(int32_t size) {
  size_t bytes = sizeof(ash_team) + (size_t)size * sizeof(share);
  ash_team *team = ash_aligned_allocate((int64_t)bytes);
  if (!team) return NULL;
  memset(team, 0, bytes);
  team->size = size;
  for (int32_t thread = 0; thread < size; thread++) {
    team->shares[thread].thread = thread;
    team->shares[thread].team = team;
  }
  team->next = teams;
  teams = team;
  start_workers(team);
  return team;
}

ash_team *ash_team_borrow(int32_t threads, int32_t cores) {
  ash_team *team = NULL;
  lock_pool();
  if (threads_lent == 0 || threads_lent + threads <= cores) {
    for (team = teams; team && (team->lent || team->size != threads);) team = team->next;
    if (!team) team = add_team(threads);
  }
  if (team) {
    team->lent = true;
    threads_lent += threads;
  }
  unlock_pool();
  return team;
}

void ash_team_return(ash_team *team) {
  if (!team) return;
  lock_pool();
  team->lent = false;
  threads_lent -= team->size;
  unlock_pool();
}

static void deal(ash_team *team, const ash_job *job, int64_t first, uint32_t count) {
  uint64_t size = (uint64_t)team->size;
  for (uint64_t thread = size; thread--;) {
    share *to = &team->shares[thread];
    to->job = *job;
    to->first = first;
    uint64_t begin = (count * thread + size - 1) / size, end = (count * (thread + 1) + size - 1) / size;
    /* The caller's own store comes last and is a barrier, after which it sees any worker that missed its share. */
    if (thread) atomic_store_explicit(&to->range, begin | end << 32, memory_order_release);
    else to->range = begin | end << 32;
  }
  for (share *to = team->shares + 1; to < team->shares + size; to++)
    if (to->asleep && has_tasks(to->range) && atomic_exchange(&to->asleep, 0)) ash_os_wake(&to->asleep);
}

/* The caller never yields, which on a shared core would cost it a whole time slice. It does sleep in the end, since
 * the worker that it waits for may need this core. */
static void await_workers(ash_team *team, const ash_job *job) {
  for (int64_t start = 0;;) {
    for (int spin = 0; spin < SPINS_PER_CLOCK_READING; spin++) {
      if (team->done == team->expected) return;
      ash_relax();
    }
    int64_t now = ash_os_now();
    if (!start) start = now;
    if (now - start > CALLER_SLEEPS_AFTER) break;
  }
  team->caller_asleep = true;
  for (uint32_t done; (done = team->done) != team->expected;) {
    job->abandoned(job->owner, 0); /* a worker's long task learns of an interrupt only through this */
    ash_os_sleep_while(&team->done, done, CALLER_SLEEPS_AT_MOST);
  }
  team->caller_asleep = false;
}

void ash_team_run(ash_team *team, const ash_job *job, int64_t count) {
  if (!team || count == 1) {
    for (int64_t task = 0; task < count && !job->abandoned(job->owner, 0); task++) job->task(job->context, task, 0);
    return;
  }
  for (int64_t first = 0; first < count;) {
    uint32_t round = count - first < INT32_MAX ? (uint32_t)(count - first) : INT32_MAX;
    deal(team, job, first, round);
    team->expected += round - run_all(team, 0);
    await_workers(team, job);
    first += round;
  }
}
