/* The softmax of a block of scores, and how blocks are merged. */
#include "attention.h"

enum { JOINT_ROWS = 4 };

/* e^x for x <= 0, flushed to 0 where it would be denormal. NaN stays NaN. Each step is taken for all `count` vectors,
 * a constant number, since a processor does not look far enough ahead to overlap whole evaluations. */
ASH_INLINE void exp_of_negatives(vec *x, int count) {
  static const float coefficients[] = {ASH_EXP2_COEFFICIENTS};
  vec shifted[JOINT_ROWS], rest[JOINT_ROWS];
  ASH_UNROLL for (int i = 0; i < count; i++) {
    const vec clamped = vec_max(vec_splat(-127 / ASH_LOG2_E), x[i]);
    shifted[i] = vec_fma(clamped, vec_splat(ASH_LOG2_E), vec_splat(ASH_EXPONENT_SHIFTER));
    rest[i] = vec_settle(vec_fma(clamped, vec_splat(ASH_LOG2_E), ASH_EXPONENT_SHIFTER - shifted[i]));
    x[i] = vec_splat(coefficients[0]);
  }
  ASH_UNROLL for (int term = 1; term < 6; term++) {
    ASH_UNROLL for (int i = 0; i < count; i++) x[i] = vec_settle(vec_fma(x[i], rest[i], vec_splat(coefficients[term])));
  }
  ASH_UNROLL for (int i = 0; i < count; i++) x[i] *= (vec)((vec_u32)shifted[i] << 23);
}

/* The highest score of each of four rows, in the first lanes. A NaN is passed over. */
ASH_INLINE vec highest_of_four(const float *scores, int64_t rows, int64_t vectors) {
  const float *row[4];
  vec highest[4];
  ASH_UNROLL for (int i = 0; i < 4; i++) {
    row[i] = scores + min(i, rows - 1) * KEY_BLOCK;
    highest[i] = vec_splat(NEGATIVE_INFINITY);
  }
  NO_UNROLL for (int64_t j = 0; j < vectors * LANES; j += LANES) {
    ASH_UNROLL for (int i = 0; i < 4; i++) highest[i] = vec_max(vec_load(row[i] + j), highest[i]);
  }
  return vec_maxima_of_four(highest);
}

/* What is subtracted from scores. Where all are -inf, that must leave them so. */
ASH_INLINE vec reference_for(vec highest) { return vec_select(highest == NEGATIVE_INFINITY, (vec){0}, highest); }

/* `count` is a constant. Lanes keep their own totals, so hidden keys at the end add nothing but exact zeros. */
ASH_INLINE void weigh_rows(float *scores, int64_t vectors, const float *highest, float *totals, int count) {
  vec reference[JOINT_ROWS], sums[JOINT_ROWS] = {0}, x[JOINT_ROWS];
  ASH_UNROLL for (int i = 0; i < count; i++) reference[i] = reference_for(vec_splat(highest[i]));
  NO_UNROLL for (float *column = scores; column < scores + vectors * LANES; column += LANES) {
    ASH_UNROLL for (int i = 0; i < count; i++) x[i] = vec_load(column + i * KEY_BLOCK) - reference[i];
    exp_of_negatives(x, count);
    ASH_UNROLL for (int i = 0; i < count; i++) {
      vec_store(column + i * KEY_BLOCK, x[i]);
      sums[i] += x[i];
    }
  }
  const vec total = vec_sums_of_four(sums);
  ASH_UNROLL for (int i = 0; i < count; i++) totals[i] = total[i];
}

void ash_weigh_scores(float *scores, int64_t rows, int64_t vectors, const partial *block) {
  float highest[ROW_ROOM];
  for (int64_t i = 0; i < rows; i += 4) {
    vec_store(highest + i, highest_of_four(scores + i * KEY_BLOCK, rows - i, vectors));
  }
  for (int64_t i = 0; i < rows; i += JOINT_ROWS) {
    ASH_UNROLL for (int count = 1; count <= JOINT_ROWS; count++) {
      if (count != min(rows - i, JOINT_ROWS)) continue;
      weigh_rows(scores + i * KEY_BLOCK, vectors, highest + i, block->totals + i, count);
    }
  }
  copy_floats(block->highest, highest, rows);
}

/* Here the lanes are rows. */
blend ash_merge_totals(const partial *so_far, const partial *block, int64_t rows, float room[2][ROW_ROOM]) {
  for (int64_t first = 0; first < rows; first += LANES) {
    const vec old_highest = vec_load(so_far->highest + first), new_highest = vec_load(block->highest + first);
    const vec highest = vec_max(old_highest, new_highest), reference = reference_for(highest);
    vec factors[2] = {old_highest - reference, new_highest - reference};
    exp_of_negatives(factors, 2);
    const vec old_totals = vec_load(so_far->totals + first), new_totals = vec_load(block->totals + first);
    const vec totals = vec_fma(old_totals, factors[0], new_totals * factors[1]);
    copy_floats(so_far->highest + first, (const float *)&highest, min(rows - first, LANES));
    copy_floats(so_far->totals + first, (const float *)&totals, min(rows - first, LANES));
    ASH_UNROLL for (int i = 0; i < 2; i++) vec_store(room[i] + first, factors[i]);
  }
  return (blend){room[0], room[1], 0};
}

void ash_normalizing_scales(float scales[ROW_ROOM], const partial *whole, int64_t rows, float if_hidden) {
  for (int64_t row = 0; row < rows; row += LANES) {
    const vec total = vec_load(whole->totals + row);
    vec_store(scales + row, vec_select(total == 0, vec_splat(if_hidden), 1 / total));
  }
}

void ash_blend_sums(float *so_far, blend blend, const float *sums, int64_t rows, int64_t width) {
  for (int64_t i = 0; i < rows; i++, so_far += width, sums += width) {
    if (blend.old_factors) {
      const float old_factor = blend.old_factors[i], new_factor = blend.new_factors[i];
      for (int64_t j = 0; j < width; j += LANES) {
        vec_store(so_far + j, merged(vec_load(so_far + j), old_factor, vec_load(sums + j), new_factor));
      }
    }
    if (blend.scales) {
      const float scale = blend.scales[i];
      for (int64_t j = 0; j < width; j += LANES) vec_store(so_far + j, scaled(vec_load(so_far + j), scale));
    }
  }
}
