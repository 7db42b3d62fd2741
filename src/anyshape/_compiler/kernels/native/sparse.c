/* A product that skips the zeros of its left-hand side, such as a ReLU leaves.
 *
 * A zero times a finite weight changes no sum, so the bits are those of the dense tiles, and the data may choose.
 * One row at a time passes over a patch of the weights that stays in L1, loading a weight for each multiplication.
 */
#include "internal.h"

enum {
  ROW_VECTORS = SKIPPING_COLUMNS / LANES,
  PATCH_PANELS = ROW_VECTORS / PANEL_VECTORS,
  PATCH_DEPTH = LANES == 16 ? 32 : 64,
  STACKED_PATCHES = 8,
  FEWEST_ROWS = 8,
};

/* Bit k says whether values[k] is not zero. */
ASH_INLINE uint64_t nonzero_bits(const float *values, int64_t count) {
  uint64_t bits = 0;
  if (count >= PATCH_DEPTH) {
    ASH_UNROLL for (int k = 0; k < PATCH_DEPTH; k += LANES) bits |= vec_nonzero_bits(vec_load(values + k)) << k;
  } else {
    for (int k = 0; k < count; k += LANES) bits |= vec_nonzero_bits(vec_load_first(values + k, count - k)) << k;
  }
  return bits;
}

int ash_has_many_zeros(const float *a, int64_t stride, int64_t rows, int64_t depth) {
  if (rows < FEWEST_ROWS || depth < PATCH_DEPTH) return 0;
  int64_t nonzero = 0;
  for (int64_t i = 0; i < FEWEST_ROWS; i++) {
    const float *row = a + (2 * i + 1) * rows / (2 * FEWEST_ROWS) * stride;
    nonzero += __builtin_popcountll(nonzero_bits(row + i * (depth - PATCH_DEPTH) / FEWEST_ROWS, PATCH_DEPTH));
  }
  return 100 * nonzero < DENSEST_SKIPPED_PERCENT * FEWEST_ROWS * PATCH_DEPTH;
}

typedef struct patch {
  const char *b;
  uint64_t used; /* its rows that any row of the left-hand side needs */
} patch;

static void multiply_patch(const block_product *p, const float *a, const uint64_t *masks, const char *b, patch next,
                           float *c, int accumulate) {
  const int64_t rows = p->rows, a_stride = p->a_stride, c_stride = p->c_stride, panel_bytes = p->b_panel_bytes;
  const int64_t fetches = divide_up(__builtin_popcountll(next.used), rows);
  for (int64_t i = 0; i < rows; i++, a += a_stride, c += c_stride) {
    vec sums[ROW_VECTORS] = {0};
    if (accumulate) {
      ASH_UNROLL for (int j = 0; j < ROW_VECTORS; j++) sums[j] = vec_load(c + j * LANES);
    }
    ASH_UNROLL for (int k = 0; k < PATCH_DEPTH; k += ASH_PANEL) __builtin_prefetch(a + 2 * a_stride + k);
    ASH_UNROLL for (int panel = 0; panel < PATCH_PANELS; panel++) __builtin_prefetch(c + 2 * c_stride + panel * ASH_PANEL);
    NO_UNROLL for (int64_t n = 0; n < fetches && next.used; n++, next.used &= next.used - 1) {
      const char *row = next.b + __builtin_ctzll(next.used) * PANEL_ROW_BYTES;
      ASH_UNROLL for (int panel = 0; panel < PATCH_PANELS; panel++) __builtin_prefetch(row + panel * panel_bytes);
    }
    NO_UNROLL for (uint64_t left = masks[i]; left; left &= left - 1) {
      const int64_t k = __builtin_ctzll(left);
      const vec x = vec_splat(a[k]);
      const char *row = b + k * PANEL_ROW_BYTES;
      KEEP_IN_REGISTER(row);
      ASH_UNROLL for (int j = 0; j < ROW_VECTORS; j++) {
        sums[j] = vec_fma(x, vec_load(row + j / PANEL_VECTORS * panel_bytes + j % PANEL_VECTORS * sizeof(vec)), sums[j]);
      }
    }
    ASH_UNROLL for (int j = 0; j < ROW_VECTORS; j++) vec_store(c + j * LANES, without_negative_zero(sums[j]));
  }
}

static void multiply_stack(const block_product *p, span depth, int64_t panels) {
  uint64_t masks[STACKED_PATCHES][BLOCK_ROWS], used[STACKED_PATCHES] = {0};
  const int64_t patches = divide_up(depth.length, PATCH_DEPTH);
  const float *a = p->a + depth.start;
  for (int64_t i = 0; i < p->rows; i++) {
    for (int64_t n = 0; n < patches; n++) {
      used[n] |= masks[n][i] = nonzero_bits(a + i * p->a_stride + n * PATCH_DEPTH, depth.length - n * PATCH_DEPTH);
    }
  }
  const char *first = p->b + depth.start * PANEL_ROW_BYTES;
  const char *after = depth.start + depth.length < p->depth ? first + depth.length * PANEL_ROW_BYTES : p->next_b;
  for (int64_t panel = 0; panel < panels; panel += PATCH_PANELS) {
    const char *top = first + panel * p->b_panel_bytes;
    for (int64_t n = 0; n < patches; n++) {
      const char *b = top + n * PATCH_DEPTH * PANEL_ROW_BYTES;
      const patch next = n + 1 < patches                 ? (patch){b + PATCH_DEPTH * PANEL_ROW_BYTES, used[n + 1]}
                         : panel + PATCH_PANELS < panels ? (patch){top + PATCH_PANELS * p->b_panel_bytes, used[0]}
                                                         : (patch){after, UINT64_MAX >> (64 - PATCH_DEPTH)};
      multiply_patch(p, a + n * PATCH_DEPTH, masks[n], b, next, p->c + panel * ASH_PANEL,
                     p->accumulate || depth.start + n > 0);
    }
  }
}

void ash_multiply_skipping_zeros(const block_product *p) {
  block_product rest = *p;
  if (p->panels >= PATCH_PANELS && ash_has_many_zeros(p->a, p->a_stride, p->rows, p->depth)) {
    const int64_t panels = p->panels / PATCH_PANELS * PATCH_PANELS, deepest = STACKED_PATCHES * PATCH_DEPTH;
    for (int64_t k = 0; k < p->depth; k += deepest) multiply_stack(p, (span){k, min(deepest, p->depth - k)}, panels);
    rest.b += panels * p->b_panel_bytes;
    rest.c += panels * ASH_PANEL;
    rest.panels -= panels;
  }
  ash_multiply_block(&rest);
}
