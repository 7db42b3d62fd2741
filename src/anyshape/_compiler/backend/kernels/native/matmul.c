/* Cuts a product into blocks that fit the cache. */
#include "internal.h"

enum {
  BLOCK_COLUMNS = 256,
  COLUMN_UNIT = 32,
  CACHED_FLOATS = 36864, /* of either side, in L2 */
  SHORT_BLOCK_ROWS = 48,
  NEAR_FLOATS = 8192, /* of a short block's sums and copied rows, in L1 */
};

/* The parts of a tile's scratch, in floats. */
#define SUMS(rows, columns) (min(rows, BLOCK_ROWS) * min(round_up(columns, ASH_PANEL), BLOCK_COLUMNS))
#define COPIED_ROWS(rows, depth) (min(rows, BLOCK_ROWS) * min(round_up(depth, ASH_PANEL), COPIED_DEPTH))
#define COPIED_PANELS(depth) (min(round_up(depth, ASH_PANEL), COPIED_DEPTH) * COLUMN_UNIT)
#define WIDENED_PANELS(depth) (min(round_up(depth, ASH_PANEL), COPIED_DEPTH) * BLOCK_COLUMNS)

typedef struct plan {
  ash_matmul_args args;
  row_gatherer gather;
  int64_t format; /* as the tiles know it */
  int64_t skips_zeros, column_unit;
  int64_t row_blocks, column_blocks, block_depth;
  int64_t b_panel_bytes;
  int64_t sums_floats, gathered_floats;
} plan;

static span columns_of(const plan *p, int64_t block) {
  span units = even_share(divide_up(p->args.columns, p->column_unit), p->column_blocks, block);
  int64_t start = units.start * p->column_unit;
  return (span){start, min(units.length * p->column_unit, p->args.columns - start)};
}

static void multiply_floats(const block_product *part, int64_t columns, int64_t may_skip_zeros) {
  if (columns <= MOST_NARROW_COLUMNS && part->rows >= ASH_PANEL) {
    ash_multiply_narrow(part, columns);
  } else {
    (may_skip_zeros ? ash_multiply_skipping_zeros : ash_multiply_block)(part);
  }
}

static void multiply_strided(block_product part, const ash_matrix *b, const float *source, int64_t columns,
                             float *panels) {
  part.next_b = 0;
  if (b->column_stride == 1 && part.rows <= TILE_ROWS && columns >= ASH_PANEL) {
    /* A copy that is read only once would not pay. */
    part.b = (const char *)source;
    part.b_row_bytes = b->depth_stride * (int64_t)sizeof(float);
    part.b_panel_bytes = PANEL_ROW_BYTES;
    part.panels = columns / ASH_PANEL;
    ash_multiply_block(&part);
    source += part.panels * ASH_PANEL;
    part.c += part.panels * ASH_PANEL;
    columns %= ASH_PANEL;
  }
  part.b = (const char *)panels;
  part.format = ASH_F32;
  part.b_panel_bytes = part.depth * PANEL_ROW_BYTES;
  for (int64_t column = 0; column < columns; column += COLUMN_UNIT, part.c += COLUMN_UNIT) {
    int64_t count = min(columns - column, COLUMN_UNIT);
    ash_pack_panels(panels, source + column * b->column_stride, part.depth, count, b->depth_stride, b->column_stride);
    part.panels = divide_up(count, ASH_PANEL);
    multiply_floats(&part, count, 0);
  }
}

ASH_INLINE int is_scaled(int64_t format) { return format == ASH_SCALED_4 || format == ASH_SCALED_8; }

/* Widens few panels at a time, which stay in L1, unless the rows' zeros would have to be listed for each few. While
 * many rows pass over those, they fetch the next levels. */
static void multiply_scaled(const plan *p, block_product part, int64_t panel, int64_t k, int64_t columns,
                            float *panels) {
  const ash_matrix *b = &p->args.b;
  const int few_rows = part.rows <= TILE_ROWS, skips_zeros = p->skips_zeros && !few_rows;
  const int64_t step = few_rows ? COLUMN_UNIT : skips_zeros ? BLOCK_COLUMNS : max(ASH_PANEL, 2 * LANES);
  const int64_t panel_floats = round_up(part.depth, ASH_BLOCK) * ASH_PANEL;
  part.b = (const char *)panels;
  part.format = ASH_F32;
  part.b_panel_bytes = panel_floats * (int64_t)sizeof(float);
  part.spare_vectors = 0;
  for (; columns > 0; columns -= step, part.c += step) {
    part.panels = divide_up(min(columns, step), ASH_PANEL);
    for (int64_t i = 0; i < part.panels; i++) {
      ash_widen_scaled(panels + i * panel_floats, b, panel++, (span){k, part.depth});
    }
    const void *next = ash_find_scaled(b->data, b->format == ASH_SCALED_4 ? 4 : 8, panel, k).word;
    part.next_b = few_rows || columns <= step ? 0 : next;
    multiply_floats(&part, min(columns, step), skips_zeros);
  }
}

