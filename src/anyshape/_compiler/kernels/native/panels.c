/* Packs operands that arrive at run time. */
#include "internal.h"

/* For `count` columns whose elements are adjacent. Returns how many rows it has filled. */
static int64_t transpose_columns(float *target, const float *source, int64_t depth, int64_t count, int64_t stride) {
  int64_t k = 0;
  for (; k + LANES <= depth; k += LANES) {
    vec square[LANES];
    if (count >= LANES) {
      ASH_UNROLL for (int j = 0; j < LANES; j++) square[j] = vec_load(source + j * stride + k);
    } else {
      ASH_UNROLL for (int j = 0; j < LANES; j++) square[j] = j < count ? vec_load(source + j * stride + k) : (vec){0};
    }
    vec_transpose(square);
    ASH_UNROLL for (int i = 0; i < LANES; i++) vec_store(target + (k + i) * ASH_PANEL, square[i]);
  }
  return k;
}

void ash_pack_panels(float *panels, const float *source, int64_t depth, int64_t columns, int64_t depth_stride,
                     int64_t column_stride) {
  for (int64_t column = 0; column < round_up(columns, ASH_PANEL); column += LANES) {
    float *target = panels + column / ASH_PANEL * depth * ASH_PANEL + column % ASH_PANEL;
    const float *from = source + column * column_stride;
    const int64_t count = min(columns - column, LANES);
    int64_t k = 0;
    if (column_stride == 1) {
      for (; k < depth; k++) vec_store(target + k * ASH_PANEL, vec_load_first(from + k * depth_stride, count));
    } else if (depth_stride == 1) {
      k = transpose_columns(target, from, depth, count, column_stride);
    }
    for (; k < depth; k++) {
      vec_store(target + k * ASH_PANEL, (vec){0});
      for (int64_t j = 0; j < count; j++) target[k * ASH_PANEL + j] = from[k * depth_stride + j * column_stride];
    }
  }
}
