/* Keeps each value of a Winograd convolution's input to the outputs whose window holds it.
 *
 * The transforms mix all pixels of a tile, and only exact arithmetic would part them again. So each output is off by a
 * share of the whole tile's magnitude, where a direct sum is off by a share of its window's. That shows beside a NaN,
 * an infinity or a fill value, and in a window of zeros. Such outputs are found from the input, and replaced. The
 * verdict on an output depends on its tile alone, so threads and batches change no bit.
 */
#ifndef ASH_OUTLIERS_H
#define ASH_OUTLIERS_H

#include "transforms.h"

enum { MOST_RUN_PIXELS = MOST_POINTS * MOST_POINTS * WIDEST_LINE / ASH_PANEL };

/* The outputs of a tile that are to be replaced: bit y * MOST_OUTPUTS + x. */
typedef struct verdict {
  uint64_t zero, direct;
} verdict;

/* One group of channels of a convolution, with what winograd.py adds to its transformed filter. */
typedef struct guard {
  const ash_convolution_args *args;
  const axis *down, *across;
  int64_t branch;
  float least_share;        /* of its tile's energy, that a window must have */
  const float *gains;       /* the size of each input channel's weights */
  const char *plain_filter; /* ASH_F32 panels */
} guard;

/* Neighbouring groups of tiles in one band. `top` and `left` place the first output. */
typedef struct run {
  int64_t image, top, left, groups;
} run;

/* Writes a verdict for each tile of a run, which reads at most MOST_RUN_PIXELS. */
void ash_judge_tiles(const guard *g, run r, verdict *verdicts);

/* Replaces what the verdicts say in row `y` of a run's outputs. Pixels are `stride` apart. */
void ash_replace_outputs(const guard *g, run r, const verdict *verdicts, int64_t y, span columns, float *pixels,
                         int64_t stride);

#endif
