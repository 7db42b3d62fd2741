/* Makes plain panels at run time, from operands that arrive then or from narrow weights. */
#include "weights.h"

/* For `count` columns whose elements are adjacent. Returns how many rows it has filled. */
static int64_t transpose_columns(float *target, const float *source, int64_t depth, int64_t count, int64_t stride) {
  const float *columns[LANES];
  ASH_UNROLL for (int j = 0; j < LANES; j++) columns[j] = source + min(j, count - 1) * stride;
  int64_t k = 0;
  NO_UNROLL for (; k + 4 <= depth; k += 4) {
    if (k % ASH_PANEL == 0) {
      ASH_UNROLL for (int j = 0; j < LANES; j++) __builtin_prefetch(columns[j] + LANES * stride + k);
    }
    vec rows[4];
    vec_load_transposed(rows, columns, k);
    ASH_UNROLL for (int i = 0; i < 4; i++) vec_store(target + (k + i) * ASH_PANEL, rows[i]);
  }
  return k;
}

void ash_pack_panels(float *panels, const float *source, int64_t depth, int64_t columns, int64_t depth_stride,
                     int64_t column_stride) {
  const int64_t copied = column_stride == 1 ? columns / ASH_PANEL * ASH_PANEL : 0;
  for (int64_t k = 0; k < depth && copied; k++) {
    NO_UNROLL for (int64_t column = 0; column < copied; column += ASH_PANEL) {
      const float *from = source + k * depth_stride + column;
      __builtin_prefetch(from + ROWS_AHEAD * depth_stride);
      ASH_UNROLL for (int j = 0; j < ASH_PANEL; j += LANES) {
        vec_store(panels + column * depth + k * ASH_PANEL + j, vec_load(from + j));
      }
    }
  }
  for (int64_t column = copied; column < round_up(columns, ASH_PANEL); column += LANES) {
    float *target = panels + column / ASH_PANEL * depth * ASH_PANEL + column % ASH_PANEL;
    const float *from = source + column * column_stride;
    const int64_t count = min(columns - column, LANES);
    int64_t k = 0;
    if (column_stride == 1) {
      for (; k < depth; k++) vec_store(target + k * ASH_PANEL, vec_load_first(from + k * depth_stride, count));
    } else if (depth_stride == 1 && count > 0) {
      k = transpose_columns(target, from, depth, count, column_stride);
    }
    for (; k < depth; k++) {
      vec_store(target + k * ASH_PANEL, (vec){0});
      for (int64_t j = 0; j < count; j++) target[k * ASH_PANEL + j] = from[k * depth_stride + j * column_stride];
    }
  }
}

/* `format` is a constant. */
ASH_INLINE void widen_rows(float *restrict target, const char *rows, int64_t depth, int format) {
  for (int64_t k = 0; k < depth; k++) {
    ASH_UNROLL for (int j = 0; j < PANEL_VECTORS; j++) {
      vec_store(target + k * ASH_PANEL + j * LANES, load_weights(rows + k * row_bytes(format), j, format));
    }
  }
}

void ash_widen_panel(float *target, const char *panel, int64_t depth, int64_t format, const uint8_t *codes) {
  if (format == ASH_BF16) {
    widen_rows(target, panel, depth, ASH_BF16);
  } else if (format == ASH_F16) {
    widen_rows(target, panel, depth, ASH_F16);
  } else {
    const vec_u8 table = vec_load_table(codes);
    for (int64_t k = 0; k < depth; k += 2, panel += ASH_CODED_BLOCK) {
      vec rows[2][PANEL_VECTORS];
      decode_rows(rows, panel, table);
      ASH_UNROLL for (int j = 0; j < 2 * PANEL_VECTORS; j++) {
        vec_store(target + k * ASH_PANEL + j * LANES, rows[j / PANEL_VECTORS][j % PANEL_VECTORS]);
      }
    }
  }
}

/* `bits` is a constant. */
ASH_INLINE void widen_scaled(float *restrict target, const char *data, int64_t panel, span depth, int bits) {
  const int64_t block_depth = ((const ash_scaled_header *)data)->block_depth, end = depth.start + depth.length;
  ash_scaled_block at = ash_find_scaled(data, bits, panel, depth.start);
  for (int64_t k = depth.start, next = k - k % block_depth + block_depth; k < end; next += block_depth) {
    NO_UNROLL for (; k < min(next, end); k += 32 / bits, at.word += ASH_PANEL, target += 32 / bits * ASH_PANEL) {
      __builtin_prefetch(at.word + ROWS_AHEAD * ASH_PANEL);
      ASH_UNROLL for (int j = 0; j < ASH_PANEL; j += LANES) {
        const vec scales = vec_load(at.scales + j), zeros = vec_load(at.zeros + j);
        const vec_u32 words = (vec_u32)vec_load(at.word + j);
        ASH_UNROLL for (int row = 0; row < 32 / bits; row++) {
          const vec levels = __builtin_convertvector((vec_i32)(words >> row * bits & ((1 << bits) - 1)), vec);
          vec_store(target + row * ASH_PANEL + j, (levels - zeros) * scales);
        }
      }
    }
    at.scales += ASH_PANEL;
    at.zeros += ((const ash_scaled_header *)data)->zeros_stride;
  }
}

void ash_widen_scaled(float *target, const ash_matrix *b, int64_t panel, span depth) {
  if (b->format == ASH_SCALED_4) {
    widen_scaled(target, b->data, panel, depth, 4);
  } else {
    widen_scaled(target, b->data, panel, depth, 8);
  }
}
