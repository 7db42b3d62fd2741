/* The register tiles of attention's products in int16. */
#include "attention_levels.h"
#include "dots.h"

enum { STEPS = LANES == 8 ? 8 : 4 }; /* that are unrolled */

/* `rows` is a constant. */
ASH_INLINE void multiply_tile(const level_product *p, int64_t row, int64_t panel, strip *ahead, int rows) {
  const float *a = p->a.words + row * LANES, *b = p->b->words + panel * p->b->pieces * LANES * ASH_PANEL;
  const int64_t piece_stride = p->a.piece_stride;
  tile_sums sums;
  EACH_VECTOR(j) {
    ASH_UNROLL for (int i = 0; i < rows; i++) sums[i][j] = (vec){0};
  }
  if (NEEDS_CROSS_SUMS && p->pieces > 0) {
    const float *starts = p->b->starts + (panel * p->b->pieces + p->pieces - 1) * ASH_PANEL;
    ASH_UNROLL for (int i = 0; i < rows; i++) {
      EACH_VECTOR(j) sums[i][j] = (vec)((vec_u32)vec_load(starts + j * LANES) + p->a.starts[row + i]);
    }
  }
  NO_UNROLL for (int64_t left = p->pieces; left > 0; left--, a += piece_stride) {
    fetch(ahead);
    NO_UNROLL for (int first = 0; first < LANES; first += STEPS) {
      ASH_UNROLL for (int k = 0; k < STEPS; k += PAIR_STEPS, b += PAIR_STEPS * ASH_PANEL) {
        panel_step steps[PAIR_STEPS];
        ASH_UNROLL for (int n = 0; n < PAIR_STEPS; n++) {
          EACH_VECTOR(j) steps[n][j] = vec_load(b + n * ASH_PANEL + j * LANES);
        }
        add_pair_steps(sums, (const char *)(a + first + k), sizeof(vec), steps, rows);
      }
    }
  }

  const float *column_scales = p->column_scales, *row_scales = p->a.scales + row;
  const int64_t c_stride = p->c_stride;
  float *c = p->c + row * c_stride + panel * ASH_PANEL;
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    EACH_VECTOR(j) sums[i][j] = __builtin_convertvector((vec_i32)sums[i][j], vec);
  }
  if (column_scales) {
    EACH_VECTOR(j) {
      const vec scales = vec_load(column_scales + panel * ASH_PANEL + j * LANES);
      ASH_UNROLL for (int i = 0; i < rows; i++) sums[i][j] *= scales;
    }
  }
  ASH_UNROLL for (int i = 0; i < rows; i++) {
    const float scale = row_scales[i];
    EACH_VECTOR(j) vec_store(c + i * c_stride + j * LANES, sums[i][j] * scale);
  }
}

void ash_multiply_levels(const level_product *product, lookahead *ahead) {
  const level_product p = *product;
  const row_tiles rows = deal_rows(p.rows, PAIR_TILE_ROWS);
  for (int64_t tile = 0, row = 0; tile < rows.tiles; tile++) {
    const int64_t height = rows.short_rows + (tile < rows.tall_tiles);
    strip fetched = next_strip(ahead, p.panels * p.pieces, p.c);
    ASH_UNROLL for (int constant = 1; constant <= PAIR_TILE_ROWS; constant++) {
      if (constant != height) continue;
      NO_UNROLL for (int64_t panel = 0; panel < p.panels; panel++) multiply_tile(&p, row, panel, &fetched, constant);
    }
    row += height;
  }
}
