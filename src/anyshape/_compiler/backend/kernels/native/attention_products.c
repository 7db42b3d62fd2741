/* Attention's two products. They are shallow and their operands are in the cache, so what counts is a tile's overhead.
 */
#include "attention.h"

enum { STEPS = LANES == 16 ? 4 : 8, WIDEST = 8 };
enum { LINE = CACHE_LINE / sizeof(float), STRIP_WIDTH = 2 * LINE };

/* Each STEPS steps of a tile fetch STRIP_WIDTH floats from one more row of this. */
typedef struct strip {
  const float *row;
  int64_t stride;
} strip;

/* The last two arguments are constants, so that loops unroll and the sums live in registers. */
ASH_INLINE void add_step(vec sums[][WIDEST], const float *const a[2], int64_t a_stride, int k, const float *b,
                         int64_t b_panel_stride, int rows, int vectors) {
  vec right[WIDEST];
  ASH_UNROLL for (int j = 0; j < vectors; j++) {
    right[j] = vec_load(b + j / PANEL_VECTORS * b_panel_stride + j % PANEL_VECTORS * LANES);
  }
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    const vec left = vec_splat(a[i / 3][i % 3 * a_stride + k]);
    ASH_UNROLL for (int j = 0; j < vectors; j++) {
      sums[i][j] = vec_fma(left, right[j], sums[i][j]);
      if (LANES == 4) sums[i][j] = vec_settle(sums[i][j]);
    }
  }
}

ASH_INLINE void multiply_tile(const head_product *p, int64_t row, int64_t column, strip ahead, int rows, int vectors) {
  const int64_t a_stride = p->a_stride, b_stride = p->b_stride, b_panel_stride = p->b_panel_stride;
  /* Each pointer serves three rows through scaled indexing. */
  const float *a[2] = {p->a + row * a_stride, p->a + (row + 3) * a_stride};
  const float *b = p->b + column / ASH_PANEL * b_panel_stride;
  vec sums[TILE_ROWS][WIDEST];
  ASH_UNROLL for (int i = 0; i < rows; i++) { ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0}; }

  int64_t left = p->depth;
  NO_UNROLL for (; left >= STEPS; left -= STEPS, ahead.row += ahead.stride) {
    __builtin_prefetch(ahead.row, 0, 2);
    __builtin_prefetch(ahead.row + LINE, 0, 2);
    ASH_UNROLL for (int k = 0; k < STEPS; k++, b += b_stride) {
      KEEP_IN_REGISTER(b);
      add_step(sums, a, a_stride, k, b, b_panel_stride, rows, vectors);
    }
    ASH_UNROLL for (int i = 0; i < rows; i += 3) {
      a[i / 3] += STEPS;
      KEEP_IN_REGISTER(a[i / 3]);
    }
  }
  NO_UNROLL for (int k = 0; k < left; k++, b += b_stride)
      add_step(sums, a, a_stride, k, b, b_panel_stride, rows, vectors);

  const int64_t c_stride = p->c_stride;
  const float *factors = p->factors, *scales = p->scales;
  float *c = p->c + row * c_stride + column;
  if (factors) {
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      const vec factor = vec_splat(factors[row + i]);
      ASH_UNROLL for (int j = 0; j < vectors; j++) {
        sums[i][j] = vec_fma(vec_load(c + i * c_stride + j * LANES), factor, sums[i][j]);
      }
    }
  }
  if (scales) {
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      const vec scale = vec_splat(scales[row + i]);
      /* Adding 0 drops the sign of a zero, which hidden keys could change. */
      ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vec_fma(sums[i][j], scale, (vec){0});
    }
  }
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < vectors; j++) vec_store(c + i * c_stride + j * LANES, sums[i][j]);
  }
}

