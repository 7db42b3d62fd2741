/* The forward transform in each lane, for a smooth length: one with no prime factor above LARGEST_RADIX.
 *
 * It is Cooley and Tukey's, decimated in time. It recurses depth first, so most passes work within the cache.
 */
#ifndef ASH_FOURIER_BUTTERFLIES_H
#define ASH_FOURIER_BUTTERFLIES_H

#include "fourier_lines.h"
#include "fourier_scratch.h"

enum { MOST_STAGES = 24 };

/* Stage s joins radix[s] transforms of length rest[s]. roots[k] is exp(-2 pi i k / length). */
typedef struct smooth {
  int64_t length, stages;
  int32_t radix[MOST_STAGES], rest[MOST_STAGES];
  const real *roots;
} smooth;

static int is_smooth(int64_t length) {
  length >>= __builtin_ctzll(length);
  for (int64_t factor = 3; factor <= LARGEST_RADIX && length > LARGEST_RADIX; factor += 2) {
    while (length % factor == 0) length /= factor;
  }
  return length <= LARGEST_RADIX;
}

/* The last stage has no twiddles, so it gets the largest radix. */
static void factorize(smooth *s, int64_t length) {
  int twos = __builtin_ctzll(length);
  uint32_t odd = (uint32_t)(length >> twos);
  s->length = length;
  s->stages = 0;
  for (; twos % 3; twos -= twos > 1 ? 2 : 1) s->radix[s->stages++] = twos > 1 ? 4 : 2;
  for (uint32_t factor = 3; odd > 1 || twos; factor += 2) {
    for (; twos && (factor > 5 || odd == 1); twos -= 3) s->radix[s->stages++] = 8;
    for (; odd % factor == 0; odd /= factor) s->radix[s->stages++] = (int32_t)factor;
  }
  for (int32_t stage = (int32_t)s->stages - 1, rest = 1; stage >= 0; rest *= s->radix[stage--]) s->rest[stage] = rest;
}

ASH_INLINE void butterfly4(point y[4], point a, point b, point c, point d) {
  const point even = plus(a, c), even_gap = minus(a, c), odd = plus(b, d), odd_gap = over_i(minus(b, d));
  y[0] = plus(even, odd), y[2] = minus(even, odd);
  y[1] = plus(even_gap, odd_gap), y[3] = minus(even_gap, odd_gap);
}

/* Butterfly k of `count` reads from[k * from_step + q * from_stride] for each q below the radix, and writes likewise.
 * Input q is first multiplied by root number q * k * `turn`, unless that is 0. */
typedef struct pass {
  point *to;
  const point *from;
  int64_t count, to_step, to_stride, from_step, from_stride, turn;
} pass;

#define STORED_INPUT(q) from[(q) * p.from_stride]
#define INPUT(q) ((q) && has_twiddles ? times(STORED_INPUT(q), splat(roots + 2 * (q) * k * p.turn)) : STORED_INPUT(q))
#define OUTPUT(q) to[(q) * p.to_stride]

ASH_INLINE void butterflies(const pass *given, const real *roots, int radix, int has_twiddles) {
  pass p = *given;
  /* What is the same in every such pass, said so that it takes no register. */
  if (has_twiddles) p.from = p.to, p.from_stride = p.to_stride, p.from_step = p.to_step = 1;
  else p.to_stride = 1, p.to_step = radix;
  NO_UNROLL for (int64_t k = 0; k < p.count; k++) {
    const point *from = p.from + k * p.from_step;
    point *to = p.to + k * p.to_step;
    point y[4], z[4];
    if (radix == 2) {
      const point a = INPUT(0), b = INPUT(1);
      OUTPUT(0) = plus(a, b), OUTPUT(1) = minus(a, b);
    } else if (radix == 3) {
      const real sine = (real)0.86602540378443865;
      const point a = INPUT(0), b = INPUT(1), c = INPUT(2), sum = plus(b, c), gap = over_i(minus(b, c));
      const point middle = scaled_plus(sum, -0.5f, a);
      OUTPUT(0) = plus(a, sum), OUTPUT(1) = scaled_plus(gap, sine, middle), OUTPUT(2) = scaled_plus(gap, -sine, middle);
    } else if (radix == 4) {
      butterfly4(y, INPUT(0), INPUT(1), INPUT(2), INPUT(3));
      ASH_UNROLL for (int q = 0; q < 4; q++) OUTPUT(q) = y[q];
    } else if (radix == 5) {
      const real cos1 = (real)0.30901699437494742, cos2 = (real)-0.80901699437494742;
      const real sin1 = (real)0.95105651629515357, ratio = (real)0.61803398874989485; /* of the other sine to it */
      const point a = INPUT(0), b = INPUT(1), e = INPUT(4), sum1 = plus(b, e), gap1 = over_i(minus(b, e));
      const point c = INPUT(2), d = INPUT(3), sum2 = plus(c, d), gap2 = over_i(minus(c, d));
      y[0] = scaled_plus(sum2, cos2, scaled_plus(sum1, cos1, a)), z[0] = scaled_plus(gap2, ratio, gap1);
      y[1] = scaled_plus(sum2, cos1, scaled_plus(sum1, cos2, a)), z[1] = scaled_plus(gap1, -ratio, gap2);
      OUTPUT(0) = plus(a, plus(sum1, sum2));
      OUTPUT(1) = scaled_plus(z[0], sin1, y[0]), OUTPUT(4) = scaled_plus(z[0], -sin1, y[0]);
      OUTPUT(2) = scaled_plus(z[1], -sin1, y[1]), OUTPUT(3) = scaled_plus(z[1], sin1, y[1]);
    } else {
      const real half_root = (real)0.70710678118654752;
      butterfly4(z, INPUT(1), INPUT(3), INPUT(5), INPUT(7));
      butterfly4(y, INPUT(0), INPUT(2), INPUT(4), INPUT(6));
      const point first = plus(z[1], over_i(z[1])), third = minus(over_i(z[3]), z[3]);
      OUTPUT(0) = plus(y[0], z[0]), OUTPUT(4) = minus(y[0], z[0]);
      OUTPUT(2) = plus(y[2], over_i(z[2])), OUTPUT(6) = minus(y[2], over_i(z[2]));
      OUTPUT(1) = scaled_plus(first, half_root, y[1]), OUTPUT(5) = scaled_plus(first, -half_root, y[1]);
      OUTPUT(3) = scaled_plus(third, half_root, y[3]), OUTPUT(7) = scaled_plus(third, -half_root, y[3]);
    }
  }
}