/* One task's share of the result. */
typedef struct block {
  int64_t batch, a_offset, b_offset;
  int64_t ends_row; /* so that the thread's next task probably takes the next rows */
  span rows, columns;
  float *copies;
  block_product whole;
} block;

static void multiply_through_depth(const plan *p, const block *at) {
  const ash_matmul_args *args = &p->args;
  const ash_matrix *b = &args->b;
  block_product part = at->whole;
  for (int64_t k = 0; k == 0 || k < args->depth; k += p->block_depth) {
    part.depth = min(p->block_depth, args->depth - k);
    part.accumulate = k > 0;
    part.b = at->whole.b + panel_bytes(p->format, k);
    part.next_b = k + part.depth < args->depth ? part.b + panel_bytes(p->format, part.depth) : at->whole.next_b;
    if (p->gather) {
      part.a = at->copies;
      part.a_stride = round_up(part.depth, ASH_PANEL);
      p->gather(args->a, at->batch, at->rows, (span){k, part.depth}, at->copies, part.a_stride);
    } else {
      part.a = (const float *)args->a + at->a_offset + k;
      part.a_stride = args->a_stride;
      if (at->ends_row && part.depth == part.a_stride) part.next_a = part.a + part.rows * part.a_stride;
    }
    if (b->format == ASH_STRIDED) {
      const int64_t offset = at->b_offset + k * b->depth_stride + at->columns.start * b->column_stride;
      multiply_strided(part, b, (const float *)b->data + offset, at->columns.length, at->copies + p->gathered_floats);
    } else if (is_scaled(b->format)) {
      const int64_t panel = at->b_offset * divide_up(args->columns, ASH_PANEL) + at->columns.start / ASH_PANEL;
      multiply_scaled(p, part, panel, k, at->columns.length, at->copies + p->gathered_floats);
    } else if (p->format == ASH_F32) {
      multiply_floats(&part, at->columns.length, p->skips_zeros);
    } else {
      ash_multiply_block(&part);
    }
  }
}

static block place_block(const plan *p, int64_t task) {
  const ash_matmul_args *args = &p->args;
  const int64_t column_block = task % p->column_blocks, batch = task / p->column_blocks / p->row_blocks;
  span rows = even_share(args->rows, p->row_blocks, task / p->column_blocks % p->row_blocks);
  rows.start += args->first_row;
  const span columns = columns_of(p, column_block);
  const int64_t b_offset = batch_offset(args, args->b_batch_stride, batch);
  const int64_t panels = divide_up(columns.length, ASH_PANEL), header = p->format == ASH_CODED_BF16 ? ASH_ALIGNMENT : 0;
  const char *matrix =
      (const char *)args->b.data + header + b_offset * divide_up(args->columns, ASH_PANEL) * p->b_panel_bytes;
  const char *first = matrix + columns.start / ASH_PANEL * p->b_panel_bytes;
  /* A thread's tasks are mostly consecutive. */
  const int wraps = column_block + 1 == p->column_blocks && p->row_blocks > 1;
  const block_product whole = {
      .b = first,
      .format = p->format,
      .b_panel_bytes = p->b_panel_bytes,
      .codes = args->b.data,
      .next_b = wraps ? matrix : first + panels * p->b_panel_bytes,
      .c_stride = panels * ASH_PANEL,
      .rows = rows.length,
      .panels = panels,
      .spare_vectors = args->b.format == ASH_STRIDED ? 0 : (panels * ASH_PANEL - columns.length) / LANES,
  };
  const int64_t a_offset = batch_offset(args, args->a_batch_stride, batch) + rows.start * args->a_stride;
  return (block){.batch = batch,
                 .a_offset = a_offset,
                 .b_offset = b_offset,
                 .ends_row = wraps,
                 .rows = rows,
                 .columns = columns,
                 .whole = whole};
}

