/* Products with few columns, which run faster on a rearranged copy of their left-hand side. */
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
