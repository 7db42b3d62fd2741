/* The register tile under every product of floats, and the loop that covers a block with tiles. */
#include "weights.h"

enum {
  STEPS = 4,
  /* So few rows go down several panels side by side, which the processor fetches faster if nothing is prefetched. */
  MOST_STREAMING_FLOAT_ROWS = 2,
  /* With more rows than these, weights that take work to read are widened once, into L1. Under AVX2 that costs more
   * than decoding them in each of two tiles, which mostly takes units that multiplying leaves idle. */
  MOST_DECODING_ROWS = LANES == 8 ? 2 * TILE_ROWS : HALVES_PANELS ? 2 : 3,
  WIDENED_ROWS = LANES == 16 ? 4 * PARTIAL_SUM : 3 * PARTIAL_SUM, /* summed over the panels of a tile */
};

typedef struct tile {
  block_product part;
  const char *prefetch; /* each STEPS steps of k fetch from here in each panel, then move on by `prefetch_step` */
  int64_t prefetch_step, prefetch_panel_bytes;
  const char *prefetch_a; /* likewise, two lines at a time, unless its step is 0 */
  int64_t prefetch_a_step;
} tile;

/* Where a tile has got to. */
typedef struct cursor {
  const char *a[ROW_POINTERS], *b;
  int64_t a_bytes, row_bytes, panel_bytes;
  vec_u8 codes;
} cursor;

typedef vec tile_sums[TILE_ROWS][WIDEST_TILE * PANEL_VECTORS];

/* Here and below, the last arguments are constants, so that loops unroll and the sums live in registers. */
ASH_INLINE void add_products(tile_sums sums, const cursor *at, const vec *weights, int k, span vectors, int format,
                             int rows) {
  const int lacks_registers = format == ASH_CODED_BF16 || LANES == 4 || vectors.length == 3;
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    const float *element = (const float *)(at->a[i / POINTER_ROWS] + i % POINTER_ROWS * at->a_bytes) + k;
    const vec x = vec_splat(*element);
    ASH_UNROLL for (int j = 0; j < vectors.length; j++) {
      vec *sum = &sums[i][vectors.start + j];
      *sum = vec_fma(x, weights[j], *sum);
      if (lacks_registers) *sum = vec_settle(*sum);
    }
  }
}

ASH_INLINE void advance(tile_sums sums, cursor *at, int steps, int format, int rows, int vectors) {
  if (format == ASH_CODED_BF16) {
    ASH_UNROLL for (int k = 0; k < steps; k += 2) {
      ASH_UNROLL for (int panel = 0; panel < vectors / PANEL_VECTORS; panel++) {
        const span columns = {panel * PANEL_VECTORS, PANEL_VECTORS};
        vec weights[2][PANEL_VECTORS];
        decode_rows(weights, at->b + k * at->row_bytes + panel * at->panel_bytes, at->codes);
        add_products(sums, at, weights[0], k, columns, format, rows);
        add_products(sums, at, weights[1], k + 1, columns, format, rows);
      }
    }
  } else if (HALVES_PANELS && rows < vectors) {
    /* There are no registers for a whole row of weights. */
    ASH_UNROLL for (int k = 0; k < steps; k++) {
      ASH_UNROLL for (int j = 0; j < vectors; j++) {
        const char *row = at->b + k * at->row_bytes + j / PANEL_VECTORS * at->panel_bytes;
        const vec weights = load_weights(row, j % PANEL_VECTORS, format);
        add_products(sums, at, &weights, k, (span){j, 1}, format, rows);
      }
    }
  } else {
    ASH_UNROLL for (int k = 0; k < steps; k++) {
      vec weights[WIDEST_TILE * PANEL_VECTORS];
      ASH_UNROLL for (int j = 0; j < vectors; j++) {
        const int64_t offset = j / PANEL_VECTORS * at->panel_bytes;
        weights[j] = load_weights(at->b + k * at->row_bytes + offset, j % PANEL_VECTORS, format);
      }
      add_products(sums, at, weights, k, (span){0, vectors}, format, rows);
    }
  }
  at->b += steps * at->row_bytes;
  KEEP_IN_REGISTER(at->b);
  ASH_UNROLL for (int i = 0; i < rows; i += POINTER_ROWS) {
    at->a[i / POINTER_ROWS] += steps * sizeof(float);
    KEEP_IN_REGISTER(at->a[i / POINTER_ROWS]);
  }
}