/* Any odd radix, by its definition. Outputs r and radix - r share their products, and two such pairs go at a time. */
static void odd_butterflies(const pass *given, const smooth *s, int64_t radix) {
  const pass p = *given;
  const real *roots = s->roots;
  const int64_t half = radix / 2, has_twiddles = p.turn, whole = 2 * s->length, unit = whole / radix;
  point sums[LARGEST_RADIX / 2 + 1], gaps[LARGEST_RADIX / 2 + 1];
  for (int64_t k = 0; k < p.count; k++) {
    const point *from = p.from + k * p.from_step, first = from[0];
    point *to = p.to + k * p.to_step, total = first;
    NO_UNROLL for (int64_t q = 1; q <= half; q++) {
      const point a = INPUT(q), b = INPUT(radix - q);
      sums[q] = plus(a, b), gaps[q] = minus(a, b), total = plus(total, sums[q]);
    }
    OUTPUT(0) = total;
    for (int64_t r = 1; r <= half; r += 2) {
      const int64_t pair[2] = {r, min(r + 1, half)};
      point even[2] = {first, first}, odd[2] = {0};
      int64_t at[2] = {0};
      NO_UNROLL for (int64_t q = 1; q <= half; q++) {
        ASH_UNROLL for (int i = 0; i < 2; i++) {
          at[i] += pair[i] * unit;
          at[i] -= at[i] >= whole ? whole : 0;
          even[i] = scaled_plus(sums[q], roots[at[i]], even[i]);
          odd[i] = scaled_plus(gaps[q], roots[at[i] + 1], odd[i]);
        }
      }
      ASH_UNROLL for (int i = 0; i < 2; i++)
        OUTPUT(pair[i]) = minus(even[i], over_i(odd[i])), OUTPUT(radix - pair[i]) = plus(even[i], over_i(odd[i]));
    }
  }
}

static void run_pass(const pass *p, const smooth *s, int64_t stage) {
#define RADIX_CASE(radix) \
  case radix:             \
    return p->turn ? butterflies(p, s->roots, radix, 1) : butterflies(p, s->roots, radix, 0);
  switch (s->radix[stage]) {
    RADIX_CASE(2) RADIX_CASE(3) RADIX_CASE(4) RADIX_CASE(5) RADIX_CASE(8)
    default:
      odd_butterflies(p, s, s->radix[stage]);
  }
}

/* Transforms every `stride`th point of `from`, by the stages from `stage` on. */
static void transform_from(const smooth *s, int64_t stage, point *to, const point *from, int64_t stride) {
  const int64_t radix = s->radix[stage], rest = s->rest[stage];
  if (stage + 2 == s->stages) {
    run_pass(&(pass){to, from, radix, rest, 1, stride, stride * radix, 0}, s, stage + 1);
  } else {
    for (int64_t q = 0; q < radix; q++) transform_from(s, stage + 1, to + q * rest, from + q * stride, stride * radix);
  }
  run_pass(&(pass){to, to, rest, 1, rest, 1, rest, stride}, s, stage);
}

static void transform(const smooth *s, point *restrict to, const point *restrict from) {
  if (s->stages > 1) transform_from(s, 0, to, from, 1);
  else if (s->stages) run_pass(&(pass){to, from, 1, 0, 1, 0, 1, 0}, s, 0);
  else *to = *from;
}

#endif
