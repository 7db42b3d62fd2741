/* Attention over fixed blocks of keys with a running softmax, so that scores never outgrow one block.
 *
 * A task takes some queries of some heads that share their keys. Its row r is query r / heads of head r % heads.
 */
#include "internal.h"

/* scratch.py repeats these. KEY_BLOCK decides how sums are rounded; the others change no bit. */
enum { KEY_BLOCK = 128, TASK_ROWS = 192, SCORE_ROWS = 24 };

#define NEGATIVE_INFINITY (-__builtin_inff())

typedef struct plan {
  const ash_attention_args *args;
  int64_t group, head_blocks, query_blocks;
  int64_t query_stride, output_stride, thread_floats;
} plan;

typedef struct task_state {
  const plan *plan;
  int64_t batch;       /* the callbacks' number for the first head */
  int64_t heads, rows;
  int64_t first_query; /* counted from the start of the sequence */
  int64_t origin;      /* where the sequence starts among packed rows */
  float *queries, *outputs, *highest, *totals, *scores, *keys, *values;
} task_state;

/* e^x for x <= 0, flushed to 0 where it would be denormal. NaN stays NaN. */
ASH_INLINE vec exp_of_negative(vec x) {
  static const float coefficients[] = {ASH_EXP2_COEFFICIENTS};
  vec power = vec_max(vec_splat(-127), x * ASH_LOG2_E);
  vec shifted = power + ASH_EXPONENT_SHIFTER, rest = power - (shifted - ASH_EXPONENT_SHIFTER);
  vec mantissa = vec_splat(coefficients[0]);
  ASH_UNROLL for (int i = 1; i < 6; i++) mantissa = vec_fma(mantissa, rest, vec_splat(coefficients[i]));
  return mantissa * (vec)((vec_u32)shifted << 23);
}

/* How many keys of a block this row may see. */
static int64_t visible_keys(const task_state *t, int64_t row, span keys) {
  const ash_attention_args *args = t->plan->args;
  if (!args->causal) return keys.length;
  return max(0, min(keys.length, t->first_query + row / t->heads + args->causal_offset + 1 - keys.start));
}

/* Turns scores into weights. Lanes keep their own totals, so hidden keys at the end add nothing but exact zeros. */
static void weigh_scores(const task_state *t, span rows, span keys, int64_t width) {
  float references[SCORE_ROWS];
  const int64_t output_stride = t->plan->output_stride;
  for (int64_t i = 0; i < rows.length; i++) {
    float *scores = t->scores + i * KEY_BLOCK;
    const int64_t row = rows.start + i, visible = visible_keys(t, row, keys);
    vec highest = vec_splat(t->highest[row]);
    int64_t j = 0;
    for (; j + LANES <= visible; j += LANES) highest = vec_max(vec_load(scores + j), highest);
    for (; j < width; j += LANES) {
      vec_i32 seen = LANE_NUMBERS < (int32_t)(visible - j);
      vec kept = vec_select(seen, vec_load(scores + j), vec_splat(NEGATIVE_INFINITY));
      vec_store(scores + j, kept);
      highest = vec_max(kept, highest);
    }
    references[i] = vec_max_of_lanes(highest);
  }
  for (int64_t i = 0; i < rows.length; i++) {
    const int64_t row = rows.start + i;
    float *scores = t->scores + i * KEY_BLOCK, *output = t->outputs + row * output_stride;
    const float reference = references[i] == NEGATIVE_INFINITY ? 0 : references[i];
    vec total = {0};
    if (keys.start > 0) {
      const vec shrink = exp_of_negative(vec_splat(t->highest[row] - reference));
      total = vec_load(t->totals + row * ASH_PANEL) * shrink;
      for (int64_t j = 0; j < output_stride; j += LANES) vec_store(output + j, vec_load(output + j) * shrink);
    }
    for (int64_t j = 0; j < width; j += LANES) {
      vec weights = exp_of_negative(vec_load(scores + j) - reference);
      vec_store(scores + j, weights);
      total += weights;
    }
    vec_store(t->totals + row * ASH_PANEL, total);
    t->highest[row] = references[i];
  }
}

