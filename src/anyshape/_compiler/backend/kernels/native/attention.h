/* The steps that attention takes for one block of keys. */
#ifndef ASH_ATTENTION_H
#define ASH_ATTENTION_H

#include "attention_lookahead.h"

/* KEY_BLOCK decides how sums are rounded. A block of scores has KEY_BLOCK floats in each of its rows. */
enum { KEY_BLOCK = 128, MOST_SCORE_ROWS = 36, TASK_ROWS = 512 };
enum { DEEPEST_INT16 = 1 << 14 };            /* longer keys are multiplied in float */
enum { ROW_ROOM = MOST_SCORE_ROWS + LANES }; /* a float for each row of scores, where whole vectors are stored */

#define NEGATIVE_INFINITY (-__builtin_inff())
#define PADDED(length) round_up(length, ASH_PANEL)

/* Queries, keys or values of one head: `count` rows of `length` floats or halves. */
typedef struct head_rows {
  const void *first;
  int64_t stride, count, length, is_half;
} head_rows;

ASH_INLINE int64_t element_bytes(int64_t is_half) { return is_half ? sizeof(uint16_t) : sizeof(float); }

ASH_INLINE const void *row_at(const head_rows *rows, int64_t row) {
  return (const char *)rows->first + row * rows->stride * element_bytes(rows->is_half);
}

ASH_INLINE float element_at(const head_rows *rows, int64_t row, int64_t column) {
  const void *first = row_at(rows, row);
  return rows->is_half ? ash_float_from_half(((const uint16_t *)first)[column]) : ((const float *)first)[column];
}

ASH_INLINE head_rows some_rows(const head_rows *rows, span part) {
  return (head_rows){row_at(rows, part.start), rows->stride, part.length, rows->length, rows->is_half};
}

/* How a block's sums join those so far: so_far = (so_far * old_factors + sums * new_factors) * scales, row by row.
 * Without factors the sums replace what was there, and without scales nothing is scaled. */
typedef struct blend {
  const float *old_factors, *new_factors, *scales;
} blend;

ASH_INLINE vec merged(vec so_far, float old_factor, vec sums, float new_factor) {
  return vec_fma(so_far, vec_splat(old_factor), sums * new_factor);
}

/* Adding 0 drops the sign of a zero, which hidden keys could change. */
ASH_INLINE vec scaled(vec sums, float scale) { return vec_fma(sums, vec_splat(scale), (vec){0}); }

/* Products (attention_products.c) */

/* A product of so few rows is soon done with a block, so it fetches as fast as it reads. Only it can read halves. */
enum { MOST_HURRIED_ROWS = 8 };

/* Blends a[rows, depth] . b into c[rows, vectors * LANES].
 *
 * Element (k, j) of b is at k * b_stride + j / ASH_PANEL * b_panel_stride + j % ASH_PANEL. */
typedef struct head_product {
  const float *a;
  const void *b;
  int64_t b_is_half;
  blend blend;
  float *c;
  int64_t a_stride, b_stride, b_panel_stride, c_stride;
  int64_t rows, vectors, depth;
} head_product;

void ash_multiply_head(const head_product *product, lookahead *ahead);

/* Keys (attention_keys.c) */

/* Copies keys to panels of floats whose columns are keys. Columns after the last hold copies of it. */
void ash_transpose_keys(float *panels, const head_rows *keys);

/* So few queries are not worth that copy, if there is a panel's worth of keys and their length is a multiple of 4. */
enum { MOST_DIRECT_QUERIES = 4 };

/* Then this gives the bits of ash_multiply_head from the keys as they lie. */
void ash_score_directly(float *scores, const head_rows *queries, const head_rows *keys, float scale, lookahead *ahead);

/* Softmax (attention_softmax.c) */

/* Attention of some rows to some of their keys. A key's weight is e^(score - the row's highest score). Each row has the
 * total of its weights, and the sums of the values by them: `width` floats. LANES more rows may be read of the first
 * two arrays. */
typedef struct partial {
  float *highest, *totals, *sums;
  int64_t width;
} partial;

ASH_INLINE partial from_row(partial p, int64_t row) {
  return (partial){p.highest + row, p.totals + row, p.sums + row * p.width, p.width};
}

/* Turns a block of scores into weights, and fills in all of its partial but the sums. */
void ash_weigh_scores(float *scores, int64_t rows, int64_t vectors, const partial *block);

/* Makes `so_far` cover the keys of `block` too, but for its sums: their factors are returned, in `room`. A block whose
 * keys are all hidden changes no bit. */
blend ash_merge_totals(const partial *so_far, const partial *block, int64_t rows, float room[2][ROW_ROOM]);

/* What makes each row's weights sum to 1, or `if_hidden` where they are all 0. */
void ash_normalizing_scales(float scales[ROW_ROOM], const partial *whole, int64_t rows, float if_hidden);

/* Blends as a product does. Both have rows of `width` floats. Without factors, they are the same. */
void ash_blend_sums(float *so_far, blend blend, const float *sums, int64_t rows, int64_t width);

#endif
