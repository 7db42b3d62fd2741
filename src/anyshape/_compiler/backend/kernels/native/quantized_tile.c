/* The register tiles of quantised products. A tile is one panel wide, and goes through the whole depth. */
#include "quantized.h"

enum {
  MOST_DECODING_ROWS = 4, /* with more rows than these, levels that take work to read are widened once */
  STREAMING_BYTES = 2048, /* how far ahead the only tile of a panel prefetches */
};

#define NEEDS_DECODING(format) ((format) > ASH_W16A16 && (format) != ASH_W7A8 && (format) != WIDENED_NIBBLES)
#define IS_WIDENED(format, rows) (NEEDS_DECODING(format) && (rows) > MOST_DECODING_ROWS)

/* Moves down a panel, from one tile to the next. */
typedef struct tile {
  const char *levels, *panel;
  const rounding *roundings;
  float *c;
  int64_t c_stride, blocks, row_bytes;
  const char *prefetch; /* each block fetches `prefetch_lines` from here on, and all tiles' blocks `unfetched` */
  int64_t prefetch_lines, unfetched;
} tile;

/* What a group's header says of each column. Here and below, `format` and `rows` are constants. */
typedef struct group {
  vec scales[PANEL_VECTORS];
  vec multipliers[PANEL_VECTORS]; /* of ASH_W8A16 */
  vec_i32 zeros[PANEL_VECTORS];   /* of nibbles */
} group;

ASH_INLINE group read_header(const char *header, const char *panel, int format) {
  group g = {0};
  if (NEEDS_DECODING(format) && ash_header_bytes(format)) __builtin_prefetch(header + STREAMING_BYTES);
  EACH_VECTOR(j) {
    if (format == ASH_W8A16) {
      g.multipliers[j] = vec_load(header + j * sizeof(vec));
    } else if (format == ASH_W4A8 || format == ASH_W4A16) {
      const vec_i32 words =
          format == ASH_W4A8 ? vec_load_i16(header + j * LANES * 2) : (vec_i32)vec_load(header + j * sizeof(vec));
      g.scales[j] = format == ASH_W4A8 ? __builtin_convertvector(words >> 4, vec) * vec_load(panel + j * sizeof(vec))
                                       : (vec)(words & -16);
      g.zeros[j] = words & 15;
    } else if (has_byte_rows(format)) {
      g.scales[j] = vec_load(header + j * sizeof(vec));
    }
  }
  return g;
}

/* A step is a pair of 16-bit levels, or four bytes, for each column. */
ASH_INLINE int steps_in_block(int format) { return ASH_BLOCK / (has_byte_rows(format) ? 4 : 2); }

/* A byte times the signed power of two that a nibble names. Four steps share two lines of bytes and one of nibbles. */
#define POWERS(lane, unused) ((lane) % 2 ? ((lane) & 2 ? 0xc0e0f0 : 0x402010) : (lane) & 2 ? 0xf8fcfeff : 0x08040201)

ASH_INLINE vec_i16 twelve_bit_step(const char *three, int step) {
  const vec_u32 nibbles = (vec_u32)vec_load(three + 2 * PANEL_ROW_BYTES) >> step / 2 * 4 & 0x0f0f0f0f;
  const vec_u32 powers = (vec_u32)vec_look_up_nibbles((vec)(vec_u32){EACH_LANE(POWERS, 0)}, (vec)nibbles);
  const vec own_powers = (vec)(powers & 0x00ff00ffu << step % 2 * 8);
  return vec_byte_pair_products(vec_load(three + step / 2 * PANEL_ROW_BYTES), own_powers);
}

/* One vector of a step, as 16-bit levels or as bytes. */
ASH_INLINE vec read_levels(const char *block, int step, int j, const group *g, int format) {
  const char *column = block + j * sizeof(vec);
  switch (format) {
    case ASH_W12A16:
      return (vec)twelve_bit_step(column + step / 4 * 3 * PANEL_ROW_BYTES, step % 4);
    case ASH_W8A16:
      return (vec)((vec_i16)vec_load_i8_pairs(block + (step * ASH_PANEL + j * LANES) * 2) * (vec_i16)g->multipliers[j]);
    case ASH_W4A8:
    case ASH_W4A16:
      return (vec)((vec_u32)vec_load(column + step / 2 * PANEL_ROW_BYTES) >> step % 2 * 4 & 0x0f0f0f0f);
    default:
      return vec_load(column + step * PANEL_ROW_BYTES);
  }
}

/* Where a tile has got to. */
typedef struct cursor {
  const char *a, *b, *prefetch;
  int64_t prefetch_lines;
} cursor;

