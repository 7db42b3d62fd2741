/* What Linux and the portable form do alike. */
#include "os.h"

#ifdef ASH_OS_POSIX
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
void sys_icache_invalidate(void *start, size_t bytes);
#endif

#include "ash_abi.h"
#include "os_posix.h"

void *ash_os_allocate(size_t bytes) {
  void *memory;
  return posix_memalign(&memory, ASH_ALIGNMENT, bytes) ? NULL : memory;
}

void ash_os_free(void *memory) { free(memory); }

void *ash_os_allocate_pages(size_t bytes) {
  void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

void ash_os_free_pages(void *pages, size_t bytes) { munmap(pages, bytes); }

size_t ash_os_page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

int ash_os_make_read_only(void *pages, size_t bytes) { return mprotect(pages, bytes, PROT_READ) ? errno : 0; }

/* Linux itself readies the instruction cache for a page that becomes executable for the first time. Asking the compiler
 * to do so would link zig's runtime library, and with that its maths in place of the system's. */
int ash_posix_make_executable(void *pages, size_t bytes) {
#ifdef __APPLE__
  sys_icache_invalidate(pages, bytes);
#endif
  return mprotect(pages, bytes, PROT_READ | PROT_EXEC) ? errno : 0;
}

/* Opening a pipe would wait for a writer, without O_NONBLOCK. */
int ash_os_open(ash_file *file, const char *path) {
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return errno;
  struct stat facts;
  int problem = fstat(descriptor, &facts) ? errno : 0;
  if (!problem && !S_ISREG(facts.st_mode)) problem = S_ISDIR(facts.st_mode) ? EISDIR : EINVAL;
  if (problem) close(descriptor);
  else *file = (ash_file){descriptor, (size_t)facts.st_size};
  return problem;
}

int ash_os_read(const ash_file *file, uint8_t *bytes) {
  for (size_t done = 0; done < file->size;) {
    const ssize_t count = read((int)file->handle, bytes + done, file->size - done);
    if (count == 0) break;
    if (count > 0) done += (size_t)count;
    else if (errno != EINTR) return errno;
  }
  return 0;
}

int ash_posix_write(int file, const uint8_t *bytes, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t count = write(file, bytes + done, size - done);
    if (count >= 0) done += (size_t)count;
    else if (errno != EINTR) return errno;
  }
  return 0;
}

const void *ash_os_map(const ash_file *file) {
  void *pages = mmap(NULL, file->size, PROT_READ, MAP_PRIVATE, (int)file->handle, 0);
  return pages == MAP_FAILED ? NULL : pages;
}

void ash_os_unmap(const void *pages, size_t bytes) { munmap((void *)pages, bytes); }

void ash_os_close(const ash_file *file) { close((int)file->handle); }

bool ash_os_start_thread(void *(*run)(void *), void *argument) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes)) return false;
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, ASH_WORKER_STACK);
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const bool started = !pthread_create(&(pthread_t){0}, &attributes, run, argument);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  pthread_attr_destroy(&attributes);
  return started;
}

uintptr_t ash_os_thread_id(void) { return (uintptr_t)pthread_self(); }

void ash_os_yield(void) { sched_yield(); }

void ash_os_lock(ash_lock *lock) { pthread_mutex_lock(lock); }

void ash_os_unlock(ash_lock *lock) { pthread_mutex_unlock(lock); }

void ash_os_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
  pthread_atfork(before, in_parent, in_child);
}

int64_t ash_os_now(void) { return ash_posix_read_clock(CLOCK_MONOTONIC); }

#endif
