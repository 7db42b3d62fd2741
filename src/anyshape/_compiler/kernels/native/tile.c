/* The register tile under every product, and the loop that covers a block with tiles. */
#include "internal.h"

enum { STEPS = 4 };

typedef struct tile {
  const block_product *product;
  const float *a;
  const char *b;
  float *c;
  const char *prefetch; /* each STEPS steps of k fetch from here, then move on by `prefetch_step` */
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

/* Where a tile has got to. Each of the two pointers into `a` serves three rows through scaled indexing. */
typedef struct cursor {
  const char *a[2], *b, *scales;
  int64_t a_bytes, row_bytes, panel_bytes;
} cursor;

typedef vec tile_sums[TILE_ROWS][WIDEST_TILE * PANEL_VECTORS];

/* Here and below, the last arguments are constants, so that loops unroll and the sums live in registers. */
ASH_INLINE void advance(tile_sums sums, cursor *at, int steps, int format, int rows, int panels) {
  const int vectors = panels * PANEL_VECTORS, exact = format >= ASH_I16_PAIRS;
  ASH_UNROLL for (int k = 0; k < steps; k++) {
    vec weights[WIDEST_TILE * PANEL_VECTORS];
    ASH_UNROLL for (int j = 0; j < vectors; j++) {
      const int64_t offset = j / PANEL_VECTORS * at->panel_bytes;
      weights[j] = load_weights(at->b + k * at->row_bytes + offset, j % PANEL_VECTORS, format);
      if (format == ASH_SCALED_I8) weights[j] *= load_weights(at->scales + offset, j % PANEL_VECTORS, ASH_F32);
    }
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      const float *element = (const float *)(at->a[i / 3] + i % 3 * at->a_bytes) + k;
      const vec x = exact ? vec_splat_word(element) : vec_splat(*element);
      ASH_UNROLL for (int j = 0; j < vectors; j++) {
        sums[i][j] = exact ? vec_add_pair_products(x, weights[j], sums[i][j]) : vec_fma(x, weights[j], sums[i][j]);
      }
    }
  }
  at->b += steps * at->row_bytes;
  KEEP_IN_REGISTER(at->b);
  ASH_UNROLL for (int i = 0; i < rows; i += 3) {
    at->a[i / 3] += steps * sizeof(float);
    KEEP_IN_REGISTER(at->a[i / 3]);
  }
}

ASH_INLINE void multiply_tile(const tile *t, int format, int rows, int panels) {
  const block_product *p = t->product;
  const int vectors = panels * PANEL_VECTORS, scaled = format == ASH_SCALED_I8;
  /* Integer sums may be reordered, and compilers do so until the registers overflow. */
  const int steps = format >= ASH_I16_PAIRS && rows > 2 ? 1 : STEPS;
  const int64_t depth = p->depth, c_stride = p->c_stride, prefetch_step = t->prefetch_step * steps / STEPS;
  const char *prefetch = t->prefetch;
  float *c = t->c;
  cursor at = {
      .a = {(const char *)t->a, (const char *)(t->a + 3 * p->a_stride)},
      .b = t->b,
      .a_bytes = p->a_stride * (int64_t)sizeof(float),
      .row_bytes = format == ASH_STRIDED ? p->b_row_bytes : scaled ? ASH_PANEL : panel_bytes(format, 1),
      .panel_bytes = p->b_panel_bytes,
  };

  tile_sums sums;
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0};
  }
  if (p->accumulate) {
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = vec_load(c + i * c_stride + j * LANES);
    }
  }

  for (int64_t left = depth; left > 0; left -= scaled ? ASH_SCALE_GROUP : depth) {
    int64_t count = scaled ? min(left, ASH_SCALE_GROUP) : depth;
    at.scales = at.b;
    if (scaled) at.b += PANEL_ROW_BYTES;
    NO_UNROLL for (; count >= steps; count -= steps, prefetch += prefetch_step) {
      ASH_UNROLL for (int panel = 0; panel < panels; panel++) __builtin_prefetch(prefetch + panel * at.panel_bytes);
      if (__builtin_expect(prefetch_step > CACHE_LINE, rows < 4)) {
        ASH_UNROLL for (int line = 1; line < steps * (format == ASH_F32 ? 2 : 1) / 2; line++) {
          ASH_UNROLL for (int panel = 0; panel < panels; panel++) {
            __builtin_prefetch(prefetch + panel * at.panel_bytes + line * CACHE_LINE);
          }
        }
      }
      advance(sums, &at, steps, format, rows, panels);
    }
    NO_UNROLL for (; count > 0; count--) advance(sums, &at, 1, format, rows, panels);
  }

  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < vectors; j++) {
      vec_store(c + i * c_stride + j * LANES, format >= ASH_I16_PAIRS ? sums[i][j] : without_negative_zero(sums[i][j]));
    }
  }
}

