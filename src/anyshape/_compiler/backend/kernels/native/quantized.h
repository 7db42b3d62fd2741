/* Products by quantised weights. Rows are rounded to integer levels at run time, and multiplied by the weights' levels.
 *
 * No sum can overflow, since a dot product is at most the product of its two sides' norms, and both sides are scaled
 * to keep those low. 16-bit levels have one scale for a whole row, and are summed in 32 bits. Bytes have a scale for
 * each group, and are summed in 16 bits, which on most processors is what makes them faster.
 */
#ifndef ASH_QUANTIZED_H
#define ASH_QUANTIZED_H

#include "dots.h"

/* The largest norms. Those of bytes hold for each half of a group: steps 0 and 1 of every four, or steps 2 and 3. */
enum { WIDE_NORM = 46340, BYTE_ROW_NORM = 218, BYTE_WEIGHT_NORM = 150 };
enum { MOST_WIDE_LEVEL = 16383 }; /* so that the sum of two fits 16 bits */

/* What nibbles are widened to: ASH_W7A8, in their own shorter groups. */
enum { WIDENED_NIBBLES = ASH_W4A16 + 1 };

ASH_INLINE int has_byte_rows(int64_t format) { return format >= ASH_W7A8; }

/* A row of 16 bits that meets nibbles is two rows of bytes. The second holds what rounding the first has left. */
ASH_INLINE int layers_of(int64_t format) { return format == ASH_W4A16 ? 2 : 1; }

ASH_INLINE int tallest_tile(int64_t format) { return has_byte_rows(format) ? INTEGER_TILE_ROWS : PAIR_TILE_ROWS; }

/* What a tile must know of a row of 16-bit levels, or of a group of bytes. */
typedef struct rounding {
  float scale;           /* NaN if any of the numbers that share it is not finite */
  uint32_t start;        /* of the sums. It cancels the row's cross sum, or ASH_BYTE_ZERO. */
  uint32_t minus_levels; /* as a byte sum. Times a zero point, it is the start for nibbles that are not widened. */
} rounding;

/* A register tile's rows lie together, so that it reads them through one pointer: [piece][row][piece_bytes].
 * A piece is a block of 16-bit levels, or else a group of bytes followed by its `rounding`. */
ASH_INLINE int64_t piece_depth(int64_t format) { return has_byte_rows(format) ? ash_group_depth(format) : ASH_BLOCK; }

ASH_INLINE int64_t piece_bytes(int64_t format) {
  return has_byte_rows(format) ? piece_depth(format) + (int64_t)sizeof(rounding) : 2 * ASH_BLOCK;
}

ASH_INLINE int64_t rounded_row_bytes(int64_t format, int64_t depth) {
  return divide_up(depth, piece_depth(format)) * piece_bytes(format);
}

/* Writes the levels of one register tile, and for 16-bit levels the `roundings`. */
void ash_round_tile(char *levels, rounding *roundings, const float *a, int64_t a_stride, int64_t rows, int64_t depth,
                    int64_t format);

/* An exact product makes a second form of its rows once a panel needs it (exact.h). Zeros stand for none. */
typedef struct second_rows {
  int64_t form, window, outliers;
} second_rows;

/* c[rows, ASH_PANEL] = the rounded rows . one panel. Here `rows` are dealt to tiles, and each has all its layers. */
typedef struct panel_product {
  char *levels;
  rounding *roundings;
  const char *panel;
  char *widened; /* room for a panel of ASH_W16A16 */
  float *c;
  int64_t c_stride, format, depth;
  row_tiles rows;
  second_rows *second;
} panel_product;

void ash_multiply_panel(const panel_product *product);

/* How many steps of an ASH_EXACT block may be summed in 16 bits: for any rows, or else for clipped ones. */
enum { RUN_OF_FOUR = 0, RUN_OF_TWO = 1, CLIPPED_RUN_OF_FOUR = 2, CLIPPED_RUN_OF_TWO = 3, WITH_OFFSETS = 4 };
enum { HALF_WINDOW = 63 };

#define EXACT_HEADER_BYTES(depth) (8 * ASH_PANEL + round_up(divide_up(depth, ASH_BLOCK), CACHE_LINE))
#define EXACT_PANEL_BYTES(depth) (EXACT_HEADER_BYTES(depth) + round_up(depth, ASH_BLOCK) * ASH_PANEL)

/* The rows of an exact product are bytes already, and all of a task's lie together: [piece][all_rows][ASH_BLOCK]. */
void ash_copy_rows(char *levels, int64_t all_rows, const char *a, int64_t a_stride, int64_t rows, int64_t depth);

/* Here `c` gets int32_t, and `widened` is room for the `second` rows, at two bytes a level. */
void ash_multiply_exact_panel(const panel_product *product);

#endif