static void add_bias(const task_state *t, span rows, span keys) {
  const ash_attention_args *args = t->plan->args;
  for (int64_t i = 0; i < min(t->heads, rows.length); i++) {
    const int64_t row = rows.start + i;
    args->bias(args->context, t->scores + i * KEY_BLOCK, t->heads * KEY_BLOCK, t->batch + row % t->heads,
               t->origin + t->first_query + row / t->heads, divide_up(rows.length - i, t->heads),
               t->origin + keys.start, keys.length);
  }
}

static void attend_to_block(const task_state *t, const float *key, const float *value, span keys) {
  const plan *p = t->plan;
  const ash_attention_args *args = p->args;
  block_product scores = {
      .a_stride = p->query_stride,
      .b = (const char *)t->keys,
      .format = ASH_F32,
      .b_panel_bytes = args->depth * PANEL_ROW_BYTES,
      .c = t->scores,
      .c_stride = KEY_BLOCK,
      .depth = args->depth,
  };
  block_product outputs = {
      .a = t->scores,
      .a_stride = KEY_BLOCK,
      .b = (const char *)value,
      .format = ASH_STRIDED,
      .b_row_bytes = args->value.row_stride * (int64_t)sizeof(float),
      .b_panel_bytes = PANEL_ROW_BYTES,
      .c_stride = p->output_stride,
      .panels = p->output_stride / ASH_PANEL,
      .accumulate = keys.start > 0,
  };
  ash_pack_panels(t->keys, key, args->depth, keys.length, 1, args->key.row_stride);
  if (t->rows > SCORE_ROWS || args->value_depth % ASH_PANEL) {
    ash_pack_panels(t->values, value, keys.length, args->value_depth, args->value.row_stride, 1);
    outputs.b = (const char *)t->values;
    outputs.format = ASH_F32;
    outputs.b_panel_bytes = keys.length * PANEL_ROW_BYTES;
  }

  for (int64_t part = 0, parts = divide_up(t->rows, SCORE_ROWS); part < parts; part++) {
    const span rows = even_share(t->rows, parts, part);
    const int64_t visible = visible_keys(t, rows.start + rows.length - 1, keys);
    if (visible == 0 && keys.start > 0) continue;
    scores.a = t->queries + rows.start * p->query_stride;
    scores.rows = outputs.rows = rows.length;
    scores.panels = divide_up(visible, ASH_PANEL);
    ash_multiply_block(&scores);
    if (args->bias && visible > 0) add_bias(t, rows, (span){keys.start, visible});
    weigh_scores(t, rows, keys, round_up(visible, LANES));
    outputs.c = t->outputs + rows.start * p->output_stride;
    outputs.depth = visible;
    ash_multiply_block(&outputs);
  }
}

static void load_queries(const task_state *t, const float *first) {
  const ash_attention_args *args = t->plan->args;
  const int64_t depth = args->depth;
  const float scale = args->scale;
  for (int64_t row = 0; row < t->rows; row++) {
    const float *query = first + row % t->heads * args->query.head_stride + row / t->heads * args->query.row_stride;
    float *target = t->queries + row * t->plan->query_stride;
    for (int64_t j = 0; j < depth; j += LANES) vec_store(target + j, vec_load_first(query + j, depth - j) * scale);
    t->highest[row] = NEGATIVE_INFINITY;
  }
}

static void finish_rows(const task_state *t, int has_keys) {
  const ash_attention_args *args = t->plan->args;
  const int64_t stride = t->plan->output_stride;
  for (int64_t row = 0; row < t->rows; row++) {
    float *output = t->outputs + row * stride;
    const float total = vec_sum_of_lanes(vec_load(t->totals + row * ASH_PANEL));
    const float factor = total == 0 && (args->hidden_rows_are_zero || !has_keys) ? 0 : 1 / total;
    for (int64_t j = 0; j < stride; j += LANES) vec_store(output + j, vec_load(output + j) * factor);
  }
  for (int64_t head = 0; head < t->heads; head++) {
    args->epilogue(args->context, t->outputs + head * stride, t->heads * stride, t->batch + head,
                   t->origin + t->first_query, t->rows / t->heads, 0, args->value_depth);
  }
}

ASH_INLINE const float *head_start(const ash_heads *tensor, int64_t batch, int64_t head, int64_t row) {
  return tensor->data + batch * tensor->batch_stride + head * tensor->head_stride + row * tensor->row_stride;
}