#define FITS(rows, panels) ((rows) <= TILE_ROWS && (rows) * (panels) * PANEL_VECTORS <= ACCUMULATORS)

#define DEFINE_TILE(format, rows, panels)                           \
  static void tile_##format##_##rows##x##panels(const tile *t) {    \
    if (FITS(rows, panels)) multiply_tile(t, format, rows, panels); \
  }
#define NAME_TILE(format, rows, panels) [format][rows - 1][panels / 2] = tile_##format##_##rows##x##panels,

#define EACH_WIDTH(DO, format, rows) DO(format, rows, 1) DO(format, rows, 2) DO(format, rows, 4)
#define EACH_SHAPE(DO, format)                                                  \
  EACH_WIDTH(DO, format, 1) EACH_WIDTH(DO, format, 2) EACH_WIDTH(DO, format, 3) \
  EACH_WIDTH(DO, format, 4) EACH_WIDTH(DO, format, 5) EACH_WIDTH(DO, format, 6)
#define EACH_TILE(DO)                                                                                  \
  EACH_SHAPE(DO, ASH_STRIDED) EACH_SHAPE(DO, ASH_F32) EACH_SHAPE(DO, ASH_BF16) EACH_SHAPE(DO, ASH_F16) \
  EACH_SHAPE(DO, ASH_SCALED_I8) EACH_SHAPE(DO, ASH_I16_PAIRS) EACH_SHAPE(DO, ASH_I8_PAIRS)

EACH_TILE(DEFINE_TILE)

static void (*const TILES[][6][3])(const tile *) = {EACH_TILE(NAME_TILE)};

void ash_multiply_block(const block_product *p) {
  /* Rows are dealt out evenly, since a tile with few of them waits on its own sums. */
  const int64_t tiles = divide_up(p->rows, TILE_ROWS), short_rows = p->rows / tiles, tall_tiles = p->rows % tiles;
  /* While the tiles pass over one panel, each fetches its share of the next. */
  const int64_t prefetch_share = p->next_b ? divide_up(panel_bytes(p->format, p->depth), tiles) : 0;
  tile t = {.product = p, .prefetch_step = divide_up(prefetch_share * STEPS, max(p->depth, 1))};

  int64_t width = WIDEST_TILE;
  for (int64_t panel = 0; panel < p->panels; panel += width) {
    while (width > p->panels - panel || !FITS(short_rows + (tall_tiles > 0), width)) width /= 2;
    t.a = p->a;
    t.b = p->b + panel * p->b_panel_bytes;
    t.c = p->c + panel * ASH_PANEL;
    t.prefetch = !p->next_b ? t.b : panel + width < p->panels ? t.b + width * p->b_panel_bytes : p->next_b;
    for (int64_t index = 0; index < tiles; index++) {
      int64_t rows = short_rows + (index < tall_tiles);
      TILES[p->format][rows - 1][width / 2](&t);
      t.a += rows * p->a_stride;
      t.c += rows * p->c_stride;
      t.prefetch += prefetch_share;
    }
  }
}
