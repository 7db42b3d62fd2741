/* Products by ASH_W14A14 weights, in seven half-sized products instead of eight (Strassen).
 *
 * The halves are the two rows of a pair, two neighbouring panels, and the first and second half of the depth. With `a`
 * and `b` for the upper row's halves, `c` and `d` for the lower one's, and the weights' factors of ash_formats.h:
 *
 *   part        0      1    2      3      4      5    6
 *   its rows    a + d  a    a + b  b - d  c + d  d    c - a
 *
 * Integer sums are exact, also where they wrap, so a row's partner cancels and changes no bit of it. A row with no
 * partner needs only the first four parts, so few rows read no more weights than a plain product does.
 */
#include "quantized.h"

_Static_assert(2 * (MOST_STRASSEN_ROW_LEVEL + MOST_STRASSEN_WEIGHT_LEVEL) <= INT16_MAX, "dots.h adds two sums of two");

/* Here and below, `parts` is a constant: ASH_FACTORS, or UNPAIRED_PARTS. */
ASH_INLINE void round_parts(const panel_product *p, span tile, const float *a, int64_t a_stride, int parts) {
  const int together = parts == ASH_FACTORS ? 2 : 1;
  const int64_t depth = p->depth, half = ash_half_depth(depth), all_rows = rows_in(p->rows);
  const int64_t first = tile.start / together, height = divide_up(tile.length, together);
  const int64_t part_bytes = all_rows * rounded_row_bytes(ASH_W14A14, half);
  float factors[MOST_GATHERED_ROWS], scales[MOST_GATHERED_ROWS], room[ASH_BLOCK];
  ash_choose_wide_factors(factors, scales, a, a_stride, tile.length, depth, MOST_STRASSEN_ROW_LEVEL, WIDE_NORM);
  for (int64_t i = 0; i < height; i++) {
    /* The levels of a row that is not finite would be out of range, and spoil its partner. So it is read as zeros. */
    const float *rows[2];
    float factor[2] = {0};
    int64_t lengths[2] = {0};
    ASH_UNROLL for (int n = 0; n < together; n++) {
      const int64_t row = min(together * i + n, tile.length - 1);
      rows[n] = a + row * a_stride;
      p->roundings[n * all_rows + first + i].scale = scales[row];
      if (scales[row] == scales[row]) factor[n] = factors[row], lengths[n] = depth;
    }
    const int64_t whole = (together == 2 ? min(lengths[0], lengths[1]) : lengths[0]) - half - ASH_BLOCK;
    char *block = p->levels + first * rounded_row_bytes(ASH_W14A14, half) + i * sizeof(block_levels);
    vec_u32 cross[ASH_FACTORS] = {0};
    NO_UNROLL for (int64_t k = 0; k < half; k += ASH_BLOCK, block += height * sizeof(block_levels)) {
      block_levels x[4] = {0};
      ASH_UNROLL for (int n = 0; n < 2 * together; n++) {
        const int64_t start = k + n % 2 * half;
        const float *numbers = rows[n / 2] + start;
        if (__builtin_expect(k > whole, 0)) numbers = ash_padded_block(room, numbers, lengths[n / 2] - start);
        round_block(&x[n], numbers, factor[n / 2]);
      }
      const block_levels sums[] = {x[0] + x[3], x[0], x[0] + x[1], x[1] - x[3], x[2] + x[3], x[3], x[2] - x[0]};
      ASH_UNROLL for (int part = 0; part < parts; part++) {
        *(stored_block_levels *)(block + part * part_bytes) = sums[part];
        cross[part] = add_cross_products((const char *)&sums[part], cross[part]);
      }
    }
    ASH_UNROLL for (int part = 0; part < parts; part++) {
      p->roundings[part * all_rows + first + i].start = -cross_sum(cross[part]);
    }
  }
}

ASH_INLINE void store_sums(float *target, vec_u32 sums, const char *column_scales, float row_scale) {
  vec_store(target, __builtin_convertvector((vec_i32)sums, vec) * vec_load(column_scales) * row_scale);
}

/* The parts' sums lie in the spare room as [row][part][panel][ASH_PANEL]. */
ASH_INLINE void join_parts(const panel_product p, int64_t panel, int64_t panels, int64_t factor_bytes, int parts) {
  const int64_t all_rows = rows_in(p.rows);
  const float *sums = (const float *)p.spare + panel * ASH_PANEL;
  float *c = p.c + panel * 2 * ASH_PANEL;
  for (int64_t i = 0; i < all_rows; i++, c += p.c_stride * (parts == ASH_FACTORS ? 2 : 1)) {
    EACH_VECTOR(j) {
      const char *left = p.panel + panel * p.panel_stride + j * sizeof(vec), *right = left + factor_bytes;
      float *upper = c + j * LANES, *lower = upper + p.c_stride;
      vec_u32 m[ASH_FACTORS] = {0};
      ASH_UNROLL for (int part = 0; part < parts; part++) {
        m[part] = (vec_u32)vec_load(sums + (i * parts + part) * panels * ASH_PANEL + j * LANES);
      }
      store_sums(upper, m[0] - m[2] + m[3] + m[5], left, p.roundings[i].scale);
      store_sums(upper + ASH_PANEL, m[1] + m[2], right, p.roundings[i].scale);
      if (parts != ASH_FACTORS) continue;
      store_sums(lower, m[4] + m[5], left, p.roundings[all_rows + i].scale);
      store_sums(lower + ASH_PANEL, m[0] + m[1] - m[4] + m[6], right, p.roundings[all_rows + i].scale);
    }
  }
}

ASH_INLINE void multiply_parts(const panel_product *whole, int64_t panels, int parts) {
  panel_product p = *whole;
  p.depth = ash_half_depth(whole->depth);
  p.c = (float *)p.spare;
  p.c_stride = parts * panels * ASH_PANEL;
  const int64_t factor_bytes = ash_quantized_panel_bytes(ASH_W14A14, p.depth), all_rows = rows_in(p.rows);
  for (int part = 0; part < parts; part++, p.panel = p.next_panel, p.c += panels * ASH_PANEL) {
    p.next_panel = part + 1 < parts ? p.panel + factor_bytes : whole->next_panel;
    ash_multiply_panels(&p);
    p.levels += all_rows * rounded_row_bytes(ASH_W14A14, p.depth);
    p.roundings += all_rows;
  }
  for (int64_t panel = 0; panel < panels; panel++) join_parts(*whole, panel, panels, factor_bytes, parts);
}

void ash_round_pairs(const panel_product *p, span tile, const void *a, int64_t a_stride) {
  round_parts(p, tile, a, a_stride, ASH_FACTORS);
}

void ash_round_unpaired(const panel_product *p, span tile, const void *a, int64_t a_stride) {
  round_parts(p, tile, a, a_stride, UNPAIRED_PARTS);
}

void ash_multiply_pairs(const panel_product *p) { multiply_parts(p, 1, ASH_FACTORS); }

void ash_multiply_unpaired(const panel_product *p) { multiply_parts(p, p->panels, UNPAIRED_PARTS); }
