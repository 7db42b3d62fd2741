/* Attention over fixed blocks of keys with a running softmax, so that scores never outgrow one block.
 *
 * A task takes some queries of some heads that share their keys. Its row r is query r / heads of head r % heads.
 *
 * A causal task leaves out the keys that it hides, unless they hold a NaN or an infinity, which a weight of 0 does not
 * hide. Then it reads them, a row at a time. That changes no bit of a finite result.
 */
#include "attention.h"

enum { TASK_ROWS = 512, SCORE_ROWS = 24 }; /* a task's last block of scores has up to MOST_SCORE_ROWS */
enum { MOST_STRIDED_ROWS = 64 };           /* more rows than these read a copy of the values */
enum { SKIPPED_BLOCK = 512 };              /* of ASH_HIDING_SKIP */
enum { TILE_WORK = 1 << 22 };              /* about how many multiplications a tile of several tasks has */

/* A tile's scratch, in floats: the arrays of task_state. */
#define SCRATCH(depth, value_depth)                                                            \
  ((TASK_ROWS + KEY_BLOCK) * (round_up(depth, ASH_PANEL) + round_up(value_depth, ASH_PANEL)) + \
   TASK_ROWS * (ASH_PANEL + 1) + ASH_PANEL + MOST_SCORE_ROWS * KEY_BLOCK)

typedef struct plan {
  const ash_attention_args *args;
  int64_t group, head_blocks, query_blocks, most_queries;
  int64_t tasks, tiles;
  int64_t query_stride, output_stride; /* of the rows in the scratch */
  float score_scales[MOST_SCORE_ROWS];
} plan;

typedef struct task_state {
  const plan *plan;
  int64_t sequence, head; /* the first head */
  int64_t heads, rows;
  int64_t first_query; /* counted from the start of the sequence */
  int64_t origin;      /* where the sequence starts among packed rows */
  int64_t all_keys, reads_hidden_keys;
  const float *query;       /* the task's first */
  int64_t query_stride;     /* from row to row */
  const float *key, *value; /* the sequence's first */
  float *queries, *outputs, *scores, *keys, *values;
  running_softmax softmax;
} task_state;

/* How many keys of a block this row may see. */
static int64_t visible_keys(const task_state *t, int64_t row, span keys) {
  const ash_attention_args *args = t->plan->args;
  if (!args->causal) return keys.length;
  return max(0, min(keys.length, t->first_query + row / t->heads + args->causal_offset + 1 - keys.start));
}

/* How many keys of a block the model's own formula multiplies for this row. */
static int64_t reachable_keys(const task_state *t, int64_t row, span keys) {
  if (t->plan->args->hiding != ASH_HIDING_SKIP) return keys.length;
  const int64_t end = round_up(visible_keys(t, row, (span){0, t->all_keys}), SKIPPED_BLOCK);
  return max(0, min(keys.length, end - keys.start));
}

static int64_t keys_read(const task_state *t, int64_t row, span keys) {
  return t->reads_hidden_keys ? reachable_keys(t, row, keys) : visible_keys(t, row, keys);
}

/* Whether the sum of the squares is finite, scaled or not. The product of two such rows is then finite too. */
static int is_moderate(const float *row, int64_t stride, int64_t rows, int64_t length, float scale) {
  vec total = {0};
  for (int64_t i = 0; i < rows; i++, row += stride) {
    vec sum = {0};
    int64_t j = 0;
    NO_UNROLL for (; j + LANES <= length; j += LANES) sum = vec_fma(vec_load(row + j), vec_load(row + j), sum);
    if (j < length) sum = vec_fma(vec_load_first(row + j, length - j), vec_load_first(row + j, length - j), sum);
    total += sum;
  }
  return vec_sum_of_lanes(total) * scale * scale < __builtin_inff();
}

static int must_read_hidden_keys(const task_state *t) {
  const ash_attention_args *args = t->plan->args;
  const span all = {0, t->all_keys};
  const int64_t first = visible_keys(t, 0, all), count = reachable_keys(t, t->rows - 1, all) - first;
  if (count == 0) return 0;
  const int64_t key_stride = args->key.row_stride, value_stride = args->value.row_stride;
  if (!is_moderate(t->value + first * value_stride, value_stride, count, args->value_depth, 1)) return 1;
  if (args->hiding != ASH_HIDING_ADD) return 0;
  return !is_moderate(t->key + first * key_stride, key_stride, count, args->depth, 1) ||
         !is_moderate(t->query, t->query_stride, t->rows, args->depth, args->scale);
}

