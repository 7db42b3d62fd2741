/* Rounds the left-hand side of a quantised product. A row's levels depend on that row alone. */
#include "quantized.h"

enum { MOST_GROUP_VECTORS = ASH_GROUP / LANES };

#define LEAST_MAGNITUDE 0x1p-110f /* so that no scale, and no inverse of one, leaves the normal floats */

/* The bits of magnitudes are ordered as integers, with infinity and NaN on top. */
ASH_INLINE vec_i32 magnitude_bits(vec x) { return (vec_i32)x & INT32_MAX; }

ASH_INLINE vec largest_of_lanes(vec_i32 bits) {
  bits = vec_max_i32(bits, (vec_i32)vec_splat(LEAST_MAGNITUDE));
  FOLD_LANES(bits, vec_max_i32, 8);
  FOLD_LANES(bits, vec_max_i32, 4);
  FOLD_LANES(bits, vec_max_i32, 2);
  FOLD_LANES(bits, vec_max_i32, 1);
  return (vec)bits;
}

/* Of each of four rows, in the first lanes. A NaN shows in the squares. */
typedef struct row_sizes {
  vec largest, squares;
} row_sizes;

/* The squares are those of the rows times `unit`. Rows past the last stand for it. */
ASH_INLINE row_sizes measure_rows(const float *a, int64_t a_stride, int64_t rows, int64_t depth, float unit) {
  const float *row[4];
  vec_i32 largest[4];
  vec squares[4] = {0};
  ASH_UNROLL for (int i = 0; i < 4; i++) {
    row[i] = a + min(i, rows - 1) * a_stride;
    largest[i] = (vec_i32)vec_splat(LEAST_MAGNITUDE);
  }
  int64_t k = 0;
  NO_UNROLL for (; k + LANES <= depth; k += LANES) {
    ASH_UNROLL for (int i = 0; i < 4; i++) {
      const vec x = vec_load(row[i] + k);
      largest[i] = vec_max_i32(largest[i], magnitude_bits(x));
      squares[i] = vec_fma(x * unit, x * unit, squares[i]);
    }
  }
  ASH_UNROLL for (int i = 0; i < 4 && k < depth; i++) {
    float room[ASH_BLOCK];
    const vec x = vec_load(ash_padded_block(room, row[i] + k, depth - k));
    largest[i] = vec_max_i32(largest[i], magnitude_bits(x));
    squares[i] = vec_fma(x * unit, x * unit, squares[i]);
  }
  return (row_sizes){vec_maxima_of_four((const vec *)largest), vec_sums_of_four(squares)};
}

ASH_INLINE vec factors_for(row_sizes sizes, float unit, float level, float norm) {
  const vec by_norm = norm / vec_square_roots(sizes.squares) * unit, by_largest = level / sizes.largest;
  return vec_min(by_norm, by_largest);
}

/* For a row whose squares may have left the range of floats. NaN unless the row is finite. */
static float extreme_factor(const float *row, int64_t depth, float largest, float level, float norm) {
  const float unit = 4 / largest;
  const row_sizes sizes = measure_rows(row, 0, 1, depth, unit);
  return factors_for(sizes, unit, level, norm)[0] + (sizes.squares[0] - sizes.squares[0]);
}

void ash_choose_wide_factors(float *factors, float *scales, const float *a, int64_t a_stride, int64_t rows,
                             int64_t depth, float level, float norm) {
  /* Rounding adds up to a half to each level, and the sum of squares is itself rounded. */
  norm = (norm - 0.5f * __builtin_sqrtf(depth)) * (1 - (depth + 64) * 0x1p-24f);
  for (int64_t first = 0; first < rows; first += 4, a += 4 * a_stride) {
    const row_sizes sizes = measure_rows(a, a_stride, rows - first, depth, 1);
    const vec_i32 is_usual = (sizes.largest > 0x1p-40f) & (sizes.squares < 0x1p100f);
    vec found = factors_for(sizes, 1, level, norm);
    for (int i = 0; vec_nonzero_bits(vec_select(is_usual, (vec){0}, vec_splat(1))) && i < min(rows - first, 4); i++) {
      if (!is_usual[i]) found[i] = extreme_factor(a + i * a_stride, depth, sizes.largest[i], level, norm);
    }
    const vec inverses = 1 / found;
    __builtin_memcpy(factors + first, &found, 4 * sizeof(float));
    __builtin_memcpy(scales + first, &inverses, 4 * sizeof(float));
  }
}

const float *ash_padded_block(float room[ASH_BLOCK], const float *block, int64_t count) {
  ASH_UNROLL for (int j = 0; j < ASH_BLOCK; j += LANES) vec_store(room + j, vec_load_first(block + j, count - j));
  return room;
}

static void round_to_wide(char *levels, rounding *roundings, const float *a, int64_t a_stride, int64_t rows,
                          int64_t depth) {
  float factors[MOST_GATHERED_ROWS], scales[MOST_GATHERED_ROWS], room[ASH_BLOCK];
  ash_choose_wide_factors(factors, scales, a, a_stride, rows, depth, MOST_WIDE_LEVEL, WIDE_NORM);
  for (int64_t i = 0; i < rows; i++, a += a_stride) {
    char *block = levels + i * sizeof(block_levels);
    const float factor = factors[i];
    vec_u32 cross = {0};
    int64_t k = 0;
    NO_UNROLL for (; k + ASH_BLOCK <= depth; k += ASH_BLOCK, block += rows * sizeof(block_levels)) {
      round_block(block, a + k, factor);
      cross = add_cross_products(block, cross);
    }
    if (k < depth) {
      round_block(block, ash_padded_block(room, a + k, depth - k), factor);
      cross = add_cross_products(block, cross);
    }
    roundings[i].scale = scales[i];
    roundings[i].start = -cross_sum(cross);
  }
}

