/* LANES lines of numbers, one in each lane, and their way between memory and vectors.
 *
 * The parts of a complex point are adjacent, in memory and in a buffer of vectors: number 2j is the real part of
 * point j. A line of real numbers, read as it lies, is therefore a line of half as many complex points.
 */
#ifndef ASH_FOURIER_LINES_H
#define ASH_FOURIER_LINES_H

#include "internal.h"

typedef VECTOR_OF(real, LANES) number __attribute__((aligned(sizeof(vec))));
typedef STORED(real, LANES) stored_number;
typedef struct point {
  number re, im;
} point;

ASH_INLINE point splat(const real *pair) { return (point){pair[0] - (number){0}, pair[1] - (number){0}}; }
ASH_INLINE point plus(point a, point b) { return (point){a.re + b.re, a.im + b.im}; }
ASH_INLINE point minus(point a, point b) { return (point){a.re - b.re, a.im - b.im}; }
ASH_INLINE point conjugate(point a) { return (point){a.re, -a.im}; }
ASH_INLINE point over_i(point a) { return (point){a.im, -a.re}; }
ASH_INLINE point times(point a, point b) {
  return (point){FMA(a.re, b.re, -(a.im * b.im)), FMA(a.re, b.im, a.im * b.re)};
}

/* a * factor + b */
ASH_INLINE point scaled_plus(point a, real factor, point b) {
  return (point){FMA(a.re, factor - (number){0}, b.re), FMA(a.im, factor - (number){0}, b.im)};
}

/* What a step multiplies by: the imaginary parts that it reads, and each part that it writes. */
typedef struct factors {
  real read, re, im;
} factors;

static const factors AS_THEY_ARE = {1, 1, 1};

ASH_INLINE point as_read(point a, factors f) { return (point){a.re, a.im * f.read}; }

/* The sum leaves no -0, which would give a silent frame an angle. */
ASH_INLINE point as_written(point a, factors f) {
  return (point){FMA(a.re, f.re - (number){0}, (number){0}), FMA(a.im, f.im - (number){0}, (number){0})};
}

#define PART(lane, part) (2 * (lane) + (part))
#define JOINED(lane, half) ((lane) % 2 * LANES + (half) * LANES / 2 + (lane) / 2)
#define REVERSED(lane, unused) (LANES - 1 - (lane))

/* Lane i is the point at pairs + 2i. */
ASH_INLINE point load_adjacent(const real *pairs) {
#if defined(IS_FLOAT) && defined(FORM_AVX2)
  /* Loading by halves spares the shuffles across them. */
  const float *const halves[] = {[0] = pairs, [4] = pairs + 8};
  const vec first = vec_load_fours(halves, 0), second = vec_load_fours(halves, 4);
  return (point){_mm256_shuffle_ps(first, second, 0x88), _mm256_shuffle_ps(first, second, 0xdd)};
#else
  const number low = *(const stored_number *)pairs, high = *(const stored_number *)(pairs + LANES);
  return (point){ZIP(low, high, PART, 0), ZIP(low, high, PART, 1)};
#endif
}

ASH_INLINE void store_adjacent(real *pairs, point a) {
  *(stored_number *)pairs = ZIP(a.re, a.im, JOINED, 0);
  *(stored_number *)(pairs + LANES) = ZIP(a.re, a.im, JOINED, 1);
}

ASH_INLINE point reversed(point a) { return (point){ZIP(a.re, a.re, REVERSED, 0), ZIP(a.im, a.im, REVERSED, 0)}; }

/* Lane j of rows[i] goes to targets[j][offset + i]. */
ASH_INLINE void store_transposed(real *const targets[LANES], int64_t offset, const number rows[4]) {
#ifdef IS_FLOAT
  vec_store_transposed(targets, offset, rows);
#else
  NO_UNROLL for (int lane = 0; lane < LANES; lane++)
    for (int i = 0; i < 4; i++) targets[lane][offset + i] = rows[i][lane];
#endif
}

/* Each line has `count` points of 1 or 2 `parts`, which lie `stride` numbers apart. Where there are fewer lines than
 * lanes the last one is repeated, so that a tail needs no code of its own. */
typedef struct lines {
  real *starts[LANES];
  int64_t count, parts, stride;
} lines;

ASH_INLINE int lie_side_by_side(const lines *l) {
  int64_t gaps = 0;
  for (int lane = 1; lane < LANES; lane++) gaps |= l->starts[lane] - l->starts[lane - 1] - l->parts;
  return !gaps;
}

