/* Cuts a quantised product into tasks. A thread rounds a block of rows, and keeps it for that block's later tasks. */
#include "quantized.h"

enum {
  TASK_COLUMNS = 128,
  COLUMN_UNIT = 32,
  FEWEST_ROWS = 48,
  FEWEST_SHARED_ROWS = 32, /* that are worth reading the weights anew for */
  TASKS_PER_THREAD = 6,
  MOST_GATHERED_ROWS = 12,
  CACHED_LEVELS = 131072, /* of a task's rows, in L2 */
};

/* The parts of a task's scratch, in floats. Here `rows` counts each layer. */
#define TASK_ROWS(rows, depth) (min(rows, min(max(divide_up(CACHED_LEVELS, depth), FEWEST_ROWS), BLOCK_ROWS)))
#define HELD (3 * BLOCK_ROWS + ASH_PANEL)
#define SUMS(rows, columns) ((rows) * (min(round_up(columns, ASH_PANEL), TASK_COLUMNS) + ASH_PANEL))
#define LEVELS(rows, depth) ((rows) * divide_up(depth, 32) * ASH_PANEL)
#define WIDENED(depth) ((divide_up(depth, ASH_BLOCK) * 8 + 2) * ASH_PANEL)
#define GATHERED(depth) (MOST_GATHERED_ROWS * round_up(depth, ASH_PANEL))
#define SCRATCH(rows, columns, depth) (HELD + SUMS(rows, columns) + LEVELS(rows, depth + 32) + WIDENED(depth))

_Static_assert((int)INTEGER_TILE_ROWS <= MOST_GATHERED_ROWS, "a register tile is gathered at once");

typedef struct held_rows {
  int64_t block; /* counted from 1 over all batches, or 0 for none */
  second_rows second;
  rounding roundings[BLOCK_ROWS];
} held_rows;

_Static_assert(sizeof(held_rows) <= HELD * sizeof(float), "the scratch starts with this");

typedef struct plan {
  ash_matmul_args args;
  row_gatherer gather;
  int64_t most_rows, row_blocks, column_blocks;
} plan;

static void round_rows(const plan *p, int64_t batch, int64_t row, const panel_product *product, float *gathered) {
  const ash_matmul_args *args = &p->args;
  const int64_t depth = args->depth, stride = p->gather ? round_up(depth, ASH_PANEL) : args->a_stride;
  const int64_t row_bytes = layers_of(product->format) * rounded_row_bytes(product->format, depth);
  const int exact = product->format == ASH_EXACT;
  for (int64_t index = 0, done = 0, height; index < product->rows.tiles; index++, done += height) {
    height = product->rows.short_rows + (index < product->rows.tall_tiles);
    const char *a = (const char *)gathered;
    if (p->gather) {
      p->gather(args->a, batch, (span){row + done, height}, (span){0, depth}, gathered, stride);
    } else {
      const int64_t offset = batch_offset(args, args->a_batch_stride, batch) + (row + done) * stride;
      a = (const char *)args->a + offset * (exact ? 1 : (int64_t)sizeof(float));
    }
    if (exact) {
      ash_copy_rows(product->levels + done * ASH_BLOCK, rows_in(product->rows), a, stride, height, depth);
    } else {
      char *levels = product->levels + done * row_bytes;
      ash_round_tile(levels, product->roundings + done, (const float *)a, stride, height, depth, product->format);
    }
  }
}

/* Adds each odd row to the one before. */
static void add_layers(float *sums, int64_t stride, int64_t rows) {
  for (int64_t i = 0; i < rows; i++, sums += 2 * stride) {
    for (int64_t j = 0; j < stride; j += LANES) vec_store(sums + j, vec_load(sums + j) + vec_load(sums + stride + j));
  }
}

static void multiply_task(const void *context, int64_t task, float *scratch) {
  const plan *p = context;
  const ash_matmul_args *args = &p->args;
  const int64_t format = args->b.format, depth = args->depth, layers = layers_of(format);
  const int64_t block = task / p->column_blocks, batch = block / p->row_blocks;
  const span rows = even_share(args->rows, p->row_blocks, block % p->row_blocks);
  const span units = even_share(divide_up(args->columns, COLUMN_UNIT), p->column_blocks, task % p->column_blocks);
  const int exact = format == ASH_EXACT;
  const int64_t first_row = args->first_row + rows.start;
  const int64_t panel_bytes = exact ? EXACT_PANEL_BYTES(depth) : ash_quantized_panel_bytes(format, depth);
  const int64_t first = units.start * COLUMN_UNIT, count = min(units.length * COLUMN_UNIT, args->columns - first);
  const int64_t panels_before = batch_offset(args, args->b_batch_stride, batch) * divide_up(args->columns, ASH_PANEL);

  held_rows *held = (held_rows *)scratch;
  float *sums = scratch + HELD, *levels = sums + SUMS(p->most_rows, args->columns);
  float *widened = levels + LEVELS(p->most_rows, depth + 32);
  panel_product product = {
      .levels = (char *)levels,
      .roundings = held->roundings,
      .panel = (const char *)args->b.data + (panels_before + first / ASH_PANEL) * panel_bytes,
      .widened = (char *)widened,
      .c_stride = round_up(count, ASH_PANEL) | ASH_PANEL, /* odd in lines, to spread rows over the cache */
      .format = format,
      .depth = depth,
      .rows = deal_rows(rows.length, exact ? MOST_GATHERED_ROWS : tallest_tile(format) / layers),
      .second = &held->second,
  };
  if (held->block != block + 1) {
    round_rows(p, batch, first_row, &product, widened + WIDENED(depth));
    held->block = block + 1;
    held->second = (second_rows){0};
  }
  for (product.c = sums; product.c < sums + count; product.c += ASH_PANEL, product.panel += panel_bytes) {
    (exact ? ash_multiply_exact_panel : ash_multiply_panel)(&product);
  }
  if (layers == 2) add_layers(sums, product.c_stride, rows.length);
  args->epilogue(args->context, sums, layers * product.c_stride, batch, first_row, rows.length, first, count);
}

/* Each block of rows reads the weights anew, and each thread that shares a block rounds it anew. Whole blocks for each
 * thread are the cheaper way, unless rows are few or columns very many. */
static void split_for_threads(plan *p, int64_t batches, int64_t threads) {
  const int64_t rows = p->args.rows, units = divide_up(p->args.columns, COLUMN_UNIT);
  const int64_t even = round_up(batches * p->row_blocks, threads) / batches;
  const int64_t fewest_rows = units < threads ? INTEGER_TILE_ROWS : max(FEWEST_SHARED_ROWS, units);
  p->row_blocks = max(p->row_blocks, min(even, rows / fewest_rows));
  p->column_blocks = min(max(p->column_blocks, divide_up(TASKS_PER_THREAD * threads, batches * p->row_blocks)), units);
}

void ash_cut_quantized(const ash_matmul_args *args, row_gatherer gather, int64_t threads, ash_tiling *tiling) {
  const int64_t batches = args->batch[0] * args->batch[1], layers = layers_of(args->b.format);
  plan *p = PLAN_IN(tiling, plan);
  *p = (plan){*args, gather, TASK_ROWS(layers * args->rows, args->depth)};
  p->row_blocks = divide_up(args->rows, p->most_rows / layers);
  p->column_blocks = divide_up(args->columns, TASK_COLUMNS);
  if (threads > 1) split_for_threads(p, batches, threads);
  tiling->keeps_scratch = 1;
  tiling->tile = multiply_task;
  tiling->tiles = batches * p->row_blocks * p->column_blocks;
}
