/* What os_posix.c offers the two forms that are built on it. */
#ifndef ASH_OS_POSIX_H
#define ASH_OS_POSIX_H

#include <time.h>

#include "os.h"

enum { ASH_SECOND = 1000000000 };

static inline int64_t ash_posix_read_clock(clockid_t clock) {
  struct timespec now;
  clock_gettime(clock, &now);
  return (int64_t)now.tv_sec * ASH_SECOND + now.tv_nsec;
}

static inline struct timespec ash_posix_time(int64_t nanoseconds) {
  return (struct timespec){.tv_sec = nanoseconds / ASH_SECOND, .tv_nsec = nanoseconds % ASH_SECOND};
}

/* Both give 0 or an errno. */
int ash_posix_write(int file, const uint8_t *bytes, size_t size);
int ash_posix_make_executable(void *pages, size_t bytes);

#endif
