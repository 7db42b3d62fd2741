/* Brings a task's queries and a block of keys and values into the form that their products take.
 *
 * In int16, an outlier takes no part in the integer product. Its terms are computed in float afterwards, so a NaN or an
 * infinity does what it does without int16.
 */
#include "attention_operands.h"

enum { MOST_STRIDED_ROWS = 64 }; /* more rows than these read a copy of the values */

static void round_queries(operands *o, float *scratch) {
  const int64_t words = WORDS(o->args->depth), value_width = PADDED(o->args->value_depth);
  o->query_levels.words = scratch;
  o->query_levels.scales = scratch += TASK_ROWS * words;
  o->query_levels.starts = (uint32_t *)(scratch += TASK_ROWS);
  o->query_levels.piece_stride = o->queries.count * LANES;
  o->key_words = scratch += TASK_ROWS;
  o->key_levels.words = o->key_panels;
  o->key_levels.starts = scratch += KEY_BLOCK * words;
  o->key_levels.scales = scratch += KEY_BLOCK * words;
  o->value_levels.words = o->value_panels;
  o->value_levels.scales = scratch += KEY_BLOCK;
  o->value_levels.starts = scratch += KEY_BLOCK;
  o->weight_words = scratch += ASH_PANEL * value_width;
  o->block_sums = scratch + WORDS(KEY_BLOCK) * MOST_SCORE_ROWS;
  o->query_outliers = ash_round_queries(&o->query_levels, &o->queries);
}

void ash_take_queries(operands *o, const ash_attention_args *args, head_rows queries, float *scratch) {
  const int64_t depth = args->depth, value_depth = args->value_depth;
  o->args = args;
  o->queries = queries;
  o->key_panels = scratch;
  o->value_panels = o->key_panels + KEY_BLOCK * PADDED(depth);
  o->widened_keys = scratch + BLOCK_SCRATCH(depth, value_depth);
  o->widened_values = o->widened_keys + KEY_BLOCK * PADDED(depth);
  if (args->in_int16) {
    const int has_halves = args->key.is_half || args->value.is_half;
    round_queries(o, scratch + OPERAND_SCRATCH(depth, value_depth, has_halves, 0));
    return;
  }
  fill_floats(o->score_scales, args->scale, MOST_SCORE_ROWS);
  o->scores = (head_product){
      .a_stride = queries.stride,
      .b = o->key_panels,
      .b_stride = ASH_PANEL,
      .b_panel_stride = depth * ASH_PANEL,
      .blend.scales = o->score_scales,
      .c_stride = KEY_BLOCK,
      .depth = depth,
  };
  o->sums = (head_product){
      .a_stride = KEY_BLOCK,
      .c_stride = PADDED(value_depth),
      .vectors = divide_up(value_depth, LANES),
  };
}

static head_rows as_floats(head_rows rows, float *room) {
  if (!rows.is_half) return rows;
  const head_rows widened = {room, PADDED(rows.length), rows.count, rows.length, 0};
  for (int64_t i = 0; i < rows.count; i++, room += widened.stride) {
    const uint16_t *halves = row_at(&rows, i);
    int64_t j = 0;
    for (; j + LANES <= rows.length; j += LANES) vec_store(room + j, vec_load_f16(halves + j));
    NO_UNROLL for (; j < rows.length; j++) room[j] = ash_float_from_half(halves[j]);
  }
  return widened;
}

static int scores_directly(const operands *o) {
  return o->queries.count <= MOST_DIRECT_QUERIES && o->keys.count >= ASH_PANEL && o->keys.length % 4 == 0;
}

void ash_take_keys_and_values(operands *o, head_rows keys, head_rows values) {
  const int is_hurried = o->queries.count <= MOST_HURRIED_ROWS;
  if (o->args->in_int16) {
    o->keys = as_floats(keys, o->widened_keys);
    o->key_outliers = ash_round_keys(&o->key_levels, o->key_words, &o->keys);
    o->values = as_floats(values, o->widened_values);
    o->value_outliers = ash_round_values(&o->value_levels, &o->values);
    return;
  }
  o->keys = keys;
  if (!scores_directly(o)) ash_transpose_keys(o->key_panels, &keys);
  if (!is_hurried || values.length % LANES) values = as_floats(values, o->widened_values);
  const int copies = o->queries.count > MOST_STRIDED_ROWS || values.length % LANES;
  if (copies) ash_pack_panels(o->value_panels, values.first, values.count, values.length, values.stride, 1);
  o->sums.b = copies ? o->value_panels : values.first;
  o->sums.b_is_half = values.is_half;
  o->sums.b_stride = copies ? ASH_PANEL : values.stride;
  o->sums.b_panel_stride = copies ? values.count * ASH_PANEL : ASH_PANEL;
}

