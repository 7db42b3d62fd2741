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
/* For ASH_W14A14, two of each. Rows get the larger share, since they have the greater outliers. */
enum { MOST_STRASSEN_ROW_LEVEL = 10239, MOST_STRASSEN_WEIGHT_LEVEL = 6144 };

/* What nibbles are widened to: ASH_W7A8, in their own shorter groups. */
enum { WIDENED_NIBBLES = ASH_W4A16 + 1 };

ASH_INLINE int has_byte_rows(int64_t format) { return format >= ASH_W7A8; }

/* A row of 16 bits that meets nibbles is two rows of bytes. The second holds what rounding the first has left. */
ASH_INLINE int layers_of(int64_t format) { return format == ASH_W4A16 ? 2 : 1; }

/* Strassen's sums of a row's levels take up to twice their room. */
ASH_INLINE int copies_of(int64_t format) { return format == ASH_W14A14 ? 2 : 1; }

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

typedef VECTOR_OF(int16_t, ASH_BLOCK) block_levels;
typedef STORED(int16_t, ASH_BLOCK) stored_block_levels;

ASH_INLINE void round_block(void *levels, const float *block, float factor) {
  vec_i32 whole[ASH_BLOCK / LANES];
  ASH_UNROLL for (int j = 0; j < ASH_BLOCK / LANES; j++) whole[j] = vec_round(vec_load(block + j * LANES) * factor);
  vec_store_as_i16(levels, whole, ASH_BLOCK / LANES);
}

/* The block's first `count` numbers, which may be none or all, and then zeros. Returns `room`. */
const float *ash_padded_block(float room[ASH_BLOCK], const float *block, int64_t count);

/* For each row, what gives it the largest levels that are within a `level` and a `norm`, and the inverse of that. Both
 * are NaN for a row that is not finite, and are written four at a time. */
void ash_choose_wide_factors(float *factors, float *scales, const float *a, int64_t a_stride, int64_t rows,
                             int64_t depth, float level, float norm);

/* An exact product makes a second form of its rows once a panel needs it (exact.h). Zeros stand for none. */
typedef struct second_rows {
  int64_t form, window, outliers;
} second_rows;

/* c[rows, panels * ASH_PANEL] = the rounded rows . some panels, which lie `panel_stride` bytes apart. Here `rows` are
 * dealt to tiles, and each has all its layers. */
typedef struct panel_product {
  char *levels;
  rounding *roundings;
  const char *panel, *next_panel;
  char *spare; /* room for a widened panel, for the `second` rows, or for the sums of Strassen's parts */
  float *c;
  int64_t c_stride, format, depth, panels, panel_stride;
  row_tiles rows;
  second_rows *second;
} panel_product;

/* Writes the levels of one register tile's rows, which start at `a`, and for 16-bit levels their `roundings`. */
typedef void tile_rounder(const panel_product *product, span tile, const void *a, int64_t a_stride);

tile_rounder ash_round_tile;

/* Of ASH_W14A14 a panel is one factor, and the sums are left as int32_t. */
void ash_multiply_panels(const panel_product *product);

/* Few rows wait for memory, and so go down up to WIDEST_TILE panels side by side. Other products take one at a time. */
enum { MOST_STREAMING_ROWS = 4 };

ASH_INLINE int streams_panels(int64_t format, int64_t rows) {
  return (format == ASH_W14A14 || format == ASH_W16A16) && rows <= min(MOST_STREAMING_ROWS, PAIR_TILE_ROWS);
}

/* How many steps of an ASH_EXACT block may be summed in 16 bits: for any rows, or else for clipped ones. */
enum { RUN_OF_FOUR = 0, RUN_OF_TWO = 1, CLIPPED_RUN_OF_FOUR = 2, CLIPPED_RUN_OF_TWO = 3, WITH_OFFSETS = 4 };
enum { HALF_WINDOW = 63 };

#define EXACT_HEADER_BYTES(depth) (8 * ASH_PANEL + round_up(divide_up(depth, ASH_BLOCK), CACHE_LINE))
#define EXACT_PANEL_BYTES(depth) (EXACT_HEADER_BYTES(depth) + round_up(depth, ASH_BLOCK) * ASH_PANEL)

/* The rows of an exact product are bytes already, and all of a task's lie together: [piece][row][ASH_BLOCK]. */
tile_rounder ash_copy_rows;

/* Here `c` gets int32_t. */
void ash_multiply_exact_panel(const panel_product *product);

/* ASH_W14A14 takes two panels at once. With pairs, `rows` counts those, and `c` needs room for whole ones. */
enum { UNPAIRED_PARTS = 4 };
tile_rounder ash_round_pairs, ash_round_unpaired;
void ash_multiply_pairs(const panel_product *product);
void ash_multiply_unpaired(const panel_product *product);

/* Pairs read 7 / 4 of the weights' bytes. This many rows hide that under AVX2, and a faster form takes more. */
enum { FEWEST_PAIRED_ROWS = 28 };
enum { MOST_GATHERED_ROWS = 24, EXACT_TILE_ROWS = 12 };

/* How a task of so many rows goes about a format. */
typedef struct method {
  int64_t element_bytes;   /* of the left-hand side */
  int64_t columns, bytes;  /* of what `multiply` takes as one panel */
  int64_t row_unit, units; /* a register tile has up to `units` of `row_unit` rows */
  tile_rounder *round;
  void (*multiply)(const panel_product *product);
} method;

ASH_INLINE method method_of(int64_t format, int64_t depth, int64_t rows) {
  if (format == ASH_EXACT) {
    const int64_t bytes = EXACT_PANEL_BYTES(depth);
    return (method){1, ASH_PANEL, bytes, 1, EXACT_TILE_ROWS, ash_copy_rows, ash_multiply_exact_panel};
  }
  const int64_t units = tallest_tile(format) / layers_of(format);
  if (format != ASH_W14A14) {
    const int64_t bytes = ash_quantized_panel_bytes(format, depth);
    return (method){sizeof(float), ASH_PANEL, bytes, 1, units, ash_round_tile, ash_multiply_panels};
  }
  const int64_t bytes = ASH_FACTORS * ash_quantized_panel_bytes(format, ash_half_depth(depth));
  return rows < FEWEST_PAIRED_ROWS * (NEEDS_CROSS_SUMS ? 1 : 3)
             ? (method){sizeof(float), 2 * ASH_PANEL, bytes, 1, units, ash_round_unpaired, ash_multiply_unpaired}
             : (method){sizeof(float), 2 * ASH_PANEL, bytes, 2, units, ash_round_pairs, ash_multiply_pairs};
}

#endif
