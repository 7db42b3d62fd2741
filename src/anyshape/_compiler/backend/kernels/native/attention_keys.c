/* Keys lie in rows, but the lanes of a vector of scores are keys. So they are transposed: into a copy, or in
 * registers on the way to their product. */
#include "attention.h"

/* Lane j of steps[i] gets element k + i of keys[j]. */
ASH_INLINE void load_steps(vec steps[4], const void *const keys[LANES], int64_t k, int is_half) {
  if (!is_half) {
    vec_load_transposed(steps, (const float *const *)keys, k);
    return;
  }
  vec x[4];
  ASH_UNROLL for (int i = 0; i < 4; i++) {
    VECTOR_OF(uint64_t, LANES / 4) halves;
    ASH_UNROLL for (int j = 0; j < LANES / 4; j++) {
      uint64_t four;
      __builtin_memcpy(&four, (const uint16_t *)keys[i + 4 * j] + k, sizeof four);
      halves[j] = four;
    }
    x[i] = vec_settle(vec_load_f16(&halves));
  }
  vec_transpose_fours(steps, x);
}

/* For LANES keys, and as many `steps` of k as the constant says. */
ASH_INLINE void transpose_steps(float *target, const void *const keys[LANES], int64_t k, int steps, int is_half) {
  ASH_UNROLL for (int step = 0; step < steps; step += 4) {
    vec rows[4];
    load_steps(rows, keys, k + step, is_half);
    ASH_UNROLL for (int i = 0; i < 4; i++) vec_store(target + (k + step + i) * ASH_PANEL, rows[i]);
  }
}

ASH_INLINE void transpose_keys(float *panels, head_rows keys, int is_half) {
  const int64_t depth = keys.length, last = keys.count - 1;
  keys.is_half = is_half;
  for (int64_t first = 0; first <= last; first += LANES) {
    float *target = panels + first / ASH_PANEL * depth * ASH_PANEL + first % ASH_PANEL;
    const void *rows[LANES];
    ASH_UNROLL for (int j = 0; j < LANES; j++) rows[j] = row_at(&keys, min(first + j, last));
    int64_t k = 0;
    NO_UNROLL for (; k + 16 <= depth; k += 16) transpose_steps(target, rows, k, 16, is_half);
    NO_UNROLL for (; k + 4 <= depth; k += 4) transpose_steps(target, rows, k, 4, is_half);
    NO_UNROLL for (; k < depth; k++) {
      for (int j = 0; j < LANES; j++) target[k * ASH_PANEL + j] = element_at(&keys, min(first + j, last), k);
    }
  }
}

void ash_transpose_keys(float *panels, const head_rows *keys) {
  if (keys->is_half) {
    transpose_keys(panels, *keys, 1);
  } else {
    transpose_keys(panels, *keys, 0);
  }
}

/* For four steps of a panel, and half as many for halves. That is more than they read, since the values' product is
 * quicker. */
enum { FETCHES = 3 };

/* The last two arguments are constants. */
ASH_INLINE void score_panel(float *scores, const head_rows *queries, const char *keys, int64_t key_bytes, float scale,
                            strip ahead, int rows, int is_half) {
  const int64_t query_stride = queries->stride;
  const float *query = queries->first;
  const char *soon = keys + ASH_PANEL * key_bytes; /* the next panel, if keys lie end to end */
  const char *fours[ASH_PANEL / 4];                /* each serves four keys through scaled indexing */
  ASH_UNROLL for (int i = 0; i < ASH_PANEL / 4; i++) fours[i] = keys + 4 * i * key_bytes;
  vec sums[MOST_DIRECT_QUERIES][PANEL_VECTORS] = {0};
  NO_UNROLL for (const float *end = query + queries->length; query < end; query += 4) {
    const int fetches = is_half ? 1 + (uint64_t)(end - query) / 4 % 2 : FETCHES;
    ASH_UNROLL for (int i = 0; i < FETCHES; i++) {
      if (i < fetches) fetch(&ahead);
    }
    ASH_UNROLL for (int i = 0; i < element_bytes(is_half); i++, soon += CACHE_LINE) __builtin_prefetch(soon);
    const void *key[ASH_PANEL];
    vec steps[PANEL_VECTORS][4];
    ASH_UNROLL for (int j = 0; j < ASH_PANEL; j++) key[j] = fours[j / 4] + j % 4 * key_bytes;
    ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) load_steps(steps[j], key + j * LANES, 0, is_half);
    ASH_UNROLL for (int n = 0; n < 4 * rows; n++) {
      const int k = n / rows, i = n % rows;
      const vec left = vec_splat(query[i * query_stride + k]);
      ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
        sums[i][j] = vec_settle(vec_fma(left, steps[j][k], sums[i][j]));
      }
    }
    ASH_UNROLL for (int i = 0; i < ASH_PANEL / 4; i++) {
      fours[i] += 4 * element_bytes(is_half);
      KEEP_IN_REGISTER(fours[i]);
    }
  }
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
      vec_store(scores + i * KEY_BLOCK + j * LANES, scaled(sums[i][j], scale));
    }
  }
}

void ash_score_directly(float *scores, const head_rows *queries, const head_rows *keys, float scale, lookahead *ahead) {
  const int64_t key_bytes = keys->stride * element_bytes(keys->is_half);
  const int64_t fetches = keys->length / (keys->is_half ? 8 : 4) * FETCHES;
  for (int64_t next = 0; next < keys->count; next += ASH_PANEL) {
    const int64_t first = min(next, keys->count - ASH_PANEL); /* the last panel may overlap the one before */
    const strip fetched = next_strip(ahead, fetches, scores);
    ASH_UNROLL for (int form = 0; form < 2 * MOST_DIRECT_QUERIES; form++) {
      const int rows = form / 2 + 1, is_half = form % 2;
      if (rows != queries->count || is_half != keys->is_half) continue;
      score_panel(scores + first, queries, row_at(keys, first), key_bytes, scale, fetched, rows, is_half);
    }
  }
}
