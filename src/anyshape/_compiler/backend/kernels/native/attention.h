/* The steps that attention takes for one block of scores. */
#ifndef ASH_ATTENTION_H
#define ASH_ATTENTION_H

#include "internal.h"

/* KEY_BLOCK decides how sums are rounded. A block of scores has KEY_BLOCK floats in each of its rows. */
enum { KEY_BLOCK = 128, MOST_SCORE_ROWS = 36 };

#define NEGATIVE_INFINITY (-__builtin_inff())

/* Rows that will be read soon. A head's rows lie too far apart for the processor to fetch them ahead by itself. */
typedef struct upcoming_rows {
  const float *first;
  int64_t stride, length, count;
} upcoming_rows;

/* While products run, they fetch the tensors from `next` to `end`. They have got to (`row`, `column`) of the first. */
typedef struct lookahead {
  const upcoming_rows *next, *end;
  int64_t row, column;
} lookahead;

/* c[rows, vectors * LANES] = (a[rows, depth] . b + c * factors) * scales. The last two have an entry for each row, or
 * are NULL, which stands for factors of 0 and for scales of 1.
 *
 * Element (k, j) of b is at k * b_stride + j / ASH_PANEL * b_panel_stride + j % ASH_PANEL. */
typedef struct head_product {
  const float *a, *b, *factors, *scales;
  float *c;
  int64_t a_stride, b_stride, b_panel_stride, c_stride;
  int64_t rows, vectors, depth;
} head_product;

void ash_multiply_head(const head_product *product, lookahead *ahead);

/* Copies keys[count, depth] to panels whose columns are keys. Columns after the last hold copies of it. */
void ash_transpose_keys(float *panels, const float *keys, int64_t stride, int64_t count, int64_t depth);

/* A softmax over the blocks of keys so far. Each array has an entry for each row, and LANES more. */
typedef struct running_softmax {
  float *highest;
  vec *totals; /* lanes keep their own, so hidden keys at the end add nothing but exact zeros */
} running_softmax;

/* Turns a block of scores into weights, relative to the highest score so far. If the block `continues` earlier ones,
 * `factors` gets what makes their weights relative to that too. It has room for LANES more than `rows`. */
void ash_weigh_scores(float *scores, int64_t rows, int64_t vectors, running_softmax softmax, int continues,
                      float *factors);

/* What makes each row's weights sum to 1, or `if_hidden` where they are all 0. `scales` has room as `factors` has. */
void ash_normalizing_scales(float *scales, int64_t rows, running_softmax softmax, float if_hidden);

#endif
