/* Lays out the rows of an exact product. */
#include "exact.h"

enum {
  SAMPLED_LEVELS = 64,
  BYTES_PER_OUTLIER = 2 * ASH_BLOCK, /* with more outliers than that, 16-bit levels are faster */
};

typedef STORED(uint8_t, ASH_BLOCK) row_piece;
typedef VECTOR_OF(uint8_t, sizeof(vec)) vec_bytes;

void ash_copy_rows(const panel_product *p, span tile, const void *source, int64_t a_stride) {
  const int64_t all_rows = rows_in(p->rows), rows = tile.length, depth = p->depth;
  const char *a = source;
  row_piece *pieces = (row_piece *)p->levels + tile.start;
  int64_t k = 0;
  NO_UNROLL for (; k + ASH_BLOCK <= depth; k += ASH_BLOCK, pieces += all_rows) {
    for (int64_t i = 0; i < rows; i++) pieces[i] = *(const row_piece *)(a + i * a_stride + k) ^ (uint8_t)STORED_CENTRE;
  }
  for (int64_t i = 0; i < rows && k < depth; i++) {
    pieces[i] = (row_piece){0};
    copy_bytes((char *)(pieces + i), a + i * a_stride + k, depth - k);
    pieces[i] ^= (uint8_t)STORED_CENTRE;
  }
}

void ash_widen_rows(const panel_product *p) {
  char *const parts[2] = {p->spare, second_part(p)};
  const char *pieces = p->levels;
  NO_UNROLL for (int64_t i = 0, bytes = level_bytes(p); i < bytes; i += sizeof(vec)) {
    ASH_UNROLL for (int odd = 0; odd < 2; odd++) {
      const vec_i16 levels = (vec_i16)vec_load(pieces + i) >> 8 * odd & 0xff;
      vec_store(parts[odd] + i, (vec)((levels ^ (int16_t)STORED_CENTRE) - (int16_t)CENTRE));
    }
  }
  p->second->form = WIDE_ROWS;
}

/* Around the mean of a sample. The choice changes only the time. */
static uint8_t choose_window(const uint8_t *levels, int64_t bytes) {
  int64_t total = 0, count = 0;
  for (int64_t i = 0; i < bytes; i += bytes / SAMPLED_LEVELS | 1, count++) total += levels[i];
  return min(max(total / count - HALF_WINDOW, 0), UINT8_MAX - 2 * HALF_WINDOW);
}

void ash_clip_rows(const panel_product *p) {
  const int64_t bytes = level_bytes(p);
  const uint32_t rows = rows_in(p->rows);
  const uint8_t *levels = (const uint8_t *)p->levels, low = choose_window(levels, bytes), width = 2 * HALF_WINDOW;
  uint8_t *clipped = (uint8_t *)p->spare;
  outlier *const first = (outlier *)second_part(p), *const end = first + bytes / BYTES_PER_OUTLIER, *next = first;
  NO_UNROLL for (int64_t i = 0; i < bytes; i += sizeof(vec)) {
    const vec_bytes x = (vec_bytes)vec_load(levels + i);
    const vec_bytes outside = (vec_bytes)(x - low > width), above = outside & (vec_bytes)(x > low);
    vec_store(clipped + i, (vec)(((x - low) & ~outside) | (above & width)));
    for (uint64_t lanes = vec_nonzero_bits((vec)((vec_u32)outside != 0)); lanes; lanes &= lanes - 1) {
      const int64_t at = i + 4 * __builtin_ctzll(lanes);
      if (at >= bytes) break;
      if (next == end) return ash_widen_rows(p);
      const uint32_t piece = at / ASH_BLOCK;
      *next = (outlier){.row = piece % rows, .step = piece / rows * STEPS + at / 4 % STEPS};
      ASH_UNROLL for (int n = 0; n < 4; n++) next->levels[n % 2][n / 2] = levels[at + n] - low - clipped[at + n];
      next++;
    }
  }
  p->second->form = CLIPPED_ROWS;
  p->second->window = low;
  p->second->outliers = next - first;
}
