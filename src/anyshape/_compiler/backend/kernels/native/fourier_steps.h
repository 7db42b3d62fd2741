/* The steps that make up a Fourier transform. Each reads one buffer and writes another.
 *
 * Short rows go LANES at a time, one in each lane, and a buffer holds `point`s. A long row goes alone, and a buffer
 * holds its pairs. It is read as a matrix, whose columns and then rows fill the lanes. Only the length and the axis
 * choose between the two, and no lane affects another, so a row's bits depend neither on the batch nor on the cut.
 */
#ifndef ASH_FOURIER_STEPS_H
#define ASH_FOURIER_STEPS_H

#include "fourier_butterflies.h"

typedef enum step_kind {
  LOAD,     /* `count` numbers from the input, and zeros where it has none */
  STORE,
  WHOLE,    /* the transform of a short row */
  COLUMNS,  /* that of each column of a long one, times twiddles, and transposed */
  ROWS,     /* that of each row, which completes it */
  MULTIPLY, /* `count` points by a table, and then zeros up to `total` */
  UNPACK,   /* the `count` + 1 bins of a real row, from the transform of its `count` pairs */
  PACK,     /* the other way */
  MIRROR,   /* `count` bins of a real row of `total` points, from its first half */
} step_kind;

typedef struct step {
  step_kind kind;
  int64_t count, total;
  const real *table;
  factors factors;
} step;

/* Where the rows of a tensor lie. Row r starts at r / inner * outer_stride + r % inner * inner_stride. */
typedef struct side {
  real *data;
  int64_t count, parts, stride, outer_stride, inner_stride;
  int64_t spread; /* how many numbers a point takes in a buffer */
} side;

/* The transform of a smooth `length`. A long one is a matrix whose `columns` are the shorter. Its twiddle at line k of
 * column g * LANES + l is by_lane[k][l] * by_group[k * g]. */
typedef struct core {
  int64_t length, is_long;
  smooth whole, columns, rows;
  const point *by_lane;
  const real *by_group;
} core;

enum { MOST_STEPS = 12 };

typedef struct job {
  const core *core;
  side input, result;
  int64_t rows, inner, step_count;
  step steps[MOST_STEPS];
} job;

/* One of `parts` shares of a step, for `row` and any others in its lanes. */
typedef struct task {
  const job *job;
  const step *step;
  int64_t row, part, parts;
  const real *from;
  real *to;
  point *spare; /* two lines, for a long row */
} task;

ASH_INLINE real *row_start(const side *s, int64_t inner, int64_t row) {
  return s->data + row / inner * s->outer_stride + row % inner * s->inner_stride;
}

static lines rows_from(const job *j, const side *s, int64_t row) {
  lines l = {.count = s->count, .parts = s->parts, .stride = s->stride};
  for (int64_t lane = 0, outer = row / j->inner, inner = row % j->inner; lane < LANES; lane++) {
    l.starts[lane] = s->data + outer * s->outer_stride + inner * s->inner_stride;
    if (row + lane + 1 < j->rows && ++inner == j->inner) outer++, inner = 0;
  }
  return l;
}

static void load(const task *t) {
  const side in = t->job->input;
  const factors f = t->step->factors;
  if (!t->job->core->is_long) {
    const lines l = rows_from(t->job, &in, t->row);
    load_lines((number *)t->to, &l, in.spread, f);
    for (int64_t at = in.count * in.spread; at < t->step->count; at++) ((number *)t->to)[at] = (number){0};
    return;
  }
  const span share = even_share(t->step->count / in.spread, t->parts, t->part);
  const int64_t end = share.start + share.length, given = max(min(end, in.count), share.start);
  const real *restrict from = row_start(&in, t->job->inner, t->row);
  real *restrict to = t->to;
  if (in.spread == 1 && in.stride == 1) {
    copy_bytes((char *)(to + share.start), (const char *)(from + share.start), (given - share.start) * sizeof(real));
  } else if (in.spread == 1) {
    NO_UNROLL for (int64_t j = share.start; j < given; j++) to[j] = from[j * in.stride];
  } else if (in.parts == 1) {
    NO_UNROLL for (int64_t j = share.start; j < given; j++) to[2 * j] = from[j * in.stride], to[2 * j + 1] = 0;
  } else {
    NO_UNROLL for (int64_t j = share.start; j < given; j++)
      to[2 * j] = from[j * in.stride], to[2 * j + 1] = from[j * in.stride + 1] * f.read;
  }
  NO_UNROLL for (int64_t at = given * in.spread; at < end * in.spread; at++) to[at] = 0;
}

