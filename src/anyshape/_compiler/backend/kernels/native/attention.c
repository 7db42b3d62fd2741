/* Attention over fixed blocks of keys with a running softmax, so that scores never outgrow one block.
 *
 * A task takes some queries of some heads that share their keys. Its row r is query r / heads of head r % heads.
 *
 * A causal task leaves out the keys that it hides, unless they hold a NaN or an infinity, which a weight of 0 does not
 * hide. Then it reads them, a row at a time. That changes no bit of a finite result.
 */
#include "internal.h"

/* KEY_BLOCK decides how sums are rounded; the others change no bit. */
enum { KEY_BLOCK = 128, TASK_ROWS = 336, SCORE_ROWS = 24 };
enum { JOINT_ROWS = 4 };
enum { SKIPPED_BLOCK = 512 }; /* of ASH_HIDING_SKIP */

/* A tile's scratch, in floats: the arrays of task_state. */
#define SCRATCH(depth, value_depth)                                                            \
  ((TASK_ROWS + KEY_BLOCK) * (round_up(depth, ASH_PANEL) + round_up(value_depth, ASH_PANEL)) + \
   TASK_ROWS * (ASH_PANEL + 1) + SCORE_ROWS * KEY_BLOCK)

#define NEGATIVE_INFINITY (-__builtin_inff())

typedef struct plan {
  const ash_attention_args *args;
  int64_t group, head_blocks, query_blocks;
  int64_t query_stride, output_stride;
} plan;

typedef struct task_state {
  const plan *plan;
  int64_t batch; /* the callbacks' number for the first head */
  int64_t heads, rows;
  int64_t first_query; /* counted from the start of the sequence */
  int64_t origin;      /* where the sequence starts among packed rows */
  int64_t all_keys, reads_hidden_keys;
  const float *key, *value; /* the sequence's first */
  float *queries, *outputs, *highest, *totals, *scores, *keys, *values;
} task_state;

/* e^x for x <= 0, flushed to 0 where it would be denormal. NaN stays NaN. Each step is taken for all `count` vectors,
 * a constant number, since a processor does not look far enough ahead to overlap whole evaluations. */
ASH_INLINE void exp_of_negatives(vec *x, int count) {
  static const float coefficients[] = {ASH_EXP2_COEFFICIENTS};
  vec shifted[JOINT_ROWS], rest[JOINT_ROWS];
  ASH_UNROLL for (int i = 0; i < count; i++) {
    const vec power = vec_max(vec_splat(-127), x[i] * ASH_LOG2_E);
    shifted[i] = power + ASH_EXPONENT_SHIFTER;
    rest[i] = vec_settle(power - (shifted[i] - ASH_EXPONENT_SHIFTER));
    x[i] = vec_splat(coefficients[0]);
  }
  ASH_UNROLL for (int term = 1; term < 6; term++) {
    ASH_UNROLL for (int i = 0; i < count; i++) x[i] = vec_settle(vec_fma(x[i], rest[i], vec_splat(coefficients[term])));
  }
  ASH_UNROLL for (int i = 0; i < count; i++) x[i] *= (vec)((vec_u32)shifted[i] << 23);
}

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

/* Whether the sum of the squares is finite. The product of two such rows is then finite too. */
static int is_moderate(const float *row, int64_t stride, int64_t rows, int64_t length) {
  vec total = {0};
  for (int64_t i = 0; i < rows; i++, row += stride) {
    vec sum = {0};
    int64_t j = 0;
    NO_UNROLL for (; j + LANES <= length; j += LANES) sum = vec_fma(vec_load(row + j), vec_load(row + j), sum);
    if (j < length) sum = vec_fma(vec_load_first(row + j, length - j), vec_load_first(row + j, length - j), sum);
    total += sum;
  }
  return vec_sum_of_lanes(total) < __builtin_inff();
}

