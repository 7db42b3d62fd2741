/* Products that run faster on a rearranged copy of their left-hand side. */
#include "internal.h"

enum { EXCHANGED_ROWS = 4 * ASH_PANEL };

/* Exchanges the two sides, so that rows lie along the lanes. */
void ash_multiply_narrow(const block_product *p, int64_t columns) {
  _Alignas(ASH_ALIGNMENT) float panels[PARTIAL_SUM * EXCHANGED_ROWS], weights[MOST_NARROW_COLUMNS * PARTIAL_SUM];
  _Alignas(ASH_ALIGNMENT) float sums[MOST_NARROW_COLUMNS][BLOCK_ROWS] = {0};
  for (int64_t j = 0; j < columns && p->accumulate; j++) {
    for (int64_t i = 0; i < p->rows; i++) sums[j][i] = p->c[i * p->c_stride + j];
  }
  block_product part = {
      .a = weights,
      .a_stride = PARTIAL_SUM,
      .b = (const char *)panels,
      .format = ASH_F32,
      .c_stride = BLOCK_ROWS,
      .rows = columns,
      .accumulate = 1,
  };
  for (int64_t k = 0; k < p->depth; k += PARTIAL_SUM) {
    part.depth = min(PARTIAL_SUM, p->depth - k);
    part.b_panel_bytes = part.depth * PANEL_ROW_BYTES;
    for (int64_t j = 0; j < columns; j++) {
      for (int64_t i = 0; i < part.depth; i++)
        weights[j * PARTIAL_SUM + i] = ((const float *)p->b)[(k + i) * ASH_PANEL + j];
    }
    for (int64_t row = 0; row < p->rows; row += EXCHANGED_ROWS) {
      const int64_t rows = min(EXCHANGED_ROWS, p->rows - row);
      ash_pack_panels(panels, p->a + row * p->a_stride + k, part.depth, rows, 1, p->a_stride);
      part.c = &sums[0][row];
      part.panels = divide_up(rows, ASH_PANEL);
      ash_multiply_block(&part);
    }
  }
  for (int64_t j = 0; j < columns; j++) {
    for (int64_t i = 0; i < p->rows; i++) p->c[i * p->c_stride + j] = sums[j][i];
  }
}

/* Each row is its least value plus unsigned bytes. One layer of them is enough for a row quantised to 8 bits. */
void ash_multiply_quads(const block_product *p, const int16_t *a, int64_t a_stride, int64_t depth, float *copy) {
  int16_t least[BLOCK_ROWS];
  int32_t widest = 0;
  for (int64_t i = 0; i < p->rows; i++) {
    int16_t low = 0, high = 0;
    for (int64_t k = 0; k < depth; k++) {
      const int16_t value = a[i * a_stride + k];
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    least[i] = low;
    widest = max(widest, high - low);
    for (int64_t panel = 0; panel < p->panels; panel++) {
      const char *column_sums = p->b + (panel + 1) * p->b_panel_bytes - PANEL_ROW_BYTES;
      ASH_UNROLL for (int j = 0; j < ASH_PANEL; j += LANES) {
        const vec_i32 sums = (vec_i32)vec_load(column_sums + j * sizeof(int32_t)) * (int32_t)low;
        vec_store(p->c + i * p->c_stride + panel * ASH_PANEL + j, (vec)sums);
      }
    }
  }

  block_product part = *p;
  part.a = copy;
  part.accumulate = 1;
  for (int64_t k = 0; k < depth; k += 4 * COPIED_DEPTH) {
    const int64_t count = min(4 * COPIED_DEPTH, depth - k);
    part.depth = divide_up(count, 4);
    part.a_stride = round_up(part.depth, ASH_PANEL);
    part.b = p->b + k / 4 * PANEL_ROW_BYTES;
    part.next_b = k + count < depth ? part.b + part.depth * PANEL_ROW_BYTES : p->next_b;
    for (int16_t layer = 0; layer < widest; layer += UINT8_MAX) {
      for (int64_t i = 0; i < p->rows; i++) {
        uint8_t *restrict bytes = (uint8_t *)(copy + i * part.a_stride);
        const int16_t *restrict values = a + i * a_stride + k, base = least[i] + layer;
        for (int64_t j = 0; j < count; j++) {
          const int16_t rest = values[j] - base;
          bytes[j] = rest < 0 ? 0 : rest > UINT8_MAX ? UINT8_MAX : rest;
        }
      }
      ash_multiply_block(&part);
    }
  }
}
