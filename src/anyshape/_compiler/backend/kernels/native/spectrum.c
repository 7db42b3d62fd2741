/* Singular values and eigenvalues, with their vectors. Tiles take whole matrices.
 *
 * Householder reflections reduce a matrix to two or three diagonals, and implicitly shifted QR steps then drive all but
 * the main one to zero (Golub and Van Loan, Matrix Computations, sections 8.3 and 8.6). Vectors are kept as rows, so that
 * each reflection and rotation runs along memory. */
#include "ash_routines.h"
#include "internal.h"

/* The doubles of scratch for one matrix: a copy of it, and the arrays of a `problem`. */
#define SCRATCH(rows, columns) ((rows) * (columns) + 6 * max(rows, columns))

enum { STEP_COST = 40, TILES_PER_THREAD = 4, MOST_STEPS_PER_VALUE = 40, SMALLEST_CANCELLED = 64 };

#define EPSILON 0x1p-53
/* The matrix is scaled to about 1, so a sum of squares below this is nothing, and its root would be inexact. */
#define NEGLIGIBLE_SQUARE 0x1p-960

/* Four lanes on every target, so that all of them give the same bits. */
typedef double quad __attribute__((vector_size(32), aligned(8)));
#define QUAD_AT(pointer) (*(quad *)(pointer))

/* `count` rows of `length` numbers, `stride` apart. */
typedef struct block {
  double *data;
  int64_t count, length, stride;
} block;

typedef struct problem {
  block matrix;                           /* no more rows than columns */
  block long_vectors, short_vectors;      /* in the result. Their length is 0 if they are not wanted. */
  double *diagonal, *beside;              /* of the reduced matrix */
  double *long_factors, *short_factors;   /* of the reflections */
  double *column, *sums;
  ash_call *call;
} problem;

static double *row_of(block b, int64_t index) { return b.data + index * b.stride; }

static block corner(block b, int64_t row, int64_t column) {
  return (block){row_of(b, row) + column, b.count - row, b.length - column, b.stride};
}

static int is_cancelled(const problem *p) {
  return p->matrix.count >= SMALLEST_CANCELLED && p->call->table->cancelled(p->call);
}

static double dot(const double *x, const double *y, int64_t length) {
  quad first = {0}, second = {0};
  int64_t i = 0;
  for (; i + 8 <= length; i += 8) {
    first += QUAD_AT(x + i) * QUAD_AT(y + i);
    second += QUAD_AT(x + i + 4) * QUAD_AT(y + i + 4);
  }
  first += second;
  double total = (first[0] + first[1]) + (first[2] + first[3]);
  for (; i < length; i++) total += x[i] * y[i];
  return total;
}

static void add_multiple(double *x, double factor, const double *y, int64_t length) {
  int64_t i = 0;
  for (; i + 4 <= length; i += 4) QUAD_AT(x + i) += factor * QUAD_AT(y + i);
  for (; i < length; i++) x[i] += factor * y[i];
}

/* Reflections. */

/* Turns x into the v for which I - factor * v v' maps x to (*first, 0, ..., 0), and gives that factor. */
static double make_reflection(double *x, int64_t length, double *first) {
  const double tail = dot(x + 1, x + 1, length - 1);
  *first = x[0];
  if (tail < NEGLIGIBLE_SQUARE) return 0;
  *first = -__builtin_copysign(__builtin_sqrt(x[0] * x[0] + tail), x[0]);
  x[0] -= *first;
  return -1 / (*first * x[0]);
}

static void reflect_rows(block b, const double *v, double factor) {
  for (int64_t i = 0; i < b.count && factor != 0; i++)
    add_multiple(row_of(b, i), -factor * dot(row_of(b, i), v, b.length), v, b.length);
}

static void reflect_columns(block b, const double *v, double factor, double *sums) {
  for (int64_t j = 0; j < b.length; j++) sums[j] = 0;
  for (int64_t i = 0; i < b.count; i++) add_multiple(sums, v[i], row_of(b, i), b.length);
  for (int64_t i = 0; i < b.count; i++) add_multiple(row_of(b, i), -factor * v[i], sums, b.length);
}