static int must_read_hidden_keys(const task_state *t) {
  const ash_attention_args *args = t->plan->args;
  const span all = {0, t->all_keys};
  const int64_t first = visible_keys(t, 0, all), count = reachable_keys(t, t->rows - 1, all) - first;
  if (count == 0) return 0;
  const int64_t key_stride = args->key.row_stride, value_stride = args->value.row_stride;
  if (!is_moderate(t->value + first * value_stride, value_stride, count, args->value_depth)) return 1;
  if (args->hiding != ASH_HIDING_ADD) return 0;
  return !is_moderate(t->key + first * key_stride, key_stride, count, args->depth) ||
         !is_moderate(t->queries, t->plan->query_stride, t->rows, args->depth);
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
  int64_t visible = 0;
  for (int64_t i = 0; i < rows.length; i++) {
    if (i == 0 || t->plan->args->causal) visible = keys_read(t, rows.start + i, keys);
    float *scores = t->scores + i * KEY_BLOCK;
    for (int64_t j = visible & -LANES; j < width; j += LANES) {
      const vec_i32 seen = LANE_NUMBERS < (int32_t)(visible - j);
      /* Settled, since it would otherwise become a masked store, which is slow on AMD processors. */
      vec_store(scores + j, vec_settle(vec_select(seen, vec_load(scores + j), vec_splat(NEGATIVE_INFINITY))));
    }
  }
}

/* Turns `count` rows of scores, a constant number, into weights. Lanes keep their own totals, so hidden keys at the end
 * add nothing but exact zeros. */
ASH_INLINE void weigh_rows(const task_state *t, float *scores, int64_t row, int64_t width, int continues, int count) {
  const int64_t output_stride = t->plan->output_stride;
  float *highest = t->highest + row, *totals = t->totals + row * ASH_PANEL, *outputs = t->outputs + row * output_stride;
  vec references[JOINT_ROWS], sums[JOINT_ROWS] = {0}, x[JOINT_ROWS];
  ASH_UNROLL for (int i = 0; i < count; i++) x[i] = references[i] = vec_splat(highest[i]);
  NO_UNROLL for (int64_t j = 0; j < width; j += LANES) {
    ASH_UNROLL for (int i = 0; i < count; i++) {
      references[i] = vec_max(vec_load(scores + i * KEY_BLOCK + j), references[i]);
    }
  }
  ASH_UNROLL for (int i = 0; i < count; i++) {
    highest[i] = vec_max_of_lanes(references[i]);
    references[i] = vec_splat(highest[i] == NEGATIVE_INFINITY ? 0 : highest[i]);
    x[i] -= references[i];
  }
  if (continues) {
    exp_of_negatives(x, count);
    ASH_UNROLL for (int i = 0; i < count; i++) sums[i] = vec_load(totals + i * ASH_PANEL) * x[i];
    NO_UNROLL for (float *output = outputs; output < outputs + output_stride; output += LANES) {
      ASH_UNROLL for (int i = 0; i < count; i++) {
        vec_store(output + i * output_stride, vec_load(output + i * output_stride) * x[i]);
      }
    }
  }
  NO_UNROLL for (int64_t j = 0; j < width; j += LANES) {
    ASH_UNROLL for (int i = 0; i < count; i++) x[i] = vec_load(scores + i * KEY_BLOCK + j) - references[i];
    exp_of_negatives(x, count);
    ASH_UNROLL for (int i = 0; i < count; i++) {
      vec_store(scores + i * KEY_BLOCK + j, x[i]);
      sums[i] += x[i];
    }
  }
  ASH_UNROLL for (int i = 0; i < count; i++) vec_store(totals + i * ASH_PANEL, sums[i]);
}

