/* The running softmax of a block of scores. */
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

/* `count` is a constant. */
ASH_INLINE void weigh_rows(float *scores, int64_t vectors, const float *references, vec *totals, const float *factors,
                           int count) {
  vec reference[JOINT_ROWS], sums[JOINT_ROWS], x[JOINT_ROWS];
  ASH_UNROLL for (int i = 0; i < count; i++) {
    reference[i] = vec_splat(references[i]);
    sums[i] = factors ? totals[i] * factors[i] : (vec){0};
  }
  NO_UNROLL for (float *column = scores; column < scores + vectors * LANES; column += LANES) {
    ASH_UNROLL for (int i = 0; i < count; i++) x[i] = vec_load(column + i * KEY_BLOCK) - reference[i];
    exp_of_negatives(x, count);
    ASH_UNROLL for (int i = 0; i < count; i++) {
      vec_store(column + i * KEY_BLOCK, x[i]);
      sums[i] += x[i];
    }
  }
  ASH_UNROLL for (int i = 0; i < count; i++) totals[i] = sums[i];
}

void ash_weigh_scores(float *scores, int64_t rows, int64_t vectors, running_softmax softmax, int continues,
                      float *factors) {
  float references[MOST_SCORE_ROWS + LANES];
  for (int64_t i = 0; i < rows; i += 4) {
    vec_store(references + i, highest_of_four(scores + i * KEY_BLOCK, rows - i, vectors));
  }
  /* Here the lanes are rows. */
  for (int64_t i = 0; i < rows; i += LANES) {
    const vec before = continues ? vec_load(softmax.highest + i) : vec_splat(NEGATIVE_INFINITY);
    const vec_i32 is_row = LANE_NUMBERS < (int32_t)(rows - i);
    const vec highest = vec_select(is_row, vec_max(vec_load(references + i), before), before);
    const vec reference = vec_select(highest == NEGATIVE_INFINITY, (vec){0}, highest);
    vec_store(softmax.highest + i, vec_settle(highest));
    vec_store(references + i, reference);
    if (continues) {
      vec factor = before - reference;
      exp_of_negatives(&factor, 1);
      vec_store(factors + i, factor);
    }
  }
  int64_t i = 0;
  for (; i + JOINT_ROWS <= rows; i += JOINT_ROWS) {
    weigh_rows(scores + i * KEY_BLOCK, vectors, references + i, softmax.totals + i, continues ? factors + i : 0,
               JOINT_ROWS);
  }
  for (; i < rows; i++) {
    weigh_rows(scores + i * KEY_BLOCK, vectors, references + i, softmax.totals + i, continues ? factors + i : 0, 1);
  }
}

void ash_normalizing_scales(float *scales, int64_t rows, running_softmax softmax, float if_hidden) {
  for (int64_t row = 0; row < rows; row += 4) {
    vec four[4];
    ASH_UNROLL for (int i = 0; i < 4; i++) four[i] = softmax.totals[min(row + i, rows - 1)];
    vec_store(scales + row, vec_sums_of_four(four));
  }
  for (int64_t row = 0; row < rows; row += LANES) {
    const vec total = vec_load(scales + row);
    vec_store(scales + row, vec_select(total == 0, vec_splat(if_hidden), 1 / total));
  }
}
