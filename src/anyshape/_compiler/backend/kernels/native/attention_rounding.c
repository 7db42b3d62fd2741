/* Rounds attention's operands to levels.
 *
 * Queries and keys are bounded as the rows of any product in 16 bits are (quantized.h). Weights get an L2 norm of
 * WEIGHT_NORM, so a row of them adds up to at most sqrt(KEY_BLOCK) times that, and it meets no value above VALUE_LEVEL.
 * That stays under 2^31 if each level gains a half by rounding. Two levels that meet also sum within an int16.
 */
#include "attention_levels.h"
#include "quantized.h"

enum { WEIGHT_NORM = 24576, VALUE_LEVEL = 7700 };
_Static_assert(KEY_BLOCK <= 128, "the bounds do not hold");

/* Within these magnitudes no square, and no product of two scales, leaves the range of normal floats. */
#define LEAST_MAGNITUDE 0x1p-40f
#define MOST_MAGNITUDE 0x1p40f

/* Adding this leaves a number's nearest integer in the low bits. */
#define SHIFTER 0x1.8p23f

ASH_INLINE vec round_pair(vec low, vec low_factor, vec high, vec high_factor) {
  const vec_u32 low_bits = (vec_u32)vec_fma(low, low_factor, vec_splat(SHIFTER));
  return (vec)((low_bits & 0xffff) | (vec_u32)vec_fma(high, high_factor, vec_splat(SHIFTER)) << 16);
}

ASH_INLINE vec with_square(vec sums, vec x) { return vec_fma(x, x, sums); }

/* Out of line, since it is long and seldom needed. */
static __attribute__((noinline)) vec load_rest(const float *row, int64_t start, int64_t length) {
  return vec_load_first(row + start, length - start);
}

/* Rows past the last stand for it. */
ASH_INLINE const float *floats_at(const head_rows *rows, int64_t row) {
  return (const float *)rows->first + min(row, rows->count - 1) * rows->stride;
}

/* The scales that keep rows within a `level` and a `norm`, and what to multiply them by. Both go on to the end of a
 * piece. */
static void choose_scales(float *scales, float *factors, const head_rows *rows, float level, float norm) {
  ash_choose_wide_factors(factors, scales, rows->first, rows->stride, rows->count, rows->length, level, norm);
  for (int64_t i = 0; i < round_up(rows->count, 2 * LANES); i += LANES) {
    const vec own = vec_load(scales + i), magnitudes = own * level;
    const vec_i32 is_row = LANE_NUMBERS < (int32_t)(rows->count - i);
    const vec_i32 is_usual = is_row & (magnitudes >= LEAST_MAGNITUDE) & (magnitudes <= MOST_MAGNITUDE);
    vec_store(scales + i, vec_settle(vec_select(is_usual, own, (vec){0})));
    vec_store(factors + i, vec_settle(vec_select(is_usual, vec_load(factors + i), (vec){0})));
  }
}

static int has_outliers(const head_rows *rows, const float *scales) {
  int has_zero_scale = 0;
  for (int64_t i = 0; i < rows->count; i++) has_zero_scale |= scales[i] == 0;
  for (int64_t i = 0; has_zero_scale && i < rows->count; i++) {
    int is_outlier = 0;
    for (int64_t j = 0; scales[i] == 0 && j < rows->length; j++) is_outlier |= floats_at(rows, i)[j] != 0;
    if (is_outlier) return 1;
  }
  return 0;
}

/* Stores a piece of a row, and gives its cross sums so far. */
ASH_INLINE vec_u32 store_piece(float *words, vec piece, vec_u32 cross_sums) {
  vec_store(words, piece);
  return add_cross_products((const char *)&piece, cross_sums);
}

/* Queries or keys. Only the first have `starts`. */
ASH_INLINE int round_rows(row_levels levels, int64_t row_stride, const head_rows *rows) {
  const int64_t length = rows->length;
  float factors[TASK_ROWS];
  choose_scales(levels.scales, factors, rows, MOST_WIDE_LEVEL, WIDE_NORM);
  for (int64_t i = 0; i < rows->count; i++) {
    const float *row = floats_at(rows, i);
    const vec factor = vec_splat(factors[i]);
    float *words = levels.words + i * row_stride;
    vec_u32 cross_sums = {0};
    int64_t k = 0;
    NO_UNROLL for (; k + 2 * LANES <= length; k += 2 * LANES, words += levels.piece_stride) {
      const vec piece = round_pair(vec_load(row + k), factor, vec_load(row + k + LANES), factor);
      cross_sums = store_piece(words, piece, cross_sums);
    }
    if (k < length) {
      const vec piece = round_pair(load_rest(row, k, length), factor, load_rest(row, k + LANES, length), factor);
      cross_sums = store_piece(words, piece, cross_sums);
    }
    if (NEEDS_CROSS_SUMS && levels.starts) levels.starts[i] = -cross_sum(cross_sums);
  }
  return has_outliers(rows, levels.scales);
}

