/* Attention's products in float. They are shallow and their operands are in the cache, so what counts is a tile's
 * overhead. */
#include "attention.h"

enum { STEPS = LANES == 16 ? 4 : 8, WIDEST = 8 };
enum { TALLEST_HURRIED_TILE = 4, STEPS_AHEAD = 16 };

/* Where some tiles of one shape lie, each below the last, and what they fetch: `pace` times for each STEPS steps, or
 * once if they are tall. */
typedef struct place {
  int64_t row, column, tiles, pace;
  strip ahead;
} place;

/* The last three arguments are constants, so that loops unroll and the sums live in registers. */
ASH_INLINE void add_step(vec sums[][WIDEST], const float *const *a, int64_t a_stride, int k, const char *b,
                         int64_t b_row_bytes, int64_t b_panel_bytes, int is_half, int rows, int vectors) {
  /* The shorter side stays in registers while the longer passes. */
  const int passes_rows = rows >= vectors;
  vec left[TILE_ROWS], right[WIDEST];
  ASH_UNROLL for (int n = 0; n < rows * vectors; n++) {
    const int i = passes_rows ? n / vectors : n % rows, j = passes_rows ? n % vectors : n / rows;
    const char *source = b + j / PANEL_VECTORS * b_panel_bytes + j % PANEL_VECTORS * LANES * element_bytes(is_half);
    const int starts_line = j * LANES * element_bytes(is_half) % CACHE_LINE == 0;
    if (i == 0 && starts_line && rows <= TALLEST_HURRIED_TILE) __builtin_prefetch(source + STEPS_AHEAD * b_row_bytes);
    if (i == 0) right[j] = is_half ? vec_load_f16(source) : vec_load(source);
    if (j == 0) left[i] = vec_splat(a[i / POINTER_ROWS][i % POINTER_ROWS * a_stride + k]);
    sums[i][j] = vec_fma(left[i], right[j], sums[i][j]);
    if (LANES == 4 || !passes_rows) sums[i][j] = vec_settle(sums[i][j]);
  }
}

ASH_INLINE void multiply_tile(const head_product *p, int64_t row, int64_t column, int64_t pace, strip *ahead,
                              int is_half, int rows, int vectors) {
  const int64_t bytes = element_bytes(is_half);
  const int64_t a_stride = p->a_stride, b_row_bytes = p->b_stride * bytes, b_panel_bytes = p->b_panel_stride * bytes;
  const float *a[ROW_POINTERS] = {p->a + row * a_stride, p->a + (row + POINTER_ROWS) * a_stride};
  ASH_UNROLL for (int i = 2; i < ROW_POINTERS; i++) a[i] = a[i - 1] + POINTER_ROWS * a_stride;
  const char *b = (const char *)p->b + column / ASH_PANEL * b_panel_bytes;
  if (HALVES_PANELS) b += column % ASH_PANEL * bytes;
  vec sums[TILE_ROWS][WIDEST];
  ASH_UNROLL for (int i = 0; i < rows; i++) { ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0}; }

  int64_t left = p->depth;
  NO_UNROLL for (; left >= STEPS; left -= STEPS) {
    NO_UNROLL for (int64_t i = 0; i < pace; i++) fetch(ahead);
    ASH_UNROLL for (int k = 0; k < STEPS; k++, b += b_row_bytes) {
      KEEP_IN_REGISTER(b);
      add_step(sums, a, a_stride, k, b, b_row_bytes, b_panel_bytes, is_half, rows, vectors);
    }
    ASH_UNROLL for (int i = 0; i < rows; i += POINTER_ROWS) {
      a[i / POINTER_ROWS] += STEPS;
      KEEP_IN_REGISTER(a[i / POINTER_ROWS]);
    }
  }
  NO_UNROLL for (int k = 0; k < left; k++, b += b_row_bytes) {
    add_step(sums, a, a_stride, k, b, b_row_bytes, b_panel_bytes, is_half, rows, vectors);
  }

  const int64_t c_stride = p->c_stride;
  const blend blend = p->blend;
  float *c = p->c + row * c_stride + column;
  if (blend.old_factors) {
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      ASH_UNROLL for (int j = 0; j < vectors; j++) {
        const vec so_far = vec_load(c + i * c_stride + j * LANES);
        sums[i][j] = merged(so_far, blend.old_factors[row + i], sums[i][j], blend.new_factors[row + i]);
      }
    }
  }
  if (blend.scales) {
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = scaled(sums[i][j], blend.scales[row + i]);
    }
  }
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < vectors; j++) vec_store(c + i * c_stride + j * LANES, sums[i][j]);
  }
}

