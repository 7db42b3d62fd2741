/* Rounds the left-hand side of a quantised product. A row's levels depend on that row alone. */
#include "quantized.h"

enum { MOST_GROUP_VECTORS = ASH_GROUP / LANES, BLOCK_VECTORS = ASH_BLOCK / LANES };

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

/* The inverse of `factor`, or NaN if `largest` is not finite. */
ASH_INLINE float scale_of(float factor, float largest) { return 1 / factor + (largest - largest); }

typedef struct row_size {
  float largest, squares;
} row_size;

/* The squares are those of the row times `unit`. */
ASH_INLINE row_size measure_row(const float *row, int64_t depth, float unit) {
  vec_i32 largest[4] = {0};
  vec squares[4] = {0};
  int64_t k = 0;
  NO_UNROLL for (; k + 4 * LANES <= depth; k += 4 * LANES) {
    ASH_UNROLL for (int i = 0; i < 4; i++) {
      const vec x = vec_load(row + k + i * LANES);
      largest[i] = vec_max_i32(largest[i], magnitude_bits(x));
      squares[i] = vec_fma(x * unit, x * unit, squares[i]);
    }
  }
  NO_UNROLL for (; k < depth; k += LANES) {
    const vec x = vec_load_first(row + k, depth - k);
    largest[0] = vec_max_i32(largest[0], magnitude_bits(x));
    squares[0] = vec_fma(x * unit, x * unit, squares[0]);
  }
  const vec_i32 bits = vec_max_i32(vec_max_i32(largest[0], largest[1]), vec_max_i32(largest[2], largest[3]));
  return (row_size){largest_of_lanes(bits)[0], vec_sum_of_lanes(squares[0] + squares[1] + (squares[2] + squares[3]))};
}

/* What gives a row the largest levels that fit 16 bits and have at most this `norm`. Also writes its inverse. */
ASH_INLINE float wide_factor(const float *row, int64_t depth, float norm, float *scale) {
  float unit = 1;
  row_size size = measure_row(row, depth, unit);
  if (!(size.largest > 0x1p-40f && size.largest < 0x1p40f)) { /* its squares may have left the range of floats */
    unit = 4 / size.largest;
    size = measure_row(row, depth, unit);
  }
  const float by_norm = norm / __builtin_sqrtf(size.squares) * unit, by_largest = INT16_MAX / size.largest;
  const float factor = by_norm < by_largest ? by_norm : by_largest;
  *scale = scale_of(factor, size.largest);
  return factor;
}

static void round_to_wide(char *levels, float *scales, const float *a, int64_t a_stride, int64_t rows, int64_t depth) {
  /* Rounding adds up to a half to each level, and the sum of squares is itself rounded. */
  const float norm = (WIDE_NORM - 0.5f * __builtin_sqrtf(depth)) * (1 - (depth + 64) * 0x1p-24f);
  const int64_t step = rows * piece_bytes(ASH_W16A16);
  float factors[INTEGER_TILE_ROWS];
  for (int64_t i = 0; i < rows; i++) factors[i] = wide_factor(a + i * a_stride, depth, norm, scales + i);
  for (int64_t i = 0; i < rows; i++, a += a_stride) {
    char *block = levels + i * piece_bytes(ASH_W16A16);
    const float factor = factors[i];
    vec_i32 x[BLOCK_VECTORS];
    int64_t k = 0;
    NO_UNROLL for (; k + ASH_BLOCK <= depth; k += ASH_BLOCK, block += step) {
      ASH_UNROLL for (int j = 0; j < BLOCK_VECTORS; j++) x[j] = vec_round(vec_load(a + k + j * LANES) * factor);
      vec_store_as_i16(block, x, BLOCK_VECTORS);
    }
    if (k == depth) continue;
    for (int j = 0; j < BLOCK_VECTORS; j++, k += LANES) x[j] = vec_round(vec_load_first(a + k, depth - k) * factor);
    vec_store_as_i16(block, x, BLOCK_VECTORS);
  }
}

