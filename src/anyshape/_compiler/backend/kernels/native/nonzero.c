/* The positions at which a mask is true. */
#include "ash_routines.h"
#include "internal.h"

enum {
  RUN = 16,          /* entries that are skipped together where all are false */
  SHORT_COUNT = 224, /* entries whose count fits a byte */
  ENTRY_COST = 4,
};

int64_t ash_count_true(const uint8_t *mask, int64_t length) {
  int64_t count = 0, at = 0;
  for (; at + SHORT_COUNT <= length; at += SHORT_COUNT) {
    uint8_t some = 0;
    for (int k = 0; k < SHORT_COUNT; k++) some += mask[at + k] != 0;
    count += some;
  }
  NO_UNROLL for (; at < length; at++) count += mask[at] != 0;
  return count;
}

typedef struct nonzero_plan {
  const ash_nonzero_args *args;
  int64_t tiles;
} nonzero_plan;

ASH_INLINE int any_true(const uint8_t *run) {
  uint8_t any = 0;
  for (int k = 0; k < RUN; k++) any |= run[k];
  return any;
}

/* Counting is so much quicker than listing that each tile counts for itself where its positions go. */
static void list_positions(const void *plan, int64_t tile, float *scratch) {
  (void)scratch;
  const nonzero_plan *p = plan;
  const uint8_t *restrict mask = p->args->mask;
  int64_t *restrict result = p->args->result;
  const span part = even_share(p->args->length, p->tiles, tile);
  const int64_t count = p->args->count, stop = part.start + part.length;
  int64_t found = ash_count_true(mask, part.start), at = part.start;
  const int64_t end = tile == p->tiles - 1 ? count : min(found + ash_count_true(mask + at, part.length), count);
  while (found < end && at < stop) {
    const int64_t last = min(at + RUN, stop);
    if (last - at == RUN && !any_true(mask + at)) at = last;
    /* Every position is written, and kept only if it is true. That spares a branch which cannot be predicted. */
    for (; at < last && found < end; at++) {
      result[found] = at;
      found += mask[at] != 0;
    }
  }
}

static double work(const void *args) { return (double)ENTRY_COST * (double)((const ash_nonzero_args *)args)->length; }

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  (void)phase;
  const ash_nonzero_args *a = args;
  if (a->count <= 0) return;
  tiling->tiles = threads;
  tiling->tile = list_positions;
  *PLAN_IN(tiling, nonzero_plan) = (nonzero_plan){a, threads};
}

const ash_kernel ash_nonzero = {work, cut};