/* A tile that decodes is its panel's only one, so it just streams. */
ASH_INLINE void fetch_ahead(cursor *at, int format) {
  if (NEEDS_DECODING(format)) {
    const char *ahead = at->b + STREAMING_BYTES;
    ASH_UNROLL for (int byte = 0; byte < ash_block_bytes(format); byte += CACHE_LINE) __builtin_prefetch(ahead + byte);
    return;
  }
  NO_UNROLL for (int64_t n = at->prefetch_lines; n > 0; n--, at->prefetch += CACHE_LINE) {
    __builtin_prefetch(at->prefetch);
  }
}

ASH_INLINE void add_steps(tile_sums sums, cursor *at, const group *g, int format, int rows) {
  const int steps = has_byte_rows(format) ? BYTE_STEPS : PAIR_STEPS;
  KEEP_IN_REGISTER(at->a);
  KEEP_IN_REGISTER(at->b);
  ASH_UNROLL for (int step = 0; step < steps_in_block(format); step += steps) {
    panel_step weights[2];
    ASH_UNROLL for (int n = 0; n < steps; n++) {
      EACH_VECTOR(j) weights[n][j] = read_levels(at->b, step + n, j, g, format);
    }
    if (has_byte_rows(format)) {
      add_byte_steps(sums, at->a + 4 * step, piece_bytes(format), weights, rows);
    } else {
      add_pair_steps(sums, at->a + 4 * step, piece_bytes(format), weights, rows);
    }
  }
  at->a += has_byte_rows(format) ? ASH_BLOCK : rows * piece_bytes(format);
  at->b += ash_block_bytes(format);
}

ASH_INLINE void add_block(tile_sums sums, cursor *at, const group *g, int format, int rows) {
  fetch_ahead(at, format);
  add_steps(sums, at, g, format, rows);
}

#define EACH_SUM(i, j) ASH_UNROLL for (int i = 0; i < rows; i++) EACH_VECTOR(j)

ASH_INLINE void start_pairs(tile_sums sums, const tile *t, int format, int rows) {
  EACH_SUM(i, j) {
    const vec_u32 cross_sums = (vec_u32)vec_load(t->panel + PANEL_ROW_BYTES + j * sizeof(vec));
    sums[i][j] = NEEDS_CROSS_SUMS ? (vec)(t->roundings[i].start - cross_sums) : (vec){0};
  }
}

ASH_INLINE void store_pairs(tile_sums sums, const tile end, int format, int rows) {
  EACH_SUM(i, j) {
    const vec scaled = __builtin_convertvector((vec_i32)sums[i][j], vec) * vec_load(end.panel + j * sizeof(vec));
    const vec result = format == ASH_W14A14 ? sums[i][j] : scaled * end.roundings[i].scale;
    vec_store(end.c + i * end.c_stride + j * LANES, result);
  }
}

ASH_INLINE void multiply_pairs(const tile *t, int format, int rows) {
  cursor at = {t->levels, t->panel + ash_column_bytes(format), t->prefetch, t->prefetch_lines};
  tile_sums sums;
  start_pairs(sums, t, format, rows);
  NO_UNROLL for (int64_t left = t->blocks, count; left > 0; left -= count) {
    count = ash_header_bytes(format) ? min(left, ash_group_depth(format) / ASH_BLOCK) : left;
    const group g = read_header(at.b, t->panel, format);
    at.b += ash_header_bytes(format);
    NO_UNROLL for (int64_t n = count; n > 0; n--) add_block(sums, &at, &g, format, rows);
  }
  store_pairs(sums, *t, format, rows);
}

/* Takes a block of each panel in turn. The processor fetches several streams by itself, faster than it does one that is
 * prefetched. Prefetches would only disturb that. */
ASH_INLINE void stream_pairs(const tile *first, int64_t panels, int64_t panel_stride, int format, int rows) {
  tile_sums waiting[WIDEST_TILE], sums;
  tile t = *first;
  NO_UNROLL for (int64_t n = 0; n < panels; n++, t.panel += panel_stride) start_pairs(waiting[n], &t, format, rows);
  const char *a = first->levels, *b = first->panel + ash_column_bytes(format);
  NO_UNROLL for (int64_t left = t.blocks; left > 0; left--, b += ash_block_bytes(format)) {
    NO_UNROLL for (int64_t n = 0; n < panels; n++) {
      EACH_SUM(i, j) sums[i][j] = waiting[n][i][j];
      add_steps(sums, &(cursor){a, b + n * panel_stride}, &(group){0}, format, rows);
      EACH_SUM(i, j) waiting[n][i][j] = sums[i][j];
    }
    a += rows * piece_bytes(format);
  }
  t = *first;
  NO_UNROLL for (int64_t n = 0; n < panels; n++, t.panel += panel_stride, t.c += ASH_PANEL) {
    store_pairs(waiting[n], t, format, rows);
  }
}

