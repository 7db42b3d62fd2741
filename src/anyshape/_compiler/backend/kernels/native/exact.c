/* Exact products of unsigned bytes by ASH_EXACT weights, which exact.py packs.
 *
 * A block of weights stays in registers while all of a task's rows pass by. So each block can be multiplied in the
 * fastest way that its own weights make safe, at the cost of one branch.
 */
#include "exact.h"

enum { BLOCK_BYTES = ASH_BLOCK * ASH_PANEL, FETCHED_AHEAD = 2048, FEWEST_CLIPPED_ROWS = 4 };

/* For each row, `to` becomes `from` plus the products of a piece. A panel's first pass reads one `from` for all. */
typedef struct pass {
  const char *pieces;
  const float *from;
  float *to;
  int64_t rows, from_stride, to_stride;
  uint32_t centre; /* of the pieces' bytes */
} pass;

#define EACH_STEP(step) ASH_UNROLL for (int step = 0; step < STEPS; step++)
#define EACH_ROW(p)       \
  _Pragma("GCC unroll 2") \
  for (; p.rows > 0; p.rows--, p.pieces += ASH_BLOCK, p.from += p.from_stride, p.to += p.to_stride)

/* For steps whose products go straight to the 32-bit sums. */
ASH_INLINE void add_steps(pass p, const panel_step *weights, int in_bytes) {
  EACH_ROW(p) {
    panel_step sums;
    EACH_VECTOR(j) sums[j] = vec_load(p.from + j * LANES);
    EACH_STEP(step) add_step(sums, vec_splat_word(p.pieces + 4 * step), weights[step], in_bytes, 1);
    EACH_VECTOR(j) vec_store(p.to + j * LANES, sums[j]);
  }
}

/* `run`, a constant, is how many steps may be summed in 16 bits. Such sums may wrap, since they end within range. */
ASH_INLINE void add_runs(pass p, const panel_step *weights, int run) {
  panel_step starts[STEPS] = {0};
  if (CENTRE != STORED_CENTRE) {
    const vec centres = (vec)((vec_u32){0} + p.centre * 0x01010101u);
    EACH_STEP(step) add_step(starts[step / run], centres, weights[step], 1, 1);
    EACH_STEP(i) EACH_VECTOR(j) starts[i][j] = (vec)-(vec_i16)starts[i][j];
  }
  EACH_ROW(p) {
    panel_step sums, totals;
    EACH_STEP(step) {
      EACH_VECTOR(j) sums[j] = step % run ? sums[j] : starts[step / run][j];
      add_step(sums, vec_splat_word(p.pieces + 4 * step), weights[step], 1, 1);
      if (step % run < run - 1) continue;
      EACH_VECTOR(j) {
        const vec before = step < run ? vec_load(p.from + j * LANES) : totals[j];
        totals[j] = (vec)((vec_u32)before + (vec_u32)vec_widen_byte_sums(sums[j]));
      }
    }
    EACH_VECTOR(j) vec_store(p.to + j * LANES, totals[j]);
  }
}

ASH_INLINE void add_bytes(const pass *p, const char *block, int run) {
  panel_step weights[STEPS];
  EACH_STEP(step) EACH_VECTOR(j) weights[step][j] = vec_load(block + step * PANEL_ROW_BYTES + j * sizeof(vec));
  if (SUMS_IN_32_BITS) add_steps(*p, weights, 1);
  if (!SUMS_IN_32_BITS) add_runs(*p, weights, run);
}

/* A step's weights at even places or at odd ones, in 16 bits. */
ASH_INLINE vec_i16 widen_weights(const char *bytes, int odd) {
  return (vec_i16)((vec_u32)vec_load(bytes) << 8 * !odd) >> 8;
}

