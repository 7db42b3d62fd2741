/* A task takes its keys block by block, so that scores never outgrow one block. Each block has a softmax of its own,
 * and blocks are merged in order. So it changes no bit who computes a block.
 *
 * A causal task leaves out the keys that it hides, unless they hold a NaN or an infinity, which a weight of 0 does not
 * hide. Then it reads them, a row at a time. That changes no bit of a finite result.
 */
#include "attention_task.h"

enum { SKIPPED_BLOCK = 512 }; /* of ASH_HIDING_SKIP */

/* How many keys of a block this row may see. */
static int64_t visible_keys(const task *t, int64_t row, span keys) {
  const ash_attention_args *args = t->args;
  if (!args->causal) return keys.length;
  return max(0, min(keys.length, t->first_query + row / t->heads + args->causal_offset + 1 - keys.start));
}

/* How many keys of a block the model's own formula multiplies for this row. */
static int64_t reachable_keys(const task *t, int64_t row, span keys) {
  if (t->args->hiding != ASH_HIDING_SKIP) return keys.length;
  const int64_t end = round_up(visible_keys(t, row, (span){0, t->keys.count}), SKIPPED_BLOCK);
  return max(0, min(keys.length, end - keys.start));
}

static int64_t keys_read(const task *t, int64_t row, span keys) {
  return t->reads_hidden_keys ? reachable_keys(t, row, keys) : visible_keys(t, row, keys);
}

static int64_t all_keys_read(const task *t, span rows) {
  return keys_read(t, rows.start + rows.length - 1, (span){0, t->keys.count});
}

/* Whether the sum of the squares is finite, scaled or not. The product of two such rows is then finite too. */
static int is_moderate(head_rows rows, float scale) {
  vec total = {0};
  float rest = 0;
  for (int64_t i = 0; i < rows.count; i++) {
    const void *row = row_at(&rows, i);
    vec sum = {0};
    int64_t j = 0;
    NO_UNROLL for (; j + LANES <= rows.length; j += LANES) {
      const vec x = rows.is_half ? vec_load_f16((const uint16_t *)row + j) : vec_load((const float *)row + j);
      sum = vec_fma(x, x, sum);
    }
    NO_UNROLL for (; j < rows.length; j++) rest += element_at(&rows, i, j) * element_at(&rows, i, j);
    total += sum;
  }
  return (vec_sum_of_lanes(total) + rest) * scale * scale < __builtin_inff();
}

static int must_read_hidden_keys(const task *t, head_rows queries) {
  const span all = {0, t->keys.count};
  const int64_t first = visible_keys(t, 0, all);
  const span hidden = {first, reachable_keys(t, t->rows - 1, all) - first};
  if (hidden.length == 0) return 0;
  if (!is_moderate(some_rows(&t->values, hidden), 1)) return 1;
  if (t->args->hiding != ASH_HIDING_ADD) return 0;
  return !is_moderate(some_rows(&t->keys, hidden), 1) || !is_moderate(queries, t->args->scale);
}

/* For the only row of scores. */
static void hide_read_keys(const task *t, float *scores, int64_t row, span keys) {
  const int adds = t->args->hiding == ASH_HIDING_ADD;
  const int64_t end = keys_read(t, row, keys);
  for (int64_t j = visible_keys(t, row, keys); j < end; j++) {
    scores[j] = adds ? scores[j] + NEGATIVE_INFINITY : NEGATIVE_INFINITY;
  }
}

static void hide_unread_keys(const task *t, float *scores, span rows, span keys, int64_t width) {
  const int64_t causal = t->args->causal;
  int64_t visible = keys_read(t, rows.start, keys);
  for (int64_t i = 0; i < rows.length && visible < width; i++, scores += KEY_BLOCK) {
    if (causal) visible = keys_read(t, rows.start + i, keys);
    NO_UNROLL for (int64_t j = visible & -LANES; j < width; j += LANES) {
      const vec_i32 seen = LANE_NUMBERS < (int32_t)(visible - j);
      /* Settled, since it would otherwise become a masked store, which is slow on AMD processors. */
      vec_store(scores + j, vec_settle(vec_select(seen, vec_load(scores + j), vec_splat(NEGATIVE_INFINITY))));
    }
  }
}