static void attention_task(const void *context, int64_t task, int32_t thread) {
  const plan *p = context;
  const ash_attention_args *args = p->args;
  const int64_t query_block = task % p->query_blocks, head_block = task / p->query_blocks % p->head_blocks;
  const int64_t key_head = task / p->query_blocks / p->head_blocks % args->key_heads;
  const int64_t sequence = task / p->query_blocks / p->head_blocks / args->key_heads;
  const int64_t batch = args->offsets ? 0 : sequence, origin = args->offsets ? args->offsets[sequence] : 0;
  const int64_t all_queries = args->offsets ? args->offsets[sequence + 1] - origin : args->queries;
  const int64_t all_keys = args->offsets ? all_queries : args->keys;

  /* Blocks are counted for the longest sequence, so a shorter one leaves some idle. */
  const int64_t fewest_blocks = divide_up(all_queries, TASK_ROWS / divide_up(p->group, p->head_blocks));
  const int64_t blocks = args->offsets ? fewest_blocks : p->query_blocks;
  if (query_block >= blocks) return;
  const span queries = even_share(all_queries, blocks, query_block);
  const span heads = even_share(p->group, p->head_blocks, head_block);
  const int64_t head = key_head * p->group + heads.start;

  task_state t = {
      .plan = p,
      .batch = batch * args->heads + head,
      .heads = heads.length,
      .rows = heads.length * queries.length,
      .first_query = queries.start,
      .origin = origin,
      .queries = (float *)args->scratch + thread * p->thread_floats,
  };
  t.outputs = t.queries + TASK_ROWS * p->query_stride;
  t.totals = t.outputs + TASK_ROWS * p->output_stride;
  t.highest = t.totals + TASK_ROWS * ASH_PANEL;
  t.scores = t.highest + TASK_ROWS;
  t.keys = t.scores + SCORE_ROWS * KEY_BLOCK;
  t.values = t.keys + KEY_BLOCK * p->query_stride;

  load_queries(&t, head_start(&args->query, batch, head, origin + queries.start));
  const int64_t keys = visible_keys(&t, t.rows - 1, (span){0, all_keys});
  int64_t key = 0;
  do { /* The first block starts the sums, even if it is empty. */
    attend_to_block(&t, head_start(&args->key, batch, key_head, origin + key),
                    head_start(&args->value, batch, key_head, origin + key), (span){key, min(KEY_BLOCK, keys - key)});
    key += KEY_BLOCK;
  } while (key < keys);
  finish_rows(&t, all_keys > 0);
}

void ash_attention(ash_call *call, const ash_attention_args *args) {
  int64_t sequences = args->batch, longest = args->queries;
  if (args->offsets) {
    sequences = args->sequences;
    longest = 0;
    for (int64_t i = 0; i < sequences; i++) longest = max(longest, args->offsets[i + 1] - args->offsets[i]);
  }
  if (sequences == 0 || longest == 0 || args->heads == 0 || args->value_depth == 0) return;

  plan p = {
      .args = args,
      .group = args->heads / args->key_heads,
      .query_stride = round_up(args->depth, ASH_PANEL),
      .output_stride = round_up(args->value_depth, ASH_PANEL),
  };
  p.thread_floats = (TASK_ROWS + KEY_BLOCK) * (p.query_stride + p.output_stride) + TASK_ROWS * (ASH_PANEL + 1) +
                    SCORE_ROWS * KEY_BLOCK;
  p.head_blocks = divide_up(p.group, SCORE_ROWS);
  p.query_blocks = divide_up(longest, TASK_ROWS / divide_up(p.group, p.head_blocks));

  const double pairs = (double)sequences * args->heads * (longest + 4) * ((args->offsets ? longest : args->keys) + 16);
  const int64_t threads = useful_threads(call, pairs * (args->depth + args->value_depth + 32));
  const int64_t groups = sequences * args->key_heads;
  while (threads > 1 && !args->offsets) {
    const int64_t tasks = groups * p.head_blocks * p.query_blocks;
    if (tasks >= 4 * threads || tasks % threads == 0) break;
    if (longest * p.group / p.query_blocks >= SCORE_ROWS && p.query_blocks < longest) {
      p.query_blocks++;
    } else if (p.head_blocks < p.group) {
      p.head_blocks++;
    } else {
      break;
    }
  }
  run_tasks(call, threads, attention_task, &p, groups * p.head_blocks * p.query_blocks);
}