/* For the only row of scores. */
static void hide_read_keys(const task_state *t, int64_t row, span keys) {
  const int adds = t->plan->args->hiding == ASH_HIDING_ADD;
  const int64_t end = keys_read(t, row, keys);
  for (int64_t j = visible_keys(t, row, keys); j < end; j++) {
    t->scores[j] = adds ? t->scores[j] + NEGATIVE_INFINITY : NEGATIVE_INFINITY;
  }
}

static void hide_unread_keys(const task_state *t, span rows, span keys, int64_t width) {
  const int64_t causal = t->plan->args->causal;
  int64_t visible = keys_read(t, rows.start, keys);
  float *scores = t->scores;
  for (int64_t i = 0; i < rows.length && visible < width; i++, scores += KEY_BLOCK) {
    if (causal) visible = keys_read(t, rows.start + i, keys);
    NO_UNROLL for (int64_t j = visible & -LANES; j < width; j += LANES) {
      const vec_i32 seen = LANE_NUMBERS < (int32_t)(visible - j);
      /* Settled, since it would otherwise become a masked store, which is slow on AMD processors. */
      vec_store(scores + j, vec_settle(vec_select(seen, vec_load(scores + j), vec_splat(NEGATIVE_INFINITY))));
    }
  }
}

static void add_bias(const task_state *t, span rows, span keys) {
  const ash_attention_args *args = t->plan->args;
  for (int64_t i = 0; i < min(t->heads, rows.length); i++) {
    const int64_t row = rows.start + i;
    args->bias(args->context, t->scores + i * KEY_BLOCK, t->heads * KEY_BLOCK,
               t->sequence * args->heads + t->head + row % t->heads, t->first_query + row / t->heads,
               divide_up(rows.length - i, t->heads), keys.start, keys.length);
  }
}

/* Zeros, but NaN in each column where a value is not finite. */
static void weigh_by_zeros(const task_state *t, float *output) {
  const ash_attention_args *args = t->plan->args;
  fill_floats(output, 0, args->value_depth);
  for (int64_t key = 0; key < t->all_keys; key++) {
    const float *value = t->value + key * args->value.row_stride;
    for (int64_t j = 0; j < args->value_depth; j++) output[j] += 0 * value[j];
  }
}

static void finish_rows(const task_state *t, span rows, float *outputs, const float *scales) {
  const ash_attention_args *args = t->plan->args;
  const int64_t stride = t->plan->output_stride;
  for (int64_t i = 0; args->zeroed_rows == ASH_ZEROED_NAN && i < rows.length; i++) {
    if (scales[i] != scales[i]) weigh_by_zeros(t, outputs + i * stride);
  }
  const int64_t batch = args->offsets ? t->head : t->sequence * args->heads + t->head;
  for (int64_t i = 0; i < min(t->heads, rows.length); i++) {
    const int64_t row = rows.start + i;
    args->epilogue(args->context, outputs + i * stride, t->heads * stride, batch + row % t->heads,
                   t->origin + t->first_query + row / t->heads, divide_up(rows.length - i, t->heads), 0,
                   args->value_depth);
  }
}