static void add_bias(const task *t, float *scores, span rows, span keys) {
  const ash_attention_args *args = t->args;
  for (int64_t i = 0; i < min(t->heads, rows.length); i++) {
    const int64_t row = rows.start + i;
    args->bias(args->context, scores + i * KEY_BLOCK, t->heads * KEY_BLOCK,
               t->sequence * args->heads + t->head + row % t->heads, t->first_query + row / t->heads,
               divide_up(rows.length - i, t->heads), keys.start, keys.length);
  }
}

/* Zeros, but NaN in each column where a value is not finite. */
static void weigh_by_zeros(const task *t, float *output) {
  fill_floats(output, 0, t->values.length);
  for (int64_t key = 0; key < t->values.count; key++) {
    for (int64_t j = 0; j < t->values.length; j++) output[j] += 0 * element_at(&t->values, key, j);
  }
}

static const float *normalizing_scales(const task *t, const partial *whole, int64_t rows, float scales[ROW_ROOM]) {
  const int zeroes_hidden = t->args->zeroed_rows != ASH_ZEROED_NONE || t->keys.count == 0;
  ash_normalizing_scales(scales, whole, rows, zeroes_hidden ? 0 : __builtin_inff());
  return scales;
}

static void finish_rows(const task *t, span rows, const partial *whole) {
  const ash_attention_args *args = t->args;
  for (int64_t i = 0; args->zeroed_rows == ASH_ZEROED_NAN && i < rows.length; i++) {
    if (whole->totals[i] != whole->totals[i]) weigh_by_zeros(t, whole->sums + i * whole->width);
  }
  const int64_t batch = args->offsets ? t->head : t->sequence * args->heads + t->head;
  for (int64_t i = 0; i < min(t->heads, rows.length); i++) {
    const int64_t row = rows.start + i;
    args->epilogue(args->context, whole->sums + i * whole->width, t->heads * whole->width, batch + row % t->heads,
                   t->origin + t->first_query + row / t->heads, divide_up(rows.length - i, t->heads), 0,
                   args->value_depth);
  }
}

/* The rows that share a block of scores, after those of `rows`. */
static span next_rows(const task *t, span rows) {
  const int64_t start = rows.start + rows.length, left = t->rows - start;
  return (span){start, t->reads_hidden_keys ? 1 : left <= MOST_SCORE_ROWS ? left : SCORE_ROWS};
}

typedef struct workspace {
  operands operands;
  float *scores;
  partial so_far, latest; /* of all rows, and of those of one block of scores */
} workspace;

static void attend_to_block(const task *t, workspace *w, span keys, lookahead *ahead) {
  ash_take_keys_and_values(&w->operands, some_rows(&t->keys, keys), some_rows(&t->values, keys));
  for (span rows = {0}; (rows = next_rows(t, rows)).start < t->rows;) {
    const int64_t unread = all_keys_read(t, rows) - keys.start;
    if (unread <= 0 && keys.start > 0) continue;
    const int64_t visible = min(unread, KEY_BLOCK), vectors = divide_up(visible, LANES);
    ash_score(&w->operands, w->scores, rows, visible, ahead);
    if (t->args->bias && visible > 0) add_bias(t, w->scores, rows, (span){keys.start, visible});
    if (t->reads_hidden_keys) hide_read_keys(t, w->scores, rows.start, keys);
    hide_unread_keys(t, w->scores, rows, keys, vectors * LANES);

    const int is_first = keys.start == 0, is_last = unread <= KEY_BLOCK;
    const int merges = !t->saved.sums && !is_first, finishes = !t->saved.sums && is_last;
    partial own = is_first && is_last ? w->latest : from_row(w->so_far, rows.start);
    if (t->saved.sums) own = from_row(t->saved, keys.start / KEY_BLOCK * t->rows + rows.start);
    ash_weigh_scores(w->scores, rows.length, vectors, merges ? &w->latest : &own);
    float factors[2][ROW_ROOM], scales[ROW_ROOM];
    blend joining = merges ? ash_merge_totals(&own, &w->latest, rows.length, factors) : (blend){0};
    if (finishes) joining.scales = normalizing_scales(t, &own, rows.length, scales);
    ash_sum_values(&w->operands, own.sums, joining, w->scores, rows.length, visible, ahead);
    if (finishes) finish_rows(t, rows, &own);
  }
}

