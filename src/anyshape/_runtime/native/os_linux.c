/* Where Linux offers more than POSIX. System calls that old C libraries have no function for are made directly. */
#include "os.h"

#ifdef ASH_OS_LINUX
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os_posix.h"

/* Remapping keeps the pages that have already faulted in. */
void *ash_os_resize_pages(void *pages, size_t old_bytes, size_t bytes) {
  void *moved = mremap(pages, old_bytes, bytes, MREMAP_MAYMOVE);
  return moved == MAP_FAILED ? NULL : moved;
}

void ash_os_prefer_huge_pages(const void *pages, size_t bytes) { madvise((void *)pages, bytes, MADV_HUGEPAGE); }

/* The seal forbids only exec(), and hosts may insist on it. Kernels before 6.3 do not know it. */
static bool map_from_anonymous_file(void *pages, size_t bytes) {
  enum { CLOSE_ON_EXEC = 0x01, NOEXEC_SEAL = 0x08 };
  int file = (int)syscall(SYS_memfd_create, "anyshape", CLOSE_ON_EXEC | NOEXEC_SEAL);
  if (file < 0 && errno == EINVAL) file = (int)syscall(SYS_memfd_create, "anyshape", CLOSE_ON_EXEC);
  if (file < 0) return false;
  const bool is_mapped = !ash_posix_write(file, pages, bytes) &&
                         mmap(pages, bytes, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, file, 0) != MAP_FAILED;
  close(file);
  return is_mapped;
}

/* Some hosts let no page become executable (MemoryDenyWriteExecute), and others have no anonymous files. */
int ash_os_make_executable(void *pages, size_t bytes) {
  return map_from_anonymous_file(pages, bytes) ? 0 : ash_posix_make_executable(pages, bytes);
}

/* The main thread's stack grows on demand, and C libraries differ in what they say of it. */
static uintptr_t find_stack_limit(void) {
  pthread_attr_t attributes;
  void *low = NULL;
  if (syscall(SYS_gettid) == getpid() || pthread_getattr_np(pthread_self(), &attributes)) return 0;
  pthread_attr_getstack(&attributes, &low, &(size_t){0});
  pthread_attr_destroy(&attributes);
  return (uintptr_t)low;
}

/* Each thread keeps its limit plus 1. In a library that was loaded by dlopen, _Thread_local would be slower. */
static pthread_key_t stack_limits;
static bool has_key;

__attribute__((constructor)) static void create_key(void) { has_key = !pthread_key_create(&stack_limits, NULL); }

uintptr_t ash_os_stack_limit(void) {
  if (!has_key) return 0;
  void *kept = pthread_getspecific(stack_limits);
  if (!kept) pthread_setspecific(stack_limits, kept = (void *)(find_stack_limit() + 1));
  return (uintptr_t)kept - 1;
}

enum { FUTEX_WAIT_IN_PROCESS = 128, FUTEX_WAKE_IN_PROCESS = 129 };

void ash_os_sleep_while(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
  const struct timespec timeout = ash_posix_time(nanoseconds);
  syscall(SYS_futex, word, FUTEX_WAIT_IN_PROCESS, value, nanoseconds == ASH_FOREVER ? NULL : &timeout, NULL, 0);
}

void ash_os_wake(_Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_IN_PROCESS, 1, NULL, NULL, 0); }

int64_t ash_os_coarse_now(void) { return ash_posix_read_clock(CLOCK_MONOTONIC_COARSE); }

int ash_os_random(uint64_t *seed) { return syscall(SYS_getrandom, seed, sizeof *seed, 0) < 0 ? errno : 0; }

#endif