static void score_outliers(const operands *o, float *scores, span rows, int64_t keys) {
  for (int64_t i = 0; i < rows.length; i++) {
    const float *query = row_at(&o->queries, rows.start + i);
    for (int64_t j = 0; j < keys; j++) {
      if (o->query_levels.scales[rows.start + i] != 0 && o->key_levels.scales[j] != 0) continue;
      const float *key = row_at(&o->keys, j);
      float sum = 0;
      NO_UNROLL for (int64_t k = 0; k < o->keys.length; k++) sum = ash_fmaf(query[k], key[k], sum);
      scores[i * KEY_BLOCK + j] = sum * o->args->scale;
    }
  }
}

static void score_in_int16(const operands *o, float *scores, span rows, int64_t keys, lookahead *ahead) {
  const row_levels *all = &o->query_levels;
  float scales[MOST_SCORE_ROWS];
  for (int64_t i = 0; i < rows.length; i++) scales[i] = all->scales[rows.start + i] * o->args->scale;
  const level_product product = {
      .a = {all->words + rows.start * LANES, scales, all->starts + rows.start, all->piece_stride},
      .b = &o->key_levels,
      .column_scales = o->key_levels.scales,
      .c = scores,
      .c_stride = KEY_BLOCK,
      .rows = rows.length,
      .panels = divide_up(keys, ASH_PANEL),
      .pieces = o->key_levels.pieces,
  };
  ash_multiply_levels(&product, ahead);
  if (o->query_outliers || o->key_outliers) score_outliers(o, scores, rows, keys);
}

void ash_score(operands *o, float *scores, span rows, int64_t keys, lookahead *ahead) {
  const head_rows queries = some_rows(&o->queries, rows);
  if (o->args->in_int16) {
    score_in_int16(o, scores, rows, keys, ahead);
  } else if (scores_directly(o)) {
    ash_score_directly(scores, &queries, &o->keys, o->args->scale, ahead);
  } else {
    o->scores.a = queries.first;
    o->scores.c = scores;
    o->scores.rows = rows.length;
    o->scores.vectors = divide_up(keys, LANES);
    ash_multiply_head(&o->scores, ahead);
  }
}

static void add_outlying_values(const operands *o, float *sums, const float *weights, int64_t rows, int64_t keys) {
  for (int64_t key = 0; key < keys; key++) {
    const float *value = row_at(&o->values, key);
    for (int64_t i = 0; o->value_levels.scales[key] == 0 && i < rows; i++) {
      float *row = sums + i * PADDED(o->values.length);
      for (int64_t j = 0; j < o->values.length; j++) row[j] = ash_fmaf(weights[i * KEY_BLOCK + key], value[j], row[j]);
    }
  }
}

static void sum_in_int16(const operands *o, float *sums, const float *weights, int64_t rows, int64_t keys,
                         lookahead *ahead) {
  float scales[ROW_ROOM];
  uint32_t starts[MOST_SCORE_ROWS];
  const level_product product = {
      .a = {o->weight_words, scales, starts, rows * LANES},
      .b = &o->value_levels,
      .c = sums,
      .c_stride = PADDED(o->values.length),
      .rows = rows,
      .panels = divide_up(o->values.length, ASH_PANEL),
      .pieces = pieces_of(keys),
  };
  ash_round_weights(&product.a, weights, rows, divide_up(keys, LANES), o->value_levels.scales);
  ash_multiply_levels(&product, ahead);
  if (o->value_outliers) add_outlying_values(o, sums, weights, rows, keys);
}

void ash_sum_values(operands *o, float *so_far, blend blend, const float *weights, int64_t rows, int64_t keys,
                    lookahead *ahead) {
  if (o->args->in_int16) {
    float *sums = blend.old_factors ? o->block_sums : so_far;
    sum_in_int16(o, sums, weights, rows, keys, ahead);
    ash_blend_sums(so_far, blend, sums, rows, PADDED(o->values.length));
    return;
  }
  o->sums.a = weights;
  o->sums.c = so_far;
  o->sums.blend = blend;
  o->sums.rows = rows;
  o->sums.depth = keys;
  ash_multiply_head(&o->sums, ahead);
}