ASH_INLINE void multiply_bytes(const tile *t, int format, int rows) {
  cursor at = {t->levels, t->panel + ash_column_bytes(format), t->prefetch, t->prefetch_lines};
  const char *piece = t->levels, *panel = t->panel;
  const int group_blocks = piece_depth(format) / ASH_BLOCK;
  tile_sums memory;
  vec(*totals)[PANEL_VECTORS] = memory;
  if (rows > 2) KEEP_IN_REGISTER(totals); /* the registers are for the sums */
  EACH_SUM(i, j) totals[i][j] = (vec){0};
  NO_UNROLL for (int64_t left = t->blocks; left > 0; left -= group_blocks, piece += rows * piece_bytes(format)) {
    const char *header = at.b, *footers = piece + piece_depth(format);
    const group g = read_header(header, panel, format);
    tile_sums sums;
    EACH_SUM(i, j) {
      const rounding *r = (const rounding *)(footers + i * piece_bytes(format));
      sums[i][j] = NEEDS_DECODING(format) ? vec_scale_byte_sums(vec_splat_word(&r->minus_levels), g.zeros[j])
                                          : vec_splat_word(&r->start);
    }
    exchange_byte_sums(sums, rows);
    at.a = piece;
    at.b += ash_header_bytes(format);
    const int64_t count = min(left, group_blocks);
    if (NEEDS_DECODING(format) && count == group_blocks) {
      ASH_UNROLL for (int n = 0; n < group_blocks; n++) add_block(sums, &at, &g, format, rows);
    } else {
      NO_UNROLL for (int64_t n = count; n > 0; n--) add_block(sums, &at, &g, format, rows);
    }
    exchange_byte_sums(sums, rows);
    KEEP_IN_REGISTER(header); /* so that a tall tile reads the scales now, and does not hold them meanwhile */
    const group end = rows > MOST_DECODING_ROWS ? read_header(header, panel, format) : g;
    EACH_SUM(i, j) {
      const vec scale = vec_splat(((const rounding *)(footers + i * piece_bytes(format)))->scale);
      const vec sum = __builtin_convertvector(vec_widen_byte_sums(sums[i][j]), vec);
      totals[i][j] = vec_settle(vec_fma(sum * end.scales[j], scale, totals[i][j]));
    }
  }
  const tile end = *t;
  EACH_SUM(i, j) vec_store(end.c + i * end.c_stride + j * LANES, totals[i][j]);
}

ASH_INLINE void multiply_tiles(tile *t, int64_t count, int format, int rows) {
  NO_UNROLL for (; count > 0; count--) {
    KEEP_IN_REGISTER(t); /* or what follows from it is computed before the loop, and spilled */
    t->prefetch_lines = min(t->prefetch_lines, t->unfetched);
    if (has_byte_rows(format)) multiply_bytes(t, format, rows);
    if (!has_byte_rows(format)) multiply_pairs(t, format, rows);
    t->unfetched -= t->prefetch_lines;
    t->prefetch += t->prefetch_lines * t->blocks * CACHE_LINE;
    t->levels += rows * t->row_bytes;
    t->roundings += rows;
    t->c += rows * t->c_stride;
  }
}

#define DEFINE_TILE(format, rows)                                                                          \
  static void tile_##format##_##rows(tile *t, int64_t count) {                                             \
    if (rows <= tallest_tile(format) && !IS_WIDENED(format, rows)) multiply_tiles(t, count, format, rows); \
  }
#define NAME_TILE(format, rows) [format - ASH_W14A14][rows - 1] = tile_##format##_##rows,

/* clang-format off */
#define EACH_HEIGHT(DO, format)                                                         \
  DO(format, 1) DO(format, 2) DO(format, 3) DO(format, 4) DO(format, 5) DO(format, 6) \
  DO(format, 7) DO(format, 8) DO(format, 9) DO(format, 10) DO(format, 11) DO(format, 12)
#define EACH_TILE(DO)                                                                                            \
  EACH_HEIGHT(DO, ASH_W14A14) EACH_HEIGHT(DO, ASH_W16A16) EACH_HEIGHT(DO, ASH_W12A16) EACH_HEIGHT(DO, ASH_W8A16) \
  EACH_HEIGHT(DO, ASH_W7A8) EACH_HEIGHT(DO, ASH_W4A8) EACH_HEIGHT(DO, ASH_W4A16) EACH_HEIGHT(DO, WIDENED_NIBBLES)
