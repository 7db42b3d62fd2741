/* Plans a Fourier transform as steps, and cuts those into tiles. The file that includes this defines the type `real`.
 *
 * Every transform comes down to a forward one of a smooth length:
 *   - The inverse transform is the conjugate of the forward one of the conjugate.
 *   - A real row of even length is transformed as half as many complex points, and then unpacked.
 *   - Any other length becomes a convolution with a chirp (Bluestein), which takes two smooth transforms, and one more
 *     for the filter that all rows share.
 */
#ifndef ASH_FOURIER_H
#define ASH_FOURIER_H

#include "ash_routines.h"
#include "fourier_roots.h"
#include "fourier_steps.h"

enum { TILES_PER_THREAD = 4, LONGEST_TILE = 1 << 20, SHORTEST_SHARED_ROW = 8192 };

/* It lies at the start of the shared scratch, before the tables. */
typedef struct plan {
  core core;
  job filter, rows;
  int64_t room; /* points in the longest row that a step writes */
  real *shared_rows[2];
} plan;

typedef struct arena {
  real *next;
} arena;

static real *take(arena *a, int64_t points) {
  real *taken = a->next;
  a->next += 2 * round_up(points, 8);
  return taken;
}

static const real *take_roots(arena *a, int64_t count, int64_t step, int64_t order) {
  real *table = take(a, count + FINE_ROOTS);
  fill_roots(table, count, step, order);
  return table;
}

/* The shortest of a few quick lengths in which a convolution of `length` points does not wrap around. */
static int64_t convolution_length(int64_t length) {
  static const int64_t quick[] = {8, 9, 10, 12, 15};
  for (int64_t power = 1;; power *= 2) {
    for (int i = 0; i < 5; i++)
      if (quick[i] * power >= 2 * length - 1) return quick[i] * power;
  }
}

/* The height of a nearly square matrix of `length` points that leaves the fewest lanes idle. */
static int64_t matrix_height(int64_t length) {
  const int64_t root = (int64_t)__builtin_sqrt((double)length);
  int64_t best = 0, least = INT64_MAX;
  for (int64_t height = root; !best || (4 * height > root && least > 2 * length); height--) {
    if (length % height) continue;
    const int64_t width = length / height, lanes = round_up(width, LANES) * height + round_up(height, LANES) * width;
    if (lanes < least) best = height, least = lanes;
  }
  return best;
}

static void plan_smooth(smooth *s, int64_t length, arena *a) {
  factorize(s, length);
  s->roots = take_roots(a, length, 1, length);
}

/* Gives the points that it needs in a buffer. */
static int64_t plan_core(core *c, arena *a) {
  if (!c->is_long) {
    plan_smooth(&c->whole, c->length, a);
    return c->length;
  }
  const int64_t height = matrix_height(c->length), width = c->length / height;
  const int64_t padded_height = round_up(height, LANES), padded_width = round_up(width, LANES);
  plan_smooth(&c->columns, height, a);
  if (width == height) c->rows = c->columns;
  else plan_smooth(&c->rows, width, a);
  c->by_group = take_roots(a, padded_height * padded_width / LANES, LANES, c->length);
  point *by_lane = (point *)take(a, padded_height * LANES);
  real *spare = a->next;
  fill_roots(spare, padded_height * LANES, 1, c->length);
  for (int64_t k = 0; k < padded_height; k++) {
    real pairs[2 * LANES];
    ASH_UNROLL for (int lane = 0; lane < LANES; lane++)
      __builtin_memcpy(pairs + 2 * lane, spare + 2 * k * lane, 2 * sizeof(real));
    by_lane[k] = load_adjacent(pairs);
  }
  c->by_lane = by_lane;
  return padded_height * padded_width;
}

static step *add_step(job *j, step_kind kind, int64_t count, int64_t total, const real *table) {
  j->steps[j->step_count] = (step){kind, count, total, table, AS_THEY_ARE};
  return &j->steps[j->step_count++];
}