static void reflect_symmetric(block b, const double *v, double factor, double *w) {
  for (int64_t i = 0; i < b.count; i++) w[i] = factor * dot(row_of(b, i), v, b.length);
  add_multiple(w, -factor / 2 * dot(w, v, b.length), v, b.length);
  for (int64_t i = 0; i < b.count; i++) {
    add_multiple(row_of(b, i), -v[i], w, b.length);
    add_multiple(row_of(b, i), -w[i], v, b.length);
  }
}

static double *first_column(block b, double *column) {
  for (int64_t i = 0; i < b.count; i++) column[i] = *row_of(b, i);
  return column;
}

static void set_identity(block b) {
  for (int64_t i = 0; i < b.count; i++)
    for (int64_t j = 0; j < b.length; j++) row_of(b, i)[j] = i == j;
}

/* The reflections stay in the matrix, where they make zeros. The vectors are their product, taken from the last. */
static void bidiagonalize(const problem *p) {
  const block a = p->matrix;
  for (int64_t i = 0; i < a.count; i++) {
    if (is_cancelled(p)) return;
    double *row = row_of(a, i) + i;
    p->long_factors[i] = make_reflection(row, a.length - i, p->diagonal + i);
    if (i + 1 == a.count) break;
    const block below = corner(a, i + 1, i);
    reflect_rows(below, row, p->long_factors[i]);
    p->short_factors[i] = make_reflection(first_column(below, p->column), below.count, p->beside + i);
    *below.data = p->column[0];
    reflect_columns(corner(below, 0, 1), p->column, p->short_factors[i], p->sums);
  }
  for (int64_t i = a.count - 1; i >= 0 && p->long_vectors.length && !is_cancelled(p); i--) {
    reflect_rows(corner(p->long_vectors, i, i), row_of(a, i) + i, p->long_factors[i]);
    if (i + 1 == a.count) continue;
    const double *v = first_column(corner(a, i + 1, i), p->column);
    reflect_rows(corner(p->short_vectors, i + 1, i + 1), v, p->short_factors[i]);
  }
}

static void tridiagonalize(const problem *p) {
  const block a = p->matrix;
  for (int64_t i = 0; i < a.count; i++) {
    if (is_cancelled(p)) return;
    double *row = row_of(a, i) + i;
    p->diagonal[i] = row[0];
    if (i + 1 == a.count) break;
    p->long_factors[i] = make_reflection(row + 1, a.count - i - 1, p->beside + i);
    reflect_symmetric(corner(a, i + 1, i + 1), row + 1, p->long_factors[i], p->sums);
  }
  for (int64_t i = a.count - 2; i >= 0 && p->long_vectors.length && !is_cancelled(p); i--)
    reflect_rows(corner(p->long_vectors, i + 1, i + 1), row_of(a, i) + i + 1, p->long_factors[i]);
}

/* Rotations. */

typedef struct rotation {
  double cos, sin, length;
} rotation;

/* The one that maps (x, y) to (length, 0). */
static rotation make_rotation(double x, double y) {
  const double square = x * x + y * y, length = __builtin_sqrt(square);
  return square < NEGLIGIBLE_SQUARE ? (rotation){1, 0, x} : (rotation){x / length, y / length, length};
}

#define ROTATE(r, x, y)                   \
  do {                                    \
    const __auto_type old = (x);          \
    (x) = (r).cos * old + (r).sin * (y);  \
    (y) = (r).cos * (y) - (r).sin * old;  \
  } while (0)

static void rotate_rows(block b, int64_t first, int64_t second, rotation r) {
  double *x = row_of(b, first), *y = row_of(b, second);
  int64_t i = 0;
  for (; i + 4 <= b.length; i += 4) ROTATE(r, QUAD_AT(x + i), QUAD_AT(y + i));
  for (; i < b.length; i++) ROTATE(r, x[i], y[i]);
}