/* Leaves in each lane the sum over its half of a group. */
#define FOLD_HALVES(x, add) \
  FOLD_LANES(x, add, 8);    \
  FOLD_LANES(x, add, 4);    \
  FOLD_LANES(x, add, 1)

ASH_INLINE vec_i32 add_i32(vec_i32 a, vec_i32 b) { return a + b; }

/* What gives a group the largest bytes that are allowed. Also writes its inverse.
 * Here and below, `format` is a constant. */
ASH_INLINE float byte_factor(const float *group, int format, float *scale) {
  const int vectors = piece_depth(format) / LANES;
  vec_i32 bits = {0};
  ASH_UNROLL for (int j = 0; j < vectors; j++) bits = vec_max_i32(bits, magnitude_bits(vec_load(group + j * LANES)));
  const vec largest = largest_of_lanes(bits);
  float step = largest[0] * (1.0f / INT8_MAX);
  if (format == ASH_W7A8) { /* 16 products of a byte and a nibble need no such care */
    const vec power = (vec)((vec_i32)largest & 0x7f800000), unit = (vec)(0x7f800000 - (vec_i32)power); /* 2 / power */
    vec squares[2] = {0};
    ASH_UNROLL for (int j = 0; j < vectors; j++) {
      const vec x = vec_load(group + j * LANES) * unit;
      squares[j % 2] = vec_fma(x, x, squares[j % 2]);
    }
    vec halves = squares[0] + squares[1];
    FOLD_HALVES(halves, vec_add);
    const float most = BYTE_ROW_NORM - 3; /* rounding 32 levels adds less than 3 */
    const float by_norm = __builtin_sqrtf(halves[0] > halves[2] ? halves[0] : halves[2]) * (0.5f / most) * power[0];
    step = by_norm > step ? by_norm : step;
  }
  *scale = step + (largest[0] - largest[0]);
  return 1 / step;
}

ASH_INLINE void store_group(char *piece, const float *group, float factor, float scale, int format) {
  const int vectors = piece_depth(format) / LANES;
  vec x[MOST_GROUP_VECTORS];
  ASH_UNROLL for (int j = 0; j < vectors; j++) x[j] = vec_load(group + j * LANES) * factor;
  ASH_UNROLL for (int layer = 0; layer < layers_of(format); layer++, piece += piece_bytes(format)) {
    vec_i32 levels[MOST_GROUP_VECTORS], sums = {0};
    ASH_UNROLL for (int j = 0; j < vectors; j++) {
      sums += levels[j] = vec_round(x[j]);
      x[j] = (x[j] - __builtin_convertvector(levels[j], vec)) * (2 * INT8_MAX);
    }
    vec_store_as_i8(piece, levels, vectors);
    FOLD_HALVES(sums, add_i32);
    *(rounding *)(piece + piece_depth(format)) = (rounding){
        .scale = layer ? scale / (2 * INT8_MAX) : scale,
        .start = byte_sum_of(-ASH_BYTE_ZERO * sums[0], -ASH_BYTE_ZERO * sums[2]),
        .minus_levels = byte_sum_of(-sums[0], -sums[2]),
    };
  }
}

ASH_INLINE void round_to_bytes(char *piece, const float *a, int64_t a_stride, int64_t rows, int64_t depth, int format) {
  const int group = piece_depth(format);
  for (int64_t k = 0; k < depth; k += group, a += group) {
    _Alignas(ASH_ALIGNMENT) float padded[INTEGER_TILE_ROWS * ASH_GROUP];
    float factors[INTEGER_TILE_ROWS], scales[INTEGER_TILE_ROWS];
    if (k + group > depth) {
      for (int64_t i = 0; i < rows; i++) {
        ASH_UNROLL for (int j = 0; j < group; j += LANES) vec_store(padded + i * group + j, (vec){0});
        copy_floats(padded + i * group, a + i * a_stride, depth - k);
      }
      a = padded;
      a_stride = group;
    }
    /* Two loops, since a factor takes long to arrive. */
    NO_UNROLL for (int64_t i = 0; i < rows; i++) factors[i] = byte_factor(a + i * a_stride, format, scales + i);
    NO_UNROLL for (int64_t i = 0; i < rows; i++, piece += layers_of(format) * piece_bytes(format)) {
      store_group(piece, a + i * a_stride, factors[i], scales[i], format);
    }
  }
}

void ash_round_tile(const panel_product *p, span tile, const void *a, int64_t a_stride) {
  const int64_t format = p->format, depth = p->depth, rows = tile.length;
  char *levels = p->levels + tile.start * layers_of(format) * rounded_row_bytes(format, depth);
  if (format == ASH_W7A8) {
    round_to_bytes(levels, a, a_stride, rows, depth, ASH_W7A8);
  } else if (format == ASH_W4A8 || format == ASH_W4A8_FINE) {
    round_to_bytes(levels, a, a_stride, rows, depth, ASH_W4A8);
  } else if (format == ASH_W4A16) {
    round_to_bytes(levels, a, a_stride, rows, depth, ASH_W4A16);
  } else {
    round_to_wide(levels, p->roundings + tile.start, a, a_stride, rows, depth);
  }
}
