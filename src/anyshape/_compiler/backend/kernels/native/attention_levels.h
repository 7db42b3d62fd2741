/* Attention's products in int16. A row of an operand becomes integer levels times a scale, which follows from that row
 * alone and keeps every sum within an int32.
 *
 * The scale is 0 for a row of zeros, and for an outlier: a row that is not finite, or whose magnitude is extreme. The
 * functions that round queries, keys and values tell whether they met an outlier.
 */
#ifndef ASH_ATTENTION_LEVELS_H
#define ASH_ATTENTION_LEVELS_H

#include "attention.h"

/* A product takes its depth in pieces of 2 * LANES levels, which are LANES words. Word i has levels i and i + LANES. */
ASH_INLINE int64_t pieces_of(int64_t depth) { return divide_up(depth, 2 * LANES); }

/* The left side of a product: words[piece][row][LANES]. A row's start cancels its cross sum (dots.h). */
typedef struct row_levels {
  float *words, *scales;
  uint32_t *starts;
  int64_t piece_stride;
} row_levels;

/* The right side: words[panel][piece][LANES][ASH_PANEL]. A column has a start for each piece at which a product may
 * end: starts[panel][piece][ASH_PANEL]. There is a scale for each key. */
typedef struct panel_levels {
  float *words, *scales, *starts;
  int64_t pieces;
} panel_levels;

/* Rounding (attention_rounding.c) */

int ash_round_queries(const row_levels *levels, const head_rows *queries);

/* Keys become columns. `room` holds their words meanwhile. */
int ash_round_keys(panel_levels *levels, float *room, const head_rows *keys);

int ash_round_values(panel_levels *levels, const head_rows *values);

/* Rounds a block's weights times their values' scales. */
void ash_round_weights(const row_levels *levels, const float *weights, int64_t rows, int64_t vectors,
                       const float *value_scales);

/* Products (attention_levels.c) */

/* c[rows, panels * ASH_PANEL] = a . b over so many pieces, times the rows' scales and any `column_scales`. */
typedef struct level_product {
  row_levels a;
  const panel_levels *b;
  const float *column_scales;
  float *c;
  int64_t c_stride, rows, panels, pieces;
} level_product;

void ash_multiply_levels(const level_product *product, lookahead *ahead);

#endif