ASH_INLINE void multiply_tiles(const head_product *p, const place *at, int is_half, int rows, int vectors) {
  const int64_t pace = rows <= TALLEST_HURRIED_TILE ? at->pace : 1;
  strip ahead = at->ahead;
  NO_UNROLL for (int64_t row = at->row; row < at->row + at->tiles * rows; row += rows) {
    KEEP_IN_REGISTER(p); /* or all that follows from it is computed before the loop, and spilled */
    multiply_tile(p, row, at->column, pace, &ahead, is_half, rows, vectors);
  }
}

#define FITS(is_half, rows, vectors) \
  ((rows) <= TILE_ROWS && (rows) * (vectors) <= ACCUMULATORS && (!(is_half) || (rows) <= TALLEST_HURRIED_TILE))
#define DEFINE_TILE(is_half, rows, vectors)                                                 \
  static void tile_##is_half##_##rows##x##vectors(const head_product *p, const place *at) { \
    if (FITS(is_half, rows, vectors)) multiply_tiles(p, at, is_half, rows, vectors);        \
  }
#define NAME_TILE(is_half, rows, vectors) [is_half][rows - 1][vectors - 1] = tile_##is_half##_##rows##x##vectors,

#define EACH_WIDTH(DO, ...) DO(__VA_ARGS__, 1) DO(__VA_ARGS__, 2) DO(__VA_ARGS__, 3) DO(__VA_ARGS__, 4)
#define EACH_SHAPE(DO, is_half)                                                                      \
  DO(is_half, 1, 8) EACH_WIDTH(DO, is_half, 1) EACH_WIDTH(DO, is_half, 2) EACH_WIDTH(DO, is_half, 3) \
  EACH_WIDTH(DO, is_half, 4) EACH_WIDTH(DO, is_half, 5) EACH_WIDTH(DO, is_half, 6)
#define EACH_TILE(DO) EACH_SHAPE(DO, 0) EACH_SHAPE(DO, 1)

EACH_TILE(DEFINE_TILE)

static void (*const TILES[2][6][WIDEST])(const head_product *, const place *) = {EACH_TILE(NAME_TILE)};

void ash_multiply_head(const head_product *p, lookahead *ahead) {
  const int is_hurried = p->rows <= MOST_HURRIED_ROWS;
  const row_tiles rows =
      is_hurried ? deal_rows(p->rows, min(TILE_ROWS, TALLEST_HURRIED_TILE)) : deal_rows(p->rows, TILE_ROWS);
  const int64_t widest = FITS(p->b_is_half, rows.short_rows + (rows.tall_tiles > 0), 4) ? 4 : 2;
  for (int64_t vector = 0, width; vector < p->vectors; vector += width) {
    const int64_t left = p->vectors - vector;
    width = min(left, widest);
    if (p->rows == 1 && left >= WIDEST) width = WIDEST;
    if (PANEL_VECTORS == 1 && left == 5) width = 3;
    const int64_t bytes = STEPS * width * LANES * element_bytes(p->b_is_half);
    const int64_t pace = is_hurried ? divide_up(bytes / 2, FETCH_BYTES) : 1;
    const int64_t fetches = (uint64_t)p->depth / STEPS * pace;
    place at = {.column = vector * LANES, .pace = pace};
    for (int64_t height = rows.short_rows + 1; height >= rows.short_rows; height--) {
      at.tiles = height > rows.short_rows ? rows.tall_tiles : rows.tiles - rows.tall_tiles;
      if (at.tiles == 0) continue;
      at.ahead = next_strip(ahead, at.tiles * fetches, p->a);
      TILES[p->b_is_half][height - 1][width - 1](p, &at);
      at.row += at.tiles * height;
    }
  }
}
