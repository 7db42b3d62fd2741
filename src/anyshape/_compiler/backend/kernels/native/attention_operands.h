/* A task's two products, whichever way their operands are stored and multiplied. */
#ifndef ASH_ATTENTION_OPERANDS_H
#define ASH_ATTENTION_OPERANDS_H

#include "attention_levels.h"

/* The scratch that they use, in floats. It is the same for every vector length, so words and starts are overcounted. */
#define BLOCK_SCRATCH(depth, value_depth) (KEY_BLOCK * (PADDED(depth) + PADDED(value_depth)))
#define WORDS(depth) (ASH_PANEL * divide_up(depth, 2 * ASH_PANEL))
#define LEVEL_SCRATCH(depth, value_depth)                                                                     \
  (TASK_ROWS * (WORDS(depth) + 2) + KEY_BLOCK * (2 * WORDS(depth) + 2) + WORDS(KEY_BLOCK) * MOST_SCORE_ROWS + \
   (MOST_SCORE_ROWS + ASH_PANEL) * PADDED(value_depth))
#define OPERAND_SCRATCH(depth, value_depth, has_halves, in_int16) \
  ((1 + has_halves) * BLOCK_SCRATCH(depth, value_depth) + in_int16 * LEVEL_SCRATCH(depth, value_depth))

typedef struct operands {
  const ash_attention_args *args;
  head_rows queries, keys, values;
  float *key_panels, *value_panels, *widened_keys, *widened_values;
  /* In float. The products lack what depends on the rows. */
  head_product scores, sums;
  float score_scales[MOST_SCORE_ROWS];
  /* In int16. */
  row_levels query_levels;
  panel_levels key_levels, value_levels;
  float *key_words, *weight_words, *block_sums;
  int query_outliers, key_outliers, value_outliers;
} operands;

void ash_take_queries(operands *o, const ash_attention_args *args, head_rows queries, float *scratch);

/* At most KEY_BLOCK of each. */
void ash_take_keys_and_values(operands *o, head_rows keys, head_rows values);

/* The scaled scores of some queries for the first `keys` keys. What follows those in a row is arbitrary. */
void ash_score(operands *o, float *scores, span rows, int64_t keys, lookahead *ahead);

/* Sums the first `keys` values by each row of weights, which are 0 from there to the end of a vector. */
void ash_sum_values(operands *o, float *so_far, blend blend, const float *weights, int64_t rows, int64_t keys,
                    lookahead *ahead);

#endif
