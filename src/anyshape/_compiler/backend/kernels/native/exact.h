/* The forms in which the rows of an exact product meet its weights. All lie as [piece][row][ASH_BLOCK bytes].
 *
 * Where bytes are summed in 16 bits, one side must have a bit to spare. If the weights have none, the rows usually do:
 * nearly all their levels lie in a window of half the range, since a few outliers have decided their scale.
 */
#ifndef ASH_EXACT_H
#define ASH_EXACT_H

#include "quantized.h"

/* Sums are those of `row - CENTRE`, which halves their range. A panel's first sums make up for that. Arm multiplies
 * signed bytes, so there a row is stored centred. x86 subtracts the products of a row of CENTRE. */
#if defined(FORM_VNNI)
enum { CENTRE = 0, STORED_CENTRE = 0, SUMS_IN_32_BITS = 1 };
#elif defined(FORM_DOTPROD)
enum { CENTRE = 128, STORED_CENTRE = 128, SUMS_IN_32_BITS = 1 };
#elif defined(FORM_NEON)
enum { CENTRE = 128, STORED_CENTRE = 128, SUMS_IN_32_BITS = 0 };
#else
enum { CENTRE = 128, STORED_CENTRE = 0, SUMS_IN_32_BITS = 0 };
#endif

enum { STEPS = ASH_BLOCK / 4 };
enum { NO_ROWS, WIDE_ROWS, CLIPPED_ROWS };

/* What clipping has taken from one step of a row: 16-bit levels, for its even places and its odd ones. */
typedef struct outlier {
  int32_t row, step;
  int16_t levels[2][2];
} outlier;

ASH_INLINE int64_t level_bytes(const panel_product *p) { return rows_in(p->rows) * round_up(p->depth, ASH_BLOCK); }

/* The second form of the rows has two parts, and this is the second. */
ASH_INLINE char *second_part(const panel_product *p) { return p->spare + round_up(level_bytes(p), CACHE_LINE); }

/* WIDE_ROWS: the levels at even places in 16 bits, and then those at odd ones. */
void ash_widen_rows(const panel_product *product);

/* CLIPPED_ROWS: the levels less `window`, clipped to [0, 2 * HALF_WINDOW], and then the outliers. If there are too
 * many of those, it widens the rows instead. */
void ash_clip_rows(const panel_product *product);

#endif