/* `half` is 1 for the second half of a panel, and need not be a constant. */
ASH_INLINE void multiply_tile(const tile *t, int half, int format, int rows, int vectors) {
  const block_product *p = &t->part;
  const int panels = divide_up(vectors, PANEL_VECTORS);
  const int fewest_steps = format == ASH_CODED_BF16 ? 2 : 1, lines = STEPS * row_bytes(format) / CACHE_LINE;
  const int64_t depth = p->depth, c_stride = p->c_stride;
  const int is_half_wide = HALVES_PANELS && vectors < PANEL_VECTORS;
  const int64_t prefetch_step = t->prefetch_step >> is_half_wide, prefetch_panel_bytes = t->prefetch_panel_bytes;
  const int64_t prefetch_a_step = format == ASH_F32 ? t->prefetch_a_step : 0;
  const char *prefetch = t->prefetch, *prefetch_a = t->prefetch_a;
  if (is_half_wide) {
    const uintptr_t bytes = prefetch_step * (depth / STEPS);
    prefetch = readable(prefetch + half * bytes, bytes);
  }
  float *c = p->c + half * (ASH_PANEL / 2);
  cursor at = {
      .a = {(const char *)p->a, (const char *)(p->a + POINTER_ROWS * p->a_stride)},
      .b = p->b + half * (row_bytes(format) / 2),
      .a_bytes = p->a_stride * (int64_t)sizeof(float),
      .row_bytes = format == ASH_STRIDED ? p->b_row_bytes : row_bytes(format),
      .panel_bytes = p->b_panel_bytes,
  };
  ASH_UNROLL for (int i = 2; i < ROW_POINTERS; i++) at.a[i] = at.a[i - 1] + POINTER_ROWS * at.a_bytes;
  if (format == ASH_CODED_BF16) at.codes = vec_load_table(p->codes);

  int64_t left = depth, accumulate = p->accumulate;
  NO_UNROLL do {
    tile_sums sums;
    ASH_UNROLL for (int i = 0; i < rows; i++) { ASH_UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (vec){0}; }
    int64_t count = min(left, PARTIAL_SUM);
    left -= count;
    NO_UNROLL for (; count >= STEPS; count -= STEPS, prefetch += prefetch_step) {
      if (is_half_wide) read_ahead(prefetch);
      ASH_UNROLL for (int panel = 0; panel < panels; panel++) {
        __builtin_prefetch(prefetch + panel * prefetch_panel_bytes);
      }
      if (__builtin_expect(prefetch_step > CACHE_LINE, rows < 4)) {
        ASH_UNROLL for (int line = 1; line < lines; line++) {
          ASH_UNROLL for (int panel = 0; panel < panels; panel++) {
            __builtin_prefetch(prefetch + panel * prefetch_panel_bytes + line * CACHE_LINE);
          }
        }
      }
      if (prefetch_a_step) {
        __builtin_prefetch(prefetch_a, 0, 2);
        __builtin_prefetch(prefetch_a + CACHE_LINE, 0, 2);
        prefetch_a += prefetch_a_step;
      }
      advance(sums, &at, STEPS, format, rows, vectors);
    }
    NO_UNROLL for (; count > 0; count -= fewest_steps) advance(sums, &at, fewest_steps, format, rows, vectors);

    float *row = c;
    KEEP_IN_REGISTER(row);
    if (accumulate) {
      ASH_UNROLL for (int i = 0; i < rows; i++, row += c_stride) {
        ASH_UNROLL for (int j = 0; j < vectors; j++) {
          vec_store(row + j * LANES, vec_load(row + j * LANES) + sums[i][j]);
        }
      }
    } else {
      ASH_UNROLL for (int i = 0; i < rows; i++, row += c_stride) {
        ASH_UNROLL for (int j = 0; j < vectors; j++) {
          vec_store(row + j * LANES, without_negative_zero(sums[i][j]));
        }
      }
    }
    accumulate = 1;
  } while (left > 0);
}

#define FITS(rows, vectors) ((rows) <= TILE_ROWS && (rows) * (vectors) <= ACCUMULATORS)

/* Converting halves is nearly free, except under AVX-512, where it takes the units that multiply, and for float16 in
 * WebAssembly, which has no instruction for it. */
