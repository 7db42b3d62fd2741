/* Cuts attention into tasks: by sequences and key heads, and then by queries, keys or heads as the threads need.
 *
 * Few queries, as in decoding, are bound by reading the keys and values, so threads divide the keys. The first phase
 * then saves each block's partial, and a second merges them.
 */
#include "attention_task.h"

enum { TILE_WORK = 1 << 22 }; /* about how many multiplications a tile of several tasks has */
enum { MOST_SAVED_ROWS = 64 };

/* `rows` counts the queries of all heads and sequences. With more than MOST_SAVED_ROWS, nothing is shared. */
#define SAVED_ROWS(rows, keys) (rows * divide_up(keys, KEY_BLOCK))
#define SHARED_SCRATCH(rows, keys, value_depth) PARTIAL_SCRATCH(SAVED_ROWS(rows, keys), value_depth)

typedef struct plan {
  const ash_attention_args *args;
  int64_t group, head_parts, query_parts, key_parts, most_queries;
  int64_t tasks, tiles;
} plan;

static int64_t all_rows(const ash_attention_args *args) { return args->batch * args->heads * args->queries; }

static head_rows rows_of(const ash_heads *tensor, int64_t batch, int64_t head, span rows, int64_t length) {
  const int64_t offset = batch * tensor->batch_stride + head * tensor->head_stride + rows.start * tensor->row_stride;
  const char *first = (const char *)tensor->data + offset * element_bytes(tensor->is_half);
  return (head_rows){first, tensor->row_stride, rows.length, length, tensor->is_half};
}

/* A task may have no rows: parts are counted for the longest sequence, so a shorter one leaves some idle. */
static task task_at(const plan *p, int64_t index) {
  const ash_attention_args *args = p->args;
  const int64_t key_part = index % p->key_parts;
  const int64_t query_part = (index /= p->key_parts) % p->query_parts;
  const int64_t head_part = (index /= p->query_parts) % p->head_parts;
  const int64_t key_head = (index /= p->head_parts) % args->key_heads, sequence = index / args->key_heads;
  const int64_t batch = args->offsets ? 0 : sequence, origin = args->offsets ? args->offsets[sequence] : 0;
  const int64_t all_queries = args->offsets ? args->offsets[sequence + 1] - origin : args->queries;
  const int64_t parts = args->offsets ? divide_up(all_queries, p->most_queries) : p->query_parts;
  const span queries = query_part < parts ? even_share(all_queries, parts, query_part) : (span){0};
  const span heads = even_share(p->group, p->head_parts, head_part);
  const span keys = {origin, args->offsets ? all_queries : args->keys};
  const int64_t head = key_head * p->group + heads.start, blocks = max(1, divide_up(keys.length, KEY_BLOCK));

  task t = {
      .args = args,
      .sequence = sequence,
      .head = head,
      .heads = heads.length,
      .rows = heads.length * queries.length,
      .first_query = queries.start,
      .origin = origin,
      .queries = rows_of(&args->query, batch, head, (span){origin + queries.start, queries.length}, args->depth),
      .keys = rows_of(&args->key, batch, key_head, keys, args->depth),
      .values = rows_of(&args->value, batch, key_head, keys, args->value_depth),
      .blocks = {0, blocks},
  };
  if (p->key_parts > 1) {
    const int64_t earlier_rows = (sequence * args->heads + head) * all_queries + queries.start * heads.length;
    const partial all = partial_in(args->shared, SAVED_ROWS(all_rows(args), keys.length), args->value_depth);
    t.saved = from_row(all, earlier_rows * blocks);
    t.blocks = even_share(blocks, p->key_parts, key_part);
  }
  return t;
}

/* A tile takes several small tasks, so that each can fetch the operands of the next. */
static void attend_tile(const void *context, int64_t tile, float *scratch) {
  const plan *p = context;
  const span tasks = even_share(p->tasks, p->tiles, tile);
  task next = task_at(p, tasks.start);
  for (int64_t i = 1; i <= tasks.length; i++) {
    task t = next;
    if (i < tasks.length) {
      next = task_at(p, tasks.start + i);
    } else {
      next.rows = 0;
    }
    if (t.rows > 0) ash_run_task(&t, &next, scratch);
  }
}

static void merge_tile(const void *context, int64_t tile, float *scratch) {
  const plan *p = context;
  task t = task_at(p, tile * p->key_parts);
  ash_merge_saved_blocks(&t, scratch);
}

static int64_t longest_sequence(const ash_attention_args *args) {
  if (!args->offsets) return args->queries;
  int64_t longest = 0;
  for (int64_t i = 0; i < args->sequences; i++) longest = max(longest, args->offsets[i + 1] - args->offsets[i]);
  return longest;
}

static double work(const void *context) {
  const ash_attention_args *args = context;
  const int64_t sequences = args->offsets ? args->sequences : args->batch, longest = longest_sequence(args);
  const double pairs = (double)sequences * args->heads * (longest + 4) * ((args->offsets ? longest : args->keys) + 16);
  return pairs * (args->depth + args->value_depth + 32);
}

static int can_divide_keys(const plan *p) {
  return all_rows(p->args) <= MOST_SAVED_ROWS && p->key_parts < divide_up(p->args->keys, KEY_BLOCK);
}

static void cut(const void *context, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_attention_args *args = context;
  const int64_t sequences = args->offsets ? args->sequences : args->batch, longest = longest_sequence(args);
  if (sequences == 0 || longest == 0 || args->heads == 0 || args->value_depth == 0) return;

  plan p = {.args = args, .group = args->heads / args->key_heads, .key_parts = 1};
  p.head_parts = divide_up(p.group, SCORE_ROWS);
  p.most_queries = TASK_ROWS / divide_up(p.group, p.head_parts);
  p.query_parts = divide_up(longest, p.most_queries);
  for (;;) {
    p.tasks = sequences * args->key_heads * p.head_parts * p.query_parts * p.key_parts;
    if (args->offsets || p.tasks >= 4 * threads || p.tasks % threads == 0) break;
    if (can_divide_keys(&p)) {
      p.key_parts++;
    } else if (longest * p.group / p.query_parts >= SCORE_ROWS && p.query_parts < longest) {
      p.query_parts++;
    } else if (p.head_parts < p.group && p.tasks < threads) { /* each part of the heads copies the keys anew */
      p.head_parts++;
    } else {
      break;
    }
  }
  const double shares = work(args) / TILE_WORK;
  /* Spare tiles even out the threads, but divided keys are even already, and nothing fetches a tile's first block. */
  const int64_t fewest = threads > 1 && p.key_parts == 1 ? 4 * threads : 1;
  const int64_t wanted = max(shares < p.tasks ? (int64_t)shares : p.tasks, fewest);
  p.tiles = min(p.tasks, round_up(wanted, threads));
  *PLAN_IN(tiling, plan) = p;
  tiling->phases = p.key_parts > 1 ? 2 : 1;
  tiling->tile = phase == 0 ? attend_tile : merge_tile;
  tiling->tiles = phase == 0 ? p.tiles : p.tasks / p.key_parts;
}

const ash_kernel ash_attention = {work, cut};
