/* Running sums, products, minima and maxima. Each step needs the one before, so tiles take whole rows. */
#include "ash_routines.h"
#include "internal.h"

enum { STEP_COST = 12, TILES_PER_THREAD = 4, LONGEST_TILE = 1 << 24 };

typedef struct scan_plan {
  const ash_scan_args *args;
  int64_t tiles;
} scan_plan;

#define SCAN(type, total_type, combine)                                                          \
  for (int64_t row = rows.start; row < rows.start + rows.length; row++) {                        \
    const type *restrict from = (const type *)a.input + row * a.length;                          \
    type *restrict to = (type *)a.result + row * a.length;                                       \
    total_type total = to[0] = from[0];                                                          \
    NO_UNROLL for (int64_t at = 1; at < a.length; at++) to[at] = total = combine(total, from[at]); \
  }

#define SCAN_CASE(name, type, total_type)                               \
  case ASH_TYPE_##name:                                                 \
    if (a.combiner == ASH_COMBINER_ADD) SCAN(type, total_type, ASH_ADD) \
    if (a.combiner == ASH_COMBINER_MUL) SCAN(type, total_type, ASH_MUL) \
    if (a.combiner == ASH_COMBINER_MIN) SCAN(type, total_type, ASH_MIN) \
    if (a.combiner == ASH_COMBINER_MAX) SCAN(type, total_type, ASH_MAX) \
    break;
#define INTEGER_CASE(name, type) SCAN_CASE(name, type, type)
#define FLOAT_CASE(name, type) SCAN_CASE(name, type, double)

static void scan_rows(const void *plan, int64_t tile, float *scratch) {
  (void)scratch;
  const scan_plan *p = plan;
  const ash_scan_args a = *p->args;
  const span rows = even_share(a.rows, p->tiles, tile);
  switch (a.type) {
    ASH_EACH_SIGNED(INTEGER_CASE)
    ASH_EACH_UNSIGNED(INTEGER_CASE)
    ASH_EACH_FLOAT(FLOAT_CASE)
  }
}

static double work(const void *args) {
  const ash_scan_args *a = args;
  return (double)STEP_COST * (double)a->rows * (double)a->length;
}

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  (void)phase;
  const ash_scan_args *a = args;
  if (a->rows <= 0 || a->length <= 0) return;
  const int64_t wanted = max(threads > 1 ? threads * TILES_PER_THREAD : 1, a->rows * a->length / LONGEST_TILE);
  tiling->tiles = min(a->rows, wanted);
  tiling->tile = scan_rows;
  *PLAN_IN(tiling, scan_plan) = (scan_plan){a, tiling->tiles};
}

const ash_kernel ash_scan = {work, cut};
