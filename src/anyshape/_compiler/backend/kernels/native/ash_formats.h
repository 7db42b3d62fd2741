/* The formats of the right-hand side of a product. Packed ones lie in panels of ASH_PANEL columns. */
#ifndef ASH_FORMATS_H
#define ASH_FORMATS_H

#include "ash_abi.h"
#include "ash_math.h"

enum {
  ASH_STRIDED,  /* float, with any strides */
  ASH_WINOGRAD, /* a transformed filter, written by winograd.py */
  /* Written by packing.py, as [panel][k][ASH_PANEL]. */
  ASH_F32,
  ASH_NONFINITE_F32, /* the same, with an infinity or a NaN somewhere */
  ASH_BF16,
  ASH_F16,
  ASH_CODED_BF16, /* 12 bits for each weight; packing.py describes it */
  ASH_SCALED_4,   /* a file's own levels of 4 or 8 bits, which are widened to floats; repacking.py describes them */
  ASH_SCALED_8,
  ASH_EXACT, /* integers, for rows of bytes; exact.py describes it */
  /* Quantised, and named by the bits of the weights and of the activations. quantizing.py describes them. */
  ASH_W14A14,
  ASH_W16A16,
  ASH_W12A16,
  ASH_W8A16,
  ASH_W7A8,
  ASH_W4A8,
  ASH_W4A8_FINE, /* with the scales of ASH_W4A16, as which it lies */
  ASH_W4A16,
};
enum { ASH_PANEL = 16, ASH_CODED_BLOCK = 48 };
#define ASH_ESCAPE 0xffffffffu

/* A quantised panel may start with some numbers for each column. Then come groups, each a header and blocks of
 * ASH_BLOCK rows. The last group may have fewer blocks. */
enum { ASH_BLOCK = 16, ASH_GROUP = 64, ASH_NIBBLE_GROUP = 32, ASH_BYTE_ZERO = 64 };

ASH_INLINE int64_t ash_group_depth(int64_t format) { return format >= ASH_W4A8 ? ASH_NIBBLE_GROUP : ASH_GROUP; }

ASH_INLINE int64_t ash_column_bytes(int64_t format) {
  return format < ASH_W7A8 ? 8 * ASH_PANEL : format == ASH_W4A8 ? 4 * ASH_PANEL : 0;
}

ASH_INLINE int64_t ash_header_bytes(int64_t format) {
  return format < ASH_W8A16 ? 0 : format == ASH_W4A8 ? 2 * ASH_PANEL : 4 * ASH_PANEL;
}

ASH_INLINE int64_t ash_block_bytes(int64_t format) {
  const int64_t bits = format <= ASH_W16A16 ? 16 : format == ASH_W12A16 ? 12 : 8;
  return ASH_BLOCK * ASH_PANEL / 8 * (format >= ASH_W4A8 && format <= ASH_W4A16 ? 4 : bits);
}

/* Bytes in a quantised panel of this depth. */
ASH_INLINE int64_t ash_quantized_panel_bytes(int64_t format, int64_t depth) {
  const int64_t groups = (depth + ash_group_depth(format) - 1) / ash_group_depth(format);
  const int64_t blocks = (depth + ASH_BLOCK - 1) / ASH_BLOCK;
  return ash_column_bytes(format) + groups * ash_header_bytes(format) + blocks * ash_block_bytes(format);
}

/* Two ASH_W14A14 panels lie as the factors of Strassen's seven products, each a panel of half the depth. With `e` and
 * `f` for the first halves of the two, and `g` and `h` for their second halves, the factors' levels are
 *
 *   e + h,  f - h,  h,  g + h,  e,  g - e,  e + f.
 *
 * The first two factors have the two panels' scales. */
enum { ASH_FACTORS = 7 };

ASH_INLINE int64_t ash_half_depth(int64_t depth) { return (depth + 2 * ASH_BLOCK - 1) / (2 * ASH_BLOCK) * ASH_BLOCK; }

ASH_INLINE float ash_strassen_element(const char *data, int64_t depth, int64_t k, int64_t panel, int64_t lane) {
  const int64_t half = ash_half_depth(depth), bytes = ash_quantized_panel_bytes(ASH_W14A14, half);
  const int64_t is_right = panel % 2, is_second = k >= half, row = k - is_second * half;
  const char *factors = data + panel / 2 * ASH_FACTORS * bytes;
  const char *word = factors + ash_column_bytes(ASH_W14A14) + 2 * (row / 2 * 2 * ASH_PANEL + 2 * lane + row % 2);
  const int32_t h = *(const int16_t *)(word + 2 * bytes);
  const int32_t own = *(const int16_t *)(word + (is_second ? 3 : is_right) * bytes);
  return (!is_right ? own - h : is_second ? h : own + h) * ((const float *)(factors + is_right * bytes))[lane];
}