#if defined(FORM_WASM)
#define CONVERTS_FREELY(format) ((format) == ASH_BF16)
#else
#define CONVERTS_FREELY(format) (LANES < 16 && ((format) == ASH_BF16 || (format) == ASH_F16))
#endif
#define DECODES_FREELY(format) ((format) == ASH_STRIDED || (format) == ASH_F32 || CONVERTS_FREELY(format))
#define IS_WIDENED(format, rows) ((rows) > MOST_DECODING_ROWS && !DECODES_FREELY(format))

ASH_INLINE void multiply_by_halves(const tile *t, int format, int rows) {
  NO_UNROLL for (int half = 0; half < 2; half++) {
    KEEP_IN_REGISTER(t); /* or all that follows from it is computed before the loop, and spilled */
    multiply_tile(t, half, format, rows, PANEL_VECTORS / 2);
  }
}

/* Tiles are 1, 2 or 4 panels wide. ASH_F32 may also have tiles of 1/2 and of 3/2 panels, or of 3. */
#define DEFINE_TILE(format, rows, width, vectors)                                              \
  static void tile_##format##_##rows##x##width(const tile *t) {                                \
    if (rows > TILE_ROWS || IS_WIDENED(format, rows)) return;                                  \
    if (FITS(rows, vectors)) multiply_tile(t, 0, format, rows, vectors);                       \
    if (!FITS(rows, vectors) && vectors == PANEL_VECTORS) multiply_by_halves(t, format, rows); \
  }
#define NAME_TILE(format, rows, width, vectors) [format][rows - 1][vectors - 1] = tile_##format##_##rows##x##width,

/* clang-format off */
#define EACH_HEIGHT(DO, format, ...)                                                 \
  DO(format, 1, __VA_ARGS__) DO(format, 2, __VA_ARGS__) DO(format, 3, __VA_ARGS__) \
  DO(format, 4, __VA_ARGS__) DO(format, 5, __VA_ARGS__) DO(format, 6, __VA_ARGS__)
#define EACH_SHAPE(DO, format)                                                            \
  EACH_HEIGHT(DO, format, 1, PANEL_VECTORS) EACH_HEIGHT(DO, format, 2, 2 * PANEL_VECTORS) \
  EACH_HEIGHT(DO, format, 4, 4 * PANEL_VECTORS)
#if LANES == 16
#define EACH_ODD_SHAPE(DO) EACH_HEIGHT(DO, ASH_F32, 3, 3)
#elif LANES == 8
#define EACH_ODD_SHAPE(DO) EACH_HEIGHT(DO, ASH_F32, 1_2, 1) EACH_HEIGHT(DO, ASH_F32, 3_2, 3)
#elif defined(FORM_WASM)
#define EACH_ODD_SHAPE(DO) EACH_HEIGHT(DO, ASH_F32, 1_2, 2)
#else
#define EACH_ODD_SHAPE(DO)
#endif
#define EACH_TILE(DO)                                                                                  \
  EACH_SHAPE(DO, ASH_STRIDED) EACH_SHAPE(DO, ASH_F32) EACH_SHAPE(DO, ASH_BF16) EACH_SHAPE(DO, ASH_F16) \
  EACH_SHAPE(DO, ASH_CODED_BF16) EACH_ODD_SHAPE(DO)
/* clang-format on */

EACH_TILE(DEFINE_TILE)

static void (*const TILES[][6][WIDEST_TILE * PANEL_VECTORS])(const tile *) = {EACH_TILE(NAME_TILE)};

/* While the tiles pass over their panels, each fetches its share of the `prefetch_bytes` that come next. */
ASH_INLINE void pass_over_panels(tile *t, const row_tiles *rows, int64_t vectors, int64_t prefetch_bytes) {
  const int64_t share = divide_up(prefetch_bytes, rows->tiles);
  t->prefetch_step = divide_up(share * STEPS, max(t->part.depth, 1));
  for (int64_t index = 0; index < rows->tiles; index++) {
    const int64_t count = rows->short_rows + (index < rows->tall_tiles);
    TILES[t->part.format][count - 1][vectors - 1](t);
    t->part.a += count * t->part.a_stride;
    t->part.c += count * t->part.c_stride;
    t->prefetch += share;
    t->prefetch_a += t->prefetch_a_step * (t->part.depth / STEPS);
  }
}

