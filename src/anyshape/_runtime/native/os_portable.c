/* The rest of the layer from POSIX alone, for macOS. */
#include "os.h"

#ifdef ASH_OS_PORTABLE
#include <errno.h>
#include <sys/random.h>
#include <unistd.h>

#include "ash_abi.h"
#include "os_posix.h"

void *ash_os_resize_pages(void *pages, size_t old_bytes, size_t bytes) {
  void *fresh = ash_os_allocate_pages(bytes);
  if (fresh) ash_os_free_pages(pages, old_bytes);
  return fresh;
}

void ash_os_prefer_huge_pages(const void *pages, size_t bytes) {}

int ash_os_make_executable(void *pages, size_t bytes) { return ash_posix_make_executable(pages, bytes); }

int32_t ash_os_usable_cores(void) {
  const long cores = sysconf(_SC_NPROCESSORS_ONLN);
  return cores > 0 ? (int32_t)cores : 1;
}

void ash_os_become_worker(void) {}

uintptr_t ash_os_stack_limit(void) { return 0; }

/* POSIX cannot wait on an address, so a word's address picks a condition variable. Words may share one. */
typedef struct queue {
  pthread_mutex_t lock;
  pthread_cond_t changed;
} queue;

enum { QUEUES = 61 };

static queue queues[QUEUES] = {[0 ... QUEUES - 1] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}};

static queue *queue_of(const void *word) { return &queues[(uintptr_t)word / ASH_ALIGNMENT % QUEUES]; }

/* A child has none of the threads that were waiting, or holding a lock. */
static void empty_queues(void) {
  for (queue *each = queues; each < queues + QUEUES; each++)
    *each = (queue){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(NULL, NULL, empty_queues); }

void ash_os_sleep_while(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
  queue *own = queue_of(word);
  const struct timespec deadline = ash_posix_time(ash_posix_read_clock(CLOCK_REALTIME) + nanoseconds);
  pthread_mutex_lock(&own->lock);
  if (*word == value) {
    if (nanoseconds == ASH_FOREVER) pthread_cond_wait(&own->changed, &own->lock);
    else pthread_cond_timedwait(&own->changed, &own->lock, &deadline);
  }
  pthread_mutex_unlock(&own->lock);
}

/* Whoever has seen the old value holds the lock until it waits, and so cannot miss this. */
void ash_os_wake(_Atomic uint32_t *word) {
  queue *own = queue_of(word);
  pthread_mutex_lock(&own->lock);
  pthread_mutex_unlock(&own->lock);
  pthread_cond_broadcast(&own->changed);
}

int64_t ash_os_coarse_now(void) { return ash_os_now(); }

int ash_os_random(uint64_t *seed) { return getentropy(seed, sizeof *seed) ? errno : 0; }

#endif
