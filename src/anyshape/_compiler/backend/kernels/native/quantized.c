/* Cuts a quantised product into tasks. A thread rounds a block of rows, and keeps it for that block's later tasks. */
#include "quantized.h"

enum {
  TASK_COLUMNS = 128,
  COLUMN_UNIT = 32,
  FEWEST_ROWS = 48,
  FEWEST_SHARED_ROWS = 32, /* that are worth reading the weights anew for */
  TASKS_PER_THREAD = 6,
  STREAMING_TASKS_PER_THREAD = 2, /* so that each has several panels */
  FEWEST_EVEN_TILES = 16,
  CACHED_LEVELS = 262144, /* of a task's rows. Beyond L2, since reading the weights anew costs more. */
};

/* The parts of a task's scratch, in floats. Here `rows` counts each layer. */
#define TASK_ROWS(rows, depth) (min(rows, min(max(divide_up(CACHED_LEVELS, depth), FEWEST_ROWS), BLOCK_ROWS)))
#define HELD (3 * UNPAIRED_PARTS * BLOCK_ROWS + ASH_PANEL)
#define SUMS(rows, columns) (round_up(rows, 2) * (min(round_up(columns, COLUMN_UNIT), TASK_COLUMNS) + ASH_PANEL))
#define LEVELS(rows, depth) ((rows) * divide_up(depth, 32) * ASH_PANEL)
#define KEPT(rows, columns, depth, copies) (HELD + SUMS(rows, columns) + (copies) * LEVELS(rows, depth + 32))
/* Spare room follows, for one of these at a time, or for the LEVELS of an exact product's second rows. */
#define WIDENED(depth) ((divide_up(depth, ASH_BLOCK) * 8 + 2) * ASH_PANEL)
#define PARTS(rows) (UNPAIRED_PARTS * max(rows, WIDEST_TILE * MOST_STREAMING_ROWS) * ASH_PANEL)
#define GATHERED(depth) (MOST_GATHERED_ROWS * round_up(depth, ASH_PANEL))

_Static_assert(2 * INTEGER_TILE_ROWS <= MOST_GATHERED_ROWS, "a register tile is gathered at once");

typedef struct held_rows {
  int64_t block; /* counted from 1 over all batches, or 0 for none */
  second_rows second;
  rounding roundings[UNPAIRED_PARTS * BLOCK_ROWS];
} held_rows;

_Static_assert(sizeof(held_rows) <= HELD * sizeof(float), "the scratch starts with this");

typedef struct plan {
  ash_matmul_args args;
  row_gatherer gather;
  int64_t most_rows, row_unit, row_blocks, column_blocks;
} plan;

static void round_rows(const plan *p, const method *m, int64_t batch, span rows, const panel_product *product) {
  const ash_matmul_args *args = &p->args;
  const int64_t depth = args->depth, stride = p->gather ? round_up(depth, ASH_PANEL) : args->a_stride;
  const int64_t offset = p->gather ? 0 : batch_offset(args, args->a_batch_stride, batch);
  for (int64_t index = 0, done = 0, height; index < product->rows.tiles; index++, done += height) {
    height = min(m->row_unit * (product->rows.short_rows + (index < product->rows.tall_tiles)), rows.length - done);
    const char *a = product->spare;
    if (p->gather) {
      p->gather(args->a, batch, (span){rows.start + done, height}, (span){0, depth}, product->spare, stride);
    } else {
      a = (const char *)args->a + (offset + (rows.start + done) * stride) * m->element_bytes;
    }
    m->round(product, (span){done, height}, a, stride);
  }
}

/* Adds each odd row to the one before. */
static void add_layers(float *sums, int64_t stride, int64_t rows) {
  for (int64_t i = 0; i < rows; i++, sums += 2 * stride) {
    for (int64_t j = 0; j < stride; j += LANES) vec_store(sums + j, vec_load(sums + j) + vec_load(sums + stride + j));
  }
}

/* Blocks have whole register tiles, where that leaves them nearly even. */
static span rows_of(const plan *p, int64_t block) {
  const int64_t rows = p->args.rows, unit = p->row_unit;
  const span units = even_share(divide_up(rows, unit), p->row_blocks, block);
  return (span){p->args.first_row + units.start * unit, min(units.length * unit, rows - units.start * unit)};
}