ASH_INLINE float ash_quantized_element(const char *panel, int64_t format, int64_t k, int64_t lane) {
  const int64_t within = k % ash_group_depth(format), row = k % ASH_BLOCK;
  const char *header = panel + ash_quantized_panel_bytes(format, k - within);
  const char *block = header + ash_header_bytes(format) + within / ASH_BLOCK * ash_block_bytes(format);
  const int64_t pair = 2 * lane + k % 2, quad = 4 * lane + k % 4;
  if (format == ASH_W7A8) {
    return (((const uint8_t *)block)[row / 4 * 4 * ASH_PANEL + quad] - ASH_BYTE_ZERO) * ((const float *)header)[lane];
  }
  if (format >= ASH_W4A8) {
    const int32_t word = format == ASH_W4A8 ? ((const int16_t *)header)[lane] : ((const int32_t *)header)[lane];
    const int level = (((const uint8_t *)block)[row / 8 * 4 * ASH_PANEL + quad] >> row / 4 % 2 * 4 & 15) - (word & 15);
    return level * (format == ASH_W4A8 ? (word >> 4) * ((const float *)panel)[lane] : ash_float_from_bits(word & -16));
  }
  const int16_t *words = (const int16_t *)block + pair;
  const int64_t step = row / 2, line = 2 * ASH_PANEL;
  int32_t level;
  if (format == ASH_W16A16) {
    level = words[step * line];
  } else if (format == ASH_W8A16) {
    level = ((const int8_t *)block)[step * line + pair] * ((const int16_t *)header)[pair];
  } else {
    words += step / 4 * 3 * line;
    const int32_t code = words[2 * line] >> (step % 2 * 8 + step / 2 % 2 * 4);
    level = (words[step / 2 % 2 * line] >> step % 2 * 8 & 255) * (code & 8 ? -1 : 1) * (1 << (code & 7));
  }
  return level * ((const float *)panel)[lane];
}

/* Starts a SCALED matrix. `depth` is padded to whole blocks, and the places count bytes from here. */
typedef struct ash_scaled_header {
  int64_t depth, block_depth, scales_place, zeros_place;
  int64_t zeros_stride; /* between blocks. It is 0 if all share their zero points. */
} ash_scaled_header;

/* The block that holds row `k` of a panel: the word with that row's levels, and its columns' scales and zero points. */
typedef struct ash_scaled_block {
  const uint32_t *word;
  const float *scales, *zeros;
} ash_scaled_block;

ASH_INLINE ash_scaled_block ash_find_scaled(const char *data, int bits, int64_t panel, int64_t k) {
  const ash_scaled_header *header = (const ash_scaled_header *)data;
  const int64_t row = panel * header->depth + k, block = row / header->block_depth;
  return (ash_scaled_block){(const uint32_t *)(data + ASH_ALIGNMENT) + row / (32 / bits) * ASH_PANEL,
                            (const float *)(data + header->scales_place) + block * ASH_PANEL,
                            (const float *)(data + header->zeros_place) + block * header->zeros_stride};
}

/* Element (k, column) of a packed matrix, for looking up embeddings in a tied weight. */
ASH_INLINE float ash_packed_element(const void *data, int64_t format, int64_t depth, int64_t k, int64_t column) {
  int64_t panel = column / ASH_PANEL, lane = column % ASH_PANEL, index = (panel * depth + k) * ASH_PANEL + lane;
  if (format == ASH_F32 || format == ASH_NONFINITE_F32) return ((const float *)data)[index];
  if (format == ASH_BF16) return ash_float_from_bits((uint32_t)((const uint16_t *)data)[index] << 16);
  if (format == ASH_F16) return ash_float_from_half(((const uint16_t *)data)[index]);
  if (format == ASH_CODED_BF16) {
    const uint8_t *codes = data, *block = codes + ASH_ALIGNMENT + (panel * depth + k) / 2 * ASH_CODED_BLOCK;
    const uint32_t *words = (const uint32_t *)(block + 32);
    int64_t half = lane / 4 % 2, place = k % 2 * 8 + lane % 4 * 2 + lane / 8;
    uint32_t high =
        words[0] == ASH_ESCAPE ? block[words[1] + half * 16 + place] : codes[block[32 + place] >> 4 * half & 15];
    return ash_float_from_bits(high << 24 | (uint32_t)block[half * 16 + place] << 16);
  }
  if (format == ASH_SCALED_4 || format == ASH_SCALED_8) {
    const int bits = format == ASH_SCALED_4 ? 4 : 8;
    const ash_scaled_block at = ash_find_scaled(data, bits, panel, k);
    return ((float)(at.word[lane] >> k * bits % 32 & ((1 << bits) - 1)) - at.zeros[lane]) * at.scales[lane];
  }
  if (format == ASH_W14A14) return ash_strassen_element(data, depth, k, panel, lane);
  return ash_quantized_element((const char *)data + panel * ash_quantized_panel_bytes(format, depth), format, k, lane);
}

#endif