/* Leaves in each lane the sum over its half of a group. */
#define FOLD_HALVES(x, add) \
  FOLD_LANES(x, add, 8);    \
  FOLD_LANES(x, add, 4);    \
  FOLD_LANES(x, add, 1)

ASH_INLINE vec_i32 add_i32(vec_i32 a, vec_i32 b) { return a + b; }

/* Rounds one group, and leaves in `x` what is left of it. Here and below, `format` is a constant. */
ASH_INLINE void round_group(char *piece, vec x[MOST_GROUP_VECTORS], int format) {
  const int vectors = piece_depth(format) / LANES;
  vec_i32 bits = {0}, levels[MOST_GROUP_VECTORS], sums = {0};
  ASH_UNROLL for (int j = 0; j < vectors; j++) bits = vec_max_i32(bits, magnitude_bits(x[j]));
  const float largest = largest_of_lanes(bits)[0];
  float factor = INT8_MAX / largest;
  if (format == ASH_W7A8) { /* 16 products of a byte and a nibble need no such care */
    vec squares[2] = {0};
    ASH_UNROLL for (int j = 0; j < vectors; j++) squares[j % 2] = vec_fma(x[j] * factor, x[j] * factor, squares[j % 2]);
    vec halves = squares[0] + squares[1];
    FOLD_HALVES(halves, vec_add);
    const float most = BYTE_ROW_NORM - 3; /* rounding 32 levels adds less than 3 */
    const float worse = halves[0] > halves[2] ? halves[0] : halves[2];
    factor *= most / __builtin_sqrtf(worse > most * most ? worse : most * most);
  }
  const float scale = scale_of(factor, largest);
  ASH_UNROLL for (int j = 0; j < vectors; j++) {
    levels[j] = vec_round(x[j] * factor);
    sums += levels[j];
    x[j] = vec_fma(__builtin_convertvector(levels[j], vec), vec_splat(-scale), x[j]);
  }
  vec_store_as_i8(piece, levels, vectors);
  FOLD_HALVES(sums, add_i32);
  *(byte_footer *)(piece + piece_depth(format)) =
      (byte_footer){scale, byte_sum_of(-ASH_BYTE_ZERO * sums[0], -ASH_BYTE_ZERO * sums[2])};
}

ASH_INLINE void round_to_bytes(char *piece, const float *a, int64_t a_stride, int64_t rows, int64_t depth, int format) {
  const int group = piece_depth(format);
  for (int64_t k = 0; k < depth; k += group) {
    NO_UNROLL for (int64_t i = 0; i < rows; i++) {
      _Alignas(ASH_ALIGNMENT) float padded[ASH_GROUP];
      const float *source = a + i * a_stride + k;
      if (k + group > depth) {
        fill_floats(padded, 0, group);
        copy_floats(padded, source, depth - k);
        source = padded;
      }
      vec x[MOST_GROUP_VECTORS];
      ASH_UNROLL for (int j = 0; j < group / LANES; j++) x[j] = vec_load(source + j * LANES);
      ASH_UNROLL for (int layer = 0; layer < layers_of(format); layer++, piece += piece_bytes(format)) {
        round_group(piece, x, format);
      }
    }
  }
}

void ash_round_rows(char *levels, float *scales, const float *a, int64_t a_stride, int64_t rows, int64_t depth,
                    int64_t format) {
  if (format == ASH_W7A8) {
    round_to_bytes(levels, a, a_stride, rows, depth, ASH_W7A8);
  } else if (format == ASH_W4A8) {
    round_to_bytes(levels, a, a_stride, rows, depth, ASH_W4A8);
  } else if (format == ASH_W4A16) {
    round_to_bytes(levels, a, a_stride, rows, depth, ASH_W4A16);
  } else {
    round_to_wide(levels, scales, a, a_stride, rows, depth);
  }
}
