/* A product that skips the zeros of its left-hand side, such as a ReLU leaves.
 *
 * A zero times a finite weight changes no sum, so the bits are those of the dense tiles, and the data may choose.
 * Neighbouring pixels have much the same zeros, so a tile takes a group of rows and visits each k that they need.
 */
#include "internal.h"

enum {
  PATCH_PANELS = SKIPPING_COLUMNS / ASH_PANEL,
  PATCH_VECTORS = SKIPPING_COLUMNS / LANES,
  GROUP_ROWS = ACCUMULATORS / PATCH_VECTORS,
  PATCH_DEPTH = PARTIAL_SUM, /* a patch of the weights stays in L1 while all groups pass over it */
  STACKED_PATCHES = 512 / PATCH_DEPTH,
  SAMPLES = 6,
  SAMPLE_DEPTH = 64,
  DENSEST_PERCENT = 75,
};

/* The rows of a patch that something needs. */
typedef struct needed {
  int32_t count;
  uint8_t k[PATCH_DEPTH + 4];
} needed;

/* Zero where all the rows are. Here and below, a short last group repeats its last row. */
ASH_INLINE vec combine_rows(const float *a, int64_t stride, int64_t rows, int64_t count) {
  vec_u32 bits = {0};
  ASH_UNROLL for (int i = 0; i < GROUP_ROWS; i++) bits |= (vec_u32)vec_load_first(a + min(i, rows - 1) * stride, count);
  return (vec)bits;
}

/* Appends the places of the lanes that are not zero, four at a time. */
ASH_INLINE int64_t list_lanes(uint8_t *list, int64_t count, vec values, int64_t first) {
  static const uint32_t PLACES[16] = {0,   0,     0x1,   0x100,   0x2,   0x200,   0x201,   0x20100,
                                      0x3, 0x300, 0x301, 0x30100, 0x302, 0x30200, 0x30201, 0x3020100};
  const uint64_t bits = vec_nonzero_bits(values);
  ASH_UNROLL for (int lane = 0; lane < LANES; lane += 4) {
    *(stored_word *)(list + count) = PLACES[bits >> lane & 15] + (uint32_t)(first + lane) * 0x01010101;
    count += __builtin_popcount(bits >> lane & 15);
  }
  return count;
}

/* Also adds what it finds to `seen`. */
static void list_needed(needed *list, const float *a, int64_t stride, int64_t rows, int64_t depth, vec_u32 *seen) {
  int64_t count = 0, k = 0;
  NO_UNROLL for (; k + LANES <= depth; k += LANES) {
    const vec values = combine_rows(a + k, stride, rows, LANES);
    seen[k / LANES] |= (vec_u32)values;
    count = list_lanes(list->k, count, values, k);
  }
  if (k < depth) count = list_lanes(list->k, count, combine_rows(a + k, stride, rows, depth - k), k);
  list->count = count;
}

int ash_has_many_zeros(const float *a, int64_t stride, int64_t rows, int64_t depth) {
  if (rows < 2 * GROUP_ROWS || depth < SAMPLE_DEPTH) return 0;
  int64_t count = 0;
  for (int64_t i = 0; i < SAMPLES; i++) {
    const float *group =
        a + (2 * i + 1) * (rows - GROUP_ROWS) / (2 * SAMPLES) * stride + i * (depth - SAMPLE_DEPTH) / SAMPLES;
    NO_UNROLL for (int k = 0; k < SAMPLE_DEPTH; k += LANES) {
      count += __builtin_popcountll(vec_nonzero_bits(combine_rows(group + k, stride, GROUP_ROWS, LANES)));
    }
  }
  return 100 * count < DENSEST_PERCENT * SAMPLES * SAMPLE_DEPTH;
}

