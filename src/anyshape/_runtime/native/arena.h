/* A session's working memory. It is kept between calls, so that its pages fault once, but only as much of it as
 * recent calls have needed. A zeroed arena is empty and ready. */
#ifndef ASH_ARENA_H
#define ASH_ARENA_H

#include <stdbool.h>
#include <stdint.h>

#include "ash_abi.h"

typedef struct ash_arena {
  uint8_t *base;
  int64_t capacity, taken;
  bool borrowed;            /* `base` is the caller's, and is all there is */
  struct ash_spill *spills; /* requests that did not fit while `base` was in use and so could not move */
  int64_t used;             /* by this call, spills included */
  int64_t peaks[2];         /* the most used in this run of calls, and in the one before */
  uint32_t calls;
} ash_arena;

static inline int64_t ash_arena_footprint(int64_t bytes) {
  return (bytes + ASH_ALIGNMENT - 1) / ASH_ALIGNMENT * ASH_ALIGNMENT;
}

/* NULL on failure, never for 0 bytes. */
void *ash_arena_allocate(ash_arena *arena, int64_t bytes);
void ash_arena_end_call(ash_arena *arena);
/* Gives up what the arena holds, and from then on uses `memory` unless that is NULL. */
void ash_arena_replace(ash_arena *arena, void *memory, int64_t bytes);

#endif
