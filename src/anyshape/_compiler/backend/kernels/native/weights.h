/* Reads each format of packed weights into vectors. */
#ifndef ASH_WEIGHTS_H
#define ASH_WEIGHTS_H

#include "internal.h"

/* One vector of a row of a panel. `format` is a constant. */
ASH_INLINE vec load_weights(const char *row, int vector, int format) {
  switch (format) {
    case ASH_BF16:
      return vec_load_bf16(row + vector * LANES * 2);
    case ASH_F16:
      return vec_load_f16(row + vector * LANES * 2);
    default:
      return vec_load(row + vector * sizeof(vec));
  }
}

/* The two rows of an ASH_CODED_BF16 block. Its bytes are in the order that makes interleaving sort them. */
ASH_INLINE void decode_rows(vec rows[2][PANEL_VECTORS], const char *block, vec_u8 codes) {
  enum { PARTS = 2 * ASH_PANEL / BYTE_LANES };
  vec_u8 high[PARTS];
  ASH_UNROLL for (int part = 0; part < PARTS; part++) {
    high[part] = vec_look_up(codes, vec_load_nibbles(block + 32, part));
  }
  /* Volatile, since taking these words out of the vector is slower than reading them again. */
  if (__builtin_expect(*(const volatile stored_word *)(block + 32) == ASH_ESCAPE, 0)) {
    const char *plain = block + *(const volatile stored_word *)(block + 36);
    __builtin_prefetch(plain + 2 * CACHE_LINE);
    ASH_UNROLL for (int part = 0; part < PARTS; part++) high[part] = vec_load_bytes(plain + part * BYTE_LANES);
  }
  ASH_UNROLL for (int part = 0; part < PARTS; part++) {
    ASH_UNROLL for (int row = 0; row < 2; row++) {
      const vec_words pairs = vec_interleave(vec_load_bytes(block + part * BYTE_LANES), high[part], row);
      const vec_words left = pairs << 16, right = pairs & 0xffff0000;
#if LANES == 16
      rows[row][0] = (vec)__builtin_shufflevector(left, right, EACH_LANE(PARTNER, 0));
#else
      rows[row][part] = (vec)left;
      rows[row][PARTS + part] = (vec)right;
#endif
    }
  }
}

/* Writes `depth` rows of a panel as ASH_F32. */
void ash_widen_panel(float *target, const char *panel, int64_t depth, int64_t format, const uint8_t *codes);

#endif