static void attend_to_block(const task_state *t, span keys, lookahead *ahead) {
  const plan *p = t->plan;
  const ash_attention_args *args = p->args;
  const float *key = t->key + keys.start * args->key.row_stride;
  const float *value = t->value + keys.start * args->value.row_stride;
  const int zeroes_hidden = args->zeroed_rows != ASH_ZEROED_NONE || t->all_keys == 0;
  float factors[MOST_SCORE_ROWS + LANES], scales[MOST_SCORE_ROWS + LANES];
  head_product scores = {
      .a_stride = t->query_stride,
      .b = t->keys,
      .b_stride = ASH_PANEL,
      .b_panel_stride = args->depth * ASH_PANEL,
      .scales = p->score_scales,
      .c = t->scores,
      .c_stride = KEY_BLOCK,
      .depth = args->depth,
  };
  head_product outputs = {
      .a = t->scores,
      .a_stride = KEY_BLOCK,
      .b = value,
      .b_stride = args->value.row_stride,
      .b_panel_stride = ASH_PANEL,
      .factors = keys.start > 0 ? factors : 0,
      .c_stride = p->output_stride,
      .vectors = divide_up(args->value_depth, LANES),
  };
  ash_transpose_keys(t->keys, key, args->key.row_stride, keys.length, args->depth);
  if (t->rows > MOST_STRIDED_ROWS || args->value_depth % LANES) {
    ash_pack_panels(t->values, value, keys.length, args->value_depth, args->value.row_stride, 1);
    outputs.b = t->values;
    outputs.b_stride = ASH_PANEL;
    outputs.b_panel_stride = keys.length * ASH_PANEL;
  }

  for (span rows = {0}; (rows.start += rows.length) < t->rows;) {
    const int64_t left = t->rows - rows.start;
    rows.length = t->reads_hidden_keys ? 1 : left <= MOST_SCORE_ROWS ? left : SCORE_ROWS;
    const int64_t unread = keys_read(t, rows.start + rows.length - 1, (span){0, t->all_keys}) - keys.start;
    if (unread <= 0 && keys.start > 0) continue;
    const int64_t visible = min(unread, KEY_BLOCK);
    const running_softmax softmax = {t->softmax.highest + rows.start, t->softmax.totals + rows.start};

    scores.a = t->query + rows.start * t->query_stride;
    scores.rows = outputs.rows = rows.length;
    scores.vectors = divide_up(visible, LANES);
    ash_multiply_head(&scores, ahead);
    if (args->bias && visible > 0) add_bias(t, rows, (span){keys.start, visible});
    if (t->reads_hidden_keys) hide_read_keys(t, rows.start, keys);
    hide_unread_keys(t, rows, keys, scores.vectors * LANES);
    ash_weigh_scores(t->scores, rows.length, scores.vectors, softmax, keys.start > 0, factors);

    const int is_last = unread <= KEY_BLOCK;
    if (is_last) ash_normalizing_scales(scales, rows.length, softmax, zeroes_hidden ? 0 : __builtin_inff());
    outputs.scales = is_last ? scales : 0;
    outputs.c = t->all_keys <= KEY_BLOCK ? t->outputs : t->outputs + rows.start * p->output_stride;
    outputs.depth = visible;
    ash_multiply_head(&outputs, ahead);
    if (is_last) finish_rows(t, rows, outputs.c, scales);
  }
}

/* Makes the task's rows evenly spaced, which takes a copy if it has several heads and several queries. */
static void arrange_queries(task_state *t) {
  const ash_attention_args *args = t->plan->args;
  const int64_t heads = t->heads, rows = t->rows, depth = args->depth, row_stride = args->query.row_stride;
  t->query_stride = heads == 1 ? row_stride : args->query.head_stride;
  if (heads == 1 || rows == heads) return;
  const int64_t stride = t->query_stride = t->plan->query_stride;
  for (int64_t head = 0; head < heads; head++) {
    const float *query = t->query + head * args->query.head_stride;
    for (int64_t row = head; row < rows; row += heads, query += row_stride) {
      copy_floats(t->queries + row * stride, query, depth);
    }
  }
  t->query = t->queries;
}

ASH_INLINE const float *head_start(const ash_heads *tensor, int64_t batch, int64_t head, int64_t row) {
  return tensor->data + batch * tensor->batch_stride + head * tensor->head_stride + row * tensor->row_stride;
}

/* A task may have no rows: blocks are counted for the longest sequence, so a shorter one leaves some idle. */
static task_state task_at(const plan *p, int64_t task, float *scratch) {
  const ash_attention_args *args = p->args;
  const int64_t query_block = task % p->query_blocks, head_block = task / p->query_blocks % p->head_blocks;
  const int64_t key_head = task / p->query_blocks / p->head_blocks % args->key_heads;
  const int64_t sequence = task / p->query_blocks / p->head_blocks / args->key_heads;
  const int64_t batch = args->offsets ? 0 : sequence, origin = args->offsets ? args->offsets[sequence] : 0;
  const int64_t all_queries = args->offsets ? args->offsets[sequence + 1] - origin : args->queries;
  const int64_t blocks = args->offsets ? divide_up(all_queries, p->most_queries) : p->query_blocks;
  const span queries = query_block < blocks ? even_share(all_queries, blocks, query_block) : (span){0};
  const span heads = even_share(p->group, p->head_blocks, head_block);
  const int64_t head = key_head * p->group + heads.start;

  task_state t = {
      .plan = p,
      .sequence = sequence,
      .head = head,
      .heads = heads.length,
      .rows = heads.length * queries.length,
      .first_query = queries.start,
      .origin = origin,
      .all_keys = args->offsets ? all_queries : args->keys,
      .query = head_start(&args->query, batch, head, origin + queries.start),
      .key = head_start(&args->key, batch, key_head, origin),
      .value = head_start(&args->value, batch, key_head, origin),
      .queries = scratch,
  };
  t.outputs = t.queries + TASK_ROWS * p->query_stride;
  t.softmax.totals = (vec *)(t.outputs + TASK_ROWS * p->output_stride);
  t.softmax.highest = (float *)t.softmax.totals + TASK_ROWS * ASH_PANEL;
  t.scores = t.softmax.highest + TASK_ROWS + ASH_PANEL;
  t.keys = t.scores + MOST_SCORE_ROWS * KEY_BLOCK;
  t.values = t.keys + KEY_BLOCK * p->query_stride;
  return t;
}