static void add_core(job *j) {
  if (j->core->is_long) add_step(j, COLUMNS, 0, 0, 0);
  add_step(j, j->core->is_long ? ROWS : WHOLE, 0, 0, 0);
}

/* If a long row lies as a buffer would hold it, the first step reads it there, or the last step writes it there. */
static int is_in_place(const job *j, const side *s) {
  return j->core->is_long && s->stride == s->parts && s->spread == s->parts;
}

static void add_load(job *j, int64_t numbers) {
  if (!is_in_place(j, &j->input) || j->input.count * j->input.parts < numbers) add_step(j, LOAD, numbers, 0, 0);
}

static void add_store(job *j, factors f) {
  if (!is_in_place(j, &j->result)) add_step(j, STORE, 0, 0, 0);
  j->steps[0].factors.read *= f.read;
  j->steps[j->step_count - 1].factors.re *= f.re;
  j->steps[j->step_count - 1].factors.im *= f.im;
}

/* The filter is the chirp's conjugate, laid around the ends of a row. Its job transforms it in place. */
static void add_convolution(plan *p, int64_t length, arena *a) {
  const int64_t padded = p->core.length;
  real *chirp = take(a, length + 1), *filter = take(a, padded);
  fill_chirp(chirp, length, filter);
  for (int64_t at = 2 * length; at < 2 * (padded - length + 1); at++) filter[at] = 0;
  for (int64_t j = 0; j < length; j++) {
    const int64_t opposite = j ? padded - j : 0;
    filter[2 * j] = filter[2 * opposite] = chirp[2 * j];
    filter[2 * j + 1] = filter[2 * opposite + 1] = -chirp[2 * j + 1];
  }
  job *j = &p->filter;
  j->rows = j->inner = 1;
  j->input = j->result = (side){.data = filter, .count = padded, .parts = 2, .stride = 2, .spread = 2};
  add_load(j, 2 * padded);
  add_core(j);
  add_store(j, (factors){1, 1 / (real)padded, 1 / (real)padded});

  j = &p->rows;
  add_step(j, MULTIPLY, length, padded, chirp);
  add_core(j);
  add_step(j, MULTIPLY, padded, padded, filter)->factors.im = -1;
  add_core(j);
  add_step(j, MULTIPLY, length, length, chirp)->factors.read = -1;
}

static void make_plan(plan *p, const ash_fourier_args *args) {
  const int64_t n = args->length, bins = n / 2 + 1;
  const int from_real = args->parts == 1, to_real = args->onesided == ASH_ONESIDED_INPUT;
  const int is_packed = (from_real || to_real) && n % 2 == 0, is_onesided = args->onesided == ASH_ONESIDED_RESULT;
  const int64_t length = is_packed ? n / 2 : n, wanted = to_real ? bins : n, kept = is_onesided ? bins : n;
  arena a = {(real *)((char *)p + round_up(sizeof *p, CACHE_LINE))};
  p->core.length = is_smooth(length) ? length : convolution_length(length);
  p->core.is_long = p->core.length > (args->is_last_axis ? LONGEST_SHORT_ROW : LONGEST_SHORT_COLUMN);
  p->room = max(plan_core(&p->core, &a), from_real ? kept : bins);
  for (int i = 0; i < 2; i++) p->shared_rows[i] = take(&a, p->room);

  job *j = &p->rows;
  j->core = p->filter.core = &p->core;
  j->step_count = p->filter.step_count = p->filter.rows = 0;
  j->rows = args->outer * args->inner, j->inner = args->inner;
  j->input = (side){(real *)args->input, min(args->count, wanted), args->parts, args->stride, args->outer_stride,
                    args->inner_stride, from_real && is_packed ? 1 : 2};
  const int64_t parts = to_real ? 1 : 2, stride = args->inner * parts;
  j->result = (side){args->result, kept, parts, stride, kept * stride, parts, to_real && is_packed ? 1 : 2};

  const real *halves = is_packed ? take_roots(&a, length / 2 + 1, 1, n) : 0;
  add_load(j, wanted * j->input.spread);
  if (to_real) add_step(j, is_packed ? PACK : MIRROR, length, length, halves);
  if (p->core.length == length) add_core(j);
  else add_convolution(p, length, &a);
  if (from_real && is_packed) add_step(j, UNPACK, length, length, halves);
  if (from_real && !(is_packed && is_onesided)) add_step(j, MIRROR, kept, n, 0);
  const real sign = args->inverse ? -1 : 1, scale = (real)(from_real && is_packed ? args->scale / 2 : args->scale);
  add_store(j, (factors){from_real ? 1 : sign, scale, to_real ? -scale : sign * scale});
}