static __attribute__((noinline)) void widen_and_pass(const tile *whole, const row_tiles *rows, int64_t panels) {
  _Alignas(ASH_ALIGNMENT) float wide[WIDENED_ROWS * ASH_PANEL];
  const block_product *p = &whole->part;
  const int64_t deepest = WIDENED_ROWS / panels / PARTIAL_SUM * PARTIAL_SUM;
  const int64_t step = round_up(divide_up(p->depth, divide_up(p->depth, deepest)), PARTIAL_SUM);
  for (int64_t k = 0; k < p->depth; k += step) {
    const int64_t depth = min(step, p->depth - k), done_bytes = panel_bytes(p->format, k);
    for (int64_t panel = 0; panel < panels; panel++) {
      ash_widen_panel(wide + panel * depth * ASH_PANEL, p->b + panel * p->b_panel_bytes + done_bytes, depth, p->format,
                      p->codes);
    }
    tile t = *whole;
    t.part.a += k;
    t.part.b = (const char *)wide;
    t.part.format = ASH_F32;
    t.part.b_panel_bytes = depth * PANEL_ROW_BYTES;
    t.part.depth = depth;
    t.part.accumulate |= k > 0;
    t.prefetch += done_bytes;
    pass_over_panels(&t, rows, panels * PANEL_VECTORS, panel_bytes(p->format, depth));
  }
}

/* Points the tiles at `width` panels from `panel` on, and their prefetches at those after. */
ASH_INLINE void aim(tile *t, const block_product *p, int64_t panel, int64_t width) {
  t->part.a = p->a;
  t->part.b = p->b + panel * p->b_panel_bytes;
  t->part.c = p->c + panel * ASH_PANEL;
  t->prefetch = !p->next_b ? t->part.b : panel + width < p->panels ? t->part.b + width * p->b_panel_bytes : p->next_b;
}

void ash_multiply_block(const block_product *p) {
  if (p->panels == 0) return;
  const row_tiles rows = deal_rows(p->rows, TILE_ROWS);
  const int is_streamed = p->format == ASH_F32 && p->rows <= MOST_STREAMING_FLOAT_ROWS;
  const int64_t prefetch_bytes = p->next_b && !is_streamed ? panel_bytes(p->format, p->depth) : 0;
  tile t = {.part = *p, .prefetch_panel_bytes = p->b_panel_bytes};
  if (p->depth == 0) t.part.format = ASH_F32;

  int64_t widest = WIDEST_TILE;
  while (!FITS(rows.short_rows + (rows.tall_tiles > 0), widest * PANEL_VECTORS)) widest /= 2;
  if (HALVES_PANELS) widest = max(widest, 1);
  if (p->next_a && p->depth >= STEPS) {
    const int64_t steps = rows.tiles * divide_up(p->panels, widest) * (p->depth / STEPS);
    t.prefetch_a = (const char *)p->next_a;
    t.prefetch_a_step = min(divide_up(p->rows * p->a_stride * (int64_t)sizeof(float), steps), 2 * CACHE_LINE);
  }

  /* A tile of one vector loads more than it multiplies, so an odd number of vectors ends with three. */
  const int64_t vectors = p->panels * PANEL_VECTORS - p->spare_vectors;
  int64_t odd_vectors = LANES >= 8 && p->format == ASH_F32 && vectors % 2 ? min(vectors, 3) : 0;
  if (HALVES_PANELS && p->format == ASH_F32 && p->spare_vectors >= PANEL_VECTORS / 2) odd_vectors = PANEL_VECTORS / 2;
  const int64_t odd_panels = divide_up(odd_vectors, PANEL_VECTORS), even_panels = p->panels - odd_panels;
  for (int64_t panel = 0, width = widest; panel < even_panels; panel += width) {
    while (width > even_panels - panel) width /= 2;
    aim(&t, p, panel, width);
    if (IS_WIDENED(t.part.format, p->rows)) {
      widen_and_pass(&t, &rows, width);
    } else {
      pass_over_panels(&t, &rows, width * PANEL_VECTORS, prefetch_bytes);
    }
  }
  if (odd_vectors) {
    const row_tiles odd_rows = odd_vectors == 3 ? deal_rows(p->rows, min(TILE_ROWS, ACCUMULATORS / 3)) : rows;
    aim(&t, p, even_panels, odd_panels);
    pass_over_panels(&t, &odd_rows, odd_vectors, prefetch_bytes);
  }
}