/* clang-format on */

EACH_TILE(DEFINE_TILE)

static void (*const TILES[][12])(tile *, int64_t) = {EACH_TILE(NAME_TILE)};

#define DEFINE_STREAM(format, rows)                                                           \
  static void stream_##format##_##rows(const tile *t, int64_t panels, int64_t panel_stride) { \
    if (streams_panels(format, rows)) stream_pairs(t, panels, panel_stride, format, rows);    \
  }
#define NAME_STREAM(format, rows) [format - ASH_W14A14][rows - 1] = stream_##format##_##rows,
#define EACH_STREAM_OF(DO, format) DO(format, 1) DO(format, 2) DO(format, 3) DO(format, 4)
#define EACH_STREAM(DO) EACH_STREAM_OF(DO, ASH_W14A14) EACH_STREAM_OF(DO, ASH_W16A16)

EACH_STREAM(DEFINE_STREAM)

static void (*const STREAMS[][MOST_STREAMING_ROWS])(const tile *, int64_t, int64_t) = {EACH_STREAM(NAME_STREAM)};

/* Writes a panel as ASH_W16A16 or as WIDENED_NIBBLES. */
ASH_INLINE void widen(char *restrict target, const char *panel, int64_t blocks, int format) {
  const char *b = panel + ash_column_bytes(format);
  if (!has_byte_rows(format)) {
    __builtin_memcpy(target, panel, ash_column_bytes(format));
    target += ash_column_bytes(format);
  }
  for (int64_t left = blocks, count; left > 0; left -= count) {
    count = min(left, ash_group_depth(format) / ASH_BLOCK);
    const group g = read_header(b, panel, format);
    b += ash_header_bytes(format);
    if (has_byte_rows(format)) {
      ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++, target += sizeof(vec)) vec_store(target, g.scales[j]);
    }
    NO_UNROLL for (int64_t n = count; n > 0; n--, b += ash_block_bytes(format)) {
      ASH_UNROLL for (int step = 0; step < steps_in_block(format); step++) {
        ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++, target += sizeof(vec)) {
          const vec offsets = has_byte_rows(format) ? vec_spread_low_byte(ASH_BYTE_ZERO - g.zeros[j]) : (vec){0};
          vec_store(target, (vec)((vec_u32)read_levels(b, step, j, &g, format) + (vec_u32)offsets));
        }
      }
    }
  }
}

static int64_t widen_panel(char *target, const char *panel, int64_t blocks, int64_t format) {
  if (format == ASH_W12A16) widen(target, panel, blocks, ASH_W12A16);
  if (format == ASH_W8A16) widen(target, panel, blocks, ASH_W8A16);
  if (format == ASH_W4A8) widen(target, panel, blocks, ASH_W4A8);
  if (format == ASH_W4A16) widen(target, panel, blocks, ASH_W4A16);
  return has_byte_rows(format) ? WIDENED_NIBBLES : ASH_W16A16;
}

void ash_multiply_panels(const panel_product *p) {
  const row_tiles rows = p->rows;
  const int64_t layers = layers_of(p->format), blocks = divide_up(p->depth, ASH_BLOCK);
  const int64_t bytes = ash_quantized_panel_bytes(p->format, p->depth);
  int64_t format = p->format == ASH_W4A8_FINE ? ASH_W4A16 : p->format;
  tile t = {p->levels, p->panel, p->roundings, p->c, p->c_stride, blocks, rounded_row_bytes(p->format, p->depth)};
  if (p->panels > 1) {
    STREAMS[format - ASH_W14A14][rows.short_rows - 1](&t, p->panels, p->panel_stride);
    return;
  }
  t.prefetch = p->next_panel;
  if (IS_WIDENED(format, layers * rows_in(rows))) {
    format = widen_panel(p->spare, p->panel, blocks, format);
    t.panel = p->spare;
  } else if (rows.tiles == 1 && p->next_panel == p->panel + bytes) {
    t.prefetch = p->panel + STREAMING_BYTES;
  }
  /* While the tiles pass over this panel, they fetch the next. */
  t.unfetched = divide_up(bytes, blocks * CACHE_LINE);
  t.prefetch_lines = divide_up(t.unfetched, rows.tiles);
  void (*const *const by_height)(tile *, int64_t) = TILES[format - ASH_W14A14];
  if (rows.tall_tiles) by_height[layers * (rows.short_rows + 1) - 1](&t, rows.tall_tiles);
  by_height[layers * rows.short_rows - 1](&t, rows.tiles - rows.tall_tiles);
}