#define FITS(rows, vectors) ((rows) <= TILE_ROWS && (rows) * (vectors) <= ACCUMULATORS)
#define DEFINE_TILE(rows, vectors)                                                                       \
  static void tile_##rows##x##vectors(const head_product *p, int64_t row, int64_t column, strip ahead) { \
    if (FITS(rows, vectors)) multiply_tile(p, row, column, ahead, rows, vectors);                        \
  }
#define NAME_TILE(rows, vectors) [rows - 1][vectors - 1] = tile_##rows##x##vectors,

/* clang-format off */
#define EACH_WIDTH(DO, rows) DO(rows, 1) DO(rows, 2) DO(rows, 3) DO(rows, 4)
#define EACH_TILE(DO) \
  DO(1, 8) EACH_WIDTH(DO, 1) EACH_WIDTH(DO, 2) EACH_WIDTH(DO, 3) EACH_WIDTH(DO, 4) EACH_WIDTH(DO, 5) EACH_WIDTH(DO, 6)
/* clang-format on */

EACH_TILE(DEFINE_TILE)

static void (*const TILES[6][WIDEST])(const head_product *, int64_t, int64_t, strip) = {EACH_TILE(NAME_TILE)};

/* The strip for a tile that takes `iterations`. Once all is fetched, that is `cached`, over and over. */
ASH_INLINE strip next_strip(lookahead *ahead, int64_t iterations, const float *cached) {
  if (ahead->next == ahead->end) return (strip){cached, 0};
  const upcoming_rows *u = ahead->next;
  const strip found = {u->first + ahead->row * u->stride + ahead->column, u->stride};
  ahead->row += iterations;
  if (ahead->row >= u->count) {
    ahead->row = 0;
    ahead->column += STRIP_WIDTH;
    if (ahead->column >= u->length) {
      ahead->column = 0;
      ahead->next++;
    }
  }
  return found;
}

void ash_multiply_head(const head_product *p, lookahead *ahead) {
  const row_tiles rows = deal_rows(p->rows, TILE_ROWS);
  const int64_t widest = FITS(rows.short_rows + (rows.tall_tiles > 0), 4) ? 4 : 2;
  for (int64_t vector = 0, width; vector < p->vectors; vector += width) {
    const int64_t left = p->vectors - vector;
    width = min(left, widest);
    if (p->rows == 1 && left >= WIDEST) width = WIDEST;
    if (PANEL_VECTORS == 1 && left == 5) width = 3;
    for (int64_t tile = 0, row = 0; tile < rows.tiles; tile++) {
      const int64_t height = rows.short_rows + (tile < rows.tall_tiles);
      TILES[height - 1][width - 1](p, row, vector * LANES, next_strip(ahead, p->depth / STEPS, p->a));
      row += height;
    }
  }
}

/* For LANES keys, and as many `steps` of k as the constant says. */
ASH_INLINE void transpose_steps(float *target, const float *const keys[LANES], int64_t k, int steps) {
  ASH_UNROLL for (int step = 0; step < steps; step += 4) {
    vec rows[4];
    vec_load_transposed(rows, keys, k + step);
    ASH_UNROLL for (int i = 0; i < 4; i++) vec_store(target + (k + step + i) * ASH_PANEL, rows[i]);
  }
}

void ash_transpose_keys(float *panels, const float *keys, int64_t stride, int64_t count, int64_t depth) {
  for (int64_t first = 0; first < count; first += LANES) {
    float *target = panels + first / ASH_PANEL * depth * ASH_PANEL + first % ASH_PANEL;
    const float *rows[LANES];
    ASH_UNROLL for (int j = 0; j < LANES; j++) rows[j] = keys + min(first + j, count - 1) * stride;
    int64_t k = 0;
    NO_UNROLL for (; k + 16 <= depth; k += 16) transpose_steps(target, rows, k, 16);
    NO_UNROLL for (; k + 4 <= depth; k += 4) transpose_steps(target, rows, k, 4);
    NO_UNROLL for (; k < depth; k++) {
      for (int j = 0; j < LANES; j++) target[k * ASH_PANEL + j] = rows[j][k];
    }
  }
}