static void store(const task *t) {
  const side out = t->job->result;
  const factors f = t->step->factors;
  if (!t->job->core->is_long) {
    const lines l = rows_from(t->job, &out, t->row);
    store_lines(&l, (const number *)t->from, out.spread, f);
    return;
  }
  const span share = even_share(out.count, t->parts, t->part);
  const real *restrict from = t->from;
  real *restrict to = row_start(&out, t->job->inner, t->row);
  NO_UNROLL for (int64_t j = share.start; j < share.start + share.length; j++) {
    to[j * out.stride] = from[j * out.spread] * (j * out.spread % 2 ? f.im : f.re) + 0;
    if (out.parts == 2) to[j * out.stride + 1] = from[2 * j + 1] * f.im + 0;
  }
}

/* The columns from `first` on, of a matrix of pairs. */
static lines columns_from(const real *matrix, int64_t first, int64_t height, int64_t width) {
  lines l = {.count = height, .parts = 2, .stride = 2 * width};
  for (int lane = 0; lane < LANES; lane++) l.starts[lane] = (real *)matrix + 2 * min(first + lane, width - 1);
  return l;
}

/* The end of the columns after a group. After the last come the first of the next matrix, which usually follows. */
ASH_INLINE const real *next_columns(const real *matrix, int64_t group, int64_t width, int64_t length) {
  return matrix + 2 * ((group + 1) * LANES < width ? (group + 2) * LANES : length + LANES) - 1;
}

/* It leaves each LANES rows of the matrix as one line of `point`s. Both sides are padded to whole vectors. */
static void transform_columns(const task *t) {
  const core *c = t->job->core;
  const factors f = t->step->factors;
  const int64_t height = c->columns.length, width = c->rows.length, padded_width = round_up(width, LANES);
  const span groups = even_share(padded_width / LANES, t->parts, t->part);
  const point *by_lane = c->by_lane;
  point *loaded = t->spare, *done = t->spare + height;
  for (int64_t k = height; k % LANES; k++) done[k] = (point){0};
  for (int64_t group = groups.start; group < groups.start + groups.length; group++) {
    const real *from = t->from + 2 * LANES * group, *by_group = c->by_group;
    if ((group + 1) * LANES <= width) {
      NO_UNROLL for (int64_t j = 0; j < height; j++) loaded[j] = as_read(load_adjacent(from + 2 * j * width), f);
    } else {
      const lines tail = columns_from(t->from, group * LANES, height, width);
      load_lines((number *)loaded, &tail, 2, f);
    }
    transform(&c->columns, done, loaded);
    point *to = (point *)t->to + group * LANES;
    const real *next = next_columns(t->from, group, width, c->length);
    NO_UNROLL for (uint64_t k = 0; k < (uint64_t)round_up(height, LANES); k += 4) {
      number re[4], im[4];
      ASH_UNROLL for (int i = 0; i < 4; i++) {
        const point x = times(done[k + i], times(by_lane[k + i], splat(by_group + 2 * (k + i) * group)));
        re[i] = x.re, im[i] = x.im;
        fetch_ahead(next + 2 * (k + i) * width);
      }
      real *targets[LANES];
      ASH_UNROLL for (int lane = 0; lane < LANES; lane++)
        targets[lane] = (real *)(to + k / LANES * padded_width + lane) + k % LANES;
      store_transposed(targets, 0, re);
      store_transposed(targets, LANES, im);
    }
  }
}

/* Row k of the matrix gives bins k, k + height and so on. */
static void transform_rows(const task *t) {
  const core *c = t->job->core;
  const factors f = t->step->factors;
  const int64_t height = c->columns.length, width = c->rows.length;
  const span groups = even_share(divide_up(height, LANES), t->parts, t->part);
  point *done = t->spare;
  for (int64_t group = groups.start; group < groups.start + groups.length; group++) {
    transform(&c->rows, done, (const point *)t->from + group * round_up(width, LANES));
    real *to = t->to + 2 * LANES * group;
    const real *next = next_columns(t->to, group, height, c->length);
    const int64_t lanes = min(height - group * LANES, LANES);
    NO_UNROLL for (int64_t j = 0; j < width; j++) {
      fetch_ahead(next + 2 * j * height);
      if (lanes == LANES) {
        store_adjacent(to + 2 * j * height, as_written(done[j], f));
      } else {
        real pairs[2 * LANES];
        store_adjacent(pairs, as_written(done[j], f));
        copy_bytes((char *)(to + 2 * j * height), (const char *)pairs, lanes * 2 * (int64_t)sizeof(real));
      }
    }
  }
}

/* What the lanes hold as a step goes from point to point: rows, neighbouring points, or the one point of a tail. */
typedef enum lanes { OF_ROWS, OF_POINTS, OF_ONE } lanes;