/* Wilkinson's shift: the eigenvalue of [[a, b], [b, c]] that is nearer to c. b is not 0. */
static double shift_of(double a, double b, double c) {
  const double half = (a - c) / 2;
  return c - b * b / (half + __builtin_copysign(__builtin_sqrt(half * half + b * b), half));
}

/* Each step works on rows `low` to `high`, between which nothing beside the diagonal is negligible. */

static void tridiagonal_step(const problem *p, int64_t low, int64_t high) {
  double *d = p->diagonal, *e = p->beside;
  double x = d[low] - shift_of(d[high - 1], e[high - 1], d[high]), bulge = e[low];
  for (int64_t i = low; i < high; i++) {
    const rotation r = make_rotation(x, bulge);
    if (i > low) e[i - 1] = r.length;
    double under = e[i];
    ROTATE(r, d[i], e[i]);
    ROTATE(r, under, d[i + 1]);
    ROTATE(r, d[i], under);
    ROTATE(r, e[i], d[i + 1]);
    x = e[i], bulge = 0;
    if (i + 1 < high) ROTATE(r, bulge, e[i + 1]);
    rotate_rows(p->long_vectors, i, i + 1, r);
  }
}

/* A QR step cannot pass a zero on the diagonal, so the rest of its row is rotated away, which splits the matrix. */
static void clear_row(const problem *p, int64_t row, int64_t high) {
  double *d = p->diagonal, *e = p->beside, bulge = e[row];
  d[row] = e[row] = 0;
  for (int64_t i = row + 1; i <= high; i++) {
    const rotation r = make_rotation(d[i], bulge);
    d[i] = r.length, bulge = 0;
    if (i < high) ROTATE(r, e[i], bulge);
    rotate_rows(p->long_vectors, i, row, r);
  }
}

static void bidiagonal_step(const problem *p, int64_t low, int64_t high, double negligible) {
  double *d = p->diagonal, *e = p->beside;
  for (int64_t i = low; i < high; i++)
    if (__builtin_fabs(d[i]) <= negligible) return clear_row(p, i, high);
  const double above = high - 1 > low ? e[high - 2] : 0, before = d[high - 1], beside = e[high - 1], last = d[high];
  const double shift = shift_of(before * before + above * above, before * beside, last * last + beside * beside);
  double x = d[low] * d[low] - shift, bulge = d[low] * e[low];
  for (int64_t i = low; i < high; i++) {
    const rotation right = make_rotation(x, bulge);
    if (i > low) e[i - 1] = right.length;
    bulge = 0;
    ROTATE(right, d[i], e[i]);
    ROTATE(right, bulge, d[i + 1]);
    const rotation left = make_rotation(d[i], bulge);
    d[i] = left.length, bulge = 0;
    ROTATE(left, e[i], d[i + 1]);
    if (i + 1 < high) ROTATE(left, bulge, e[i + 1]);
    x = e[i];
    rotate_rows(p->short_vectors, i, i + 1, right);
    rotate_rows(p->long_vectors, i, i + 1, left);
  }
}

/* Gives whether it got there. */
static int diagonalize(const problem *p, int symmetric) {
  const int64_t count = p->matrix.count;
  double negligible = 0;
  p->beside[count - 1] = 0;
  for (int64_t i = 0; i < count; i++)
    negligible = ASH_MAX(negligible, EPSILON * (__builtin_fabs(p->diagonal[i]) + __builtin_fabs(p->beside[i])));
  for (int64_t high = count - 1, steps = 0; high > 0;) {
    int64_t low = high;
    while (low > 0 && __builtin_fabs(p->beside[low - 1]) > negligible) low--;
    if (low == high) high--;
    else if (++steps > MOST_STEPS_PER_VALUE * count || is_cancelled(p)) return 0;
    else if (symmetric) tridiagonal_step(p, low, high);
    else bidiagonal_step(p, low, high, negligible);
  }
  return 1;
}

/* One matrix. */

/* A power of two near the largest entry, so that dividing by it is exact. Infinite if an entry is not finite. */
static double scale_of(const double *x, int64_t count) {
  union { double number; uint64_t bits; } largest = {0x1p-1022};
  for (int64_t i = 0; i < count; i++) largest.number = ASH_MAX(largest.number, __builtin_fabs(x[i]));
  largest.bits &= 0x7FFull << 52;
  return largest.number;
}

