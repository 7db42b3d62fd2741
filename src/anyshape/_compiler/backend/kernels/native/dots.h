/* The dot products of integer tiles, in each instruction set's form. All forms give the same sums.
 *
 * A step gives each lane's column two 16-bit levels, or four bytes. The functions take as many steps at a time as suit
 * the form, for a constant number of `rows` that lie `row_bytes` apart.
 */
#ifndef ASH_DOTS_H
#define ASH_DOTS_H

#include "internal.h"

typedef vec tile_sums[INTEGER_TILE_ROWS][PANEL_VECTORS];
typedef vec panel_step[PANEL_VECTORS];

#define EACH_VECTOR(j) ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++)

/* Adds the products of one step of a row, `x`, and of a panel. The other two arguments are constants: whether the
 * levels are bytes, and if so which side is the `small` one of vec_add_byte_products. */
ASH_INLINE void add_step(panel_step sums, vec x, const panel_step weights, int in_bytes, int row_is_small) {
  panel_step small, other;
  EACH_VECTOR(j) {
    small[j] = row_is_small ? x : weights[j];
    other[j] = row_is_small ? weights[j] : x;
  }
#if defined(FORM_AVX2) && !defined(FORM_VNNI)
  panel_step products; /* Zen keeps more of its units busy if the multiplications come first */
  EACH_VECTOR(j) {
    if (in_bytes) products[j] = vec_settle((vec)vec_byte_pair_products(small[j], other[j]));
    if (!in_bytes) products[j] = vec_settle((vec)vec_pair_products(small[j], other[j]));
  }
  EACH_VECTOR(j) {
    if (in_bytes) sums[j] = vec_settle((vec)((vec_i16)sums[j] + (vec_i16)products[j]));
    if (!in_bytes) sums[j] = vec_settle((vec)((vec_u32)sums[j] + (vec_u32)products[j]));
  }
#else
  EACH_VECTOR(j) {
    if (in_bytes) sums[j] = vec_add_byte_products(small[j], other[j], sums[j]);
    if (!in_bytes) sums[j] = vec_add_pair_products(small[j], other[j], sums[j]);
  }
#endif
}

#if defined(FORM_AVX2) && !defined(FORM_VNNI)

/* Winograd's inner product: a0 w0 + a1 w1 = (a0 + w1)(a1 + w0) - a0 a1 - w0 w1. The last two terms, the cross sums, are
 * known for each row and column. That takes as many instructions, but only one in four needs a multiplier. */
enum { PAIR_STEPS = 2, PAIR_TILE_ROWS = 4, NEEDS_CROSS_SUMS = 1 };

ASH_INLINE void add_pair_steps(tile_sums sums, const char *a, int row_bytes, const panel_step *weights, int rows) {
  panel_step w0, w1, left, right;
  EACH_VECTOR(j) {
    w0[j] = vec_settle(weights[0][j]);
    w1[j] = vec_settle(weights[1][j]);
  }
  ASH_UNROLL for (int i = 0; i < rows; i++, a += row_bytes) {
    const vec_i16 a0 = (vec_i16)vec_splat_word(a), a1 = (vec_i16)vec_splat_word(a + 4);
    EACH_VECTOR(j) {
      left[j] = vec_settle((vec)(a0 + (vec_i16)w1[j]));
      right[j] = vec_settle((vec)(a1 + (vec_i16)w0[j]));
    }
    EACH_VECTOR(j) left[j] = vec_settle((vec)vec_pair_products(left[j], right[j]));
    EACH_VECTOR(j) sums[i][j] = vec_settle((vec)((vec_u32)sums[i][j] + (vec_u32)left[j]));
  }
}

/* Adds a block of a row's levels to its cross sum, which is that of the even lanes. */
ASH_INLINE vec_u32 add_cross_products(const char *block, vec_u32 sums) {
  const vec levels = vec_load(block);
  return sums + vec_pair_products(levels, __builtin_shufflevector(levels, levels, EACH_LANE(PARTNER, 1)));
}

ASH_INLINE uint32_t cross_sum(vec_u32 sums) { return sums[0] + sums[2] + sums[4] + sums[6]; }

#else

enum { PAIR_STEPS = 1, PAIR_TILE_ROWS = INTEGER_TILE_ROWS, NEEDS_CROSS_SUMS = 0 };

ASH_INLINE void add_pair_steps(tile_sums sums, const char *a, int row_bytes, const panel_step *weights, int rows) {
  ASH_UNROLL for (int i = 0; i < rows; i++, a += row_bytes) add_step(sums[i], vec_splat_word(a), weights[0], 0, 0);
}

ASH_INLINE vec_u32 add_cross_products(const char *block, vec_u32 sums) { return (void)block, sums; }
ASH_INLINE uint32_t cross_sum(vec_u32 sums) { return sums[0]; }

#endif

#if defined(FORM_DOTPROD) && defined(__ARM_FEATURE_MATMUL_INT8)

/* One instruction multiplies two steps of two rows by those of two columns. So while a tile sums, each two of its rows
 * have exchanged half of their lanes. */
enum { BYTE_STEPS = 2 };

ASH_INLINE void exchange_byte_sums(tile_sums sums, int rows) {
  ASH_UNROLL for (int i = 0; i + 1 < rows; i += 2) {
    EACH_VECTOR(j) {
      const vec upper = sums[i][j], lower = sums[i + 1][j];
      sums[i][j] = __builtin_shufflevector(upper, lower, 0, 1, 4, 5);
      sums[i + 1][j] = __builtin_shufflevector(upper, lower, 2, 3, 6, 7);
    }
  }
}

ASH_INLINE void add_byte_steps(tile_sums sums, const char *a, int row_bytes, const panel_step *weights, int rows) {
  EACH_VECTOR(j) {
    const vec columns[2] = {vzip1q_f32(weights[0][j], weights[1][j]), vzip2q_f32(weights[0][j], weights[1][j])};
    ASH_UNROLL for (int i = 0; i < rows / 2 * 2; i++) {
      const int8_t *upper = (const int8_t *)a + i / 2 * 2 * row_bytes;
      const int8x16_t two_rows = vcombine_s8(vld1_s8(upper), vld1_s8(upper + row_bytes));
      sums[i][j] = vec_settle((vec)vmmlaq_s32((int32x4_t)sums[i][j], two_rows, (int8x16_t)columns[i % 2]));
    }
    ASH_UNROLL for (int step = 0; step < rows % 2 * BYTE_STEPS; step++) {
      const vec x = vec_splat_word(a + (rows - 1) * row_bytes + 4 * step);
      sums[rows - 1][j] = vec_add_byte_products(weights[step][j], x, sums[rows - 1][j]);
    }
  }
}

#else

enum { BYTE_STEPS = 1 };

ASH_INLINE void exchange_byte_sums(tile_sums sums, int rows) { (void)sums, (void)rows; }

ASH_INLINE void add_byte_steps(tile_sums sums, const char *a, int row_bytes, const panel_step *weights, int rows) {
  ASH_UNROLL for (int i = 0; i < rows; i++, a += row_bytes) add_step(sums[i], vec_splat_word(a), weights[0], 1, 0);
}

#endif

#endif