/* The task's rows, evenly spaced. That takes a copy if it has several heads and several queries. */
static head_rows arranged_queries(const task *t, float *room) {
  const int64_t head_stride = t->args->query.head_stride, depth = t->queries.length;
  if (t->heads == 1) return t->queries;
  if (t->rows == t->heads) return (head_rows){t->queries.first, head_stride, t->rows, depth, 0};
  for (int64_t head = 0; head < t->heads; head++) {
    const float *query = (const float *)t->queries.first + head * head_stride;
    for (int64_t row = head; row < t->rows; row += t->heads, query += t->queries.stride) {
      copy_floats(room + row * PADDED(depth), query, depth);
    }
  }
  return (head_rows){room, PADDED(depth), t->rows, depth, 0};
}

static span keys_of_block(int64_t block, int64_t keys) {
  return (span){block * KEY_BLOCK, min(KEY_BLOCK, keys - block * KEY_BLOCK)};
}

static int64_t row_bytes_of(head_rows rows) { return rows.length * element_bytes(rows.is_half); }

static upcoming_rows in_strips(head_rows rows) {
  const strip first = {rows.first, CACHE_LINE, rows.stride * element_bytes(rows.is_half)};
  return (upcoming_rows){first, rows.count, divide_up(row_bytes_of(rows), FETCH_BYTES)};
}

/* Lists what a task reads for a block. The keys and values of a cache are two streams, which memory serves faster side
 * by side than in turn. */
static lookahead look_ahead(upcoming_rows list[3], const task *t, int64_t block) {
  if (t->rows == 0) return (lookahead){0};
  const span part = keys_of_block(block, t->keys.count);
  const head_rows keys = some_rows(&t->keys, part), values = some_rows(&t->values, part);
  upcoming_rows *end = list;
  if (keys.stride == keys.length && values.stride == values.length && row_bytes_of(keys) == row_bytes_of(values)) {
    const strip both = {keys.first, (intptr_t)values.first - (intptr_t)keys.first, CACHE_LINE};
    *end++ = (upcoming_rows){both, divide_up(part.length * row_bytes_of(keys), CACHE_LINE), 1};
  } else {
    *end++ = in_strips(keys);
    *end++ = in_strips(values);
  }
  if (block == t->blocks.start) *end++ = in_strips(t->queries);
  return (lookahead){list, end};
}

/* The first block starts the sums, even if it is empty. */
static int64_t block_count(int64_t keys) { return max(1, divide_up(keys, KEY_BLOCK)); }

void ash_run_task(task *t, const task *next, float *scratch) {
  const int64_t value_depth = t->values.length;
  const head_rows queries = arranged_queries(t, scratch);
  t->reads_hidden_keys = must_read_hidden_keys(t, queries);

  workspace w;
  w.scores = scratch += TASK_ROWS * PADDED(queries.length);
  w.so_far = partial_in(scratch += MOST_SCORE_ROWS * KEY_BLOCK, TASK_ROWS, value_depth);
  w.latest = partial_in(scratch += PARTIAL_SCRATCH(TASK_ROWS, value_depth), MOST_SCORE_ROWS, value_depth);
  ash_take_queries(&w.operands, t->args, queries, scratch + PARTIAL_SCRATCH(MOST_SCORE_ROWS, value_depth));

  const int64_t keys = all_keys_read(t, (span){0, t->rows});
  const int64_t end = min(t->blocks.start + t->blocks.length, block_count(keys));
  for (int64_t block = t->blocks.start; block < end; block++) {
    upcoming_rows list[3];
    const int is_last = block + 1 == end;
    lookahead ahead = look_ahead(list, is_last ? next : t, is_last ? next->blocks.start : block + 1);
    attend_to_block(t, &w, keys_of_block(block, keys), &ahead);
  }
}

void ash_merge_saved_blocks(task *t, float *scratch) {
  t->reads_hidden_keys = must_read_hidden_keys(t, arranged_queries(t, scratch));
  for (span rows = {0}; (rows = next_rows(t, rows)).start < t->rows;) {
    const partial so_far = from_row(t->saved, rows.start);
    const int64_t blocks = block_count(all_keys_read(t, rows));
    float factors[2][ROW_ROOM], scales[ROW_ROOM];
    for (int64_t block = 1; block < blocks; block++) {
      const partial saved = from_row(so_far, block * t->rows);
      const blend joining = ash_merge_totals(&so_far, &saved, rows.length, factors);
      ash_blend_sums(so_far.sums, joining, saved.sums, rows.length, so_far.width);
    }
    const blend scaling = {.scales = normalizing_scales(t, &so_far, rows.length, scales)};
    ash_blend_sums(so_far.sums, scaling, so_far.sums, rows.length, so_far.width);
    finish_rows(t, rows, &so_far);
  }
}