/* A tile takes some rows through all steps in its own scratch. Or else it is a share of one `step` of one `row`. */
typedef struct phase_plan {
  const plan *plan;
  const job *job;
  int64_t tiles, row, step;
} phase_plan;

static void run_step(task t, int64_t index, real *const buffers[2]) {
  const job *j = t.job;
  t.step = &j->steps[index];
  t.from = index ? buffers[(index - 1) % 2] : row_start(&j->input, j->inner, t.row);
  t.to = index + 1 < j->step_count ? buffers[index % 2] : row_start(&j->result, j->inner, t.row);
  RUN_STEP[t.step->kind](&t);
}

static int64_t rows_at_once(const job *j) { return j->core->is_long ? 1 : LANES; }

static void run_rows(const void *given, int64_t tile, float *scratch) {
  const phase_plan *p = given;
  const job *j = p->job;
  const int64_t each = rows_at_once(j);
  arena a = {(real *)scratch};
  real *buffers[2];
  for (int i = 0; i < 2; i++) buffers[i] = take(&a, p->plan->room * each);
  const span groups = even_share(divide_up(j->rows, each), p->tiles, tile);
  for (int64_t group = groups.start; group < groups.start + groups.length; group++) {
    const task t = {.job = j, .row = group * each, .parts = 1, .spare = (point *)a.next};
    for (int64_t index = 0; index < j->step_count; index++) run_step(t, index, buffers);
  }
}

static void run_share(const void *given, int64_t tile, float *scratch) {
  const phase_plan *p = given;
  const task t = {.job = p->job, .row = p->row, .part = tile, .parts = p->tiles, .spare = (point *)scratch};
  run_step(t, p->step, p->plan->shared_rows);
}

static int shares_each_row(const plan *p, const job *j, int64_t threads) {
  if (!p->core.is_long) return 0;
  return p->room > LONGEST_OWN_ROW || (j->rows < threads && p->core.length >= SHORTEST_SHARED_ROW);
}

static int64_t phases_of(const plan *p, const job *j, int64_t threads) {
  return shares_each_row(p, j, threads) ? j->rows * j->step_count : j->rows > 0;
}

static void cut_fourier(const ash_fourier_args *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  if (args->outer <= 0 || args->inner <= 0) return;
  plan *p = args->shared;
  if (phase == 0) make_plan(p, args);
  const int64_t first = phases_of(p, &p->filter, threads);
  const job *j = phase < first ? &p->filter : &p->rows;
  const int64_t own = phase < first ? phase : phase - first, points = j->rows * p->core.length;
  const int is_shared = shares_each_row(p, j, threads);
  tiling->phases = first + phases_of(p, &p->rows, threads);
  tiling->tile = is_shared ? run_share : run_rows;
  tiling->tiles = is_shared ? max(threads, p->core.length / LONGEST_TILE)
                            : min(divide_up(j->rows, rows_at_once(j)),
                                  max(threads > 1 ? threads * TILES_PER_THREAD : 1, points / LONGEST_TILE));
  *PLAN_IN(tiling, phase_plan) = (phase_plan){p, j, tiling->tiles, own / j->step_count, own % j->step_count};
}

#endif