ASH_INLINE void multiply_group(const block_product *p, const float *a, const needed *list, const char *b, float *c,
                               int64_t rows, int accumulate) {
  const float *values[GROUP_ROWS];
  const char *panels[PATCH_PANELS];
  vec sums[GROUP_ROWS][PATCH_VECTORS] = {0};
  ASH_UNROLL for (int i = 0; i < GROUP_ROWS; i++) {
    values[i] = a + min(i, rows - 1) * p->a_stride;
    KEEP_IN_REGISTER(values[i]);
  }
  ASH_UNROLL for (int panel = 0; panel < PATCH_PANELS; panel++) {
    panels[panel] = b + panel * p->b_panel_bytes;
    KEEP_IN_REGISTER(panels[panel]);
  }
  NO_UNROLL for (const uint8_t *entry = list->k, *end = entry + list->count; entry < end; entry++) {
    const int64_t k = *entry;
    vec x[GROUP_ROWS], weights[PATCH_VECTORS];
    /* The shorter side stays in registers while the longer one passes. */
    ASH_UNROLL for (int n = 0; n < GROUP_ROWS * PATCH_VECTORS; n++) {
      const int by_rows = GROUP_ROWS > PATCH_VECTORS;
      const int i = by_rows ? n / PATCH_VECTORS : n % GROUP_ROWS, j = by_rows ? n % PATCH_VECTORS : n / GROUP_ROWS;
      const char *row = panels[j / PANEL_VECTORS] + k * PANEL_ROW_BYTES;
      if (j == 0) x[i] = vec_splat(values[i][k]);
      if (i == 0) weights[j] = vec_load(row + j % PANEL_VECTORS * sizeof(vec));
      sums[i][j] = vec_settle(vec_fma(x[i], weights[j], sums[i][j]));
    }
  }
  const int64_t c_stride = p->c_stride;
  ASH_UNROLL for (int i = 0; i < GROUP_ROWS; i++) {
    ASH_UNROLL for (int j = 0; j < PATCH_VECTORS; j++) {
      const float *before = c + min(i, rows - 1) * c_stride + j * LANES;
      sums[i][j] = accumulate ? vec_load(before) + sums[i][j] : without_negative_zero(sums[i][j]);
    }
  }
  ASH_UNROLL for (int i = 0; i < GROUP_ROWS; i++) {
    ASH_UNROLL for (int j = 0; j < PATCH_VECTORS; j++) {
      vec_store(c + min(i, rows - 1) * c_stride + j * LANES, sums[i][j]);
    }
  }
}

typedef struct patch {
  const char *b;
  const needed *rows;
} patch;

/* Each group fetches its share of the next patch. */
static void multiply_patch(const block_product *shared, const float *a, const needed *lists, const char *b, patch next,
                           float *c, int accumulate) {
  const block_product p = *shared;
  const int64_t share = divide_up(next.rows->count, divide_up(p.rows, GROUP_ROWS));
  const uint8_t *k = next.rows->k, *last = k + next.rows->count;
  for (int64_t row = 0; row < p.rows; row += GROUP_ROWS, lists++) {
    NO_UNROLL for (const uint8_t *end = k + min(share, last - k); k < end; k++) {
      ASH_UNROLL for (int panel = 0; panel < PATCH_PANELS; panel++) {
        __builtin_prefetch(next.b + panel * p.b_panel_bytes + *k * PANEL_ROW_BYTES);
      }
    }
    multiply_group(&p, a + row * p.a_stride, lists, b, c + row * p.c_stride, p.rows - row, accumulate);
  }
}

static void multiply_stack(const block_product *p, span depth, int64_t panels) {
  needed lists[STACKED_PATCHES][BLOCK_ROWS / GROUP_ROWS], used[STACKED_PATCHES];
  vec_u32 seen[STACKED_PATCHES][PATCH_DEPTH / LANES] = {0};
  const int64_t patches = divide_up(depth.length, PATCH_DEPTH);
  const float *a = p->a + depth.start;
  for (int64_t row = 0; row < p->rows; row += GROUP_ROWS) {
    for (int64_t n = 0; n < patches; n++) {
      list_needed(&lists[n][row / GROUP_ROWS], a + row * p->a_stride + n * PATCH_DEPTH, p->a_stride, p->rows - row,
                  min(PATCH_DEPTH, depth.length - n * PATCH_DEPTH), seen[n]);
    }
  }
  for (int64_t n = 0; n < patches; n++) list_needed(&used[n], (const float *)seen[n], 0, 1, PATCH_DEPTH, seen[n]);

  const char *first = p->b + depth.start * PANEL_ROW_BYTES;
  const char *after = depth.start + depth.length < p->depth ? first + depth.length * PANEL_ROW_BYTES : p->next_b;
  for (int64_t panel = 0; panel < panels; panel += PATCH_PANELS) {
    const char *top = first + panel * p->b_panel_bytes;
    const char *next_top = panel + PATCH_PANELS < panels ? top + PATCH_PANELS * p->b_panel_bytes : after;
    for (int64_t n = 0; n < patches; n++) {
      const char *b = top + n * PATCH_DEPTH * PANEL_ROW_BYTES;
      const patch next =
          n + 1 < patches ? (patch){b + PATCH_DEPTH * PANEL_ROW_BYTES, &used[n + 1]} : (patch){next_top, used};
      multiply_patch(p, a + n * PATCH_DEPTH, lists[n], b, next, p->c + panel * ASH_PANEL,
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
