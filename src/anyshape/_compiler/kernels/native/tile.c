/* The register tile under every product, and the loop that covers a block with tiles. */
#include "internal.h"

typedef struct tile {
  const block_product *product;
  const float *a;
  const char *b;
  float *c;
  const char *prefetch; /* each step of k fetches from here, then moves on by `prefetch_step` */
  int64_t prefetch_step;
} tile;

ASH_INLINE vec load_weights(const char *row, int vector, int format) {
  switch (format) {
    case ASH_BF16: return vec_load_bf16(row + vector * LANES * 2);
    case ASH_F16: return vec_load_f16(row + vector * LANES * 2);
    case ASH_SCALED_I8: return vec_load_i8(row + vector * LANES);
    case ASH_I8_PAIRS: return vec_load_i8_pairs(row + vector * LANES * 2);
    default: return vec_load(row + vector * LANES * 4);
  }
}

/* The last three arguments are constants, so the sums live in registers. */
ASH_INLINE void multiply_tile(const tile *t, int format, int rows, int panels) {
  const block_product *p = t->product;
  const int vectors = panels * PANEL_VECTORS, scaled = format == ASH_SCALED_I8, exact = format >= ASH_I16_PAIRS;
  const int64_t row_bytes = format == ASH_F32 ? p->b_row_bytes : scaled ? ASH_PANEL : panel_bytes(format, 1);
  const int64_t depth = p->depth, a_stride = p->a_stride, c_stride = p->c_stride, panel_stride = p->b_panel_bytes;
  const int64_t prefetch_step = t->prefetch_step;
  const char *b = t->b, *prefetch = t->prefetch;
  const float *a = t->a;
  float *c = t->c;

  vec sums[TILE_ROWS][WIDEST_TILE * PANEL_VECTORS];
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0};
  }
  if (p->accumulate) {
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vec_load(c + i * c_stride + j * LANES);
    }
  }

  for (int64_t k = 0; k < depth;) {
    const int64_t end = scaled ? min(k + ASH_SCALE_GROUP, depth) : depth;
    const char *scales = b;
    if (scaled) b += PANEL_ROW_BYTES;
    _Pragma("GCC unroll 2") for (; k < end; k++, b += row_bytes, prefetch += prefetch_step) {
      ASH_UNROLL for (int panel = 0; panel < panels; panel++) __builtin_prefetch(prefetch + panel * panel_stride);
      vec weights[WIDEST_TILE * PANEL_VECTORS];
      ASH_UNROLL for (int j = 0; j < vectors; j++) {
        int64_t offset = j / PANEL_VECTORS * panel_stride;
        weights[j] = load_weights(b + offset, j % PANEL_VECTORS, format);
        if (scaled) weights[j] *= load_weights(scales + offset, j % PANEL_VECTORS, ASH_F32);
      }
      ASH_UNROLL for (int i = 0; i < rows; i++) {
        vec x = exact ? vec_splat_word(a + i * a_stride + k) : vec_splat(a[i * a_stride + k]);
        ASH_UNROLL for (int j = 0; j < vectors; j++) {
          sums[i][j] = exact ? vec_add_pair_products(x, weights[j], sums[i][j]) : vec_fma(x, weights[j], sums[i][j]);
        }
      }
    }
  }

  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < vectors; j++) vec_store(c + i * c_stride + j * LANES, sums[i][j]);
  }
}

#define FITS(rows, panels) ((rows) <= TILE_ROWS && (rows) * (panels) * PANEL_VECTORS <= ACCUMULATORS)

#define DEFINE_TILE(format, rows, panels)                           \
  static void tile_##format##_##rows##x##panels(const tile *t) {    \
    if (FITS(rows, panels)) multiply_tile(t, format, rows, panels); \
  }
#define NAME_TILE(format, rows, panels) [format - ASH_F32][rows - 1][panels / 2] = tile_##format##_##rows##x##panels,

#define EACH_WIDTH(DO, format, rows) DO(format, rows, 1) DO(format, rows, 2) DO(format, rows, 4)
#define EACH_SHAPE(DO, format)                                                  \
  EACH_WIDTH(DO, format, 1) EACH_WIDTH(DO, format, 2) EACH_WIDTH(DO, format, 3) \
  EACH_WIDTH(DO, format, 4) EACH_WIDTH(DO, format, 5) EACH_WIDTH(DO, format, 6)
#define EACH_TILE(DO)                                                       \
  EACH_SHAPE(DO, ASH_F32) EACH_SHAPE(DO, ASH_BF16) EACH_SHAPE(DO, ASH_F16) \
  EACH_SHAPE(DO, ASH_SCALED_I8) EACH_SHAPE(DO, ASH_I16_PAIRS) EACH_SHAPE(DO, ASH_I8_PAIRS)

EACH_TILE(DEFINE_TILE)

static void (*const TILES[][6][3])(const tile *) = {EACH_TILE(NAME_TILE)};

void ash_multiply_block(const block_product *p) {
  /* Rows are dealt out evenly, since a tile with few of them waits on its own sums. */
  const int64_t tiles = divide_up(p->rows, TILE_ROWS), short_rows = p->rows / tiles, tall_tiles = p->rows % tiles;
  /* While the tiles pass over one panel, each fetches its share of the next. */
  const int64_t prefetch_share = p->next_b ? divide_up(panel_bytes(p->format, p->depth), tiles) : 0;
  tile t = {.product = p, .prefetch_step = divide_up(prefetch_share, max(p->depth, 1))};

  int64_t width = WIDEST_TILE;
  for (int64_t panel = 0; panel < p->panels; panel += width) {
    while (width > p->panels - panel || !FITS(short_rows + (tall_tiles > 0), width)) width /= 2;
    t.a = p->a;
    t.b = p->b + panel * p->b_panel_bytes;
    t.c = p->c + panel * ASH_PANEL;
    t.prefetch = !p->next_b ? t.b : panel + width < p->panels ? t.b + width * p->b_panel_bytes : p->next_b;
    for (int64_t index = 0; index < tiles; index++) {
      int64_t rows = short_rows + (index < tall_tiles);
      TILES[p->format - ASH_F32][rows - 1][width / 2](&t);
      t.a += rows * p->a_stride;
      t.c += rows * p->c_stride;
      t.prefetch += prefetch_share;
    }
  }
}
