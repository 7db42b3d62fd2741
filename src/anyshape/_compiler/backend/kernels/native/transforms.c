/* A pair of points, +p and -p, shares its sums of even and of odd terms, which halves the arithmetic. */
#include "transforms.h"

enum { LINES_AHEAD = 3 };

typedef struct job {
  const phase *phase;
  lines from, to;
  int64_t count, width;
  const span *inside; /* pixels only */
  int64_t inside_stride;
  int64_t outputs, accumulate; /* points only */
} job;

static const float ZEROS[WIDEST_LINE];

/* Here and below, `degree` and `n` are constants. */
ASH_INLINE vec evaluate(const float *polynomial, const vec *values, int degree) {
  vec sum = values[2 * degree];
  ASH_UNROLL for (int i = 0; i < degree; i++) sum = vec_fma(vec_splat(polynomial[i]), values[2 * i], sum);
  return sum;
}

ASH_INLINE void pixels_to_points(const job *shared, int n) {
  const job j = *shared;
  const phase *restrict f = j.phase;
  const int copies = n == 1, zero = n % 2 == 0, pairs = (n - 1) / 2;
  for (int64_t line = 0; line < j.count; line++) {
    const float *sources[MOST_POINTS];
    float *restrict target = j.to.data + line * j.to.line_stride;
    ASH_UNROLL for (int i = 0; i < n; i++) {
      sources[i] = j.from.data + line * j.from.line_stride + i * j.from.value_stride;
    }
    if (j.inside) {
      ASH_UNROLL for (int i = 0; i < n; i++) {
        const span inside = j.inside[i * j.inside_stride];
        if ((uint64_t)(line - inside.start) >= (uint64_t)inside.length) sources[i] = ZEROS;
      }
    }
    NO_UNROLL for (int64_t at = 0; at < j.width; at += LANES) {
      vec x[MOST_POINTS], y[MOST_POINTS];
      ASH_UNROLL for (int i = 0; i < n; i++) y[i] = x[i] = vec_load(sources[i] + at);
      if (!copies) {
        if (zero) y[0] = evaluate(f->all_pairs, x, pairs);
        ASH_UNROLL for (int pair = 0; pair < pairs; pair++) {
          const vec low = evaluate(f->other_pairs[pair], x + zero, pairs - 1), p = vec_splat(f->powers[1][pair]);
          const vec high = evaluate(f->other_pairs[pair], x + zero + 1, pairs - 1);
          y[zero + 2 * pair] = vec_fma(p, low, high);
          y[zero + 2 * pair + 1] = vec_fma(-p, low, high);
        }
        y[n - 1] = evaluate(f->all_pairs, x + zero, pairs);
      }
      ASH_UNROLL for (int i = 0; i < n; i++) vec_store(target + i * j.to.value_stride + at, y[i]);
      if (j.inside) {
        ASH_UNROLL for (int i = 0; i < n; i++) __builtin_prefetch(sources[i] + at + LINES_AHEAD * j.from.line_stride);
      }
    }
  }
}

ASH_INLINE void points_to_outputs(const job *shared, int n) {
  const job j = *shared;
  const phase *restrict f = j.phase;
  const int copies = n == 1, zero = n % 2 == 0, pairs = (n - 1) / 2;
  for (int64_t line = 0; line < j.count; line++) {
    const float *source = j.from.data + line * j.from.line_stride;
    float *restrict target = j.to.data + line * j.to.line_stride;
    NO_UNROLL for (int64_t at = 0; at < j.width; at += LANES) {
      vec x[MOST_POINTS], folded[2][MOST_PAIRS];
      ASH_UNROLL for (int i = 0; i < n; i++) x[i] = vec_load(source + i * j.from.value_stride + at);
      ASH_UNROLL for (int pair = 0; pair < pairs; pair++) {
        folded[0][pair] = x[zero + 2 * pair] + x[zero + 2 * pair + 1];
        folded[1][pair] = x[zero + 2 * pair] - x[zero + 2 * pair + 1];
      }
      ASH_UNROLL for (int i = 0; i < MOST_OUTPUTS; i++) {
        if (i >= (copies ? 1 : n - 1) || (i >= 2 && i >= j.outputs)) continue;
        float *output = target + i * j.to.value_stride + at;
        vec sum = copies || (i == 0 && zero) ? x[0] : i > 0 && i + 1 == j.outputs ? x[n - 1] : (vec){0};
        ASH_UNROLL for (int pair = 0; pair < pairs; pair++) {
          sum = i ? vec_fma(vec_splat(f->powers[i][pair]), folded[i % 2][pair], sum) : sum + folded[0][pair];
        }
        vec_store(output, j.accumulate ? sum + vec_load(output) : sum);
      }
    }
  }
}

#define EACH_SIZE(DO) DO(1) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10)
#define DEFINE_TRANSFORMS(n)                                          \
  static void to_points_##n(const job *j) { pixels_to_points(j, n); } \
  static void to_outputs_##n(const job *j) { points_to_outputs(j, n); }
#define NAME_TRANSFORMS(n) [n] = {to_points_##n, to_outputs_##n},

EACH_SIZE(DEFINE_TRANSFORMS)

static const struct {
  void (*to_points)(const job *), (*to_outputs)(const job *);
} TRANSFORMS[] = {EACH_SIZE(NAME_TRANSFORMS)};

void ash_transform_pixels(const axis *a, const lines *pixels, const span *inside, const lines *points, int64_t count,
                          int64_t width) {
  job j = {.from = *pixels, .to = *points, .count = count, .width = width, .inside_stride = a->stride};
  j.from.value_stride *= a->stride;
  for (int64_t index = 0; index < a->phase_count; index++) {
    j.phase = &a->phases[index];
    const int64_t size = j.phase->taps == 1 ? 1 : j.phase->points;
    for (int64_t done = 0; done < j.phase->points; done += size, j.to.data += size * points->value_stride) {
      j.from.data = pixels->data + (index + done * a->stride) * pixels->value_stride;
      j.inside = inside ? inside + index + done * a->stride : 0;
      TRANSFORMS[size].to_points(&j);
    }
  }
}

void ash_transform_points(const axis *a, const lines *points, const lines *outputs, int64_t count, int64_t width) {
  job j = {.from = *points, .to = *outputs, .count = count, .width = width, .outputs = a->outputs};
  for (int64_t index = 0; index < a->phase_count; index++) {
    j.phase = &a->phases[index];
    j.accumulate = index > 0;
    const int64_t size = j.phase->taps == 1 ? 1 : j.phase->points;
    for (int64_t done = 0; done < j.phase->points; done += size, j.from.data += size * points->value_stride) {
      j.to.data = outputs->data + done * outputs->value_stride;
      TRANSFORMS[size].to_outputs(&j);
    }
  }
}
