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

enum { FUTEX_WAIT_IN_PROCESS = 128, FUTEX_WAKE_IN_PROCESS = 129 };

void ash_os_sleep_while(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
  const struct timespec timeout = ash_posix_time(nanoseconds);
  syscall(SYS_futex, word, FUTEX_WAIT_IN_PROCESS, value, nanoseconds == ASH_FOREVER ? NULL : &timeout, NULL, 0);
}

void ash_os_wake(_Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_IN_PROCESS, 1, NULL, NULL, 0); }

int64_t ash_os_coarse_now(void) { return ash_posix_read_clock(CLOCK_MONOTONIC_COARSE); }

int ash_os_random(uint64_t *seed) { return syscall(SYS_getrandom, seed, sizeof *seed, 0) < 0 ? errno : 0; }

#endif