int ash_round_queries(const row_levels *levels, const head_rows *queries) {
  return round_rows(*levels, LANES, queries);
}

static void start_columns(const panel_levels *levels, int64_t columns) {
  const float *words = levels->words;
  float *starts = levels->starts;
  for (int64_t column = 0; NEEDS_CROSS_SUMS && column < columns; column += ASH_PANEL) {
    vec_u32 cross_sums[PANEL_VECTORS] = {0};
    for (int64_t left = levels->pieces; left > 0; left--, starts += ASH_PANEL) {
      ASH_UNROLL for (int k = 0; k < LANES; k += 2, words += 2 * ASH_PANEL) {
        EACH_VECTOR(j) {
          cross_sums[j] -= vec_pair_products(vec_load(words + j * LANES), vec_load(words + ASH_PANEL + j * LANES));
        }
      }
      EACH_VECTOR(j) vec_store(starts + j * LANES, (vec)cross_sums[j]);
    }
  }
}

int ash_round_keys(panel_levels *levels, float *room, const head_rows *keys) {
  levels->pieces = pieces_of(keys->length);
  const int64_t words = levels->pieces * LANES;
  const int has_any = round_rows((row_levels){room, levels->scales, 0, LANES}, words, keys);
  ash_transpose_keys(levels->words, &(head_rows){room, words, keys->count, words, 0});
  start_columns(levels, keys->count);
  return has_any;
}

int ash_round_values(panel_levels *levels, const head_rows *values) {
  levels->pieces = pieces_of(values->count);
  const int64_t length = values->length, steps = levels->pieces * LANES;
  float factors[KEY_BLOCK];
  choose_scales(levels->scales, factors, values, VALUE_LEVEL, __builtin_inff());
  for (int64_t step = 0; step < steps; step++) {
    const int64_t key = step + (step & -LANES);
    const float *low = floats_at(values, key), *high = floats_at(values, key + LANES);
    const vec low_factor = vec_splat(factors[key]), high_factor = vec_splat(factors[key + LANES]);
    float *words = levels->words + step * ASH_PANEL;
    int64_t k = 0;
    NO_UNROLL for (; k + ASH_PANEL <= length; k += ASH_PANEL, words += steps * ASH_PANEL) {
      ASH_UNROLL for (int j = 0; j < ASH_PANEL; j += LANES) {
        vec_store(words + j, round_pair(vec_load(low + k + j), low_factor, vec_load(high + k + j), high_factor));
      }
    }
    NO_UNROLL for (; k < length; k += LANES, words += LANES) {
      vec_store(words, round_pair(load_rest(low, k, length), low_factor, load_rest(high, k, length), high_factor));
    }
  }
  start_columns(levels, length);
  return has_outliers(values, levels->scales);
}

void ash_round_weights(const row_levels *target, const float *weights, int64_t rows, int64_t vectors,
                       const float *value_scales) {
  const row_levels levels = *target;
  const int64_t width = vectors * LANES;
  float factors[ROW_ROOM];
  for (int64_t first = 0; first < rows; first += 4) {
    const float *row[4];
    vec squares[4];
    ASH_UNROLL for (int i = 0; i < 4; i++) {
      row[i] = weights + min(first + i, rows - 1) * KEY_BLOCK;
      squares[i] = vec_splat(0x1p-118f); /* more than all the squares that underflow */
    }
    NO_UNROLL for (int64_t j = 0; j < width; j += LANES) {
      ASH_UNROLL for (int i = 0; i < 4; i++) {
        squares[i] = with_square(squares[i], vec_load(row[i] + j) * vec_load(value_scales + j));
      }
    }
    vec_store(levels.scales + first, vec_sums_of_four(squares));
  }
  for (int64_t first = 0; first < rows; first += LANES) {
    const vec norms = vec_square_roots(vec_load(levels.scales + first));
    vec_store(levels.scales + first, norms * (1.0f / WEIGHT_NORM));
    vec_store(factors + first, (float)WEIGHT_NORM / norms);
  }
  for (int64_t i = 0; i < rows; i++, weights += KEY_BLOCK) {
    const vec factor = vec_splat(factors[i]);
    float *words = levels.words + i * LANES;
    vec_u32 cross_sums = {0};
    int64_t j = 0;
    NO_UNROLL for (; j + 2 * LANES <= width; j += 2 * LANES, words += levels.piece_stride) {
      const vec low = vec_load(weights + j) * vec_load(value_scales + j);
      const vec high = vec_load(weights + j + LANES) * vec_load(value_scales + j + LANES);
      cross_sums = store_piece(words, round_pair(low, factor, high, factor), cross_sums);
    }
    if (j < width) {
      const vec low = vec_load(weights + j) * vec_load(value_scales + j);
      cross_sums = store_piece(words, round_pair(low, factor, (vec){0}, factor), cross_sums);
    }
    if (NEEDS_CROSS_SUMS) levels.starts[i] = -cross_sum(cross_sums);
  }
}