/* With a `direction` of -1, neighbouring points count down from j. */
ASH_INLINE point get(const task *t, int64_t j, int direction, lanes l) {
  if (l == OF_ROWS) return ((const point *)t->from)[j];
  if (l == OF_ONE) return as_read(splat(t->from + 2 * j), t->step->factors);
  if (direction > 0) return as_read(load_adjacent(t->from + 2 * j), t->step->factors);
  return as_read(reversed(load_adjacent(t->from + 2 * (j - LANES + 1))), t->step->factors);
}

ASH_INLINE void put(const task *t, int64_t j, int direction, lanes l, point x) {
  if (l != OF_ROWS) x = as_written(x, t->step->factors);
  if (l == OF_ROWS) ((point *)t->to)[j] = x;
  else if (l == OF_ONE) t->to[2 * j] = x.re[0], t->to[2 * j + 1] = x.im[0];
  else if (direction > 0) store_adjacent(t->to + 2 * j, x);
  else store_adjacent(t->to + 2 * (j - LANES + 1), reversed(x));
}

ASH_INLINE point entry(const task *t, int64_t j, lanes l) {
  return l == OF_POINTS ? load_adjacent(t->step->table + 2 * j) : splat(t->step->table + 2 * j);
}

/* Runs a task's share of `body` from `first` up to `end`, on copies that no store can change. */
#define EACH_POINT(given, first, end, body)                                              \
  do {                                                                                   \
    const step own = *(given)->step;                                                     \
    const task copy = {.step = &own, .from = (given)->from, .to = (given)->to};          \
    const span share = even_share((end) - (first), (given)->parts, (given)->part);       \
    const int64_t stop = (first) + share.start + share.length;                           \
    int64_t j = (first) + share.start;                                                   \
    if (!(given)->job->core->is_long) NO_UNROLL for (; j < stop; j++) body(&copy, j, OF_ROWS); \
    NO_UNROLL for (; j + LANES <= stop; j += LANES) body(&copy, j, OF_POINTS);           \
    NO_UNROLL for (; j < stop; j++) body(&copy, j, OF_ONE);                              \
  } while (0)

ASH_INLINE void multiply_point(const task *t, int64_t j, lanes l) {
  const point x = get(t, j, 1, l);
  const factors f = t->step->factors;
  put(t, j, 1, l, l == OF_ROWS ? as_written(times(as_read(x, f), entry(t, j, l)), f) : times(x, entry(t, j, l)));
}

ASH_INLINE void zero_point(const task *t, int64_t j, lanes l) { put(t, j, 1, l, (point){0}); }

static void multiply(const task *t) {
  EACH_POINT(t, 0, t->step->count, multiply_point);
  EACH_POINT(t, t->step->count, t->step->total, zero_point);
}

/* The sum of a point and the conjugate of its opposite is the bin of the even samples, and the difference that of
 * the odd ones. The same butterfly packs and unpacks, and doubles either way. */
ASH_INLINE void pack_point(const task *t, int64_t k, lanes l) {
  const point a = get(t, k, 1, l), b = conjugate(get(t, t->step->count - k, -1, l));
  const point even = plus(a, b), odd = over_i(times(minus(a, b), entry(t, k, l)));
  put(t, k, 1, l, plus(even, odd));
  put(t, t->step->count - k, -1, l, conjugate(minus(even, odd)));
}

/* The first bin and the last are real, and share the first pair. */
static void pack(const task *t) {
  const int64_t last = t->step->count;
  const lanes l = t->job->core->is_long ? OF_ONE : OF_ROWS;
  EACH_POINT(t, 1, last / 2 + 1, pack_point);
  if (t->part) return;
  const point first = get(t, 0, 1, l);
  if (t->step->kind == PACK) {
    const number other = get(t, last, 1, l).re;
    put(t, 0, 1, l, (point){first.re + other, other - first.re});
  } else {
    put(t, 0, 1, l, (point){.re = 2 * (first.re + first.im)});
    put(t, last, 1, l, (point){.re = 2 * (first.re - first.im)});
  }
}

ASH_INLINE void mirror_point(const task *t, int64_t k, lanes l) {
  const point x = get(t, k, 1, l);
  if (t->step->count == t->step->total) put(t, t->step->total - k, -1, l, conjugate(x));
  put(t, k, 1, l, x);
}

static void mirror(const task *t) {
  const lanes l = t->job->core->is_long ? OF_ONE : OF_ROWS;
  EACH_POINT(t, 1, t->step->total / 2 + 1, mirror_point);
  if (!t->part) put(t, 0, 1, l, (point){.re = get(t, 0, 1, l).re});
}

static void whole(const task *t) { transform(&t->job->core->whole, (point *)t->to, (const point *)t->from); }

static void (*const RUN_STEP[])(const task *) = {
    [LOAD] = load, [STORE] = store, [WHOLE] = whole, [COLUMNS] = transform_columns, [ROWS] = transform_rows,
    [MULTIPLY] = multiply, [UNPACK] = pack, [PACK] = pack, [MIRROR] = mirror,
};

#endif