static void multiply_task(const void *context, int64_t task, float *scratch) {
  const plan *p = context;
  const ash_matmul_args *args = &p->args;
  const int64_t format = args->b.format, depth = args->depth, layers = layers_of(format);
  const int64_t block = task / p->column_blocks, batch = block / p->row_blocks;
  const span rows = rows_of(p, block % p->row_blocks);
  const span units = even_share(divide_up(args->columns, COLUMN_UNIT), p->column_blocks, task % p->column_blocks);
  const int64_t first = units.start * COLUMN_UNIT, count = min(units.length * COLUMN_UNIT, args->columns - first);
  const method m = method_of(format, depth, rows.length);
  const int64_t earlier = batch_offset(args, args->b_batch_stride, batch) * divide_up(args->columns, m.columns);

  held_rows *held = (held_rows *)scratch;
  float *sums = scratch + HELD;
  panel_product product = {
      .levels = (char *)(sums + SUMS(p->most_rows, args->columns)),
      .roundings = held->roundings,
      .panel = (const char *)args->b.data + (earlier + first / m.columns) * m.bytes,
      .spare = (char *)(scratch + KEPT(p->most_rows, args->columns, depth, copies_of(format))),
      .c_stride = round_up(count, m.columns) | ASH_PANEL, /* odd in lines, to spread rows over the cache */
      .format = format,
      .depth = depth,
      .panel_stride = m.bytes,
      .rows = deal_rows(divide_up(rows.length, m.row_unit), m.units),
      .second = &held->second,
  };
  if (held->block != block + 1) {
    round_rows(p, &m, batch, rows, &product);
    held->block = block + 1;
    held->second = (second_rows){0};
  }
  const int64_t most_panels = streams_panels(format, rows.length) ? WIDEST_TILE : 1;
  for (int64_t done = 0; done < count; done += product.panels * m.columns, product.panel = product.next_panel) {
    product.c = sums + done;
    product.panels = min(divide_up(count - done, m.columns), most_panels);
    product.next_panel = product.panel + product.panels * m.bytes;
    m.multiply(&product);
  }
  if (layers == 2) add_layers(sums, product.c_stride, rows.length);
  args->epilogue(args->context, sums, layers * product.c_stride, batch, rows.start, rows.length, first, count);
}

/* Each block of rows reads the weights anew, and each thread that shares a block rounds it anew. Whole blocks for each
 * thread are the cheaper way, unless rows are few or columns very many. */
static void split_for_threads(plan *p, int64_t batches, int64_t threads) {
  const int64_t rows = p->args.rows, units = divide_up(p->args.columns, COLUMN_UNIT);
  const int64_t even = round_up(batches * p->row_blocks, threads) / batches;
  const int64_t fewest_rows = units < threads ? INTEGER_TILE_ROWS : max(FEWEST_SHARED_ROWS, units);
  p->row_blocks = max(p->row_blocks, min(even, rows / fewest_rows));
  const int64_t each = streams_panels(p->args.b.format, rows) ? STREAMING_TASKS_PER_THREAD : TASKS_PER_THREAD;
  p->column_blocks = min(max(p->column_blocks, divide_up(each * threads, batches * p->row_blocks)), units);
}

void ash_cut_quantized(const ash_matmul_args *args, row_gatherer gather, int64_t threads, ash_tiling *tiling) {
  const int64_t batches = args->batch[0] * args->batch[1], layers = layers_of(args->b.format);
  plan *p = PLAN_IN(tiling, plan);
  *p = (plan){*args, gather, TASK_ROWS(layers * args->rows, args->depth)};
  p->row_blocks = divide_up(args->rows, p->most_rows / layers);
  p->column_blocks = divide_up(args->columns, TASK_COLUMNS);
  if (threads > 1) split_for_threads(p, batches, threads);
  const method m = method_of(args->b.format, args->depth, args->rows / p->row_blocks);
  const int64_t tile = m.row_unit * m.units, tiles = divide_up(divide_up(args->rows, tile), p->row_blocks);
  const int has_many_tiles = args->rows >= FEWEST_EVEN_TILES * tile * threads;
  p->row_unit = has_many_tiles && tiles * tile * layers <= p->most_rows ? tile : 1;
  tiling->keeps_scratch = 1;
  tiling->tile = multiply_task;
  tiling->tiles = batches * p->row_blocks * p->column_blocks;
}