/* By their first entries: rising for a `direction` of 1, and falling for -1. */
static void sort_rows(block b, double direction) {
  for (int64_t i = 0; i < b.count; i++) {
    double *place = row_of(b, i), *best = place;
    for (int64_t j = i + 1; j < b.count; j++)
      if (direction * *row_of(b, j) < direction * *best) best = row_of(b, j);
    for (int64_t j = 0; j < b.length && best != place; j++) {
      const double moved = place[j];
      place[j] = best[j], best[j] = moved;
    }
  }
}

static int decompose(const ash_spectrum_args *a, const double *input, block result, double *scratch) {
  const int64_t count = result.count, length = max(a->rows, a->columns), is_tall = a->rows > a->columns;
  const double scale = scale_of(input, count * length);
  if (scale == __builtin_inf()) return 0;
  for (int64_t i = 0; i < count; i++)
    for (int64_t j = 0; j < length; j++)
      scratch[i * length + j] = input[is_tall ? j * count + i : i * length + j] / scale;

  const int64_t left_length = a->width > 1 && !a->symmetric ? a->rows : 0;
  const block left = {result.data + 1, count, left_length, a->width};
  const block right = {left.data + left_length, count, a->width - 1 - left_length, a->width};
  double *arrays = scratch + count * length;
  const problem p = {
      .matrix = {scratch, count, length, length},
      .long_vectors = is_tall ? left : right, .short_vectors = is_tall ? right : left,
      .diagonal = arrays, .beside = arrays + length,
      .long_factors = arrays + 2 * length, .short_factors = arrays + 3 * length,
      .column = arrays + 4 * length, .sums = arrays + 5 * length,
      .call = a->call,
  };
  set_identity(left);
  set_identity(right);
  (a->symmetric ? tridiagonalize : bidiagonalize)(&p);
  if (is_cancelled(&p) || !diagonalize(&p, a->symmetric)) return 0;
  for (int64_t i = 0; i < count; i++) {
    *row_of(result, i) = scale * (a->symmetric ? p.diagonal[i] : __builtin_fabs(p.diagonal[i]));
    for (int64_t j = 0; j < left.length && p.diagonal[i] < 0; j++) row_of(left, i)[j] *= -1;
  }
  sort_rows(result, a->symmetric ? 1 : -1);
  return 1;
}

typedef struct spectrum_plan {
  const ash_spectrum_args *args;
  int64_t tiles;
} spectrum_plan;

static void decompose_matrices(const void *plan, int64_t tile, float *scratch) {
  (void)scratch;
  const spectrum_plan *p = plan;
  const ash_spectrum_args *a = p->args;
  const span matrices = even_share(a->matrices, p->tiles, tile);
  const int64_t count = min(a->rows, a->columns);
  double *own = a->shared + matrices.start * SCRATCH(a->rows, a->columns);
  for (int64_t i = matrices.start; i < matrices.start + matrices.length; i++) {
    const block result = {a->result + i * count * a->width, count, a->width, a->width};
    if (decompose(a, a->input + i * a->rows * a->columns, result, own)) continue;
    for (int64_t j = 0; j < count * a->width; j++) result.data[j] = __builtin_nan("");
  }
}

static double work(const void *args) {
  const ash_spectrum_args *a = args;
  const double count = min(a->rows, a->columns), length = max(a->rows, a->columns);
  return (double)STEP_COST * (double)a->matrices * count * count * (length + STEP_COST);
}

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  (void)phase;
  const ash_spectrum_args *a = args;
  if (a->matrices <= 0 || a->rows <= 0 || a->columns <= 0) return;
  tiling->tiles = min(a->matrices, threads * TILES_PER_THREAD);
  tiling->tile = decompose_matrices;
  *PLAN_IN(tiling, spectrum_plan) = (spectrum_plan){a, tiling->tiles};
}

const ash_kernel ash_spectrum = {work, cut};