static void weigh_scores(const task_state *t, span rows, span keys, int64_t width) {
  if (t->reads_hidden_keys) hide_read_keys(t, rows.start, keys);
  hide_unread_keys(t, rows, keys, width);
  int64_t i = 0;
  for (; i + JOINT_ROWS <= rows.length; i += JOINT_ROWS) {
    weigh_rows(t, t->scores + i * KEY_BLOCK, rows.start + i, width, keys.start > 0, JOINT_ROWS);
  }
  for (; i < rows.length; i++) weigh_rows(t, t->scores + i * KEY_BLOCK, rows.start + i, width, keys.start > 0, 1);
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

static void attend_to_block(const task_state *t, span keys) {
  const plan *p = t->plan;
  const ash_attention_args *args = p->args;
  const float *key = t->key + keys.start * args->key.row_stride;
  const float *value = t->value + keys.start * args->value.row_stride;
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

  for (span rows = {0}; (rows.start += rows.length) < t->rows;) {
    /* Whole tiles, except that the last part is not left with too few rows to keep a tile busy. */
    const int64_t left = t->rows - rows.start;
    rows.length = left <= SCORE_ROWS ? left : left < SCORE_ROWS + SCORE_ROWS / 2 ? SCORE_ROWS / 2 : SCORE_ROWS;
    if (t->reads_hidden_keys) rows.length = 1;
    const int64_t visible = keys_read(t, rows.start + rows.length - 1, keys);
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
  const int64_t stride = t->plan->query_stride, row_stride = args->query.row_stride;
  for (int64_t head = 0; head < t->heads; head++) {
    const float *query = first + head * args->query.head_stride;
    for (int64_t row = head; row < t->rows; row += t->heads, query += row_stride) {
      float *target = t->queries + row * stride;
      int64_t j = 0;
      NO_UNROLL for (; j + LANES <= depth; j += LANES) {
        __builtin_prefetch(query + ROWS_AHEAD * row_stride + j);
        vec_store(target + j, vec_load(query + j) * scale);
      }
      if (j < depth) vec_store(target + j, vec_load_first(query + j, depth - j) * scale);
    }
  }
  fill_floats(t->highest, NEGATIVE_INFINITY, t->rows);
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

static void finish_rows(const task_state *t) {
  const ash_attention_args *args = t->plan->args;
  const int64_t stride = t->plan->output_stride;
  for (int64_t row = 0; row < t->rows; row++) {
    float *output = t->outputs + row * stride;
    const float total = vec_sum_of_lanes(vec_load(t->totals + row * ASH_PANEL));
    if (total != total && args->zeroed_rows == ASH_ZEROED_NAN) {
      weigh_by_zeros(t, output);
      continue;
    }
    const float factor = total == 0 && (args->zeroed_rows != ASH_ZEROED_NONE || t->all_keys == 0) ? 0 : 1 / total;
    NO_UNROLL for (int64_t j = 0; j < stride; j += LANES) vec_store(output + j, vec_load(output + j) * factor);
  }
  for (int64_t head = 0; head < t->heads; head++) {
    args->epilogue(args->context, t->outputs + head * stride, t->heads * stride, t->batch + head,
                   t->origin + t->first_query, t->rows / t->heads, 0, args->value_depth);
  }
}

ASH_INLINE const float *head_start(const ash_heads *tensor, int64_t batch, int64_t head, int64_t row) {
  return tensor->data + batch * tensor->batch_stride + head * tensor->head_stride + row * tensor->row_stride;
}

static void attend_tile(const void *context, int64_t task, float *scratch) {
  const plan *p = context;
  const ash_attention_args *args = p->args;
  const int64_t query_block = task % p->query_blocks, head_block = task / p->query_blocks % p->head_blocks;
  const int64_t key_head = task / p->query_blocks / p->head_blocks % args->key_heads;
  const int64_t sequence = task / p->query_blocks / p->head_blocks / args->key_heads;
  const int64_t batch = args->offsets ? 0 : sequence, origin = args->offsets ? args->offsets[sequence] : 0;
  const int64_t all_queries = args->offsets ? args->offsets[sequence + 1] - origin : args->queries;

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
      .all_keys = args->offsets ? all_queries : args->keys,
      .key = head_start(&args->key, batch, key_head, origin),
      .value = head_start(&args->value, batch, key_head, origin),
      .queries = scratch,
  };
  t.outputs = t.queries + TASK_ROWS * p->query_stride;
  t.totals = t.outputs + TASK_ROWS * p->output_stride;
  t.highest = t.totals + TASK_ROWS * ASH_PANEL;
  t.scores = t.highest + TASK_ROWS;
  t.keys = t.scores + SCORE_ROWS * KEY_BLOCK;
  t.values = t.keys + KEY_BLOCK * p->query_stride;

  load_queries(&t, head_start(&args->query, batch, head, origin + queries.start));
  t.reads_hidden_keys = must_read_hidden_keys(&t);
  const int64_t keys = keys_read(&t, t.rows - 1, (span){0, t.all_keys});
  int64_t key = 0;
  do { /* The first block starts the sums, even if it is empty. */
    attend_to_block(&t, (span){key, min(KEY_BLOCK, keys - key)});
    key += KEY_BLOCK;
  } while (key < keys);
  finish_rows(&t);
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
  p.query_blocks = divide_up(longest, TASK_ROWS / divide_up(p.group, p.head_blocks));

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
  *PLAN_IN(tiling, plan) = p;
  tiling->tile = attend_tile;
  tiling->tiles = groups * p.head_blocks * p.query_blocks;
}

const ash_kernel ash_attention = {work, cut};