static void multiply_tile(const void *context, int64_t task, float *scratch) {
  const plan *p = context;
  const ash_matmul_args *args = &p->args;
  block at = place_block(p, task);
  float *sums = at.whole.c = scratch;
  at.copies = sums + p->sums_floats;
  multiply_through_depth(p, &at);
  args->epilogue(args->context, sums, at.whole.c_stride, at.batch, at.rows.start, at.rows.length, at.columns.start,
                 at.columns.length);
}

/* Wants a few tasks for each thread, and the same number for all. Each block of rows reads the weights anew, and each
 * block of columns copies its rows, or lists their zeros, anew. */
static void split_for_threads(plan *p, int64_t batches, int64_t threads) {
  const int64_t rows = p->args.rows, units = divide_up(p->args.columns, p->column_unit);
  for (;;) {
    const int64_t tasks = batches * p->row_blocks * p->column_blocks, even = tasks % threads == 0;
    if (tasks >= 16 * threads || (even && tasks >= (p->gather || p->skips_zeros ? 4 : 9) * threads)) return;
    const int64_t shorter = rows / (p->row_blocks + 1), narrow = p->column_blocks == units;
    if (shorter >= SHORT_BLOCK_ROWS && (p->gather || narrow)) {
      p->row_blocks++;
    } else if (even && (p->gather || narrow)) {
      return;
    } else if (!narrow) {
      p->column_blocks++;
    } else if (shorter >= TILE_ROWS && tasks < 4 * threads) {
      p->row_blocks++;
    } else {
      return;
    }
  }
}

void ash_cut_product(const ash_matmul_args *args, row_gatherer gather, int64_t threads, ash_tiling *tiling) {
  const int64_t batches = args->batch[0] * args->batch[1], rows = args->rows, columns = args->columns;
  if (batches == 0 || rows == 0 || columns == 0) return;
  if (args->b.format >= ASH_EXACT) {
    ash_cut_quantized(args, gather, threads, tiling);
    return;
  }
  const int strided = args->b.format == ASH_STRIDED, scaled = is_scaled(args->b.format);

  plan *p = PLAN_IN(tiling, plan);
  p->args = *args;
  p->gather = gather;
  p->format = args->b.format == ASH_NONFINITE_F32 ? ASH_F32 : args->b.format;
  p->b_panel_bytes = panel_bytes(p->format, args->depth);
  p->skips_zeros = (args->b.format == ASH_F32 || scaled) && columns >= SKIPPING_COLUMNS &&
                   (gather || ash_has_many_zeros((const float *)args->a + args->first_row * args->a_stride,
                                                 args->a_stride, rows, args->depth));
  p->column_unit = p->skips_zeros ? max(SKIPPING_COLUMNS, COLUMN_UNIT) : COLUMN_UNIT;
  p->sums_floats = SUMS(rows, columns);
  p->gathered_floats = p->gather ? COPIED_ROWS(rows, args->depth) : 0;

  /* Short blocks reach the epilogue from a nearer cache, which pays unless reading the weights again costs much. */
  const int plain = p->format == ASH_F32 && !p->skips_zeros && rows > BLOCK_ROWS;
  const int cached = !strided && args->depth * columns <= CACHED_FLOATS;
  const int64_t near_rows = NEAR_FLOATS / (columns + (gather ? args->depth : 0)) / TILE_ROWS * TILE_ROWS;
  const int64_t short_rows = min(max(near_rows, SHORT_BLOCK_ROWS), BLOCK_ROWS);
  p->row_blocks = divide_up(rows, cached ? short_rows : plain ? BLOCK_ROWS / 2 : BLOCK_ROWS);
  p->column_blocks = divide_up(columns, BLOCK_COLUMNS);
  if (threads > 1) split_for_threads(p, batches, threads);

  const int64_t deepest = gather || strided || scaled ? COPIED_DEPTH : CACHED_FLOATS / divide_up(rows, p->row_blocks);
  const int64_t depth = max(args->depth, 1);
  p->block_depth = round_up(divide_up(depth, divide_up(depth, deepest)), PARTIAL_SUM);
  tiling->tile = multiply_tile;
  tiling->tiles = batches * p->row_blocks * p->column_blocks;
}

/* Reading a weight costs about as much as using it for four rows. */
static double work(const void *context) {
  const ash_matmul_args *args = context;
  return (double)args->batch[0] * args->batch[1] * (args->rows + 4) * args->columns * (args->depth + 8);
}

static void cut(const void *args, int64_t phase, int64_t threads, ash_tiling *tiling) {
  (void)phase;
  ash_cut_product(args, 0, threads, tiling);
}

const ash_kernel ash_matmul = {work, cut};