/* For memory that the next LANES lines will need. It stays out of the first cache, where a stride crowds one set. */
ASH_INLINE void fetch_ahead(const real *address) { __builtin_prefetch(address, 0, 2); }

/* Point j goes to to[j * spread]. A real one with a `spread` of 2 gets an imaginary part of 0. */
static void load_lines(number *restrict to, const lines *from, int64_t spread, factors f) {
  const lines l = *from;
  int64_t j = 0;
  if (lie_side_by_side(&l)) {
    const real *at = l.starts[0];
    if (l.parts == 2) {
      NO_UNROLL for (; j < l.count; j++) {
        ((point *)to)[j] = as_read(load_adjacent(at + j * l.stride), f);
        fetch_ahead(at + j * l.stride + 4 * LANES - 1);
      }
    }
    NO_UNROLL for (; j < l.count; j++) to[j * spread] = *(const stored_number *)(at + j * l.stride);
  }
#ifdef IS_FLOAT
  if (!j && l.stride == l.parts) {
    const int64_t apart = spread / l.parts, whole = l.count * l.parts / 4 * 4;
    NO_UNROLL for (int64_t at = 0; at < whole; at += 4) {
      vec four[4];
      vec_load_transposed(four, (const float *const *)l.starts, at);
      ASH_UNROLL for (int i = 0; i < 4; i++) to[(at + i) * apart] = i % 2 ? four[i] * f.read : four[i];
    }
    j = whole >> (l.parts - 1);
  }
#endif
  NO_UNROLL for (real numbers[2 * LANES]; j < l.count; j++) {
    if (l.parts == 2) {
      ASH_UNROLL for (int lane = 0; lane < LANES; lane++)
        __builtin_memcpy(numbers + 2 * lane, l.starts[lane] + j * l.stride, 2 * sizeof(real));
      ((point *)to)[j] = as_read(load_adjacent(numbers), f);
    } else {
      ASH_UNROLL for (int lane = 0; lane < LANES; lane++) numbers[lane] = l.starts[lane][j * l.stride];
      to[j * spread] = *(const stored_number *)numbers;
    }
  }
  NO_UNROLL for (j = 0; spread > l.parts && j < l.count; j++) to[2 * j + 1] = (number){0};
}

/* The other way. Real numbers take the factor of the part that they are in `from`. */
static void store_lines(const lines *to, const number *restrict from, int64_t spread, factors f) {
  const lines l = *to;
  const int is_side_by_side = lie_side_by_side(&l);
  const real odd = spread > l.parts ? f.re : f.im;
  int64_t j = 0;
  if (is_side_by_side && l.parts == 2) {
    NO_UNROLL for (; j < l.count; j++) {
      store_adjacent(l.starts[0] + j * l.stride, as_written(((const point *)from)[j], f));
      fetch_ahead(l.starts[0] + j * l.stride + 4 * LANES - 1);
    }
  }
#ifdef IS_FLOAT
  if (!j && l.stride == l.parts) {
    const int64_t apart = spread / l.parts, whole = l.count * l.parts / 4 * 4;
    NO_UNROLL for (int64_t at = 0; at < whole; at += 4) {
      vec four[4];
      ASH_UNROLL for (int i = 0; i < 4; i++)
        four[i] = vec_fma(from[(at + i) * apart], vec_splat(i % 2 ? odd : f.re), (vec){0});
      vec_store_transposed(l.starts, at, four);
    }
    j = whole >> (l.parts - 1);
  }
#endif
  NO_UNROLL for (real numbers[2 * LANES]; j < l.count; j++) {
    if (l.parts == 2) {
      store_adjacent(numbers, as_written(((const point *)from)[j], f));
      ASH_UNROLL for (int lane = 0; lane < LANES; lane++)
        __builtin_memcpy(l.starts[lane] + j * l.stride, numbers + 2 * lane, 2 * sizeof(real));
      continue;
    }
    const number x = FMA(from[j * spread], (j % 2 ? odd : f.re) - (number){0}, (number){0});
    if (is_side_by_side) {
      *(stored_number *)(l.starts[0] + j * l.stride) = x;
    } else {
      ASH_UNROLL for (int lane = 0; lane < LANES; lane++) l.starts[lane][j * l.stride] = x[lane];
    }
  }
}

#endif