/* Multiplies one part of WIDE_ROWS. `odd` is a constant. */
ASH_INLINE void add_words(pass p, const char *wide_pieces, const char *block, const char *offsets, int odd) {
  panel_step weights[STEPS];
  EACH_STEP(step) EACH_VECTOR(j) {
    const vec_i16 levels = widen_weights(block + step * PANEL_ROW_BYTES + j * sizeof(vec), odd);
    weights[step][j] = vec_settle((vec)(levels + (vec_i16)vec_load(offsets + j * sizeof(vec))));
  }
  p.pieces = wide_pieces;
  add_steps(p, weights, 0);
}

static void add_outliers(const panel_product *p, const char *steps) {
  const outlier *at = (const outlier *)second_part(p), *end = at + p->second->outliers;
  float *c = p->c;
  for (const int64_t stride = p->c_stride; at < end; at++) {
    float *row = c + at->row * stride;
    panel_step sums, weights;
    EACH_VECTOR(j) sums[j] = vec_load(row + j * LANES);
    ASH_UNROLL for (int odd = 0; odd < 2; odd++) {
      EACH_VECTOR(j) weights[j] = (vec)widen_weights(steps + at->step * PANEL_ROW_BYTES + j * sizeof(vec), odd);
      add_step(sums, vec_splat_word(at->levels[odd]), weights, 0, 1);
    }
    EACH_VECTOR(j) vec_store(row + j * LANES, sums[j]);
  }
}

/* Clips the rows once a panel has many blocks that would otherwise need 16 bits. */
static int takes_clipped_rows(const panel_product *p, const char *kinds, int64_t blocks) {
  if (CENTRE == STORED_CENTRE || kinds[0] == WITH_OFFSETS || rows_in(p->rows) < FEWEST_CLIPPED_ROWS) return 0;
  if (p->second->form == NO_ROWS) {
    int32_t count = 0;
    for (int64_t index = 0; index < blocks; index++) count += kinds[index] > RUN_OF_TWO;
    if (8 * count > blocks) ash_clip_rows(p);
  }
  return p->second->form == CLIPPED_ROWS;
}

void ash_multiply_exact_panel(const panel_product *product) {
  const int64_t blocks = divide_up(product->depth, ASH_BLOCK), rows = rows_in(product->rows);
  const char *offsets = product->panel + PANEL_ROW_BYTES, *kinds = offsets + PANEL_ROW_BYTES;
  const char *steps = product->panel + EXACT_HEADER_BYTES(product->depth), *block = steps;
  const int clipped = takes_clipped_rows(product, kinds, blocks);
  const int last_in_bytes = clipped || SUMS_IN_32_BITS ? CLIPPED_RUN_OF_TWO : RUN_OF_TWO;
  const int last_of_four = clipped ? CLIPPED_RUN_OF_FOUR : RUN_OF_FOUR;
  const uint32_t taken = clipped ? product->second->window + HALF_WINDOW : CENTRE; /* from each level */
  panel_step first;
  EACH_VECTOR(j) first[j] = (vec)((vec_u32)vec_load(product->panel + j * sizeof(vec)) * taken);
  const char *pieces = clipped ? product->spare : product->levels;
  pass p = {pieces, (const float *)first, product->c, rows, 0, product->c_stride, clipped ? HALF_WINDOW : CENTRE};
  for (int64_t index = 0; index < blocks; index++, block += BLOCK_BYTES, p.pieces += rows * ASH_BLOCK) {
    ASH_UNROLL for (int i = 0; i < BLOCK_BYTES; i += CACHE_LINE) __builtin_prefetch(block + FETCHED_AHEAD + i);
    const int kind = kinds[index];
    if (kind > last_in_bytes) {
      if (product->second->form != WIDE_ROWS) ash_widen_rows(product);
      add_words(p, product->spare + (p.pieces - pieces), block, offsets, 0);
    } else if (kind <= last_of_four || SUMS_IN_32_BITS) {
      add_bytes(&p, block, 4);
    } else {
      add_bytes(&p, block, 2);
    }
    p.from = p.to;
    p.from_stride = p.to_stride;
    if (kind > last_in_bytes) add_words(p, second_part(product) + (p.pieces - pieces), block, offsets, 1);
  }
  if (clipped) add_outliers(product, steps);
}