/* Lists what a task reads for the block of keys that starts at `key`, in the order in which it does. */
static lookahead look_ahead(upcoming_rows tensors[3], const task_state *t, int64_t key) {
  const ash_attention_args *args = t->plan->args;
  if (t->rows == 0) return (lookahead){0};
  const int64_t count = min(KEY_BLOCK, t->all_keys - key);
  const int64_t key_stride = args->key.row_stride, value_stride = args->value.row_stride;
  tensors[0] = (upcoming_rows){t->key + key * key_stride, key_stride, args->depth, count};
  tensors[1] = (upcoming_rows){t->value + key * value_stride, value_stride, args->value_depth, count};
  tensors[2] = (upcoming_rows){t->query, args->query.row_stride, args->depth, t->rows / t->heads};
  return (lookahead){tensors, tensors + (key == 0 ? 3 : 2)};
}

static void run_task(task_state *t, const task_state *next) {
  arrange_queries(t);
  t->reads_hidden_keys = must_read_hidden_keys(t);
  const int64_t keys = keys_read(t, t->rows - 1, (span){0, t->all_keys});
  int64_t key = 0;
  do { /* The first block starts the sums, even if it is empty. */
    const span block = {key, min(KEY_BLOCK, keys - key)};
    key += KEY_BLOCK;
    upcoming_rows tensors[3];
    lookahead ahead = key < keys ? look_ahead(tensors, t, key) : look_ahead(tensors, next, 0);
    attend_to_block(t, block, &ahead);
  } while (key < keys);
}

/* A tile takes several small tasks, so that each can fetch the operands of the next. */
static void attend_tile(const void *context, int64_t tile, float *scratch) {
  const plan *p = context;
  const span tasks = even_share(p->tasks, p->tiles, tile);
  task_state next = task_at(p, tasks.start, scratch);
  for (int64_t i = 1; i <= tasks.length; i++) {
    task_state t = next;
    if (i < tasks.length) {
      next = task_at(p, tasks.start + i, scratch);
    } else {
      next.rows = 0;
    }
    if (t.rows > 0) run_task(&t, &next);
  }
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

static void cut(const void *context, int64_t phase, int64_t threads, ash_tiling *tiling) {
  const ash_attention_args *args = context;
  const int64_t sequences = args->offsets ? args->sequences : args->batch, longest = longest_sequence(args);
  (void)phase;
  if (sequences == 0 || longest == 0 || args->heads == 0 || args->value_depth == 0) return;

  plan p = {
      .args = args,
      .group = args->heads / args->key_heads,
      .query_stride = round_up(args->depth, ASH_PANEL),
      .output_stride = round_up(args->value_depth, ASH_PANEL),
  };
  p.head_blocks = divide_up(p.group, SCORE_ROWS);
  p.most_queries = TASK_ROWS / divide_up(p.group, p.head_blocks);
  p.query_blocks = divide_up(longest, p.most_queries);

  const int64_t groups = sequences * args->key_heads;
  while (threads > 1 && !args->offsets) {
    const int64_t tasks = groups * p.head_blocks * p.query_blocks;
    if (tasks >= 4 * threads || tasks % threads == 0) break;
    if (longest * p.group / p.query_blocks >= SCORE_ROWS && p.query_blocks < longest) {
      p.query_blocks++;
    } else if (p.head_blocks < p.group && tasks < threads) { /* each block of heads copies the keys anew */
      p.head_blocks++;
    } else {
      break;
    }
  }
  fill_floats(p.score_scales, args->scale, MOST_SCORE_ROWS);
  p.tasks = groups * p.head_blocks * p.query_blocks;
  const double shares = work(args) / TILE_WORK;
  const int64_t wanted = max(shares < p.tasks ? (int64_t)shares : p.tasks, threads > 1 ? 4 * threads : 1);
  p.tiles = min(p.tasks, round_up(wanted, threads));
  *PLAN_IN(tiling, plan) = p;
  tiling->tile = attend_tile;
  tiling->tiles = p.tiles;
}

const ash_kernel ash_attention = {work, cut};
